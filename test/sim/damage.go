package sim

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// diverge spoils one member's data in a way that only comparing shows. No two are spoiled alike.
func (w *world) diverge(m *master) {
	for _, d := range m.disk {
		if d.generation == w.open && len(w.divergedMembers(w.open)) < 2 {
			d.diverged = w.now
			d.generation.corrupt = d.generation.corrupt || d.setup.Version.AtLeast(3, 3) && d.generation.voters() >= 3 && w.oneIn(4)
			w.instantFault(m, "diverged data")
		}
	}
}

// damage makes one member's files unreadable.
func (w *world) damage(m *master) {
	for _, d := range m.disk {
		if d.generation == w.open && d.id != 0 {
			d.unreadable, w.lost = true, append(w.lost, lostVote{d.generation, d.id})
			m.endProcess(d.directory, unreadable)
			w.instantFault(m, "unreadable data")
		}
	}
}

func (w *world) differsFromAPeer(m *master, d *directory) (differs bool) {
	w.reachable(m, d.generation, func(other *directory) { differs = differs || !other.diverged.Equal(d.diverged) })
	return differs
}

// compare is the job. Like the real one, it moves raft's leadership away from those that differ.
func (a *agent) compare(j *node.RunJob) cluster.JobResult {
	w := a.world
	if w.oneIn(8) {
		w.tally["comparisons that failed"]++
		return noEtcd
	}
	var all []*directory
	var hashes []plan.Hash
	for _, member := range j.Members {
		_, d := a.dial(member)
		if d == nil {
			return cluster.JobResult{}
		}
		hash := plan.Hash{Member: d.id}
		if !d.diverged.IsZero() && w.sabotage != noComparison {
			hash.Sum = uint32(d.diverged.Sub(epoch).Microseconds())
		}
		all, hashes = append(all, d), append(hashes, hash)
	}
	result, differing, _ := plan.Judge(j.View, hashes)
	switch {
	case result.Split:
		w.tally["comparisons without a majority"]++
	case result.Diverged != 0:
		w.tally["diverged members found"]++
		for i, d := range all {
			d.demoted = slices.Contains(differing, i)
		}
	case !result.Agreed:
		return result
	}
	all[0].generation.compared = w.now
	return result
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
