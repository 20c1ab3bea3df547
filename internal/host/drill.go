package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// drill restores a recent time on a throwaway etcd, and compares that with this agent's own member.
func (a *agent) drill(ctx context.Context, j *node.RunJob) cluster.JobResult {
	began, drill := time.Now(), cluster.Drill{RestoredTo: plan.DrillTime(j.View).UTC()}
	err := a.restoreAndCompare(ctx, j, &drill)
	if errors.Is(err, rpctypes.ErrCompacted) {
		err = fmt.Errorf("etcd compacted revision %d before the restored data could be compared with it", drill.Revision)
	}
	if err != nil {
		return resultOf(fmt.Errorf("restoring to %s: %w", cluster.FineStamp(drill.RestoredTo), err))
	}
	drill.Passed, drill.TookMs = time.Now().UTC(), time.Since(began).Milliseconds()
	return cluster.JobResult{Drill: &drill}
}

func (a *agent) restoreAndCompare(ctx context.Context, j *node.RunJob, drill *cluster.Drill) error {
	own, source, err := a.ownSource(j)
	if err != nil {
		return err
	}
	binary, err := a.binary(source.Version)
	if err != nil {
		return err
	}
	state, err := a.repo.FetchAt(ctx, drill.RestoredTo, j.View.Work.Journal)
	if err != nil {
		return err
	}
	defer state.Close()
	if state.Backup.Origin != origin(j) || own.V3 == nil {
		return fmt.Errorf("that leads to backup %s, which is not of the data that the cluster serves", state.Backup.Name)
	}
	drill.Revision = state.Backup.Revision
	seed, err := state.AsIs()
	if err != nil {
		return err
	}
	return etcd.Throwaway(ctx, binary, seed.DB, a.state.scratch(), func(restored *etcd.Client) (err error) {
		drill.Keys, err = etcd.SameKeys(ctx, restored, own, drill.Revision)
		return err
	})
}
