package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// trouble runs for a while with faults, both at random times and on the heels of the leader's steps.
func (w *world) trouble() {
	w.store.flaky, w.strikes = w.oneIn(3) || w.aim == noVerification, w.rng.IntN(3)
	length := time.Duration(3+w.rng.IntN(12)) * time.Second
	for range w.rng.IntN(3) {
		w.after(time.Duration(w.rng.Int64N(int64(length))), func() { w.strike(pick(w, w.masters...)) })
	}
	w.aimsAtCommit = w.goesBack
	w.runUntil(length, never)
	w.strikes, w.aimsAtCommit = 0, false
	w.runUntil(2*time.Minute, func() bool { return w.faults == 0 })
	w.store.flaky = false
}

// strikeAt aims at the few milliseconds of a freeze, which chance alone would seldom hit.
func (w *world) strikeAt(a *agent, step plan.Step) {
	r := a.view.Local.Record
	if w.strikes > 0 && r.Frozen() && step.Swap.Edition().Committed > r.Edition().Committed && (w.oneIn(5) || w.aim == noFence) {
		a.heldUp = w.within(20*time.Second) + 3*time.Second
		w.pause(a.master, a.heldUp)
		w.lastFault = w.now
		w.tell(a.master.node.Name, fmt.Sprintf("FAULT: paused with its commit on the wire, for %.1fs", a.heldUp.Seconds()))
		w.tally["commits held up"]++
	}
	if w.strikes > 0 && step.Save != nil && w.oneIn(8) {
		w.failSaves(a.master, w.within(20*time.Second))
	}
	odds := 12
	if r.Frozen() || step.Swap.Frozen() {
		odds = 3
	}
	if w.strikes == 0 || r == nil || r.Operation == nil || !plan.Leading(a.view) || !w.oneIn(odds) {
		return
	}
	w.strikes--
	if r.Frozen() {
		w.tally["faults in a freeze"]++
	}
	victim := pick(w, a.master, a.master, pick(w, w.masters...))
	w.after(w.within(200*time.Millisecond), func() { w.strike(victim) })
}

type faultKind int

const (
	crash faultKind = iota
	sigterm
	etcdCrash
	etcdSuspended
	agentCrash
	reload
	pause
	split
	storeOutage
	storeCut
	wipedDisk
	failingSaves
	divergence
	blackout
	unreadableData
	fullDatabases
	harmedStore
)

// The more often a kind is listed, the likelier it is.
var allFaults = []faultKind{
	crash, crash, crash, sigterm, sigterm, etcdCrash, etcdSuspended, agentCrash, agentCrash, reload,
	pause, pause, split, split, storeOutage, storeCut,
	wipedDisk, failingSaves, divergence, blackout, unreadableData, fullDatabases, harmedStore, harmedStore,
}

// strike starts one fault. Each heals only itself, so those that overlap add up.
func (w *world) strike(m *master) {
	length := w.within(20*time.Second) + 100*time.Millisecond
	if w.oneIn(12) {
		length = time.Minute
	}
	kinds := allFaults
	if aimed := faultsThatShow[w.aim]; aimed != nil {
		kinds = aimed
	}
	switch pick(w, kinds...) {
	case crash:
		w.switchOff(m)
		w.fault(m, "crash", length, func() { w.switchOn(m) })
	case sigterm:
		w.terminate(m, length)
	case etcdCrash:
		w.crashEtcd(m)
	case etcdSuspended:
		w.suspendEtcd(m)
	case agentCrash:
		w.crashAgent(m)
	case reload:
		if m.agent != nil {
			m.agent.answer(time.Millisecond, node.Terminate{LeaveEtcd: true})
			w.instantFault(m, "reload")
		}
	case pause:
		w.pause(m, length)
		w.fault(m, "pause", length, func() {})
	case split:
		w.divide(m, length)
	case storeOutage:
		w.store.outages++
		w.fault(m, "store outage", length, func() { w.store.outages-- })
	case storeCut:
		m.storeCuts++
		w.fault(m, "store out of one's reach", length, func() { m.storeCuts-- })
	case wipedDisk:
		if w.open != nil {
			w.switchOff(m)
			w.wipe(m)
			w.fault(m, "wiped disk", length, func() { w.switchOn(m) })
		}
	case failingSaves:
		w.failSaves(m, length)
	case divergence:
		w.diverge(m)
	case blackout:
		w.blackOut(m)
	case unreadableData:
		w.damage(m)
	case fullDatabases:
		w.fillDatabases(m)
	case harmedStore:
		w.harmStore(m)
	}
}

// fault notes one that has just begun, and heals it in time.
func (w *world) fault(m *master, what string, length time.Duration, heal func()) {
	w.tell(m.node.Name, fmt.Sprintf("FAULT: %s, for %.1fs", what, length.Seconds()))
	w.tally[what]++
	w.faults, w.lastFault = w.faults+1, w.now
	w.after(length, func() {
		w.faults, w.lastFault = w.faults-1, w.now
		heal()
	})
}

// instantFault notes one that has nothing to heal.
func (w *world) instantFault(m *master, what string) { w.fault(m, what, 0, func() {}) }

// switchOff kills the agent, or the whole master.
func (w *world) switchOff(m *master) {
	m.outages++
	w.crash(m)
	w.restarting[m] = true
	if w.oneIn(2) {
		w.reboot(m)
	}
}

func (w *world) reboot(m *master) {
	if w.sabotage != noMachine {
		m.node.Machine = cluster.Machine(w.newID())
	}
}

