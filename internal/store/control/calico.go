package control

import (
	"context"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const (
	calicoPlanKey store.Key = "pilot/calico-plan.json"
	// maxPlanBytes has room for a line about each of several hundred thousand pods.
	maxPlanBytes = 256 << 20
)

// CalicoPlan is the leader's answer to one request for it.
type CalicoPlan struct {
	Format int               `json:"format"`
	For    cluster.RequestID `json:"for"`
	// Problem says why there is no report.
	Problem string        `json:"problem,omitempty"`
	Report  calico.Report `json:"report"`
}

// WriteCalicoPlan stores a plan in place of the previous one.
func WriteCalicoPlan(ctx context.Context, s store.Store, plan CalicoPlan) error {
	return s.Put(ctx, calicoPlanKey, encode(plan))
}

// ReadCalicoPlan returns the plan that was stored last.
func ReadCalicoPlan(ctx context.Context, s store.Store) (*CalicoPlan, error) {
	raw, _, err := s.Get(ctx, calicoPlanKey, maxPlanBytes)
	if err != nil {
		return nil, err
	}
	return Decode[CalicoPlan](raw)
}
