package etcd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// OfflineSnapshot lends use the database of a stopped 3.x member, with everything in its log applied. The
// database alone lags behind the log, so a copy of both is run for a moment as a cluster of one,
// on sockets in scratch that no one else can reach. The original is only read.
func OfflineSnapshot(ctx context.Context, b Binary, dataDir, scratch string, use func(db string) error) error {
	work, err := os.MkdirTemp(scratch, "salvage")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	copied := filepath.Join(work, "data")
	for _, part := range []string{"member/snap", "member/wal"} { // each by itself, since a copy of a link would lead to the original
		if err := os.CopyFS(filepath.Join(copied, part), os.DirFS(filepath.Join(dataDir, part))); err != nil {
			return err
		}
	}
	if err := disk.SyncTree(copied); err != nil { // or the copy's etcd would, all at once
		return err
	}
	if err := CheckDatabase(b.Version, copied); err != nil {
		return err
	}
	if err := etcdv2.CommitAll(copied); err != nil {
		return err
	}
	const clients, peers = "unix://localhost:1", "unix://localhost:2" // to etcd, files of these names in its working directory
	p, err := start(b, []string{
		"--name=salvage", "--data-dir=" + copied, "--force-new-cluster", "--quota-backend-bytes=-1", "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
		"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers, "--initial-cluster=salvage=" + peers,
	}, work, nil)
	if err != nil {
		return err
	}
	defer p.Stop(0)
	// The way through /proc is short enough for a socket's name, however deep scratch lies.
	client, err := Dial(fmt.Sprintf("unix:///proc/%d/cwd/localhost:1", p.PID()), b.Version, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	revision, err := client.applied(ctx)
	for ; err != nil; revision, err = client.applied(ctx) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.Done():
			return exitError{b.Version, p.Exit()}
		case <-time.After(20 * time.Millisecond):
		}
	}
	client.Close()
	if exit := p.Stop(time.Minute); !exit.Graceful { // only then has it written all that it applied
		return fmt.Errorf("etcd %s did not stop cleanly: %s", b.Version, exit.Reason)
	}
	db := filepath.Join(copied, "member", "snap", "db")
	// A signal that comes before etcd has begun to catch it ends etcd with its last batch unwritten.
	if contents, err := etcdv3.Read(db, nil); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if contents.Revision < revision {
		return fmt.Errorf("etcd %s applied revision %d, and wrote only %d", b.Version, revision, contents.Revision)
	}
	return use(db)
}

// applied returns the revision, or zero if it may not be read, once the member has applied its whole log.
func (c *Client) applied(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reply, err := c.V3.Get(ctx, "\x00")
	if denied(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return reply.Header.Revision, nil
}
