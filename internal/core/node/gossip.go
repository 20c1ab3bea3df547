package node

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Gossip is what an agent tells the others. As an effect it replaces what this one tells them, and ends in no event.
// It is never changed once it has been made.
type Gossip struct {
	Report cluster.Report
	// Record is the one that the agent has saved. It is nil if there is none, or if this release cannot read it.
	Record *cluster.Record
	// Tag is the record's in the store, if the agent knows it.
	Tag Tag
	// Status is the last that the agent published, if it leads.
	Status *cluster.Status
	// Asked is the last request that the leader has seen. With a new one, an operator is waiting for news.
	Asked cluster.RequestID
}

// PeersChanged has the latest gossip of every agent that is reachable.
type PeersChanged struct{ Peers []*Gossip }

// SeekPeers replaces the addresses at which gossip looks for agents. It ends in no event.
type SeekPeers struct{ Addresses []netip.AddrPort }

// namesakeAfter is longer than gossip remembers this agent's own former run.
const namesakeAfter = 8 * time.Second

type peers struct {
	latest []*Gossip
	// registered are the agents that the store lists, or nil until it has answered.
	registered  []cluster.Node
	registering routine
	// soughtFor is the record that the last SeekPeers went by, unless sought is false.
	sought    bool
	soughtFor *cluster.Record
	// ownName is when this agent last had the best claim to its name.
	ownName time.Time
}

func (e PeersChanged) apply(n *Node) {
	known := n.peers.latest
	n.peers.latest, n.view.Peers, n.news = e.Peers, make([]*cluster.Report, len(e.Peers)), true
	for i, peer := range e.Peers {
		n.view.Peers[i] = &peer.Report
		same := func(old *Gossip) bool { return old.Report.Boot == peer.Report.Boot && old.Asked == peer.Asked }
		if !slices.ContainsFunc(known, same) {
			n.lookAround()
			n.ports.trying.hurried = true
		}
	}
	if len(e.Peers) < len(known) {
		n.lookAround()
	}
}

func (n *Node) gossip() {
	g := &Gossip{Report: n.view.Self, Record: n.record(), Status: n.leader.published, Asked: n.view.Desired.Request.ID}
	if n.view.Stored.Edition == g.Record.Edition() {
		g.Tag = n.store.tag
	}
	n.emit(g)
}

func (n *Node) leaderReachable() bool {
	return n.record() != nil && slices.Contains(n.view.Self.Reachable, n.record().Leader.Boot)
}

// seekPeers tells gossip where the other agents should be.
func (n *Node) seekPeers() {
	p, r := &n.peers, n.record()
	if p.sought && p.soughtFor == r {
		return
	}
	p.sought, p.soughtFor = true, r
	var addresses []netip.AddrPort
	for _, node := range p.registered {
		addresses = append(addresses, node.At(node.Gossip))
	}
	if r != nil {
		for _, node := range r.Nodes {
			if node.Gossip != 0 { // a master that is not adopted yet has none
				addresses = append(addresses, node.At(node.Gossip))
			}
		}
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	n.emit(SeekPeers{Addresses: slices.Compact(addresses)})
}

// missesPeers reports whether an agent that should be reachable is not.
func (n *Node) missesPeers() bool {
	if !n.record().Formed() || !n.leaderReachable() {
		return true
	}
	for name := range n.record().Nodes {
		if name != n.view.Self.Name && !slices.ContainsFunc(n.peers.latest, func(g *Gossip) bool { return g.Report.Name == name }) {
			return true
		}
	}
	return false
}

// yieldName ends an agent whose name is another's. It first saves any data that only this master has.
func (n *Node) yieldName() {
	v := &n.view
	rescuing := v.Local.Rescue != nil && v.Local.Rescued.IsZero() && !v.Self.SnapshotDamaged
	rival, taken := plan.Namesake(v)
	switch {
	case !taken || rescuing:
		n.peers.ownName = v.Now
	case v.Now.Sub(n.peers.ownName) > namesakeAfter:
		n.shutDown(Exit{Problem: fmt.Sprintf(
			"the name %s is taken by the agent at %s: give this one another --name, or stop that one", rival.Name, rival.Address)})
	}
}

// Register lists this agent in the store, where the others find it. It ends in [Registered].
type Register struct{ Node cluster.Node }

// Registered has the agents that the store lists, or nil after a problem.
type Registered struct{ Agents []cluster.Node }

func (e Registered) apply(n *Node) {
	p := &n.peers
	n.ended(&p.registering)
	if e.Agents != nil && !slices.Equal(e.Agents, p.registered) {
		p.registered, p.sought, n.news = e.Agents, false, true
	}
}
