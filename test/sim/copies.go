package sim

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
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
		m.local = locals[m]
		if moved {
			m.node.Address = netip.AddrFrom4([4]byte{10, 0, 1, byte(i)})
		}
		w.after(w.within(2*time.Second), func() { w.switchOn(m) })
	}
	w.promised = slices.Clone(g.data)
	w.store.forgetStatus()
	w.instantFault(w.masters[0], "every disk rewound")
	noticed := func() bool { return w.store.code == cluster.CodeDisksRewound }
	if !w.runUntil(2*time.Minute, func() bool { return noticed() || w.store.phase == cluster.Ready }) || !noticed() {
		w.fail("rule 13: on disks from an older copy, it is %s: %s", w.store.phase, w.store.reason)
	}
	if !w.attend(func() bool { return w.open != g }) || !holds(w.open.data, stored) {
		w.fail("rule 13: it did not go on from what the store holds, and is %s: %s", w.store.phase, w.store.reason)
	}
}

// twins returns blank masters with the same names as those that there are, at the same addresses or at new ones.
func (w *world) twins(sameAddresses bool) (twins []*master) {
	for i, m := range w.masters {
		twin := &master{node: m.node, clock: w.newClock(), surroundings: m.surroundings}
		if !sameAddresses {
			twin.node.Address = netip.AddrFrom4([4]byte{10, 0, 2, byte(i)})
		}
		twins = append(twins, twin)
	}
	return twins
}

// elsewhere runs a second set of masters for a while, in a closed network that reaches the store.
func (w *world) elsewhere(others []*master, meanwhile func()) {
	originals := w.masters
	w.masters, w.partitions = slices.Concat(originals, others), append(w.partitions, &partition{apart: others, etcd: true})
	for _, m := range others {
		w.reboot(m)
		w.after(w.within(2*time.Second), func() { w.startAgent(m) })
	}
	meanwhile()
	for _, m := range others {
		w.switchOff(m)
	}
	w.masters, w.partitions = originals, nil
}

// cutOffOriginals keeps the masters from the store until others have taken it over. Nothing tells those others that
// the cluster is alive, so the check is that no harm comes of it: the members serve throughout, and their agents say why.
func (w *world) cutOffOriginals(originals []*master, takenOver func() bool, saying string) {
	disturbed := func() bool {
		w.checkRules()
		return w.lastWritable.Before(w.now)
	}
	says := func(m *master) bool { return strings.Contains(m.agent.step.Reason, saying) }
	if r := w.store.record; r.Formed() && !slices.ContainsFunc(originals,
		func(m *master) bool { return r.Nodes[m.node.Name].Machine == m.node.Machine }) {
		saying = "have been rebooted, or are copies" // the record knows neither set, so neither can know which it is
	}
	w.originalsCutOff = true
	for _, m := range originals {
		m.storeCuts++
	}
	w.runUntil(2*time.Minute, func() bool { return takenOver() || disturbed() })
	// Blank masters may have got nowhere: they refuse to recover for as long as the newest backup is dated after the request.
	tookOver := w.store.record.Formed()
	for _, m := range originals {
		m.storeCuts--
	}
	if w.runUntil(20*time.Second, disturbed) {
		w.fail("rule 12: the members stopped serving when others took the store over")
	} else if tookOver && !slices.ContainsFunc(originals, says) {
		w.fail("rule 12: others have taken the store over, and no agent says so")
	}
}

// bootCopies is a drill from snapshots of the masters' disks, while the cluster is at rest, changing or cut off.
func (w *world) bootCopies(version cluster.Version) {
	originals, sameAddresses := w.masters, w.oneIn(2)
	twins, copies := w.twins(sameAddresses), map[*generation]*generation{}
	w.instantFault(w.masters[0], "copies of every master")
	if sameAddresses {
		w.tally["copies at the same addresses"]++
	}
	for i, twin := range twins {
		twin.isCopy, twin.local, twin.adopted, twin.settled = true, originals[i].local, originals[i].adopted, originals[i].settled
		for _, d := range originals[i].disk {
			if copies[d.generation] == nil {
				g := *d.generation
				g.data, g.scattered, g.isCopy = slices.Clip(g.data), !sameAddresses, true
				g.copyOf, copies[d.generation] = d.generation, &g
			}
			twin.disk = append(twin.disk, namedDirectory{d.name, &directory{generation: copies[d.generation], id: d.id, held: d.held}})
		}
	}
	w.elsewhere(twins, func() {
		switch choice := w.rng.IntN(3); {
		case choice == 0 && sameAddresses:
			w.cutOffOriginals(originals, func() bool {
				leader := w.agentOf(w.store.record.Leader.Boot)
				return leader != nil && leader.master.isCopy
			}, "to a master elsewhere")
			w.tally["copies that took the lead"]++
			return
		case choice == 1:
			w.setDesired(version)
		}
		w.runUntil(45*time.Second, never)
	})
	w.runUntil(time.Second, never) // for their writes that are on the way
	w.originalsCutOff = false
}

