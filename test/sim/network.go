package sim

import (
	"slices"
)

// partition cuts some masters off from the others: their gossip, and perhaps their etcd too.
type partition struct {
	apart []*master
	etcd  bool
	// mute and deaf make it one-way: only gossip from those apart is lost, or only gossip to them.
	mute, deaf bool
}

func (p *partition) divides(a, b *master) bool {
	return slices.Contains(p.apart, a) != slices.Contains(p.apart, b)
}

func (w *world) gossipFlows(from, to *master) bool {
	for _, p := range w.partitions {
		fromApart := slices.Contains(p.apart, from)
		if p.divides(from, to) && (!p.mute || fromApart) && (!p.deaf || !fromApart) {
			return false
		}
	}
	return true
}

// gossipReaches needs both ways, as a connection does.
func (w *world) gossipReaches(a, b *master) bool { return w.gossipFlows(a, b) && w.gossipFlows(b, a) }

func (w *world) etcdReaches(a, b *master) bool {
	for _, p := range w.partitions {
		if p.etcd && p.divides(a, b) {
			return false
		}
	}
	return true
}

func (w *world) storeAnswers(m *master) bool { return w.store.outages == 0 && m.storeCuts == 0 }
