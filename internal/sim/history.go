package sim

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
)

// play forms a cluster and has the operator change it, with faults; then it heals everything, and
// the cluster must come to rest as wished. Consecutive seeds go through every pair of versions.
func (w *world) play(seed uint64) {
	from, to := versions[seed%uint64(len(versions))], versions[seed/uint64(len(versions))%uint64(len(versions))]
	if w.oneIn(3) {
		from = versions[0] // the switchover is the main job
	}
	size := pick(w, 1, 2, 3, 3, 3, 3, 5)
	w.store = store{bases: map[cluster.Token][]write{}, wish: cluster.Wish{Read: true, Spec: cluster.Spec{Members: size, Version: from}, Settings: new(cluster.DefaultSettings())}}
	w.store.wish.Settings.ReplaceAfter, w.wished = 20*time.Second, cluster.Versions{from}
	for i := range size + pick(w, 0, 0, 0, 1, 2) {
		w.masters = append(w.masters, &master{node: cluster.Node{
			Name: cluster.Name(rune('a' + i)), Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}),
			Real: cluster.Ports{Client: 1, Peer: 2}, Standby: cluster.Ports{Client: 3, Peer: 4},
		}})
	}
	w.tell("operator", fmt.Sprintf("wishes for %d members at %s, and starts %d agents", size, from, len(w.masters)))
	for _, m := range w.masters {
		w.after(w.within(2*time.Second), func() { w.startAgent(m) })
	}
	w.client()
	if w.oneIn(6) {
		w.trouble()
	}
	w.comeToRest()
	if w.oneIn(12) {
		w.moveAll()
	} else {
		w.ask(to)
	}
	w.trouble()
	if w.oneIn(4) {
		w.ask(pick(w, versions...))
		w.trouble()
	}
	w.comeToRest()
	// The same wish gives the same cluster: at rest, nothing more happens.
	if r := w.store.record; w.runUntil(3*time.Second, func() bool { return w.store.record.Operation != nil }) {
		w.fail("rule 7: after coming to rest at sequence %d, it began %s", r.Seq, w.store.record.Operation.Why)
	}
}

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

func (w *world) setKey(v cluster.Version) {
	w.store.wish.Key, w.store.wish.Edition = v, fmt.Sprint(len(w.story))
	w.wished = append(w.wished, v)
}

func (w *world) request(r cluster.Request) {
	r.Format, r.ID, r.At = cluster.Format, cluster.RequestID(fmt.Sprint(len(w.story))), w.now
	w.tell("operator", "asks to "+string(r.Kind))
	w.store.wish.Request = r
}

// ask is one thing that an operator might do.
func (w *world) ask(version cluster.Version) {
	s := &w.store
	switch choice := w.rng.IntN(10); {
	case w.broken != "":
	case choice == 0 && len(s.backups) > 0:
		w.request(cluster.Request{Kind: cluster.AskRestore, Backup: pick(w, s.backups...).Name})
	case choice <= 2 && s.record != nil && s.record.Previous != nil:
		w.request(cluster.Request{Kind: cluster.AskRollback, Generation: s.record.Previous.ID})
	case choice == 9 && w.oneIn(3):
		w.request(cluster.Request{Kind: cluster.AskCalicoConvert, Calico: cluster.CalicoOptions{Drain: 2 * time.Second}})
	case choice == 1:
		s.wish.Spec.Members, s.wish.Edition = 1+w.rng.IntN(len(w.masters)), fmt.Sprint(len(w.story))
		w.tell("operator", fmt.Sprintf("wishes for %d members", s.wish.Spec.Members))
		if w.oneIn(2) {
			return
		}
		fallthrough
	default:
		if w.tell("operator", "wishes for "+version.String()); w.oneIn(15) && len(w.masters) > 2 && version.Compare(s.wish.Spec.Version) > 0 && s.wish.Key.IsZero() {
			m := pick(w, w.masters...)
			m.cannotRun = version
			w.tell(m.node.Name, "FAULT: its binary of that version is broken")
		}
		w.setKey(version)
	}
}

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
	if w.strikes--; r.Frozen() {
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

// quorumIsLost reports whether too many disks of the committed generation are gone for it ever to serve again.
func (w *world) quorumIsLost() bool {
	g, voters, whole := w.generations[w.store.record.Current.Token], 0, false
	w.each(g, func(_ *master, d *directory) {
		if d.votes() {
			voters, whole = voters+1, whole || d.held == len(g.data)
		}
	})
	return voters < cluster.Quorum(g.voters()) || !whole || g.scattered
}

// comeToRest has the operator do what the status says, and nothing else.
func (w *world) comeToRest() {
	s := &w.store
	began, acted := w.now, w.now
	rested := w.runUntil(10*time.Minute, func() bool {
		r := s.record
		for i := 0; i < len(w.masters) && w.now.Sub(began) > 10*time.Second; i++ {
			w.masters[i].cannotRun = cluster.Version{}
		}
		if !r.Formed() || r.Pending != nil && s.phase != cluster.Down && s.phase != cluster.Blocked || w.now.Sub(began) < time.Second {
			return false
		}
		if _, answered := r.Answers.To(s.wish.Request.ID); s.wish.Request.ID != "" && !answered {
			return false
		}
		if s.phase == cluster.Ready && r.Operation == nil && w.isAsWished(r) {
			return true
		}
		if w.now.Sub(acted) < 2*time.Second {
			return false
		}
		switch acted = w.now; {
		case strings.Contains(s.reason, "etcd-pilot recover") && w.quorumIsLost():
			if w.request(cluster.Request{Kind: cluster.AskRecover}); r.Failed != nil && r.Failed.Request != nil && r.Failed.Request.Kind == cluster.AskRecover {
				w.request(cluster.Request{Kind: cluster.AskRestore, Backup: s.backups[0].Name}) // the freshest data is not for etcd2
			}
		case s.phase == cluster.Blocked && strings.Contains(s.reason, "etcd-pilot retry"):
			w.request(cluster.Request{Kind: cluster.AskRetry})
		case s.phase == cluster.Blocked && strings.Contains(s.reason, "cannot hold the data"):
			lowest, _ := r.Current.Versions()
			w.setKey(lowest)
		}
		return false
	})
	if !rested {
		w.fail("it did not come to rest, and is %s: %s", s.phase, s.reason)
	}
}

func (w *world) isAsWished(r *cluster.Record) bool {
	wish, g, right := w.store.wish, w.generations[r.Current.Token], 0
	w.each(g, func(m *master, d *directory) {
		if w.takesWrites(m, d) && !d.setup.Standby && d.setup.Version == cmp.Or(wish.Key, wish.Spec.Version) {
			right++
		}
	})
	return right == wish.Spec.Members && len(g.members) == right && g.version == cmp.Or(wish.Key, wish.Spec.Version).MinorOnly() && slices.Equal(g.data, w.promised)
}
