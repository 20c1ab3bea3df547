package operator

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// dryRun sends a request that the leader answers outside the record. Once the leader says that it has, dryRun calls read,
// which reports whether it has found the answer to this very request.
func (o Operator) dryRun(ctx context.Context, r cluster.Request, read func(cluster.RequestID) (bool, error)) error {
	r = newRequest(r)
	return o.Follow(ctx, func(p cluster.Published) (bool, error) {
		switch {
		case p.Stale || p.View == nil:
			return false, ErrNoLeader
		case p.Phase == cluster.Down || p.Generation == 0:
			return false, errors.New("no etcd is serving: " + p.Reason)
		case p.View.Work.PlannedFor == r.ID:
			if answered, err := read(r.ID); answered || err != nil {
				return true, err
			}
		}
		// A leader of an earlier release refuses the request, and that answer is in the record.
		if answer, _ := answers(p.View.Local.Record).To(r.ID); answer.Result == cluster.Failed {
			return false, errors.New(answer.Text)
		}
		_, err := o.offer(ctx, r) // on every poll, in case another command has taken the request slot
		return false, err
	})
}

// Rehearse has the leader run a version on a copy of the newest backup.
func (o Operator) Rehearse(ctx context.Context, version cluster.Version) (found *cluster.Rehearsal, err error) {
	err = o.dryRun(ctx, cluster.Request{Kind: cluster.AskRehearsal, Version: version}, func(id cluster.RequestID) (bool, error) {
		p, err := o.Status(ctx)
		if err == nil && p.View != nil && p.View.Work.PlannedFor == id {
			found = p.View.Work.Routine[cluster.JobRehearse].Rehearsal
		}
		return found != nil, err
	})
	return found, err
}

// CalicoPlan asks the leader for a dry run of a conversion, with the options of the given request to convert.
func (o Operator) CalicoPlan(ctx context.Context, r cluster.Request) (report calico.Report, err error) {
	r.Kind = cluster.AskCalicoPlan
	err = o.dryRun(ctx, r, func(id cluster.RequestID) (bool, error) {
		plan, err := control.ReadCalicoPlan(ctx, o.Store)
		if err != nil || plan.For != id {
			return false, err
		}
		if plan.Problem != "" {
			return true, errors.New(plan.Problem)
		}
		report = plan.Report
		return true, nil
	})
	return report, err
}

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
