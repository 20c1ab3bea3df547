package etcd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/etcdv2"
)

// Salvage lends use the database of a stopped 3.x member, with everything in its log applied. The
// database alone lags behind the log, so a copy of both is run for a moment as a cluster of one,
// on sockets in scratch that no one else can reach. The original is only read.
func Salvage(ctx context.Context, b Binary, dataDir, scratch string, use func(db string) error) error {
	work, err := os.MkdirTemp(scratch, "salvage")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	copied := filepath.Join(work, "data")
	if err := os.CopyFS(filepath.Join(copied, "member"), os.DirFS(filepath.Join(dataDir, "member"))); err != nil {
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
	for client.applied(ctx) != nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.Done():
			return fmt.Errorf("etcd %s cannot read the data: %s", b.Version, p.Exit().Reason)
		case <-time.After(20 * time.Millisecond):
		}
	}
	client.Close()
	if exit := p.Stop(time.Minute); !exit.Graceful { // only then has it written all that it applied
		return fmt.Errorf("etcd %s did not stop cleanly: %s", b.Version, exit.Reason)
	}
	return use(filepath.Join(copied, "member", "snap", "db"))
}

// applied returns nil once the member has applied its whole log.
func (c *Client) applied(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := c.V3.Get(ctx, "\x00"); err != nil && !denied(err) {
		return err
	}
	return nil
}
