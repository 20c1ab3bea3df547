package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

const (
	// portsEvery is long, since an etcd with TLS logs each connection that says nothing.
	portsEvery      = 10 * time.Minute
	portsAgainAfter = 2 * time.Second
	dialTimeout     = 1500 * time.Millisecond // long enough for one lost SYN
	portTries       = 3
)

// portChecker tries the other masters' ports.
type portChecker struct {
	tryingPorts, dialingLeader routine
	// ports are those that were last tried, or are being.
	ports []cluster.Port
}

func (a *agent) tryPorts() {
	self := &a.view.Self
	if r := a.view.Local.Record; r.Frozen() || r.Formed() && !r.Current.Open {
		return // not within the write gap
	}
	ports := plan.PortsToTry(a.view, a.registered)
	if !slices.Equal(ports, a.ports) {
		a.ports, a.tryingPorts.began = ports, time.Time{}
		self.Unreachable = stillTried(self.Unreachable, ports)
	}
	period := portsEvery
	if len(self.Unreachable) > 0 {
		period = portsAgainAfter
	}
	a.every(&a.tryingPorts, period, func() work {
		return func(ctx context.Context) func() {
			unreachable := a.unreachable(ctx, ports)
			return func() { self.Unreachable = stillTried(unreachable, a.ports) }
		}
	})
}

func stillTried(found []cluster.Unreachable, ports []cluster.Port) []cluster.Unreachable {
	return slices.DeleteFunc(slices.Clone(found), func(u cluster.Unreachable) bool { return !slices.Contains(ports, u.Port) })
}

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
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", port.At.String())
	switch {
	case err == nil:
		return conn.Close()
	case errors.Is(err, syscall.ECONNREFUSED) && !port.Listening:
		return nil
	}
	return err
}

// lookForLeader finds out whether a silent leader's process is still there. Its kernel takes a connection however busy it is.
func (a *agent) lookForLeader() {
	at, silent := plan.SilentLeader(a.view)
	if a.leaderReachable() {
		a.view.LeaderGone = ""
	}
	if !silent {
		return
	}
	leader := a.view.Local.Record.Leader.Boot
	a.every(&a.dialingLeader, 250*time.Millisecond, func() work {
		return func(ctx context.Context) func() {
			conn, err := (&net.Dialer{Timeout: 500 * time.Millisecond}).DialContext(ctx, "tcp", at.String())
			if err == nil {
				_ = conn.Close()
				return func() {}
			}
			return func() { a.view.LeaderGone = leader }
		}
	})
}
