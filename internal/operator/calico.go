package operator

import (
	"cmp"
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// CalicoPlan has the leader convert in memory, with the options of a request to convert.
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
			if err != nil || plan.For == r.ID && plan.Problem == "" {
				report = cmp.Or(plan, &control.CalicoPlan{}).Report
				return true, err
			} else if plan.For == r.ID {
				return true, errors.New(plan.Problem)
			}
		}
		if answer, _ := answers(p.View.Local.Record).To(r.ID); answer.Result == cluster.Failed { // from a leader that is too old
			return false, errors.New(answer.Text)
		}
		_, err := o.offer(ctx, r) // again, if another command has taken the slot meanwhile
		return false, err
	})
	return report, err
}
