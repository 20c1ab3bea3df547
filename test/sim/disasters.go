package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// moveAll brings every master back at another address. Until other faults come, the operator need do nothing.
func (w *world) moveAll() {
	w.tell("operator", "moves every master")
	for _, g := range w.generations {
		g.scattered = true
	}
	for i, m := range w.masters {
		w.crash(m)
		w.reboot(m)
		m.node.Address = netip.AddrFrom4([4]byte{10, 0, 1, byte(i)})
		w.after(w.within(2*time.Second), func() { w.startAgent(m) })
	}
	if generation := w.open; w.oneIn(3) && generation != nil && generation.voters() > 1 &&
		!w.runUntil(2*time.Minute, func() bool { return w.open != generation }) {
		w.fail("the masters moved, and did not regroup: %s", w.store.reason)
	}
	w.runUntil(5*time.Second, never)
}

// loseEveryDisk blanks every master, and mostly the record too. The store keeps the marker, the
// backups or both, so no empty cluster may form until the operator says so.
func (w *world) loseEveryDisk() {
	s := &w.store
	w.backUp()
	if !w.runUntil(time.Minute, func() bool { return s.marker() }) {
		w.fail("rule 3: the store has no marker of the cluster")
	}
	for _, m := range w.masters {
		w.restartBlank(m)
	}
	what := "every disk lost"
	if !w.oneIn(4) {
		s.loseRecord()
		s.set(requestKey, nil)
		s.forgetStatus()
		switch w.rng.IntN(3) {
		case 0:
			what += ", with the record"
		case 1:
			what += ", with the record and the marker"
			s.set(control.MarkerKey, nil)
		default:
			what, s.backups = what+", with the record and the backups", nil
		}
	}
	w.instantFault(w.masters[0], what)
	w.trouble()
	w.comeToRest()
}

func (w *world) restartBlank(m *master) {
	w.switchOff(m)
	w.wipe(m)
	w.after(w.within(2*time.Second), func() { w.switchOn(m) })
}

// loseMajority switches most members off, perhaps in the middle of a change, until the operator has
// recovered without them. Then they return, blank or with the old generation on their disks.
func (w *world) loseMajority(version cluster.Version) {
	w.backUp()
	if w.oneIn(2) {
		w.ask(version)
		w.runUntil(w.within(10*time.Second), never)
	}
	voters := w.store.record.Current.Voters()
	w.rng.Shuffle(len(voters), func(i, j int) { voters[i], voters[j] = voters[j], voters[i] })
	if cluster.Quorum(len(voters)) == len(w.masters) {
		return // nobody would be left
	}
	gone := w.takeAway(voters[:cluster.Quorum(len(voters))])
	w.recoverWithout()
	w.bringBack(gone)
}

// loseEveryRecord switches some members off, and blanks every other master and the record, once or twice. So the
// recovery makes a cluster with a new UID, of which those that return have never heard.
func (w *world) loseEveryRecord() {
	w.backUp()
	voters := w.store.record.Current.Voters()
	count := min(1+w.rng.IntN(len(voters)), len(w.masters)-1)
	if count == 0 {
		return
	}
	gone := w.takeAway(voters[:count])
	for range pick(w, 1, 1, 2) {
		for _, m := range w.masters {
			if !slices.Contains(gone, m) {
				w.restartBlank(m)
			}
		}
		w.store.loseRecord()
		w.store.forgetStatus()
		w.instantFault(w.masters[0], "recoveries with no copy of the record")
		w.recoverWithout()
	}
	w.bringBack(gone)
}

// missAGeneration keeps one member off during a restore, and then loses the other masters and the record. Its copy of
// the record knows nothing of the generation that the store has backups of.
func (w *world) missAGeneration() {
	w.backUp()
	s, before := &w.store, w.open
	voters := s.record.Current.Voters()
	if len(voters) < 3 || w.broken != "" {
		return
	}
	stale := w.master(pick(w, voters...))
	w.switchOff(stale)
	w.request(cluster.Request{Kind: cluster.AskRestore, Backup: pick(w, s.soundBackups()...).Name})
	if !w.runUntil(2*time.Minute, func() bool { return w.open != before && s.record.Operation == nil }) {
		w.fail("it did not restore without %s, and is %s: %s", stale.node.Name, s.phase, s.reason)
	}
	w.backUp()
	if w.broken != "" {
		return
	}
	var others []cluster.Name
	for _, m := range w.masters {
		if m != stale {
			others = append(others, m.node.Name)
		}
	}
	gone, missed, stored := w.takeAway(others), w.open, slices.MaxFunc(s.soundBackups(),
		func(a, b *savedBackup) int { return a.stored.Compare(b.stored) }).data
	w.runUntil(time.Second, never)
	s.loseRecord()
	w.instantFault(stale, "only a copy of the record from an earlier generation left")
	w.switchOn(stale)
	w.request(cluster.Request{Kind: cluster.AskRecover,
		Gone: slices.DeleteFunc(voters, func(n cluster.Name) bool { return n == stale.node.Name })})
	if !w.attend(func() bool { return w.open != missed && s.record.Pending == nil }) || !holds(w.open.data, stored) {
		w.fail("rule 13: it did not go on from the later generation, and is %s: %s", s.phase, s.reason)
	}
	w.bringBack(gone)
}

