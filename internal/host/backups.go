package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

func backupOrder(b cluster.Backup, goal cluster.Goal) backup.Order {
	return backup.Order{Backup: b, Spec: cluster.Spec{Members: goal.Members, Version: b.Version}, Recipients: goal.Settings.AgeRecipients}
}

func (a *agent) backUp(ctx context.Context, j *node.RunJob) cluster.JobResult {
	own, source, err := a.ownSource(j)
	if err != nil {
		return resultOf(err)
	}
	b, goal, health := j.Backup, j.View.Local.Record.Goal, own.Health(ctx)
	b.Version, b.TakenFrom = source.Version, health.ID
	order := backupOrder(b, goal)
	order.Member, order.DataDir = own, source.DataDir
	if source.Version.HasV2() {
		order.V2 = &source
	}
	if own.V3 != nil {
		order.V3, order.Revision = own.Snapshot, health.Revision
	}
	return a.takeBackup(ctx, order, func(taken cluster.Backup) cluster.JobResult {
		if j.Check == plan.VerifyLater {
			return cluster.JobResult{Backup: &taken}
		}
		var rehearsal *backup.Target
		if j.Check == plan.Rehearse {
			rehearsal = new(target(j.View))
		}
		return a.verify(ctx, taken, goal.Settings, rehearsal)
	})
}

// takeBackup takes a backup, passes it to check, and logs or counts the outcome.
func (a *agent) takeBackup(ctx context.Context, order backup.Order, check func(cluster.Backup) cluster.JobResult) cluster.JobResult {
	began := time.Now()
	b, err := a.repo.Take(ctx, order)
	took, result := time.Since(began).Round(time.Millisecond), resultOf(err)
	if err == nil {
		result = check(b)
	}
	if result.Problem == "" {
		a.log.Info("took backup "+string(b.Name), "size", cluster.Size(b.Size), "took", took,
			"verification", time.Since(began).Round(time.Millisecond)-took, "verified", result.Backup.Verified, "why", b.Why)
	} else if ctx.Err() == nil {
		a.monitor.BackupFailed()
	}
	return result
}

// verify reads a backup back from the store and opens it, if this agent has a key to read it with.
func (a *agent) verify(ctx context.Context, b cluster.Backup, settings cluster.Settings, rehearsal *backup.Target) cluster.JobResult {
	isRecipient := func(r cluster.Recipient) bool { return slices.Contains(settings.AgeRecipients, r) }
	state, err := a.repo.Fetch(ctx, b.Name)
	switch {
	case errors.Is(err, backup.ErrNoKey) && !slices.ContainsFunc(a.repo.Recipients(), isRecipient):
		return cluster.JobResult{Backup: &b}
	case errors.Is(err, backup.ErrUnusable):
		_ = a.repo.Condemn(ctx, b.Name, err)
		return resultOf(err)
	case err != nil:
		result := resultOf(err)
		result.Backup = &b
		return result
	}
	defer state.Close()
	survey := state.Survey(settings.KeepV2)
	if rehearsal != nil {
		_, _, err = state.Seed(*rehearsal)
	}
	result := resultOf(err)
	result.Backup, result.Survey = &state.Backup, &survey
	return result
}

func (a *agent) prune(ctx context.Context, j *node.RunJob) error {
	v, r := j.View, j.View.Local.Record
	spent := func(token cluster.Token) bool { return plan.BaseIsSpent(r, token) }
	removed, err := a.repo.Prune(ctx, r.Goal.Settings, v.Now, plan.Protected(v), spent)
	if removed > 0 {
		a.log.Info(fmt.Sprintf("removed %d backups that retention no longer keeps", removed))
	}
	if err != nil || !j.Unregister {
		return err
	}
	return control.Unregister(ctx, a.store, plan.KnownAgents(v))
}

func (a *agent) checkFloor(ctx context.Context, j *node.RunJob) cluster.JobResult {
	own, source, err := a.ownSource(j)
	if err == nil {
		err = a.repo.CheckServing(ctx, origin(j), own, source.DataDir)
	}
	if errors.Is(err, backup.ErrRewound) {
		return cluster.JobResult{Rewound: err.Error()}
	}
	return resultOf(err)
}

func (a *agent) runJournal(ctx context.Context, e node.RunJournal) node.JournalEnded {
	p := a.processes.get(e.Process)
	if p == nil {
		return node.JournalEnded{Problem: errOwnDown.Error()}
	}
	journal := backup.Journal{
		From: e.From, Fresh: e.Fresh, Reached: e.Reached, Member: p.client, DataDir: a.state.data(e.Dir),
		Interval: e.Interval, Recipients: e.AgeRecipients,
		Progress: func(reached cluster.Journal, err error) {
			a.workers.post(node.JournalAdvanced{Reached: reached, Problem: problem(err)})
		},
	}
	if e.V2 {
		journal.V2Dir = journal.DataDir
	}
	err := a.repo.Follow(ctx, journal)
	if errors.Is(err, context.Canceled) {
		return node.JournalEnded{}
	}
	return node.JournalEnded{Problem: problem(err), Broken: errors.Is(err, backup.ErrBroken)}
}
