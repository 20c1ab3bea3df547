package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// mostMasters has room for five members, two spares, and a copy of each.
const mostMasters = 14

// master is a machine: what outlives an agent.
type master struct {
	node  cluster.Node
	local cluster.Local
	disk  []namedDirectory
	// agent is nil while none runs.
	agent *agent
	// outages counts the faults under way that keep it off, storeCuts those that keep it from
	// the store, and diskFaults those that keep it from saving its state.
	outages, storeCuts, diskFaults int
	pausedUntil                    time.Time
	cannotRun                      cluster.Version
	// isCopy is true for one that was booted from another's disks. No client reaches it.
	isCopy bool
}

type namedDirectory struct {
	name cluster.Dir
	*directory
}

func (m *master) dir(name cluster.Dir) *directory {
	for _, d := range m.disk {
		if d.name == name {
			return d.directory
		}
	}
	return nil
}

// agent stands in for pkg/agent: the same loop round the planner, with the model behind it.
type agent struct {
	world   *world
	master  *master
	started time.Time
	view    cluster.View
	step    plan.Step
	// awake is true while a turn is queued.
	awake bool
	// told is what it last gossiped, and heard what it has from each master.
	told  rumour
	heard [mostMasters]rumour

	stored                   *cluster.Record
	tag, epoch, statuses     int
	swapping                 bool
	readRecordAt, statusSeen time.Time
	// heldUp delays its next write of the record.
	heldUp time.Duration

	busy      map[cluster.Dir]bool
	notBefore map[cluster.Dir]time.Time
	jobs      map[cluster.JobKind]bool
}

type rumour struct {
	report cluster.Report
	record *cluster.Record
	tag    int
	at     time.Time
}

var versions = cluster.Versions{
	cluster.MustVersion("2.3.8"), cluster.MustVersion("3.1.12"), cluster.MustVersion("3.2.21"), cluster.MustVersion("3.3.15"), cluster.MustVersion("3.4.16"),
	cluster.MustVersion("3.5.19"), cluster.MustVersion("3.5.36"), cluster.MustVersion("3.6.17"), cluster.MustVersion("3.7.4"),
}

// installed also has the patch that the way up from 3.2 passes through with authentication on.
var installed = slices.Insert(slices.Clone(versions), 3, cluster.MustVersion("3.2.32"))

func (w *world) startAgent(m *master) {
	if m.agent != nil || m.outages > 0 {
		return
	}
	w.boots++
	a := &agent{
		world: w, master: m, started: w.now, statusSeen: w.now,
		busy: map[cluster.Dir]bool{}, notBefore: map[cluster.Dir]time.Time{}, jobs: map[cluster.JobKind]bool{},
	}
	a.view = cluster.View{Local: plan.Wake(m.local), Stored: cluster.Stored{Label: "bucket"}, Self: cluster.Report{
		Node: m.node, Boot: cluster.Boot(fmt.Sprint("boot", w.boots)), Versions: installed, FreeBytes: 1 << 40, Limits: cluster.DefaultLimits,
		Schemes: cluster.Schemes{Client: cluster.HTTP, Peer: cluster.HTTP},
	}}
	for _, d := range m.disk {
		a.change(d.name, func(u *cluster.Instance) { u.Content = content(d.directory) })
	}
	m.agent = a
	a.tick()
}

func content(d *directory) cluster.Content {
	if d.id == 0 {
		return cluster.Empty
	}
	return cluster.Data
}

// crash takes etcd down with the agent.
func (w *world) crash(m *master) {
	m.agent = nil
	for _, d := range m.disk {
		d.up, d.forwarding = false, false
	}
}

// run does something in the agent after a while, unless it has died by then. While it is paused, everything waits.
func (a *agent) run(d time.Duration, do func()) {
	a.world.after(d, func() {
		if wait := a.master.pausedUntil.Sub(a.world.now); a.master.agent == a && wait > 0 {
			a.run(wait, do)
		} else if a.master.agent == a {
			do()
		}
	})
}

// later is an event for the loop.
func (a *agent) later(most time.Duration, do func()) {
	a.run(a.world.within(most), func() {
		do()
		a.turn()
	})
}

func (a *agent) wake() {
	if !a.awake {
		a.awake = true
		a.later(150*time.Millisecond, func() { a.awake = false })
	}
}

func (a *agent) tick() {
	a.turn()
	a.run(time.Second, a.tick)
}

// change replaces the map of units, which reports in flight still hold.
func (a *agent) change(dir cluster.Dir, edit func(*cluster.Instance)) {
	instances := maps.Clone(a.view.Self.Instances)
	if instances == nil {
		instances = map[cluster.Dir]cluster.Instance{}
	}
	u := instances[dir]
	edit(&u)
	instances[dir], a.view.Self.Instances = u, instances
}

func (a *agent) turn() {
	v := &a.view
	v.Now = a.world.now
	a.hear()
	a.probe()
	a.misreport()
	a.learn()
	plan.Observe(v)
	a.lookForLeader()
	for _, c := range plan.Converge(*v) {
		if !a.busy[c.Dir] && !v.Now.Before(a.notBefore[c.Dir]) {
			a.doAction(c)
		}
	}
	if !a.swapping {
		a.take(plan.Next(*v))
	}
	leading := plan.Leading(*v)
	if leading {
		for _, j := range plan.Upkeep(*v) {
			a.startJob(j)
		}
	}
	a.poll(leading)
	a.spread()
}

