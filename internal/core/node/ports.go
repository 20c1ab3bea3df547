package node

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// TryPorts dials other masters' ports, to find a firewall before it matters. It ends in [PortsTried].
type TryPorts struct{ Ports []cluster.Port }

// PortsTried has those that failed several tries, so that a member's restart is not taken for a firewall.
type PortsTried struct{ Unreachable []cluster.Unreachable }

// DialLeader finds out whether a silent leader's process is still there: its kernel takes a connection however busy
// it is. It ends in [LeaderDialed].
type DialLeader struct{ At netip.AddrPort }

// LeaderDialed is the answer.
type LeaderDialed struct{ Connected bool }

const (
	// tryPortsEvery is long, since an etcd with TLS logs each connection that says nothing.
	tryPortsEvery      = 10 * time.Minute
	tryPortsAgainAfter = 2 * time.Second
	dialLeaderEvery    = 250 * time.Millisecond
)

type portState struct {
	// ports are those to try, as of when they were listed.
	ports           []cluster.Port
	listed          time.Time
	trying, dialing routine
	// dialed is the leader that is being dialed.
	dialed cluster.Boot
}

func (n *Node) checkPorts() {
	n.dialSilentLeader()
	s, self := &n.ports, &n.view.Self
	if n.record().InWriteGap() {
		return
	}
	if s.trying.hurried || n.view.Now.Sub(s.listed) >= tryPortsAgainAfter {
		n.listPorts()
	}
	period := tryPortsEvery
	if len(self.Unreachable) > 0 {
		period = tryPortsAgainAfter
	}
	if n.due(&s.trying, period) {
		n.emit(TryPorts{Ports: s.ports})
	}
}

// listPorts has the ports tried again if they, or what should listen on them, have changed.
func (n *Node) listPorts() {
	s, self := &n.ports, &n.view.Self
	s.listed = n.view.Now
	if ports := plan.PortsToTry(&n.view, n.peers.registered); !slices.Equal(ports, s.ports) {
		s.ports, s.trying.hurried = ports, true
		self.Unreachable = s.stillTried(self.Unreachable)
	}
}

func (s *portState) stillTried(found []cluster.Unreachable) []cluster.Unreachable {
	return slices.DeleteFunc(slices.Clone(found), func(u cluster.Unreachable) bool { return !slices.Contains(s.ports, u.Port) })
}

func (e PortsTried) apply(n *Node) {
	n.ended(&n.ports.trying)
	if len(e.Unreachable) > 0 {
		n.listPorts()
	}
	unreachable := n.ports.stillTried(e.Unreachable)
	n.news = n.news || !slices.Equal(unreachable, n.view.Self.Unreachable)
	n.view.Self.Unreachable = unreachable
}

func (n *Node) dialSilentLeader() {
	if n.leaderReachable() {
		n.view.LeaderGone = ""
	} else if at, silent := plan.SilentLeader(&n.view); silent && n.due(&n.ports.dialing, dialLeaderEvery) {
		n.ports.dialed = n.record().Leader.Boot
		n.emit(DialLeader{At: at})
	}
}

func (e LeaderDialed) apply(n *Node) {
	n.ended(&n.ports.dialing)
	if !e.Connected {
		update(n, &n.view.LeaderGone, n.ports.dialed)
	}
}
