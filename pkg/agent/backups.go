package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

func (a *agent) order(name cluster.BackupName, version cluster.Version, why string) backup.Order {
	r := a.view.Local.Record
	return backup.Order{
		Backup:     cluster.Backup{Name: name, Version: version, Why: why, Origin: cluster.Origin{UID: r.UID, Generation: r.Current.ID}},
		Spec:       cluster.Spec{Members: r.Goal.Members, Version: version},
		Recipients: r.Goal.Settings.AgeRecipients,
	}
}

// settingsKnown fails while data would go to the store under defaults that nobody chose.
func (a *agent) settingsKnown() error {
	if problem := plan.SettingsUnknown(a.view); problem != "" {
		return errors.New(problem)
	}
	return nil
}

func (a *agent) backupJob(j plan.Job) job {
	r, why := a.view.Local.Record, "routine"
	own, source, err := a.ownSource()
	err = cmp.Or(a.settingsKnown(), err)
	var rehearsal *backup.Target
	switch op := r.Operation; {
	case j.Stage.Kind == cluster.StageFinish:
		why = "after " + op.Why
	case j.Stage.Kind != "":
		if why = "before " + op.Why; op.Source.Final {
			rehearsal = new(a.target()) // what cannot be converted is found before anything stops
		}
	case len(a.view.Work.Asked) > 0:
		why = "asked for"
	case op != nil && op.Stage().Kind == cluster.StageSettle:
		why = "first of its generation"
	case a.view.Work.LastBackup != nil && a.view.Work.LastBackup.Time.Before(a.view.Work.JournalBroke):
		why = plan.AfterBreak
	}
	a.backups++
	order := a.order(cluster.NewBackupName(a.view.Now, a.backups), source.Version, why)
	if source.Version.HasV2() {
		order.V2 = &source
	}
	return func(ctx context.Context) cluster.JobResult {
		if err != nil {
			return yield(err)
		}
		health := own.Health(ctx)
		order.Member, order.DataDir, order.TakenFrom = own, source.DataDir, health.ID
		if own.V3 != nil {
			order.V3, order.Revision = own.Snapshot, health.Revision
		}
		return a.takeBackup(ctx, order, r.Goal.Settings, rehearsal)
	}
}

// takeBackup takes one and proves it, if this agent has a key to read it with.
func (a *agent) takeBackup(ctx context.Context, order backup.Order, settings cluster.Settings, rehearsal *backup.Target) (y cluster.JobResult) {
	began := time.Now()
	b, err := a.repo.Take(ctx, order)
	took := time.Since(began).Round(time.Millisecond)
	if err != nil {
		y = yield(err)
	} else if y = a.verify(ctx, b, settings, rehearsal); y.Problem == "" {
		a.log.Info("took backup "+string(b.Name), "size", cluster.Size(b.Size), "took", took, "proof", time.Since(began).Round(time.Millisecond)-took, "verified", y.Backup.Verified, "why", b.Why)
	}
	if y.Problem != "" && ctx.Err() == nil {
		a.monitor.BackupFailed()
	}
	return y
}

// verify reads a backup back from the store and opens it.
func (a *agent) verify(ctx context.Context, b cluster.Backup, settings cluster.Settings, rehearsal *backup.Target) cluster.JobResult {
	state, err := a.repo.Fetch(ctx, b.Name)
	switch {
	case errors.Is(err, backup.ErrNoKey) && !slices.ContainsFunc(a.repo.Recipients(), func(r cluster.Recipient) bool { return slices.Contains(settings.AgeRecipients, r) }):
		return cluster.JobResult{Backup: &b}
	case errors.Is(err, backup.ErrUnusable):
		_ = a.repo.Condemn(ctx, b.Name, err)
		return yield(err)
	case err != nil:
		y := yield(err)
		y.Backup = &b
		return y
	}
	defer state.Close()
	survey := state.Survey(settings.KeepV2)
	if rehearsal != nil {
		_, _, err = state.Seed(*rehearsal)
	}
	y := yield(err)
	y.Backup, y.Survey = &state.Backup, &survey
	return y
}

