package sim

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The disasters in this file are masters and disks that are not what their names say.

// rewindDisks puts every disk back from a copy that is older than the newest backup, in place or at new addresses.
func (w *world) rewindDisks() {
	g := w.open
	w.each(g, func(_ *master, d *directory) { d.held = len(g.data) })
	then, locals := len(g.data), map[*master]cluster.Local{}
	for _, m := range w.masters {
		locals[m] = m.local
	}
	w.runUntil(time.Minute, func() bool { return len(g.data) > then+1 })
	w.backUp()
	sound := w.store.soundBackups()
	if w.broken != "" || len(g.data) == then {
		return
	}
	stored, moved := sound[len(sound)-1].data, w.oneIn(2)
	g.revision, g.data, g.scattered = g.revisionAt(then), slices.Clone(g.data[:then]), moved && g.voters() > 1
	w.each(g, func(_ *master, d *directory) { d.held = then })
	for i, m := range w.masters {
		w.switchOff(m)
		if m.local = locals[m]; moved {
			m.node.Address = netip.AddrFrom4([4]byte{10, 0, 1, byte(i)})
		}
		w.after(w.within(2*time.Second), func() { w.switchOn(m) })
	}
	w.promised, w.store.phase = slices.Clone(g.data), ""
	w.fault(w.masters[0], "every disk rewound", 0, func() {})
	noticed := func() bool { return strings.Contains(w.store.reason, `older copy (`) }
	if !w.runUntil(2*time.Minute, func() bool { return noticed() || w.store.phase == cluster.Ready }) || !noticed() {
		w.fail("rule 13: on disks from an older copy, it is %s: %s", w.store.phase, w.store.reason)
	}
	if !w.attend(func() bool { return w.open != g }) || !holds(w.open.data, stored) {
		w.fail("rule 13: it did not go on from what the store holds, and is %s: %s", w.store.phase, w.store.reason)
	}
}

// elsewhere runs a second set of masters for a while, with the same names, in a closed network that reaches the store.
func (w *world) elsewhere(prepare func(twin, original *master), meanwhile func()) {
	originals, closed := w.masters, &partition{etcd: true}
	for i, m := range originals {
		twin := &master{node: m.node}
		twin.node.Address = netip.AddrFrom4([4]byte{10, 0, 2, byte(i)})
		prepare(twin, m)
		closed.apart = append(closed.apart, twin)
	}
	w.masters, w.partitions = slices.Concat(originals, closed.apart), append(w.partitions, closed)
	for _, twin := range closed.apart {
		w.after(w.within(2*time.Second), func() { w.startAgent(twin) })
	}
	meanwhile()
	for _, twin := range closed.apart {
		w.switchOff(twin)
	}
	w.masters, w.partitions = originals, nil
}

// bootCopies is a drill from snapshots of the masters' disks.
func (w *world) bootCopies() {
	copies := map[*generation]*generation{}
	w.fault(w.masters[0], "copies of every master", 0, func() {})
	w.elsewhere(func(twin, original *master) {
		twin.isCopy, twin.local = true, original.local
		for _, d := range original.disk {
			if copies[d.generation] == nil {
				g := *d.generation
				g.data, g.scattered = slices.Clip(g.data), true
				copies[d.generation] = &g
			}
			twin.disk = append(twin.disk, namedDirectory{d.name, &directory{generation: copies[d.generation], id: d.id, held: d.held}})
		}
	}, func() { w.runUntil(45*time.Second, never) })
}

// startNamesakes cuts the agents off from the store while their members serve, and has the operator
// try to recover on blank masters of the same names, without a word about the others.
func (w *world) startNamesakes() {
	originals := w.masters
	for _, m := range originals {
		m.storeCuts++
	}
	w.fault(w.masters[0], "blank masters with the same names", 0, func() {})
	w.elsewhere(func(_, _ *master) {}, func() {
		w.request(cluster.Request{Kind: cluster.AskRecover})
		refused := func() bool {
			answer, _ := w.store.record.Answers.To(w.store.desired.Request.ID)
			return answer.Result == cluster.Failed
		}
		if !w.runUntil(2*time.Minute, refused) {
			w.fail("rule 12: a recovery on blank masters was not refused, and it is %s: %s", w.store.phase, w.store.reason)
		}
	})
	for _, m := range originals {
		m.storeCuts--
	}
}