func (w *world) switchOn(m *master) {
	m.outages--
	w.startAgent(m)
}

// terminate stops an agent in order, as systemd does with SIGTERM.
func (w *world) terminate(m *master, length time.Duration) {
	m.outages++
	w.restarting[m] = true
	w.fault(m, "SIGTERM", length, func() { w.switchOn(m) })
	if m.agent == nil { // the supervisor stops etcd itself
		w.crash(m)
	}
	if a := m.agent; a != nil {
		a.terminated = true
		a.answer(time.Millisecond, node.Terminate{})
		a.run(time.Minute, func() {
			if w.now.Sub(m.pausedUntil) > ample {
				w.fail("the agent on %s did not exit on SIGTERM", m.node.Name)
			}
		})
	}
}

func (w *world) crashEtcd(m *master) {
	if m.agent == nil {
		return
	}
	for _, d := range m.disk {
		m.endProcess(d.directory, cluster.Exit{Reason: "killed"})
	}
	w.restarting[m] = true
	w.instantFault(m, "etcd crashed alone")
}

// suspendEtcd is SIGSTOP, which nobody takes back.
func (w *world) suspendEtcd(m *master) {
	for _, d := range m.disk {
		if d.up && m.supervised {
			d.suspended, w.restarting[m] = true, true
			w.instantFault(m, "etcd suspended")
		}
	}
}

// crashAgent leaves etcd running, and the supervisor starts the next agent.
func (w *world) crashAgent(m *master) {
	switch {
	case m.agent == nil:
	case m.outages > 0: // it was shutting down, and the supervisor stops etcd itself
		w.crash(m)
		w.instantFault(m, "agent crashed in its shutdown")
	default:
		m.agent = nil
		w.fault(m, "agent crashed alone", w.within(2*time.Second), func() { w.startAgent(m) })
	}
}

func (w *world) pause(m *master, length time.Duration) {
	if until := w.now.Add(length); until.After(m.pausedUntil) {
		m.pausedUntil = until
	}
}

func (w *world) divide(m *master, length time.Duration) {
	p, what := &partition{apart: []*master{m}, etcd: w.oneIn(2)}, "partition of gossip"
	if w.oneIn(2) {
		p.apart = append(p.apart, pick(w, w.masters...))
	}
	switch {
	case p.etcd:
		what += " and etcd"
	case w.oneIn(2):
		p.mute = w.oneIn(2)
		p.deaf, what = !p.mute, "one-way "+what
	}
	w.partition(m, p, what, length)
}

func (w *world) partition(m *master, p *partition, what string, length time.Duration) {
	w.partitions = append(w.partitions, p)
	w.fault(m, what, length, func() {
		w.partitions = slices.DeleteFunc(w.partitions, func(other *partition) bool { return other == p })
	})
}

func (w *world) failSaves(m *master, length time.Duration) {
	m.diskFaults++
	w.fault(m, "state cannot be saved", length, func() { m.diskFaults-- })
}

// blackOut restarts every agent while the store is away, for long enough to hold them to rule 5.
func (w *world) blackOut(m *master) {
	w.store.outages++
	w.fault(m, "restart of all without the store", ample+5*time.Second, func() { w.store.outages-- })
	for _, m := range w.masters {
		w.switchOff(m)
		w.after(w.within(time.Second), func() { w.switchOn(m) })
	}
	switch w.rng.IntN(4) {
	case 0:
		w.divide(m, ample+5*time.Second)
	case 1:
		w.switchOff(m)
		w.fault(m, "crash", ample+5*time.Second, func() { w.switchOn(m) })
	}
}

// wipe blanks the disk of a master that is off.
func (w *world) wipe(m *master) {
	for _, d := range m.disk {
		w.lost = append(w.lost, lostVote{d.generation, d.id})
	}
	m.disk, m.local, m.adopted, m.downloaded = nil, cluster.Local{}, nil, nil
	w.noteTotalLoss()
}

func (w *world) harmStore(m *master) {
	s := &w.store
	if len(s.past) == 0 {
		return
	}
	switch old, choice := w.rng.IntN(len(s.past)), w.rng.IntN(5); {
	case choice == 0:
		s.putBackRecord(old)
		w.instantFault(m, "old record put back")
	case choice == 1 && s.past[old].Formed():
		s.putBackRecord(old)
		s.putBackControlFiles(old)
		w.instantFault(m, "old record and control files put back")
	case choice == 2 && s.past[old].Formed():
		s.putBackControlFiles(old)
		w.fault(m, "old control files put back, and then their record", w.within(20*time.Second), func() { s.putBackRecord(old) })
	case choice <= 3:
		s.loseRecord()
		w.instantFault(m, "record lost")
	default:
		s.loseAllBut()
		w.instantFault(m, "bucket emptied")
		if len(w.lost) > 0 {
			w.tally["bucket emptied after a disk was lost"]++
		}
	}
	w.noteTotalLoss()
}

// noteTotalLoss gives the data up once the faults have left no trace of the cluster, in the store or on any disk.
func (w *world) noteTotalLoss() {
	s := &w.store
	hasTrace := func(m *master) bool { return m.local.Record.Formed() || len(m.disk) > 0 }
	if w.open != nil && !s.marker() && len(s.backups) == 0 && !s.record.Formed() && !slices.ContainsFunc(w.masters, hasTrace) {
		w.tally["clusters lost without a trace"]++
		w.startOver()
	}
}
