package operator

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// CalicoPlan asks the leader for a dry run of a conversion, with the options of the given request to convert.
func (o Operator) CalicoPlan(ctx context.Context, r cluster.Request) (report calico.Report, err error) {
	r.Kind = cluster.AskCalicoPlan
	r = newRequest(r)
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		switch {
		case p.Stale || p.View == nil:
			return false, ErrNoLeader
		case p.Phase == cluster.Down || p.Generation == 0:
			return false, errors.New("no etcd is serving: " + p.Reason)
		case p.View.Work.PlannedFor == r.ID:
			plan, err := control.ReadCalicoPlan(ctx, o.Store)
			if err != nil {
				return true, err
			}
			if plan != nil && plan.For == r.ID {
				if plan.Problem != "" {
					return true, errors.New(plan.Problem)
				}
				report = plan.Report
				return true, nil
			}
		}
		// A leader of an earlier release refuses the request, and that answer is in the record.
		if answer, _ := answers(p.View.Local.Record).To(r.ID); answer.Result == cluster.Failed {
			return false, errors.New(answer.Text)
		}
		_, err := o.offer(ctx, r) // on every poll, in case another command has taken the request slot
		return false, err
	})
	return report, err
}
