package etcd

import (
	"context"
	"fmt"
	"time"
)

// etcd makes sockets with these names in its working directory.
const aloneClients, alonePeers = "unix://localhost:1", "unix://localhost:2"

// startAlone runs a sole member that listens only on sockets in work. The caller stops it, and closes the client.
func startAlone(b Binary, name, work, dataDir string, more ...string) (*Process, *Client, error) {
	p, err := Command{Version: b.Version, Path: b.path, Dir: work, Args: append([]string{
		"--name=" + name, "--data-dir=" + dataDir, "--quota-backend-bytes=-1", "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls=" + aloneClients, "--advertise-client-urls=" + aloneClients,
		"--listen-peer-urls=" + alonePeers, "--initial-advertise-peer-urls=" + alonePeers, "--initial-cluster=" + name + "=" + alonePeers,
	}, more...)}.Start(nil, nil)
	if err != nil {
		return nil, nil, err
	}
	// The path through /proc is short enough for a socket's name, however deep work lies.
	client, err := Dial(fmt.Sprintf("unix:///proc/%d/cwd/localhost:1", p.PID()), b.Version, nil)
	if err != nil {
		p.Stop(0)
		return nil, nil, err
	}
	return p, client, nil
}

// awaitApplied waits until a sole member has applied its whole log, and returns its revision. A limit of zero is no limit.
func awaitApplied(ctx context.Context, p *Process, client *Client, limit time.Duration) (int64, error) {
	var tooLate <-chan time.Time
	if limit > 0 {
		tooLate = time.After(limit)
	}
	for {
		if revision, err := client.appliedRevision(ctx); err == nil {
			return revision, nil
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-p.Done():
			return 0, exitError{p.Version, p.Exit()}
		case <-tooLate:
			return 0, fmt.Errorf("etcd %s did not serve the data within %s", p.Version, limit)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// appliedRevision succeeds once the member has applied its whole log. The revision is zero if authentication hides it.
func (c *Client) appliedRevision(ctx context.Context) (int64, error) {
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
