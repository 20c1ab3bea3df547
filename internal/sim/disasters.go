package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// moveAll brings every master back at another address. Until other faults come, the operator need do nothing.
func (w *world) moveAll() {
	w.tell("operator", "moves every master")
	for _, g := range w.generations {
		g.scattered = true
	}
	for i, m := range w.masters {
		w.crash(m)
		m.node.Address = netip.AddrFrom4([4]byte{10, 0, 1, byte(i)})
		w.after(w.within(2*time.Second), func() { w.startAgent(m) })
	}
	if generation := w.open; w.oneIn(3) && generation != nil && generation.voters() > 1 && !w.runUntil(2*time.Minute, func() bool { return w.open != generation }) {
		w.fail("the masters moved, and did not regroup: %s", w.store.reason)
	}
	w.runUntil(5*time.Second, never)
}

// loseEveryDisk blanks every master, and mostly the record too. The store keeps the marker, the
// backups or both, so no empty cluster may form until the operator says so.
func (w *world) loseEveryDisk() {
	s := &w.store
	w.backUp()
	if !w.runUntil(time.Minute, func() bool { return s.marker }) {
		w.fail("rule 3: the store has no marker of the cluster")
	}
	for _, m := range w.masters {
		w.switchOff(m)
		w.wipe(m)
		w.after(w.within(2*time.Second), func() { w.switchOn(m) })
	}
	what := "every disk lost"
	if !w.oneIn(4) {
		s.put(nil, 0)
		s.wish.Request, s.phase, s.reason = cluster.Request{}, "", ""
		switch w.rng.IntN(3) {
		case 0:
			what += ", with the record"
		case 1:
			what, s.marker = what+", with the record and the marker", false
		default:
			what, s.backups = what+", with the record and the backups", nil
		}
	}
	w.fault(w.masters[0], what, 0, func() {})
	w.trouble()
	w.comeToRest()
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
	w.gone = voters[:cluster.Quorum(len(voters))]
	gone := slices.DeleteFunc(slices.Clone(w.masters), func(m *master) bool { return !slices.Contains(w.gone, m.node.Name) })
	for _, m := range gone {
		w.switchOff(m)
		w.fault(m, "master gone", 0, func() {})
	}
	w.runUntil(w.within(10*time.Second), never)
	w.askToRecover()
	w.trouble()
	if !w.attend(func() bool {
		return w.lastWritable.Equal(w.now) && w.store.record.Formed() && w.store.record.Pending == nil
	}) {
		w.fail("it did not recover without %s, and is %s: %s", cluster.List(w.gone), w.store.phase, w.store.reason)
	}
	w.gone = nil
	for _, m := range gone {
		// A recovery with no copy of the record left makes another cluster, whose record cannot stop the old one's members.
		if w.oneIn(3) && !w.storeHarmed || m.local.Record.Edition().UID != w.store.record.Edition().UID {
			w.wipe(m)
		}
		w.tell(m.node.Name, "returns")
		w.switchOn(m)
	}
	// --gone is the operator's word that they do not run on their own, so they get a moment to learn of the new generation.
	w.runUntil(2*time.Second, never)
}
