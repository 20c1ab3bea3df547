package sim

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// diverge spoils one member's data in a way that only comparing shows. No two are spoiled alike.
func (w *world) diverge(m *master) {
	for _, d := range m.disk {
		if d.generation == w.open && len(w.divergedMembers(w.open)) < 2 {
			d.diverged = w.now
			w.fault(m, "diverged data", 0, func() {})
		}
	}
}

// damage makes one member's files unreadable.
func (w *world) damage(m *master) {
	for _, d := range m.disk {
		if d.generation == w.open && d.id != 0 {
			d.unreadable, d.up, d.forwarding = true, false, false
			w.lost = append(w.lost, lostVote{d.generation, d.id})
			if m.agent != nil {
				m.agent.noticeCrash(d.name)
			}
			w.fault(m, "unreadable data", 0, func() {})
		}
	}
}

// noticeCrash tells the agent that etcd has died over unreadable data, as soon as the action under way has ended.
func (a *agent) noticeCrash(dir cluster.Dir) {
	if a.busy[dir] {
		a.run(50*time.Millisecond, func() { a.noticeCrash(dir) })
	} else if a.view.Self.Instances[dir].Up {
		a.exited(dir, unreadable)
	}
}

func (w *world) differsFromAPeer(m *master, d *directory) (differs bool) {
	w.reachable(m, d.generation, func(other *directory) { differs = differs || !other.diverged.Equal(d.diverged) })
	return differs
}

// compare is the job. Like the real one, it moves raft's leadership away from those that differ.
func (a *agent) compare(then cluster.View) cluster.JobResult {
	w, current := a.world, then.Local.Record.Current
	names, majority := plan.Compared(then)
	if w.oneIn(8) {
		w.tally["comparisons that failed"]++
		return noEtcd
	}
	var all []*directory
	alike := map[time.Time]int{}
	for _, name := range names {
		m := w.master(name)
		d := m.dir(current.Dir(*current.Assignment(name)))
		if !w.etcdReaches(a.master, m) || !w.serves(m, d) {
			return cluster.JobResult{}
		}
		all = append(all, d)
		alike[d.diverged]++
	}
	if len(all) < majority {
		return cluster.JobResult{}
	}
	all[0].generation.compared = w.now
	agreed := false
	for _, n := range alike {
		agreed = agreed || n >= majority
	}
	switch {
	case len(alike) == 1 || w.sabotage == noComparison:
		return cluster.JobResult{Agreed: true}
	case !agreed:
		w.tally["comparisons without a majority"]++
		return cluster.JobResult{Split: true, Problem: "their hashes differ"}
	}
	var y cluster.JobResult
	for _, d := range all {
		if d.demoted = alike[d.diverged] < majority; d.demoted {
			y.Diverged = d.id
		}
	}
	w.tally["dissenters found"]++
	return y
}

func (w *world) master(name cluster.Name) *master {
	for _, m := range w.masters {
		if m.node.Name == name {
			return m
		}
	}
	return nil
}

// sendSnapshot gives a member that joins the data of raft's leader, and checks rule 8.
func (w *world) sendSnapshot(m *master, d *directory) {
	g, sound := d.generation, false
	var leader *directory
	w.reachable(m, g, func(other *directory) {
		if other != d && (leader == nil || other.rank() > leader.rank()) {
			leader = other
		}
		sound = sound || other != d && other.diverged.IsZero()
	})
	if leader == nil || leader.diverged.IsZero() {
		return
	}
	known := leader.diverged.Before(g.compared) && !leader.copied
	d.diverged, d.copied, leader.copied = leader.diverged, true, true
	// Of damage that came after the comparison nobody can know, and once it has been copied it may be the majority.
	if sound && known && g.version.AtLeast(3, 3) {
		w.fail("rule 8: %s was rebuilt from a member that differs from the others", m.node.Name)
	}
}