func (a *agent) hear() {
	const deadAfter = 2 * time.Second
	w := a.world
	deaf := w.now.Sub(a.master.pausedUntil) < time.Second // one that wakes acts on what it knew before
	a.view.Peers = make([]cluster.Report, 0, len(w.masters)-1)
	for i, m := range w.masters {
		if m != a.master && m.agent != nil && w.gossipReaches(m, a.master) && !w.now.Before(m.pausedUntil) && !deaf && m.agent.told.report.Boot != "" {
			a.heard[i], a.heard[i].at = m.agent.told, w.now
		}
		if w.now.Sub(a.heard[i].at) < deadAfter {
			a.view.Peers = append(a.view.Peers, a.heard[i].report)
		}
	}
}

func (a *agent) lookForLeader() {
	r := a.view.Local.Record
	if r == nil || slices.Contains(a.view.Self.Reachable, r.Leader.Boot) {
		a.view.LeaderGone = ""
	} else if leader := a.world.agentOf(r.Leader.Boot); leader == nil || !a.world.gossipReaches(a.master, leader.master) {
		a.view.LeaderGone = r.Leader.Boot
	}
}

func (a *agent) spread() {
	was, now := a.told.report, a.view.Self
	a.told = rumour{report: now, record: a.view.Local.Record}
	if a.view.Stored.Edition == now.Saved {
		a.told.tag = a.tag
	}
	if was.Saved == now.Saved && was.Abandoned == now.Abandoned && was.Snapshotted == now.Snapshotted && maps.EqualFunc(was.Instances, now.Instances, sameUnit) {
		return
	}
	for _, m := range a.world.masters {
		// News of a unit matters at once only to the leader.
		if m.agent != nil && m.agent != a && (was.Saved != now.Saved || was.Abandoned != now.Abandoned || a.told.record != nil && a.told.record.Leader.Name == m.node.Name) {
			m.agent.wake()
		}
	}
}

// sameHealth leaves out the revision, which is no news to wake anyone for.
func sameHealth(a, b cluster.Health) bool {
	return a.Serving == b.Serving && a.Version == b.Version && a.ClusterVersion == b.ClusterVersion && a.RaftLeader == b.RaftLeader && slices.Equal(a.Members, b.Members)
}

func sameUnit(a, b cluster.Instance) bool {
	return a.Content == b.Content && a.Up == b.Up && a.Forwarding == b.Forwarding && a.LogEnd == b.LogEnd && sameHealth(a.Health, b.Health)
}

func (a *agent) probe() {
	for _, d := range a.master.disk {
		if u := a.view.Self.Instances[d.name]; d.up && u.Up && !a.busy[d.name] {
			if d.generation.member(d.id) == nil {
				a.exited(d.name, cluster.Exit{Reason: "permanently removed", Damaged: true})
			} else if d.unreadable {
				a.exited(d.name, unreadable)
			} else if h := a.world.health(a.master, d.directory); !sameHealth(h, u.Health) || h.Revision != u.Health.Revision {
				a.change(d.name, func(u *cluster.Instance) { u.Health, u.Content, u.Auth = h, cluster.Data, a.world.auth })
			}
		}
	}
}

func (a *agent) learn() {
	a.save(plan.Learn(a.view, a.stored))
	for i := range a.world.masters {
		peer := &a.heard[i]
		if peer.record == a.view.Local.Record || a.world.now.Sub(peer.at) > time.Second || !a.save(plan.Learn(a.view, peer.record)) || a.view.Local.Record != peer.record {
			continue
		}
		if stored := a.view.Stored.Edition; peer.tag > 0 && stored.UID == peer.record.UID && peer.record.Edition().After(stored) {
			a.sawStored(peer.record, peer.tag)
			a.epoch++
		} else {
			a.readRecordAt = a.world.now
		}
	}
}

// save reports whether next is on disk.
func (a *agent) save(next *cluster.Local) bool {
	if next == nil || a.master.diskFaults > 0 {
		return false
	}
	a.view.Local, a.master.local = *next, *next
	return true
}

func (a *agent) take(step plan.Step) {
	v := &a.view
	if step.Reason != a.step.Reason {
		a.world.tell(v.Self.Name, step.Reason)
		a.world.strikeAt(a, step)
	}
	a.step = step
	if step.Save != nil && !a.save(step.Save) {
		a.world.tally["promises that could not be saved"]++
		step = plan.Step{}
		if plan.Leading(*v) {
			step = plan.Leave(*v)
		}
	}
	plan.Took(v, step)
	if step.Hold || step.Verdict.Result != "" {
		a.wake()
	}
	if step.Job != nil {
		a.startJob(*step.Job)
	}
	if step.Swap == nil {
		v.Work.SwapProblem = ""
	} else if v.Now.Sub(v.Work.SwapFailed) >= plan.SwapPause {
		a.swap(step.Swap)
	}
}