// startSecondCluster has the store lose every trace of the cluster but its spec, just as enough blank masters to form
// another start where they cannot reach the members.
func (w *world) startSecondCluster() {
	s, originals := &w.store, w.masters
	blanks := w.twins(false)[:w.size]
	for _, m := range blanks {
		m.node.Name, m.isCopy = m.node.Name+"2", true
	}
	w.runUntil(w.within(10*time.Second), never)
	w.writeSpec() // an earlier fault may have taken it
	s.loseAllBut(control.SpecKey, settingsKey)
	s.backdate(control.SpecKey, time.Hour)
	w.instantFault(w.masters[0], "every trace but the spec lost")
	if !w.oneIn(3) {
		w.elsewhere(blanks, func() { w.runUntil(30*time.Second, never) })
		return
	}
	w.elsewhere(blanks, func() {
		w.cutOffOriginals(originals, func() bool { return s.record.Formed() && s.phase == cluster.Ready }, "another cluster in place of")
		w.tally["second clusters"]++
	})
	w.runUntil(time.Second, never)
	w.originalsCutOff = false
	w.comeToRest()
}

// putBackFilesFirst copies an older bucket back, so slowly that its control files are followed before its record arrives.
func (w *world) putBackFilesFirst(version cluster.Version) {
	s, old := &w.store, len(w.store.past)-1
	w.setSize(1 + w.rng.IntN(len(w.masters)))
	w.setDesired(version)
	w.comeToRest()
	if w.broken != "" {
		return
	}
	then, now := s.past[old].Goal, s.record.Goal
	s.putBackControlFiles(old)
	w.instantFault(w.masters[0], "old control files put back")
	w.runUntil(w.within(20*time.Second), never)
	followed := s.record.Goal.Members != now.Members || s.record.Goal.Version != now.Version
	s.putBackRecord(old)
	w.instantFault(w.masters[0], "their record put back")
	w.runUntil(time.Minute, func() bool { return s.record != s.past[old] })
	goal := s.record.Goal
	if then.Members != now.Members && goal.Members != now.Members || then.Version != now.Version && goal.Version != now.Version {
		w.fail("rule 13: it goes by the older copy's control files, for %d members at %s", goal.Members, goal.Version)
	} else if followed {
		w.tally["control files undone"]++
	}
}

// startNamesakes cuts the agents off from the store while their members serve, and has the operator
// try to recover on blank masters of the same names, without a word about the others.
func (w *world) startNamesakes() {
	originals := w.masters
	if w.oneIn(3) {
		w.recoverBeside()
		return
	}
	for _, m := range originals {
		m.storeCuts++
	}
	w.instantFault(w.masters[0], "blank masters with the same names")
	w.elsewhere(w.twins(false), func() {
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

// recoverBeside is the same with the record lost too. That is how a total loss looks, so the recovery goes ahead.
func (w *world) recoverBeside() {
	w.writeSpec() // an earlier fault may have taken it
	w.backUp()
	s, originals, twins := &w.store, w.masters, w.twins(w.oneIn(2))
	for _, m := range twins {
		m.isCopy = true
	}
	w.runUntil(time.Second, never)
	s.loseRecord()
	w.instantFault(w.masters[0], "blank masters with the same names, and no record")
	w.elsewhere(twins, func() {
		w.request(cluster.Request{Kind: cluster.AskRecover})
		w.cutOffOriginals(originals, func() bool {
			if s.record != nil && w.now.Sub(s.desired.Request.At) > 10*time.Second && !w.awaitsAnswer() && !s.record.Formed() {
				w.request(cluster.Request{Kind: cluster.AskRecover}) // the last was refused, since a clock is ahead
			}
			return s.record.Formed() && s.phase == cluster.Ready
		}, "to a master elsewhere")
	})
	w.runUntil(time.Second, never)
	w.originalsCutOff = false
	w.comeToRest()
}
