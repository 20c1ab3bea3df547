package etcd

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// raftSnapshotsWithin is how long a downgrade waits for the members' raft snapshots.
const raftSnapshotsWithin = 20 * time.Second

// raftSnapshotCount matches the metric that counts the raft snapshots which a member has saved since it started.
var raftSnapshotCount = regexp.MustCompile(`(?m)^etcd_debugging_snap_save_total_duration_seconds_count \S+$`)

// EnableDowngrade lowers the cluster's version to the minor of to. The request must never reach a 3.5
// server: there it times out but takes effect, and the member then cannot restart.
//
// When the version falls, every member reads its log from its last raft snapshot on, and takes no write meanwhile.
// That takes seconds for a gigabyte of log, so the members are first brought to take a new snapshot.
func (c *Client) EnableDowngrade(ctx context.Context, to cluster.Version, members []*Client) error {
	if !c.version.AtLeast(3, 6) {
		return fmt.Errorf("etcd %s cannot be downgraded in place", c.version)
	}
	ask := func(action clientv3.DowngradeAction) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		if _, err := c.V3.Downgrade(ctx, action, to.MinorOnly().String()); err != nil {
			return fmt.Errorf("enable the downgrade: %w", err)
		}
		return nil
	}
	if err := ask(clientv3.DowngradeValidate); err != nil {
		return err
	}
	c.causeRaftSnapshots(ctx, members)
	return ask(clientv3.DowngradeEnable)
}

// causeRaftSnapshots adds empty entries to the log until every member has reached its snapshot-count, since etcd has
// no call that asks for a raft snapshot. It gives up without an error: the downgrade is safe without one, only slower.
func (c *Client) causeRaftSnapshots(ctx context.Context, members []*Client) {
	const writers, entriesEach = 16, 50
	ctx, cancel := context.WithTimeout(ctx, raftSnapshotsWithin)
	defer cancel()
	count := func(m *Client) string { return string(raftSnapshotCount.Find(m.metrics(ctx))) }
	before := map[*Client]string{}
	for _, m := range members {
		before[m] = count(m)
	}
	for waiting := slices.Clone(members); len(waiting) > 0; {
		var round errgroup.Group
		for range writers {
			round.Go(func() error { return c.Nudge(ctx, entriesEach) })
		}
		if round.Wait() != nil {
			return
		}
		waiting = slices.DeleteFunc(waiting, func(m *Client) bool {
			now := count(m)
			return before[m] != "" && now != "" && now != before[m]
		})
	}
}

// CancelDowngrade lets the cluster's version rise again.
func (c *Client) CancelDowngrade(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.V3.Downgrade(ctx, clientv3.DowngradeCancel, "")
	if err != nil && !errors.Is(err, rpctypes.ErrNoInflightDowngrade) {
		return fmt.Errorf("cancel the downgrade: %w", err)
	}
	return nil
}
