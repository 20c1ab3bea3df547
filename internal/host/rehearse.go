package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// rehearse runs the version that a command has asked for on a copy of the newest backup, on a throwaway etcd.
func (a *agent) rehearse(ctx context.Context, j *node.RunJob) cluster.JobResult {
	began, found := time.Now(), cluster.Rehearsal{Version: j.View.Desired.Request.Version, Member: a.self.Name}
	found.Problem = problem(a.runOnCopy(ctx, j.View, &found))
	found.TookMs = time.Since(began).Milliseconds()
	return cluster.JobResult{Rehearsal: &found}
}

func (a *agent) runOnCopy(ctx context.Context, v cluster.View, found *cluster.Rehearsal) error {
	settings, last := v.Local.Record.Goal.Settings, v.Work.LastBackup
	if last == nil {
		return errors.New(`there is no backup yet: run "etcd-pilot backup now"`)
	}
	found.Backup, found.BackupTime = last.Name, last.Time.UTC()
	if problem := plan.RehearsalProblem(v); problem != "" {
		return errors.New(problem)
	}
	if a.mirror != nil && !a.findBinaries(ctx).Has(found.Version) {
		if err := a.mirror.Fetch(ctx, found.Version, settings.EtcdChecksums[found.Version], a.state.binaries()); err != nil {
			return err
		}
		a.findBinaries(ctx)
	}
	binary, err := a.binary(found.Version)
	if err != nil {
		return err
	}
	found.Version = binary.Version
	flags := a.flagsWith(settings.EtcdFlags)
	if _, found.DroppedFlags, err = (etcd.Config{Flags: flags}).Command(ctx, binary); err != nil {
		return err
	}
	state, err := a.repo.Fetch(ctx, last.Name)
	if err != nil {
		return err
	}
	defer state.Close()
	seed, base, err := state.Seed(backup.Target{
		Version: binary.Version, Limits: etcd.Limits(flags), Keep: settings.KeepV2, Move: cluster.MoveIfInV2,
	})
	if err != nil {
		return err
	}
	stored, err := countKeys(seed.DB)
	if err != nil {
		return err
	}
	started := time.Now()
	return etcd.Throwaway(ctx, binary, seed.DB, a.state.scratch(), func(c *etcd.Client) (err error) {
		found.StartMs = time.Since(started).Milliseconds()
		found.Keys, found.Bytes, err = c.ReadAll(ctx, base.Revision)
		if err == nil && found.Keys != stored {
			err = fmt.Errorf("it serves %d keys of the %d in the backup", found.Keys, stored)
		}
		return err
	})
}

func countKeys(db string) (int64, error) {
	live := map[string]bool{}
	_, err := etcdv3.Read(db, func(kv etcdv3.KeyValue, deleted bool) {
		if deleted {
			delete(live, string(kv.Key))
		} else {
			live[string(kv.Key)] = true
		}
	})
	return int64(len(live)), err
}
