package host

import (
	"context"
	"errors"
	"io"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// offlineSnapshot turns a stopped generation's data into a backup, and verifies it.
func (a *agent) offlineSnapshot(e node.OfflineSnapshot) task {
	path, version, order := a.state.data(e.Dir), e.Backup.Version, backupOrder(e.Backup, e.Goal)
	if e.Continued {
		order.DataDir = path
	}
	if version.HasV2() {
		order.V2 = &etcdv2.Source{DataDir: path, Version: version}
	}
	return func(ctx context.Context, ended *node.ActionEnded) error {
		a.processes.awaitDying()
		if version.IsV2() {
			return a.storeSnapshot(ctx, e, order, ended)
		}
		binary, err := a.binary(version)
		if err != nil {
			return err
		}
		return etcd.OfflineSnapshot(ctx, binary, path, a.state.scratch(), func(db string) error {
			contents, err := etcdv3.Read(db, func(etcdv3.KeyValue, bool) {})
			if err != nil {
				return err
			}
			order.Revision = contents.Revision
			order.V3 = func(_ context.Context, w io.Writer) error { return etcdv3.WriteSnapshot(w, db) }
			return a.storeSnapshot(ctx, e, order, ended)
		})
	}
}

func (a *agent) storeSnapshot(ctx context.Context, e node.OfflineSnapshot, order backup.Order, ended *node.ActionEnded) error {
	if e.CheckFloor {
		if err := a.repo.CheckStopped(ctx, order.Origin, order.Revision, a.state.data(e.Dir)); err != nil {
			ended.Cause = node.Transient // unless the error says more
			return err
		}
	}
	verify := func(b cluster.Backup) cluster.JobResult { return a.verify(ctx, b, e.Goal.Settings, nil) }
	taken := a.takeBackup(ctx, order, verify)
	switch {
	case taken.Problem == "":
		return nil
	case taken.Lasting:
	case taken.Damaged:
		ended.Cause = node.Damaged
	default:
		ended.Cause = node.Transient
	}
	return errors.New(taken.Problem)
}
