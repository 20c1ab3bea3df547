package operator

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
)

// UndeletePlan asks the leader what an undelete would do.
func (o Operator) UndeletePlan(ctx context.Context, options cluster.UndeleteOptions) (report undo.Report, err error) {
	err = o.dryRun(ctx, cluster.Request{Kind: cluster.AskUndeletePlan, Undelete: options}, func(id cluster.RequestID) (bool, error) {
		answer, err := undo.ReadAnswer(ctx, o.Store)
		if err != nil || answer.For != id {
			return false, err
		}
		if answer.Problem != "" {
			return true, errors.New(answer.Problem)
		}
		report = answer.Report
		return true, nil
	})
	return report, err
}

// AwaitJournal gives a running journal the time to reach t, if that was only a moment ago, and returns how far it has come.
// It writes nothing to the store, so it may have to wait for the leader's next status.
func (o Operator) AwaitJournal(ctx context.Context, t time.Time) (live cluster.Journal) {
	_ = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if p.View == nil || p.View.Local.Record == nil {
			return true, nil
		}
		live = p.View.Work.Journal
		lag := p.View.Local.Record.Goal.Settings.JournalInterval + 2*cluster.Heartbeat
		return p.Stale || live.Through.IsZero() || !live.Through.Before(t) || time.Since(t).Abs() > lag, nil
	})
	return live
}
