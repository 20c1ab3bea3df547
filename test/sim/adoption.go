package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

const adoptedToken cluster.Token = "adopted-c1"

// adopt begins a history with a cluster that runs without agents, and takes writes. Its masters get theirs one at a time.
// It reports whether the history can go on.
func (w *world) adopt(version cluster.Version) bool {
	const id, token = cluster.ID(0xc1), adoptedToken
	members := w.masters[:w.size]
	adopted := &cluster.Adopted{
		Cluster: id, Token: token, Setup: cluster.Setup{Version: version}, Schemes: cluster.Schemes{Client: cluster.HTTP, Peer: cluster.HTTP},
	}
	g := &generation{id: 1, serial: 1, version: version.MinorOnly(), revision: 1, committed: true, keeps: true}
	w.generations[token] = g
	for i, m := range members {
		g.lastID = g.firstMemberID(i)
		g.members = append(g.members, cluster.Member{ID: g.lastID, Name: m.node.Name, PeerURL: m.node.URL(cluster.HTTP, m.node.Real.Peer)})
		adopted.Nodes = append(adopted.Nodes, cluster.Node{Name: m.node.Name, Address: m.node.Address, Host: m.node.Host, Real: m.node.Real})
		d := &directory{generation: g, id: g.lastID, up: true, setup: adopted.Setup, schemes: adopted.Schemes, v2Logged: version.HasV2()}
		m.disk, m.adopted, m.downloaded = []namedDirectory{{cluster.Dir(token), d}}, adopted, cluster.Versions{version}
	}
	w.tally["adoptions"]++
	w.adopting = true
	defer func() { w.adopting = false }()
	for _, m := range members {
		w.runUntil(w.within(5*time.Second), never)
		w.tell("operator", "adopts "+string(m.node.Name))
		w.lastFault = w.now
		_ = control.WriteMarker(background, &w.store, w.now) // as the host does, before it takes the member
		w.startAgent(m)
		if w.oneIn(4) {
			w.trouble()
		}
		servesOrIsReplaced := func() bool {
			d := m.dir(cluster.Dir(token))
			return d == nil || w.serves(m, d) || g.member(d.id) == nil
		}
		if w.disksAreSound(g) && !w.runUntil(time.Minute, servesOrIsReplaced) {
			w.fail("%s does not serve after it was adopted", m.node.Name)
		}
	}
	return w.finishAdoption(g)
}

func (g *generation) hasMember(m *master) bool {
	return slices.ContainsFunc(m.disk, func(d namedDirectory) bool { return d.generation == g && g.member(d.id) != nil })
}

func (w *world) disksAreSound(g *generation) bool {
	return len(w.divergedMembers(g)) == 0 && !slices.ContainsFunc(w.lost, func(l lostVote) bool { return l.generation == g })
}

// finishAdoption follows the manual and the status. It reports false if, before there was a record, the members have
// lost their quorum for good or etcd refuses their data. That is beyond the agents, which must only destroy nothing.
func (w *world) finishAdoption(g *generation) bool {
	s, began := &w.store, w.now
	beyondAgents := func() bool {
		refusedByEtcd := s.code == cluster.CodeAdoptedEtcdFailed && len(w.divergedMembers(g)) > 0
		return !s.record.Formed() && w.open != nil && w.now.Sub(began) > time.Minute && (w.cannotHaveQuorum(g) || refusedByEtcd)
	}
	ended := w.attend(func() bool {
		w.removeLostBeforeAdoption(g)
		return s.record.Formed() && len(s.record.Current.Unmanaged()) == 0 || beyondAgents() || w.open == nil && !w.disksAreSound(g)
	})
	if !ended {
		w.fail("the adoption did not end: %s", s.reason)
	}
	return !beyondAgents()
}

// removeLostBeforeAdoption is "etcdctl member remove" for a member that status waits for, and whose disk is lost.
func (w *world) removeLostBeforeAdoption(g *generation) {
	if w.store.code != cluster.CodeAdoptionIncomplete || !w.store.record.Formed() || w.lastWritable.Before(w.now) {
		return
	}
	for _, listed := range g.members {
		if slices.Contains(w.store.record.Current.Unmanaged(), listed.Name) && slices.Contains(w.lost, lostVote{g, listed.ID}) &&
			!g.hasMember(w.master(listed.Name)) {
			w.tell("operator", "removes "+string(listed.Name)+" from etcd's member list")
			w.tally["members lost before their adoption"]++
			w.each(g, func(_ *master, d *directory) { d.held = len(g.data) })
			g.edit(func() { g.members = slices.DeleteFunc(g.members, func(m cluster.Member) bool { return m == listed }) })
			return
		}
	}
}
