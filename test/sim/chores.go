package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

func (a *agent) doAction(c plan.Action) {
	w, m, d, record := a.world, a.master, a.master.dir(c.Dir), a.view.Local.Record
	then := func(most time.Duration, do func()) {
		a.busy[c.Dir] = true
		a.later(most, func() {
			a.busy[c.Dir] = false
			do()
		})
	}
	again := func() { a.notBefore[c.Dir] = w.now.Add(500 * time.Millisecond) }
	if c.Kind != plan.Start && c.Kind != plan.Announce {
		w.tell(m.node.Name, "· "+string(c.Kind)+" "+string(c.Dir))
	}
	switch c.Kind {
	case plan.Bootstrap:
		then(time.Second, func() {
			if !a.bootstrap(c) {
				again()
			}
		})
	case plan.MakeEmpty:
		then(50*time.Millisecond, func() { a.addDirectory(c.Dir, &directory{generation: w.generations[c.Generation.Token]}) })
	case plan.Start:
		a.change(c.Dir, func(u *cluster.Instance) {
			if u.Setup != c.Assignment.Setup {
				u.Failures = 0
			}
			u.Up, u.Setup, u.LogEnd = true, c.Assignment.Setup, nil
		})
		then(time.Second, func() {
			exit := w.boot(m, d, c.Assignment, c.Peers[c.Assignment.Name])
			a.change(c.Dir, func(u *cluster.Instance) { u.Exit, u.Content = exit, content(d) })
			if exit.Reason != "" {
				a.exited(c.Dir, exit)
			}
		})
	case plan.Halt, plan.StopGracefully:
		then(100*time.Millisecond, func() { a.stop(c, d, record) })
	case plan.StopForRestart:
		others := 0
		w.each(d.generation, func(other *master, peer *directory) {
			if peer != d && w.etcdReaches(m, other) && w.serves(other, peer) {
				others++
			}
		})
		if w.serves(m, d) && !cluster.CanStop(d.generation.voters(), others) && w.sabotage != noWait {
			again()
			return
		}
		asked := w.now
		then(300*time.Millisecond, func() {
			w.mustKeepQuorum(m, d, "restarting", asked, func() { a.down(c.Dir, cluster.Exit{}) })
		})
	case plan.Forward:
		then(50*time.Millisecond, func() {
			d.forwarding = d.up
			a.change(c.Dir, func(u *cluster.Instance) { u.Forwarding = d.up })
		})
	case plan.Announce:
		then(100*time.Millisecond, func() {
			if g := d.generation; w.serves(m, d) {
				g.edit(func() { g.member(d.id).PeerURL = c.Peers[c.Assignment.Name] })
			}
		})
	case plan.ReadLogEnd:
		then(100*time.Millisecond, func() {
			a.change(c.Dir, func(u *cluster.Instance) { u.LogEnd = &cluster.LogEnd{Term: 1, Index: uint64(d.held)} })
		})
	case plan.OfflineSnapshot:
		then(time.Second, func() {
			if !a.offlineSnapshot(*c.OfflineSnapshot, d, record) {
				again()
			}
		})
	case plan.Discard:
		w.mayDiscard(m, d)
		m.disk = slices.DeleteFunc(m.disk, func(other namedDirectory) bool { return other.directory == d })
		a.change(c.Dir, func(u *cluster.Instance) { u.Content = cluster.Absent })
	}
}

func (a *agent) offlineSnapshot(s cluster.OfflineSnapshot, d *directory, record *cluster.Record) (done bool) {
	w, self, y := a.world, &a.view.Self, noStore
	origin, rewound := cluster.Origin{UID: record.UID, Generation: s.Generation}, ""
	if s.Apart {
		origin = cluster.Origin{}
	} else if record.Attempt() != nil && record.Operation.Kind == cluster.Regroup && w.storeAnswers(a.master) && !d.unreadable {
		rewound = w.belowFloor(d.generation, w.logged(d, d.held))
	}
	switch {
	case d.unreadable:
		y = cluster.JobResult{Problem: unreadable.Reason, Lasting: true}
	case rewound != "":
		y = cluster.JobResult{Problem: rewound, Lasting: true}
	case w.storeAnswers(a.master):
		y = w.takeBackup(s.Backup, s.At, origin, d)
	}
	self.Snapshotted, self.SnapshotProblem, self.SnapshotTransient = s.Backup, y.Problem, y.Problem != "" && !y.Lasting
	self.SnapshotDamaged, self.SnapshotRewound = d.unreadable, rewound != ""
	return y.Problem == ""
}

