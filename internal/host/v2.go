package host

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
)

// The jobs in this file work on the v2 keyspace of this agent's own member.

// readV2 returns the keyspace, or an empty one for a version that has none.
func readV2(ctx context.Context, source etcdv2.Source) (*etcdv2.Keyspace, error) {
	if !source.Version.HasV2() {
		return etcdv2.New(), nil
	}
	replica, err := etcdv2.Load(ctx, source)
	if err != nil {
		return nil, err
	}
	replica.Close()
	return replica.Keyspace, nil
}

func (a *agent) surveyV2(ctx context.Context, j *node.RunJob) cluster.JobResult {
	own, source, err := a.ownSource(j)
	if err != nil {
		return resultOf(err)
	}
	source.Probe = nil // a probe writes to the log, which would make the next survey due
	keyspace, err := readV2(ctx, source)
	if err != nil {
		return resultOf(err)
	}
	survey := keyspace.Survey(j.View.Local.Record.Goal.Settings.KeepV2)
	if survey.Keys > 0 {
		if survey.HasV3, err = own.HasV3Keys(ctx); err != nil {
			return resultOf(err)
		}
	}
	return cluster.JobResult{Survey: &survey}
}

// clearV2 deletes only the guard key and directories that are empty, so it cannot delete data.
func (a *agent) clearV2(ctx context.Context, j *node.RunJob) error {
	own, source, err := a.ownSource(j)
	if err != nil {
		return err
	}
	source.Probe = nil // the read need not be exact: if it misses a key, etcd refuses to delete that key's directory
	keyspace, err := readV2(ctx, source)
	if err != nil {
		return err
	}
	for _, n := range slices.Backward(slices.Collect(keyspace.Nodes())) {
		if !n.Dir && etcdv2.Moves(n, nil) {
			return fmt.Errorf("the v2 key %s has appeared", cluster.Quote(n.Path))
		}
		if err := own.DeleteV2(ctx, n.Path, false); err != nil {
			return err
		}
	}
	return nil
}
