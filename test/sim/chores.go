package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

func (a *agent) doChore(c plan.Chore) {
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
	case plan.Plant:
		then(time.Second, func() {
			if !a.plant(c) {
				again()
			}
		})
	case plan.MakeEmpty:
		then(50*time.Millisecond, func() { a.addDirectory(c.Dir, &directory{generation: w.generations[c.Generation.Token]}) })
	case plan.Start:
		a.change(c.Dir, func(u *cluster.Unit) {
			if u.Setup != c.Seat.Setup {
				u.Failures = 0
			}
			u.Up, u.Setup, u.Tip = true, c.Seat.Setup, nil
		})
		then(time.Second, func() {
			exit := w.boot(m, d, c.Seat, c.Peers[c.Seat.Name])
			a.change(c.Dir, func(u *cluster.Unit) { u.Exit, u.Content = exit, content(d) })
			if exit.Reason != "" {
				a.exited(c.Dir, exit)
			}
		})
	case plan.Halt, plan.Quiesce:
		then(100*time.Millisecond, func() { a.stop(c, d, record) })
	case plan.StepAside:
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
			a.change(c.Dir, func(u *cluster.Unit) { u.Forwarding = d.up })
		})
	case plan.Announce:
		then(100*time.Millisecond, func() {
			if g := d.generation; w.serves(m, d) {
				g.edit(func() { g.member(d.id).PeerURL = c.Peers[c.Seat.Name] })
			}
		})
	case plan.ReadTip:
		then(100*time.Millisecond, func() {
			a.change(c.Dir, func(u *cluster.Unit) { u.Tip = &cluster.Tip{Term: 1, Index: uint64(d.held)} })
		})
	case plan.Salvage:
		then(time.Second, func() {
			if !a.salvage(*c.Salvage, d, record) {
				again()
			}
		})
	case plan.Discard:
		w.mayDiscard(m, d)
		m.disk = slices.DeleteFunc(m.disk, func(other namedDirectory) bool { return other.directory == d })
		a.change(c.Dir, func(u *cluster.Unit) { u.Content = cluster.Absent })
	}
}

func (a *agent) salvage(s cluster.Salvage, d *directory, record *cluster.Record) (done bool) {
	w, self, y := a.world, &a.view.Self, noStore
	origin, rewound := cluster.Origin{UID: record.UID, Generation: s.Generation}, ""
	if s.Apart {
		origin = cluster.Origin{}
	} else if record.Attempt() != nil && record.Operation.Kind == cluster.Regroup && w.storeAnswers(a.master) && !d.unreadable {
		rewound = w.belowFloor(d.generation, w.logged(d, d.held))
	}
	switch {
	case d.unreadable:
		y = cluster.Yield{Problem: unreadable.Reason, Lasting: true}
	case rewound != "":
		y = cluster.Yield{Problem: rewound, Lasting: true}
	case w.storeAnswers(a.master):
		y = w.takeBackup(s.Backup, s.At, origin, d)
	}
	self.Salvaged, self.SalvageProblem, self.SalvagePassing = s.Backup, y.Problem, y.Problem != "" && !y.Lasting
	self.SalvageDamaged, self.SalvageRewound = d.unreadable, rewound != ""
	return y.Problem == ""
}

func (a *agent) addDirectory(name cluster.Dir, d *directory) {
	a.master.disk = append(a.master.disk, namedDirectory{name, d})
	a.change(name, func(u *cluster.Unit) { u.Content = content(d) })
}

func (a *agent) plant(c plan.Chore) bool {
	w, wanted := a.world, c.Generation
	data, stored := w.store.bases[wanted.Token]
	if wanted.Base != nil && !w.storeAnswers(a.master) {
		return false
	} else if wanted.Base != nil && !stored {
		a.change(c.Dir, func(u *cluster.Unit) { u.Failures, u.Exit.Reason = u.Failures+1, "the base is missing" })
		return false
	}
	g := w.generations[wanted.Token]
	if g == nil {
		g = &generation{id: wanted.ID, serial: len(w.generations) + 1, data: slices.Clip(data), version: c.Seat.Version.MinorOnly(), revision: 1}
		for i, seat := range wanted.Seats {
			g.lastID = g.founderID(i)
			g.members = append(g.members, cluster.Member{ID: g.lastID, Name: seat.Name, PeerURL: c.Peers[seat.Name]})
		}
		if wanted.Base != nil {
			g.baseRevision, g.revision = wanted.Base.Revision, wanted.Base.Revision
			g.v2Leftovers = c.Seat.Version.HasV2()
		}
		w.generations[wanted.Token] = g
	}
	id := g.founderID(slices.IndexFunc(wanted.Seats, func(s cluster.Seat) bool { return s.Name == c.Seat.Name }))
	if g.opened && slices.Contains(w.lost, lostVote{g, id}) {
		w.fail("rule 2: %s, which lost its disk, founded generation %d again", c.Seat.Name, g.id)
	}
	a.addDirectory(c.Dir, &directory{generation: g, id: id, held: len(data)})
	return true
}

func (a *agent) stop(c plan.Chore, d *directory, record *cluster.Record) {
	w, exit := a.world, cluster.Exit{Graceful: c.Kind == plan.Quiesce && !a.world.oneIn(10)}
	if w.sabotage == noFreeze && c.Seat.Stopped {
		a.change(c.Dir, func(u *cluster.Unit) { u.Up, u.Health = false, cluster.Health{} })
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
	a.change(dir, func(u *cluster.Unit) { u.Up, u.Forwarding, u.Health, u.Exit = false, false, cluster.Health{}, exit })
}

func (a *agent) exited(dir cluster.Dir, exit cluster.Exit) {
	a.down(dir, exit)
	a.change(dir, func(u *cluster.Unit) { u.Failures++ })
	a.notBefore[dir] = a.world.now.Add(300 * time.Millisecond)
}

// logged is the data that reading a member's files yields.
func (w *world) logged(d *directory, held int) []write {
	if w.unlogged == d && !d.up {
		held = max(0, held-1)
	}
	return slices.Clip(d.generation.data[:held])
}