func (a *agent) addDirectory(name cluster.Dir, d *directory) {
	a.master.disk = append(a.master.disk, namedDirectory{name, d})
	a.change(name, func(u *cluster.Instance) { u.Content = content(d) })
}

func (a *agent) bootstrap(c plan.Action) bool {
	w, wanted := a.world, c.Generation
	data, stored := w.store.bases[wanted.Token]
	if wanted.Base != nil && !w.storeAnswers(a.master) {
		return false
	} else if wanted.Base != nil && !stored {
		a.change(c.Dir, func(u *cluster.Instance) { u.Failures, u.Exit.Reason = u.Failures+1, "the base is missing" })
		return false
	}
	g := w.generations[wanted.Token]
	if g == nil {
		g = &generation{id: wanted.ID, serial: len(w.generations) + 1, data: slices.Clip(data), version: c.Assignment.Version.MinorOnly(), revision: 1}
		for i, assigned := range wanted.Assignments {
			g.lastID = g.founderID(i)
			g.members = append(g.members, cluster.Member{ID: g.lastID, Name: assigned.Name, PeerURL: c.Peers[assigned.Name]})
		}
		if wanted.Base != nil {
			g.baseRevision, g.revision = wanted.Base.Revision, wanted.Base.Revision
			g.v2Leftovers = c.Assignment.Version.HasV2()
		}
		w.generations[wanted.Token] = g
	}
	id := g.founderID(slices.IndexFunc(wanted.Assignments, func(s cluster.Assignment) bool { return s.Name == c.Assignment.Name }))
	if g.opened && slices.Contains(w.lost, lostVote{g, id}) {
		w.fail("rule 2: %s, which lost its disk, founded generation %d again", c.Assignment.Name, g.id)
	}
	a.addDirectory(c.Dir, &directory{generation: g, id: id, held: len(data)})
	return true
}

func (a *agent) stop(c plan.Action, d *directory, record *cluster.Record) {
	w, exit := a.world, cluster.Exit{Graceful: c.Kind == plan.StopGracefully && !a.world.oneIn(10)}
	if w.sabotage == noFreeze && c.Assignment.Stopped {
		a.change(c.Dir, func(u *cluster.Instance) { u.Up, u.Health = false, cluster.Health{} })
		return
	}
	// A sole voter that is killed may not have logged its last write. Were it started again that
	// would be etcd's own loss, so here it is only out of a copy's reach.
	w.unlogged = nil
	if !exit.Graceful && d.generation.voters() == 1 {
		w.unlogged = d
	}
	if ending := record.Frozen() || !record.Formed() || d.generation != w.generations[record.Current.Token]; ending {
		a.down(c.Dir, exit)
	} else {
		w.mustKeepQuorum(a.master, d, "stopping", w.now, func() { a.down(c.Dir, exit) })
	}
}

func (a *agent) down(dir cluster.Dir, exit cluster.Exit) {
	d := a.master.dir(dir)
	d.up, d.forwarding = false, false
	a.change(dir, func(u *cluster.Instance) { u.Up, u.Forwarding, u.Health, u.Exit = false, false, cluster.Health{}, exit })
}

func (a *agent) exited(dir cluster.Dir, exit cluster.Exit) {
	a.down(dir, exit)
	a.change(dir, func(u *cluster.Instance) { u.Failures++ })
	a.notBefore[dir] = a.world.now.Add(300 * time.Millisecond)
}

// logged is the data that reading a member's files yields.
func (w *world) logged(d *directory, held int) []write {
	if w.unlogged == d && !d.up {
		held = max(0, held-1)
	}
	return slices.Clip(d.generation.data[:held])
}
