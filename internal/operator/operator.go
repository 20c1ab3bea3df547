// Package operator does what an operator's commands do, through the store and nothing else.
package operator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const (
	pollEvery = 150 * time.Millisecond
	// lookAround is how long the agents take to notice a change on their masters or in their data, and to say so.
	lookAround = 2200 * time.Millisecond
)

// Operator works on one cluster.
type Operator struct {
	Store store.Store
	// Progress is shown each status while a call waits.
	Progress func(cluster.Status)
}

// Status returns the last published status, or one that says that there is none yet.
func (o Operator) Status(ctx context.Context) (cluster.Published, error) {
	return o.status(ctx, time.Since)
}

func (o Operator) status(ctx context.Context, age func(updated time.Time) time.Duration) (cluster.Published, error) {
	p, _, err := control.ReadStatus(ctx, o.Store)
	if err != nil && !errors.Is(err, control.ErrGarbled) {
		return cluster.Published{}, err
	}
	if p != nil {
		p.Stale = p.Stale || age(p.UpdatedAt) > cluster.SilentAfter
		return *p, nil
	}
	files, err := control.ReadFiles(ctx, o.Store)
	if err != nil {
		return cluster.Published{}, err
	}
	wish := files.Wish()
	s := cluster.Status{
		Format: cluster.Format, Stale: true, Phase: cluster.Forming, Reason: `no agent has published a status here yet: start "etcd-pilot agent" on each master`,
		DesiredVersion: cmp.Or(wish.Key, wish.Spec.Version), DesiredMembers: wish.Spec.Members, Members: []cluster.MemberStatus{}, Warnings: []string{},
	}
	if files.Spec.Tag == store.Absent {
		return cluster.Published{Status: s}, fmt.Errorf(`%s holds %w: check --store, or run "etcd-pilot init"`, o.Store.URL(), ErrNoCluster)
	}
	return cluster.Published{Status: s}, nil
}

// ErrNoCluster means that a store has neither a spec nor a status.
var ErrNoCluster = errors.New("no cluster")

// Follow shows each status to done, until that says so or fails. It outlasts a store that is away for a while.
func (o Operator) Follow(ctx context.Context, done func(cluster.Published) (bool, error)) error {
	var last string
	// Once the status has been seen to change, its age no longer depends on two clocks agreeing.
	var latest, seen time.Time
	age := func(updated time.Time) time.Duration {
		if !updated.Equal(latest) {
			if seen = time.Now(); latest.IsZero() {
				seen = updated
			}
			latest = updated
		}
		return time.Since(seen)
	}
	for answered := false; ; {
		p, err := o.status(ctx, age)
		switch {
		case ctx.Err() != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("gave up waiting, and the work goes on; last seen: %s", cmp.Or(last, "no status"))
		case ctx.Err() != nil:
			return errors.New("stopped waiting, and the work goes on")
		case err != nil && (!answered || errors.Is(err, control.ErrNewer)):
			return err
		case err != nil:
			last = err.Error()
		default:
			if answered, last = true, p.Reason; o.Progress != nil {
				o.Progress(p.Status)
			}
			if finished, err := done(p); finished || err != nil {
				return err
			}
		}
		sleep(ctx, pollEvery)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// current reports whether a status was made from the control files as they are now.
func (o Operator) current(ctx context.Context, p cluster.Published) bool {
	files, err := control.ReadFiles(ctx, o.Store)
	return err == nil && !p.Stale && p.View != nil && p.View.Wish.Edition == files.Edition()
}

// Wait returns once the cluster is ready, at a version if that is not zero, and fails once it is
// blocked. It goes only by what a leader says after the call began.
func (o Operator) Wait(ctx context.Context, version cluster.Version) (status cluster.Status, err error) {
	first, err := o.Status(ctx)
	if err != nil {
		return status, err
	}
	// Without leave to write, the leader's heartbeat serves as well, only later.
	_, _ = o.offer(ctx, newRequest(cluster.Request{Kind: cluster.AskRefresh}))
	var blockedSince time.Time
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		status = p.Status
		there := p.Phase == cluster.Ready && (version.IsZero() || p.Version == version || p.DesiredVersion == version)
		if p.UpdatedAt.Equal(first.UpdatedAt) || !there && p.Phase != cluster.Blocked || !o.current(ctx, p) {
			blockedSince = time.Time{}
			return false, nil
		}
		// What blocks may have been mended just before the call.
		if blockedSince = cmp.Or(blockedSince, time.Now()); !there && time.Since(blockedSince) > lookAround {
			return false, errors.New("blocked: " + p.Reason)
		}
		return there, nil
	})
	return status, err
}

func newRequest(r cluster.Request) cluster.Request {
	r.Format, r.ID, r.At = cluster.Format, cluster.RequestID(rand.Text()), time.Now().UTC()
	return r
}

