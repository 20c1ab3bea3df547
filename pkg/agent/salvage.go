package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// offlineSnapshot turns a stopped generation's data into a backup, and proves it.
func (a *agent) offlineSnapshot(s cluster.OfflineSnapshot) task {
	record, dying, path := a.view.Local.Record, slices.Clone(a.dying), a.home.data(s.Dir)
	order := a.order(s.Backup, s.Version, fmt.Sprintf("the last state of generation %d", s.Generation))
	order.Generation, order.Time = s.Generation, s.At.UTC()
	if s.Apart {
		order.Origin, order.Why = cluster.Origin{}, fmt.Sprintf("what %s held of generation %d, apart from its history", s.Donor, s.Generation)
	}
	if op := record.Attempt(); op != nil && op.Kind == cluster.Recover && !s.Apart { // the journal may go on from this data
		order.DataDir = path
	}
	if s.Version.HasV2() {
		order.V2 = &etcdv2.Source{DataDir: path, Version: s.Version}
	}
	// A regroup has nobody's word to lose anything, and so must not go on from old disks.
	checkFloor := record.Attempt() != nil && record.Operation.Kind == cluster.Regroup && !s.Apart
	binary, err := a.binary(s.Version)
	var taken cluster.JobResult
	take := func(ctx context.Context) error {
		if checkFloor {
			if err := a.repo.CheckStopped(ctx, order.Origin, order.Revision, path); err != nil {
				taken = cluster.JobResult{Problem: err.Error(), Lasting: errors.Is(err, backup.ErrRewound)}
				return err
			}
		}
		if taken = a.takeBackup(ctx, order, record.Goal.Settings, nil); taken.Problem != "" {
			return errors.New(taken.Problem)
		}
		return nil
	}
	return func(ctx context.Context) (func(), error) {
		for _, p := range dying {
			p.Exit()
		}
		if s.Version.IsV2() {
			err = take(ctx)
		} else if err == nil {
			err = etcd.OfflineSnapshot(ctx, binary, path, a.home.scratch(), func(db string) error {
				contents, err := etcdv3.Read(db, func(etcdv3.KeyValue, bool) {})
				if err != nil {
					return fmt.Errorf("%w: %w", etcd.ErrDamaged, err)
				}
				order.Revision, order.V3 = contents.Revision, func(_ context.Context, w io.Writer) error { return etcdv3.WriteSnapshot(w, db) }
				return take(ctx)
			})
		}
		return func() {
			self := &a.view.Self
			self.Snapshotted, self.SnapshotProblem = s.Backup, text(err)
			self.SnapshotDamaged = errors.Is(err, etcd.ErrDamaged) || errors.Is(err, etcdv2.ErrDamaged) || taken.Damaged && !taken.Lasting
			self.SnapshotTransient = taken.Problem != "" && !taken.Lasting && !self.SnapshotDamaged
			self.SnapshotRewound = errors.Is(err, backup.ErrRewound)
		}, err
	}
}
