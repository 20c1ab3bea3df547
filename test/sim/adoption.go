package sim

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// adopt begins a history with a cluster that runs without agents, and takes writes. Its masters get theirs one at a time.
func (w *world) adopt(version cluster.Version) {
	const id, token = cluster.ID(0xc1), cluster.Token("adopted-c1")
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
	for _, m := range members {
		w.runUntil(w.within(5*time.Second), never)
		w.tell("operator", "adopts "+string(m.node.Name))
		w.lastFault = w.now
		w.startAgent(m)
		if w.oneIn(4) {
			w.trouble()
		}
		servesOrIsReplaced := func() bool {
			d := m.dir(cluster.Dir(token))
			return d == nil || w.serves(m, d) || g.member(d.id) == nil
		}
		if !w.runUntil(time.Minute, servesOrIsReplaced) {
			w.fail("%s does not serve after it was adopted", m.node.Name)
		}
	}
	if !w.runUntil(time.Minute, func() bool { return w.store.record.Formed() && len(w.store.record.Current.Unmanaged()) == 0 }) {
		w.fail("the adoption did not end: %s", w.store.reason)
	}
	w.adopting = false
}
