package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// These are calls to etcd through a member that serves. Each returns etcd's refusal, or "".

func (w *world) addMember(m *master, d *directory, current *cluster.Generation, name cluster.Name) string {
	g, url, running := d.generation, current.Assignment(name).PeerURL, 0
	w.reachable(m, g, func(*directory) { running++ })
	switch {
	case slices.ContainsFunc(g.members, func(m cluster.Member) bool { return m.PeerURL == url }):
		return ""
	case running < g.voters():
		return "unhealthy cluster"
	}
	g.lastID++
	learner := plan.AsLearner(current) && d.setup.Version.AtLeast(3, 4)
	g.edit(func() { g.members = append(g.members, cluster.Member{ID: g.lastID, PeerURL: url, Learner: learner}) })
	return ""
}

func (w *world) promote(g *generation, id cluster.MemberID) string {
	inSync := false
	w.each(g, func(_ *master, learner *directory) { inSync = inSync || learner.id == id && learner.up })
	if !inSync || g.member(id) == nil {
		return "the learner is not in sync"
	}
	g.edit(func() { g.member(id).Learner = false })
	return ""
}

func (w *world) removeMember(m *master, d *directory, id cluster.MemberID, asked time.Time) string {
	g := d.generation
	w.reachable(m, g, func(other *directory) { other.held = len(g.data) }) // the change goes through the log
	w.mustKeepQuorum(m, d, "removing a member", asked, func() {
		g.edit(func() { g.members = slices.DeleteFunc(g.members, func(m cluster.Member) bool { return m.ID == id }) })
	})
	return ""
}

func (w *world) enableDowngrade(d *directory, to cluster.Version) string {
	g := d.generation
	if !d.setup.Version.AtLeast(3, 6) {
		w.fail("a downgrade was enabled on %s", d.setup.Version)
	} else if g.lowered || g.version.Minor != to.Minor+1 {
		return "a downgrade is in progress"
	}
	g.version, g.lowered = to.MinorOnly(), true
	return ""
}

func (w *world) anyBloated(g *generation) (bloated bool) {
	w.each(g, func(_ *master, d *directory) { bloated = bloated || d.bloated && d.up })
	return bloated
}

// fillDatabases leaves every member's database at its quota, with most of that unused.
func (w *world) fillDatabases(m *master) {
	if g := w.open; g != nil && g.version.AtLeast(3, 4) {
		w.each(g, func(_ *master, d *directory) { d.bloated = true })
		g.noSpace = w.oneIn(2)
		w.instantFault(m, "databases full")
	}
}
