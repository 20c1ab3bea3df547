package agent

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/livecopy"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// leader is the agent's part in leading, or in trying to.
type leader struct {
	step     plan.Step
	swapping bool
	jobs     map[cluster.JobKind]*runningJob
	// copying follows the old generation for the attempt copyingFor.
	copying    *livecopy.Copy
	copyingFor cluster.OperationID
	backups    int

	// journaling is how the journal runs while stopJournal is not nil.
	journaling   plan.Journaling
	stopJournal  context.CancelFunc
	journalEnded time.Time
}

type runningJob struct {
	plan.Job
	began  cluster.Place
	cancel context.CancelFunc
}

// lead takes the planner's next step. For a follower that is a wait.
func (a *agent) lead() {
	v := &a.view
	for _, j := range a.jobs {
		if !plan.Wanted(*v, j.Job, j.began) {
			j.cancel()
		}
	}
	if attempt := v.Local.Record.Attempt(); attempt == nil || attempt.ID != a.copyingFor {
		a.dropMirror()
	}
	if !a.swapping {
		a.take(plan.Next(*v))
	}
	for _, j := range plan.Upkeep(*v) {
		a.startJob(j)
	}
	a.keepJournal()
	if a.step.Phase != cluster.Ready && a.step.Phase != cluster.Blocked && (plan.Leading(*v) || !a.calm()) { // a follower cannot tell "ready"
		a.wakeBy(v.Now.Add(100 * time.Millisecond))
	}
}

func (a *agent) take(step plan.Step) {
	v := &a.view
	if a.step = step; step.Save != nil && !a.save(step.Save) {
		// It cannot promise to commit, nor to abandon. A new term, which needs no promise, undoes the freeze.
		if step = (plan.Step{}); plan.Leading(*v) { // any other record in the store is not this agent's to replace
			step = plan.Leave(*v)
		}
	}
	plan.Took(v, step)
	if step.Hold || step.Verdict.Result != "" {
		a.wakeBy(v.Now)
	}
	if step.Job != nil {
		a.startJob(*step.Job)
	}
	if step.Swap == nil {
		v.Work.SwapProblem = ""
	} else if again := v.Work.SwapFailed.Add(plan.SwapPause); v.Now.Before(again) {
		a.wakeBy(again)
	} else {
		a.swap(step.Swap)
	}
}

func (a *agent) swap(r *cluster.Record) {
	old := a.tag
	a.swapping = true
	a.epoch++
	a.spawn(a.ctx, func(ctx context.Context) func() {
		tag, err := control.SwapRecord(ctx, a.store, r, old)
		return func() {
			a.swapping, a.view.Work.SwapProblem = false, ""
			a.epoch++
			if err == nil {
				a.sawStored(r, tag)
				a.view.Stored.Problem = ""
				return
			}
			a.view.Work.SwapFailed, a.readRecord.began = time.Now(), time.Time{}
			if !errors.Is(err, store.ErrConflict) {
				a.view.Work.SwapProblem, a.view.Stored.Problem = err.Error(), err.Error()
			}
		}
	})
}

// leave frees the leader's place, and marks its last status stale in case nobody takes it.
func (a *agent) leave(ctx context.Context) {
	a.view.Now = time.Now()
	if a.learn(); !plan.Leading(a.view) {
		return
	}
	status := a.status
	status.Stale, status.UpdatedAt = true, a.view.Now.UTC()
	_ = control.WriteStatus(ctx, a.store, cluster.Published{Status: status, View: &a.view})
	step := plan.Leave(a.view)
	if tag, err := control.SwapRecord(ctx, a.store, step.Swap, a.tag); err == nil {
		a.log.Info(step.Reason)
		a.sawStored(step.Swap, tag)
		a.learn()
		a.view.Self.Saved, a.view.Self.Candidate, a.lastPublished = a.view.Local.Record.Edition(), false, nil
		a.spread()
	}
}

func (a *agent) dropMirror() {
	if a.copying != nil {
		a.copying.Close()
		a.copying = nil
	}
}

// startJob does nothing while a cancelled job of the same kind is still on its way out.
func (a *agent) startJob(j plan.Job) {
	if a.jobs[j.Kind] != nil {
		return
	}
	then, do := a.view, a.prepareJob(j)
	ctx, cancel := context.WithCancel(a.ctx)
	a.jobs[j.Kind] = &runningJob{j, then.Timers.Place, cancel}
	plan.Began(&a.view, j)
	a.spawn(ctx, func(ctx context.Context) func() {
		defer cancel()
		y := do(ctx)
		return func() {
			delete(a.jobs, j.Kind)
			if a.view.Now = time.Now(); plan.Wanted(a.view, j, then.Timers.Place) {
				plan.Ended(&a.view, j, then, y)
			}
		}
	})
}
