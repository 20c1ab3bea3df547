package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// goBackInCommit puts the frozen record back while its commit is sent, so that the store accepts both that and an abort.
// Either the commit lands after the abort, or it lands at once, and not every member hears of it.
func (w *world) goBackInCommit(leader *agent) {
	frozen, m := len(w.store.past)-1, leader.master
	wait, length := w.within(500*time.Millisecond), w.within(20*time.Second)+100*time.Millisecond
	if w.oneIn(2) {
		leader.heldUp = w.within(20*time.Second) + 3*time.Second
		wait = leader.heldUp
	}
	if w.oneIn(4) && w.store.record.Formed() { // for so long that a member which the freeze has stopped takes the lead alone
		length = cluster.SilentAfter + 15*time.Second
		leader.heldUp, wait = length, length
		w.isolateBareQuorum(leader, length+w.within(2*time.Second))
	}
	switch w.rng.IntN(3) {
	case 0:
		w.switchOff(m)
		w.fault(m, "crash", length, func() { w.switchOn(m) })
	case 1:
		w.divide(m, length)
	default:
		w.pause(m, length)
		w.fault(m, "pause", length, func() {})
	}
	w.fault(m, "frozen record put back", wait, func() {
		w.store.putBackRecord(frozen)
		if w.oneIn(2) {
			w.strike(pick(w, w.masters...))
		}
	})
}

// isolateBareQuorum keeps the leader and the agents whose etcd the freeze has left running from hearing of an abort.
// Their etcd can still be reached.
func (w *world) isolateBareQuorum(leader *agent, length time.Duration) {
	apart := &partition{}
	for _, assigned := range w.store.record.Current.Assignments {
		if m := w.master(assigned.Name); !assigned.Stopped && m != nil {
			apart.apart = append(apart.apart, m)
			m.storeCuts++
			w.fault(m, "store out of one's reach", length, func() { m.storeCuts-- })
		}
	}
	w.partition(leader.master, apart, "partition of the bare quorum's gossip", length)
}

// storeHadAborted reports whether the store has ever accepted a record that ended an attempt without its commit.
func (w *world) storeHadAborted(attempt *cluster.Record) bool {
	return slices.ContainsFunc(w.store.past, func(r *cluster.Record) bool {
		return r.UID == attempt.UID && r.Term > attempt.Term && r.Edition().Committed == attempt.Edition().Committed
	})
}

// checkObeyed is rule 2 for a commit that a master has just saved. Once the members that obey it leave the open
// generation without a quorum, it must have all of that one's writes, whatever else the store has accepted.
// Only the operator can give those up, and the member must then be about to save them.
func (w *world) checkObeyed(local cluster.Local) {
	r := local.Record
	if !r.Formed() || w.open == nil {
		return
	}
	g, left := w.generations[r.Current.Token], w.open.voters()
	if g == nil || g.opened || g.ofSecondCluster || r.UID != w.uid {
		return
	}
	w.each(w.open, func(m *master, d *directory) {
		if saved := m.local.Record; d.votes() && !m.isCopy && saved.Formed() && saved.Current.Token == r.Current.Token {
			left--
		}
	})
	switch {
	case left >= cluster.Quorum(w.open.voters()):
	case w.permitsPending(r) && local.Rescue != nil && w.generations[local.Rescue.Dir.Token()] == w.open:
		g.committed, g.keeps = true, false
	case !g.committed && g.lateCommit != nil:
		w.checkCommit(g.lateCommit, g)
	case g.keeps && w.forgiven == "" && len(g.data) < len(w.promised):
		w.fail("rule 2: the members obey the commit of generation %d, with %d of %d acknowledged writes", g.id, len(g.data), len(w.promised))
	}
}