// offer puts a request in the slot, unless another waits there to be taken.
func (o Operator) offer(ctx context.Context, r cluster.Request) (placed bool, err error) {
	old, tag, err := control.ReadRequest(ctx, o.Store)
	if err != nil || old.ID == r.ID {
		return err == nil, err
	}
	if old.Answerable() && time.Since(old.At) < cluster.RequestLife {
		record, _, err := control.ReadRecord(ctx, o.Store)
		if err != nil && !errors.Is(err, control.ErrGarbled) {
			return false, err
		}
		if _, taken := answers(record).To(old.ID); !taken && (record != nil || len(r.Gone) == 0) {
			return false, nil
		}
	}
	if _, err = control.SwapRequest(ctx, o.Store, r, tag); errors.Is(err, store.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}

func answers(r *cluster.Record) cluster.Answers {
	if r == nil {
		return nil
	}
	return r.Answers
}

// Ask gives the leader a request and, if told to, waits for the answer. A request that no leader
// has taken when the waiting ends is withdrawn, so that it cannot surprise anyone later.
func (o Operator) Ask(ctx context.Context, r cluster.Request, wait bool) (text string, err error) {
	r = newRequest(r)
	placed := false
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if !placed {
			var err error
			placed, err = o.offer(ctx, r)
			return placed && !wait, err
		}
		if p.View == nil {
			return false, nil
		}
		answer, _ := answers(p.View.Local.Record).To(r.ID)
		if text = answer.Text; answer.Result == cluster.Failed {
			return false, errors.New(text)
		}
		return answer.Result == cluster.Done, nil
	})
	if ctx.Err() != nil && err != nil && (!placed || o.withdraw(context.WithoutCancel(ctx), r)) {
		return "", errors.New(`no leader took the request in time, and it is withdrawn: see "etcd-pilot status"`)
	}
	return text, err
}

func (o Operator) withdraw(ctx context.Context, r cluster.Request) bool {
	taken := func() bool {
		record, _, err := control.ReadRecord(ctx, o.Store)
		_, ok := answers(record).To(r.ID)
		return ok || err != nil
	}
	held, tag, err := control.ReadRequest(ctx, o.Store)
	if err != nil || held.ID != r.ID || taken() {
		return false
	}
	if _, err := control.SwapRequest(ctx, o.Store, newRequest(cluster.Request{Kind: cluster.AskRefresh}), tag); err != nil {
		return false
	}
	sleep(ctx, time.Second) // a leader may have read it just before
	return !taken()
}

// ErrNoLeader means that there is no leader's view to plan from.
var ErrNoLeader = errors.New(`no leader has published a status lately, so there is nothing to plan from: start the agents, and see "etcd-pilot status"`)

// Plan runs the planner on the leader's view. Where the v2 keyspace matters it first has the leader look at that afresh.
func (o Operator) Plan(ctx context.Context, version cluster.Version) (f plan.Forecast, err error) {
	began, survey := time.Now(), newRequest(cluster.Request{Kind: cluster.AskSurvey})
	var offered, placed bool
	o.Progress = nil
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if p.Stale || p.View == nil || p.View.Local.Record == nil || !p.View.Local.Record.Sound() {
			return false, ErrNoLeader
		}
		f = plan.Foresee(*p.View, version)
		if !offered && len(f.Steps) > 0 && !f.From.IsZero() && f.From.HasV2() && p.Operation == nil {
			offered = true
			placed, _ = o.offer(ctx, survey) // without leave to write, the leader's last look must do
		}
		if !offered && len(f.Blockers) > 0 {
			offered = true
			_, _ = o.offer(ctx, newRequest(cluster.Request{Kind: cluster.AskRefresh})) // the agents look around when asked
		}
		// What blocks may have been mended just before the call.
		settled := (!placed || p.View.Work.SurveyFor == survey.ID) && (len(f.Blockers) == 0 || time.Since(began) > lookAround)
		return settled && o.current(ctx, p) || time.Since(began) > cluster.Heartbeat, nil
	})
	return f, err
}

// Init writes the spec into a store that has none, and reports whether it had to.
func (o Operator) Init(ctx context.Context, spec cluster.Spec) (wrote bool, err error) {
	if err := store.MakeRoot(o.Store); err != nil {
		return false, err
	}
	if err := store.Probe(ctx, o.Store, "init"); err != nil {
		return false, err
	}
	old, err := control.ReadFile(ctx, o.Store, control.SpecKey)
	if err != nil {
		return false, err
	}
	if old.Tag == store.Absent {
		if _, err = o.Store.Swap(ctx, control.SpecKey, control.EncodeSpec(spec), store.Absent); errors.Is(err, store.ErrConflict) {
			return o.Init(ctx, spec)
		}
		return err == nil, err
	}
	switch has, err := control.ParseSpec(old.Body); {
	case err != nil:
		return false, fmt.Errorf("%s already has a %s, which init never overwrites, and %w", o.Store.URL(), control.SpecKey, err)
	case has != spec:
		return false, fmt.Errorf("%s already has a spec, for %d members at %s: change it with set-version or set-members, or use another --store",
			o.Store.URL(), has.Members, has.Version)
	}
	return false, nil
}

// SetMembers changes the spec's size, and leaves its version.
func (o Operator) SetMembers(ctx context.Context, members int) error {
	old, err := control.ReadFile(ctx, o.Store, control.SpecKey)
	if err != nil {
		return err
	}
	spec, err := control.ParseSpec(old.Body)
	if err != nil { // it is missing or spoiled, and the record has the last good one
		record, _, recordErr := control.ReadRecord(ctx, o.Store)
		if record == nil {
			return cmp.Or(recordErr, fmt.Errorf(`%s has no cluster spec to change: run "etcd-pilot init"`, o.Store.URL()))
		}
		spec.Version = record.Goal.SpecVersion
	}
	spec.Members = members
	if _, err = o.Store.Swap(ctx, control.SpecKey, control.EncodeSpec(spec), old.Tag); errors.Is(err, store.ErrConflict) {
		return o.SetMembers(ctx, members)
	}
	return err
}
