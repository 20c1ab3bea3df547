package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
)

// trouble runs for a while with faults, both at random times and on the heels of the leader's steps.
func (w *world) trouble() {
	w.store.flaky, w.strikes = w.oneIn(3), w.rng.IntN(3)
	length := time.Duration(3+w.rng.IntN(12)) * time.Second
	for range w.rng.IntN(3) {
		w.after(time.Duration(w.rng.Int64N(int64(length))), func() { w.strike(pick(w, w.masters...)) })
	}
	w.runUntil(length, never)
	w.strikes = 0
	w.runUntil(2*time.Minute, func() bool { return w.faults == 0 })
	w.store.flaky = false
}

// strikeAt aims at the few milliseconds of a freeze, which chance alone would seldom hit.
func (w *world) strikeAt(a *agent, step plan.Step) {
	r := a.view.Local.Record
	if w.strikes > 0 && r.Frozen() && step.Swap.Edition().Committed > r.Edition().Committed && w.oneIn(5) {
		a.heldUp = w.within(20*time.Second) + 3*time.Second
		a.master.pausedUntil, w.lastFault = w.now.Add(a.heldUp), w.now
		w.tell(a.master.node.Name, fmt.Sprintf("FAULT: paused with its commit on the wire, for %.1fs", a.heldUp.Seconds()))
		w.tally["commits held up"]++
	}
	if w.strikes == 0 || r == nil || r.Operation == nil || !plan.Leading(a.view) || !w.oneIn(map[bool]int{true: 3, false: 12}[r.Frozen() || step.Swap.Frozen()]) {
		return
	}
	w.strikes--
	if r.Frozen() {
		w.tally["faults in a freeze"]++
	}
	victim := pick(w, a.master, a.master, pick(w, w.masters...))
	w.after(w.within(200*time.Millisecond), func() { w.strike(victim) })
}

func (w *world) strike(m *master) {
	s := &w.store
	length := w.within(20*time.Second) + 100*time.Millisecond
	if w.oneIn(12) {
		length = time.Minute
	}
	fault := func(what string, heal func()) {
		w.tell(m.node.Name, fmt.Sprintf("FAULT: %s, for %.1fs", what, length.Seconds()))
		w.tally[strings.TrimSuffix(what, " too")]++
		w.lastFault = w.now
		w.faults++
		w.after(length, func() {
			w.faults, w.lastFault = w.faults-1, w.now
			heal()
		})
	}
	switch w.rng.IntN(12) {
	case 0, 1, 2:
		w.crash(m)
		fault("crash", func() { w.startAgent(m) })
	case 3, 4:
		m.pausedUntil = w.now.Add(length)
		fault("pause", func() {})
	case 5, 6:
		m.side, pick(w, w.masters...).side, w.cutEtcd = 1, w.rng.IntN(2), w.oneIn(2)
		fault(map[bool]string{true: "partition of etcd too", false: "partition of gossip"}[w.cutEtcd], func() {
			for _, m := range w.masters {
				m.side = 0
			}
		})
	case 7:
		s.downSince = w.now
		fault("store outage", func() { s.downSince = time.Time{} })
	case 8:
		m.cutFromStore = true
		fault("store out of one's reach", func() { m.cutFromStore = false })
	case 9:
		if w.open == nil || len(s.backups) == 0 || w.storeHarmed {
			return
		}
		w.crash(m)
		for _, d := range m.disk {
			w.lost = append(w.lost, lostVote{d.generation, d.id})
		}
		m.disk, m.local = nil, cluster.Local{}
		fault("wiped disk", func() { w.startAgent(m) })
	default:
		if len(w.lost) > 0 || len(s.past) == 0 {
			return // with disks and store both harmed there may be no trace left of a commit
		}
		w.storeHarmed, length = true, 0
		switch old := w.rng.IntN(len(s.past)); w.rng.IntN(3) {
		case 0:
			s.put(s.past[old], old+1)
			fault("old record put back", func() {})
		case 1:
			s.put(nil, 0)
			fault("record lost", func() {})
		default:
			s.put(nil, 0)
			s.marker, s.backups, s.bases = false, nil, map[cluster.Token][]write{}
			fault("bucket emptied", func() {})
		}
	}
}
