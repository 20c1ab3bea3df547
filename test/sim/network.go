package sim

import (
	"slices"
)

// partition cuts some masters off from the others: their gossip, and perhaps their etcd too.
type partition struct {
	apart []*master
	etcd  bool
}

func (p *partition) divides(a, b *master) bool {
	return slices.Contains(p.apart, a) != slices.Contains(p.apart, b)
}

func (w *world) gossipReaches(a, b *master) bool {
	return !slices.ContainsFunc(w.partitions, func(p *partition) bool { return p.divides(a, b) })
}

func (w *world) etcdReaches(a, b *master) bool {
	return !slices.ContainsFunc(w.partitions, func(p *partition) bool { return p.etcd && p.divides(a, b) })
}

func (w *world) storeAnswers(m *master) bool { return w.store.outages == 0 && m.storeCuts == 0 }
