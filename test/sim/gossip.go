package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
)

type gossipState struct {
	// told is what the agent last gossiped, latest what it has from each master, and peers what its node was last given.
	told   *node.Gossip
	latest [mostMasters]latest
	peers  []*node.Gossip
	// listening is true while news is on its way to it.
	listening bool
}

type latest struct {
	*node.Gossip
	at time.Time
}

// deadAfter is how long gossip takes to give an agent up.
const deadAfter = 2 * time.Second

// spread hurries a new record or a handover to everybody, and news of an etcd to the leader. The rest takes up to a heartbeat.
func (a *agent) spread(g *node.Gossip) {
	was := a.told
	a.told = g
	forAll := was == nil || !sameRecord(was, g)
	if !forAll && sameMember(was, g) {
		return
	}
	for _, m := range a.world.masters {
		other := m.agent
		if other == nil || other == a || other.listening || !forAll && (g.Record == nil || g.Record.Leader.Name != m.node.Name) {
			continue
		}
		other.listening = true
		a.world.schedule(a.world.within(150*time.Millisecond), event{agent: other, do: func() {
			other.listening = false
			other.readGossip(false)
		}})
	}
}

func sameRecord(a, b *node.Gossip) bool {
	return a.Report.Boot == b.Report.Boot && a.Report.Saved == b.Report.Saved && a.Report.Abandoned == b.Report.Abandoned &&
		a.Report.Frozen == b.Report.Frozen && a.Report.HandingOver == b.Report.HandingOver && a.Report.PausedFor == b.Report.PausedFor
}

func sameMember(a, b *node.Gossip) bool {
	if a.Report.Snapshotted != b.Report.Snapshotted || len(a.Report.Instances) != len(b.Report.Instances) {
		return false
	}
	for dir, u := range a.Report.Instances.All() {
		o := b.Report.Instances.Find(dir)
		if o == nil || u.Content != o.Content || u.Up != o.Up || u.Forwarding != o.Forwarding || u.LogEnd != o.LogEnd ||
			!u.Health.SameState(o.Health) {
			return false
		}
	}
	return true
}

// heartbeat lets every agent find out who has come or gone.
func (w *world) heartbeat() {
	for _, m := range w.masters {
		if m.agent != nil && !w.now.Before(m.pausedUntil) {
			m.agent.readGossip(false)
		}
	}
	w.after(time.Second, w.heartbeat)
}

// readGossip tells the node of a change that matters at once, or of any change if it is about to take a turn anyway.
func (a *agent) readGossip(anyChange bool) {
	w := a.world
	deaf := w.now.Sub(a.master.pausedUntil) < time.Second // one that wakes acts on what it knew before
	var buffer [mostMasters]*node.Gossip
	peers := buffer[:0]
	for i, m := range w.masters {
		if m != a.master && m.agent != nil && m.agent.told != nil && !deaf && !w.now.Before(m.pausedUntil) && w.gossipFlows(m, a.master) {
			a.latest[i] = latest{m.agent.told, w.now}
		}
		if w.now.Sub(a.latest[i].at) < deadAfter {
			peers = append(peers, a.latest[i].Gossip)
		}
	}
	same := func(a, b *node.Gossip) bool {
		return a == b || !anyChange && sameRecord(a, b) && a.Asked == b.Asked && sameMember(a, b)
	}
	if !slices.EqualFunc(peers, a.peers, same) {
		a.peers = slices.Clone(peers)
		a.deliver(node.PeersChanged{Peers: a.peers})
	}
}

// connects reports whether an agent takes a connection at an address. The kernel of one that is paused does.
func (a *agent) connects(at netip.AddrPort) bool {
	return slices.ContainsFunc(a.world.masters, func(m *master) bool {
		return m.node.Address == at.Addr() && m.agent != nil && a.world.gossipReaches(a.master, m)
	})
}

func (a *agent) tryPorts(ports []cluster.Port) (tried node.PortsTried) {
	w := a.world
	for _, port := range ports {
		reaches := w.etcdReaches
		if port.Use == cluster.GossipPort || port.Use == cluster.GossipUDPPort {
			reaches = w.gossipReaches
		}
		open := slices.ContainsFunc(w.masters, func(m *master) bool { return m.node.Address == port.At.Addr() && reaches(a.master, m) })
		if refused := port.Listening && !a.connects(port.At); !open || refused && port.Use == cluster.GossipPort {
			tried.Unreachable = append(tried.Unreachable, cluster.Unreachable{Port: port, Refused: open})
		}
	}
	return tried
}