// recordComparison has a job that compares the members tell the store what it found. A member that differs
// is named only once its backups are marked, since nobody knows of it after it has been rebuilt.
func (a *agent) recordComparison(compare job) job {
	r := a.view.Local.Record
	of := cluster.Origin{UID: r.UID, Generation: r.Current.ID}
	return func(ctx context.Context) cluster.JobResult {
		began := time.Now()
		y := compare(ctx)
		if y.Agreed {
			if err := a.repo.Agreed(ctx, of, began); err != nil {
				a.log.Warn("could not note that the members agree: " + err.Error())
			}
		}
		if y.Diverged == 0 {
			return y
		}
		marked, err := a.repo.Diverged(ctx, of, y.Diverged)
		if err != nil {
			return yield(fmt.Errorf("member %s differs from the others, and its backups could not be marked: %w", y.Diverged, err))
		}
		if len(marked) > 0 {
			a.log.Warn(fmt.Sprintf("member %s differs from the others, so these backups of it will not be restored: %s", y.Diverged, cluster.Some(marked)))
		}
		return y
	}
}

func (a *agent) pruneJob() job {
	v := a.view
	r := v.Local.Record
	spent := func(token cluster.Token) bool {
		id, ours := cluster.Dir(token).Generation(r.UID)
		return !ours || id <= r.LastGeneration
	}
	agents := []netip.AddrPort{v.Self.At(v.Self.Gossip)}
	for _, node := range r.Nodes {
		agents = append(agents, node.At(node.Gossip))
	}
	for _, peer := range v.Peers {
		agents = append(agents, peer.At(peer.Gossip))
	}
	// An agent that is missing may have moved, and only its entry says where to.
	forget := a.step.Phase == cluster.Ready && v.Now.Sub(a.started) > time.Minute
	return plain(func(ctx context.Context) error {
		removed, err := a.repo.Prune(ctx, r.Goal.Settings, v.Now, plan.Protected(v), spent)
		if removed > 0 {
			a.log.Info(fmt.Sprintf("removed %d backups that retention no longer keeps", removed))
		}
		if err == nil && forget {
			err = control.Unregister(ctx, a.store, agents)
		}
		return err
	})
}

func (a *agent) floorJob() job {
	r := a.view.Local.Record
	own, source, err := a.ownSource()
	return func(ctx context.Context) cluster.JobResult {
		if err == nil {
			err = a.repo.CheckServing(ctx, cluster.Origin{UID: r.UID, Generation: r.Current.ID}, own, source.DataDir)
		}
		if errors.Is(err, backup.ErrRewound) {
			return cluster.JobResult{Rewound: err.Error()}
		}
		return yield(err)
	}
}

// keepJournal runs the journal as the planner wants it, and starts it again if it ends.
func (a *agent) keepJournal() {
	v := &a.view
	want, on := plan.Journal(*v)
	if a.stopJournal != nil {
		if !on || want != a.journaling {
			a.stopJournal()
		}
		return
	}
	if !on {
		v.Work.JournalProblem = ""
	}
	if !on || a.instances[want.Dir].running == nil || want == a.journaling && v.Now.Sub(a.journalEnded) < time.Second {
		return
	}
	term := v.Self.Saved.Term
	j := backup.Journal{
		From: *v.Work.LastBackup, Fresh: v.Work.Journal.Through.Before(want.Broke), Member: a.instances[want.Dir].running.client,
		DataDir: a.home.data(want.Dir), Interval: want.Interval, Recipients: v.Local.Record.Goal.Settings.AgeRecipients,
		Progress: func(reached cluster.Journal, err error) {
			a.post(func() {
				if v.Work.JournalProblem = text(err); err == nil && term == v.Self.Saved.Term {
					v.Work.Journal = reached
				}
			})
		},
	}
	if want.V2 {
		j.V2Dir = j.DataDir
	}
	ctx, cancel := context.WithCancel(a.ctx)
	a.journaling, a.stopJournal = want, cancel
	a.spawn(ctx, func(ctx context.Context) func() {
		defer cancel()
		err := a.repo.Follow(ctx, j)
		return func() {
			a.stopJournal, a.journalEnded = nil, time.Now()
			if errors.Is(err, backup.ErrBroken) {
				v.Work.JournalBroke, v.Work.BrokeBecause = time.Now(), err.Error()
			} else if !errors.Is(err, context.Canceled) && a.currentUnit().Health.Serving {
				v.Work.JournalProblem = text(err)
			}
		}
	})
}
