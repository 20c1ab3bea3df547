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
