package host

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

const (
	portDialTimeout   = 1500 * time.Millisecond // long enough for one lost SYN
	leaderDialTimeout = 500 * time.Millisecond
	portTries         = 3
)

// unreachable returns the ports that fail several tries, so that a member's restart is not taken for a firewall.
func (a *agent) unreachable(ctx context.Context, ports []cluster.Port) []cluster.Unreachable {
	results := make([]error, len(ports))
	var all sync.WaitGroup
	for i, port := range ports {
		all.Go(func() {
			results[i] = a.tryPort(ctx, port)
			most := portTries
			if port.Use == cluster.GossipUDPPort { // which a busy master answers late
				most *= 4
			}
			for tries := 1; tries < most && results[i] != nil && ctx.Err() == nil; tries++ {
				pause.For(ctx, time.Second)
				results[i] = a.tryPort(ctx, port)
			}
		})
	}
	all.Wait()
	var found []cluster.Unreachable
	for i, err := range results {
		if err != nil && ctx.Err() == nil {
			found = append(found, cluster.Unreachable{Port: ports[i], Refused: errors.Is(err, syscall.ECONNREFUSED)})
		}
	}
	return found
}

func (a *agent) tryPort(ctx context.Context, port cluster.Port) error {
	if port.Use == cluster.GossipUDPPort {
		return a.gossip.Ping(port.At)
	}
	err := dial(ctx, port.At, portDialTimeout)
	if errors.Is(err, syscall.ECONNREFUSED) && !port.Listening {
		return nil
	}
	return err
}

// dial finds out whether an address takes a connection.
func dial(ctx context.Context, at netip.AddrPort, timeout time.Duration) error {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", at.String())
	if err == nil {
		_ = conn.Close()
	}
	return err
}