func (w *world) takeAway(names []cluster.Name) (gone []*master) {
	w.gone = names
	for _, name := range names {
		m := w.master(name)
		gone = append(gone, m)
		w.switchOff(m)
		w.instantFault(m, "master gone")
	}
	return gone
}

// recoverWithout has the operator get the cluster to take writes without the masters that are gone.
func (w *world) recoverWithout() {
	w.runUntil(w.within(10*time.Second), never)
	w.askToRecover()
	w.trouble()
	if !w.attend(func() bool {
		return w.nothingIsLeft() || w.lastWritable.Equal(w.now) && w.store.record.Formed() && w.store.record.Pending == nil
	}) {
		w.fail("it did not recover without %s, and is %s: %s", cluster.List(w.gone), w.store.phase, w.store.reason)
	}
	// Faults have taken all there was to recover from. The masters that are gone can still serve, unless they were replaced.
	hasOpen := func(name cluster.Name) bool {
		return slices.ContainsFunc(w.master(name).disk, func(d namedDirectory) bool { return d.generation == w.open })
	}
	if w.nothingIsLeft() && w.lastWritable.Before(w.now) && !slices.ContainsFunc(w.gone, hasOpen) {
		w.startEmpty()
		w.runUntil(3*time.Second, never)
	}
}

// bringBack switches on masters that were declared gone. Some cannot learn of that at first, since they are cut off or the
// store's record is an old one, and serve the old generation. The operator's word was untrue, and what they acknowledge
// must end up in a backup.
func (w *world) bringBack(gone []*master) {
	w.gone = nil
	w.runUntil(2*time.Minute, func() bool { return w.faults == 0 })
	isolated, before := w.oneIn(3), map[*generation]int{}
	if isolated {
		w.partitions = append(w.partitions, &partition{apart: gone, etcd: true})
	}
	w.returned = gone
	unaware := isolated || w.storeShowsEndedGeneration()
	for _, m := range gone {
		switch {
		case isolated:
			m.storeCuts++
		case w.oneIn(3):
			w.wipe(m)
		}
		for _, d := range m.disk {
			d.generation.outlived, before[d.generation] = unaware && d.generation != w.open, len(d.generation.data)
		}
		w.tell(m.node.Name, "returns")
		w.switchOn(m)
	}
	if !unaware {
		w.runUntil(2*time.Second, never)
		return
	}
	w.runUntil(15*time.Second, never)
	if isolated {
		w.partitions = nil
		for _, m := range gone {
			m.storeCuts--
		}
	}
	w.runUntil(20*time.Second, never)
	w.checkRescued(gone, before)
}

// storeShowsEndedGeneration reports whether an older copy of the record has come back, from before the open generation.
func (w *world) storeShowsEndedGeneration() bool {
	if !w.store.record.Formed() {
		return false
	}
	g := w.generations[w.store.record.Current.Token]
	return g != w.open && g.opened
}

// checkRescued checks that what masters have acknowledged since they returned is in a backup.
// Before has the number of writes that each generation held at their return.
func (w *world) checkRescued(gone []*master, before map[*generation]int) {
	for _, m := range gone {
		for _, d := range m.disk {
			g := d.generation
			if length, ran := before[g]; ran && g.outlived && len(g.data) > length {
				w.tally["gone masters that took writes"]++
				if killed := w.unlogged == d.directory; d.up ||
					!killed && !slices.ContainsFunc(w.store.soundBackups(), func(b *savedBackup) bool { return holds(b.data, g.data) }) {
					w.fail("rule 2: %s took writes after it was declared gone, and still runs, or they are in no backup", m.node.Name)
				}
			}
		}
	}
	for _, g := range w.generations {
		g.outlived = false
	}
}
