package sim

import (
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// agent is the simulated host of one run of the real node. It carries effects out on the model, each after a delay
// of its own, and like the real host it decides nothing.
type agent struct {
	world  *world
	master *master
	node   *node.Node
	// view and step are the node's, for the checks and for aiming faults.
	view *cluster.View
	step plan.Step

	// timers counts those that have been set, since only the last one fires.
	timers int
	gossipState
	// heldUp delays its next write of the record.
	heldUp time.Duration
	// asked is when it last asked the other members whether they serve, and terminated is true after SIGTERM.
	asked      time.Time
	terminated bool
	// journal is the run of it that is under way and has not been cancelled, or zero.
	journal node.ID
}

func (w *world) startAgent(m *master) {
	if m.agent != nil || m.outages > 0 {
		return
	}
	if !m.supervised {
		w.crash(m) // an etcd that is still to be adopted ends here
		m.supervisedSince = w.now
	}
	m.supervised = true
	w.boots++
	a := &agent{world: w, master: m}
	self := cluster.Report{
		Node: m.node, Boot: cluster.Boot(fmt.Sprint("boot", w.boots)), Limits: cluster.DefaultLimits, Downloads: w.has.downloads,
		Schemes: cluster.Schemes{Client: cluster.HTTP, Peer: cluster.HTTP}, Forwards: true, ServesBoth: true,
	}
	if !m.settled {
		self.Adopted = m.adopted
	}
	config := node.Config{
		Store: "bucket", PollUnit: time.Second, HostsFile: w.has.names, Zone: w.has.names,
		WatchesAPIServer: w.has.apiServer, NamesAPIServer: w.has.apiServer, Adopted: m.adopted != nil, HoldsTurn: self.Adopted != nil,
	}
	if r := m.local.Record; r.Formed() {
		config.Inherited = len(r.Inherited)
	}
	known := []node.Event{a.inspect()}
	for _, d := range m.disk {
		if d.up {
			running := d.started
			running.Forwarding = d.forwarding
			known = append(known, running)
		}
	}
	if w.has.certificates {
		config.RenewEvery, known = 10*time.Second, append(known, a.renewCertificates(m.local.Record))
		self.Schemes = cluster.Schemes{Client: cluster.HTTPS, Peer: cluster.HTTPS}
	}
	if w.has.apiServer {
		self.APIServer = a.tendAPIServer(cluster.View{Local: m.local})
	}
	a.node = node.New(a.now(), config, m.local, self, known...)
	m.agent, a.view = a, a.node.View()
	a.deliver(node.Tick{})
}

func (a *agent) now() time.Time { return a.master.clock.at(a.world.now) }

// deliver steps the node.
func (a *agent) deliver(event node.Event) {
	w := a.world
	effects := a.node.Step(a.now(), w.misreport(a, event))
	if step := a.node.LastStep(); step.Reason != a.step.Reason {
		a.step = step
		w.tell(a.master.node.Name, step.Reason)
		w.strikeAt(a, step)
	}
	for _, effect := range effects {
		if !a.subvert(effect) {
			a.carryOut(effect)
		}
	}
}

// run changes the model after a while, unless the agent has died by then. While it is paused, everything waits.
func (a *agent) run(d time.Duration, do func()) {
	a.world.schedule(d, event{agent: a, do: do, changes: true})
}

// answer gives the node an event after a delay of up to most.
func (a *agent) answer(most time.Duration, e node.Event) {
	a.world.schedule(a.world.within(most), event{agent: a, forNode: e})
}

// later carries an effect out after a delay of up to most. Its event takes a little longer still.
func (a *agent) later(most time.Duration, do func() node.Event) {
	a.run(a.world.within(most), func() { a.answer(50*time.Millisecond, do()) })
}

// fails reports whether an effect is to come to nothing, as any may while the faults last.
func (a *agent) fails() bool {
	failing := a.world.store.flaky && a.world.oneIn(12)
	if failing {
		a.world.tally["effects that failed"]++
	}
	return failing
}

// mishap is the problem of an effect that fails for no reason that the model has.
const mishap = "it failed by chance"

func (a *agent) problem() string {
	if a.fails() {
		return mishap
	}
	return ""
}

func (a *agent) carryOut(effect node.Effect) {
	switch e := effect.(type) {
	case node.Log, node.Show, node.SeekPeers, node.DropLiveCopy:
	case node.SetTimer:
		a.setTimer(e.At)
	case node.Cancel: // other work goes on regardless, as real work may
		if a.journal == e.ID {
			a.journal = 0
		}
	case node.CancelAll:
		a.journal = 0
	case node.Exit:
		a.exit(e)
	case node.Save:
		a.later(20*time.Millisecond, func() node.Event { return a.save(e.Local) })
	case node.StoreEffect:
		a.useStore(e)

	case *node.Gossip:
		a.spread(e)
	case node.TryPorts:
		a.answer(2*time.Second, a.tryPorts(e.Ports))
	case node.DialLeader:
		a.answer(500*time.Millisecond, node.LeaderDialed{Connected: a.connects(e.At)})

	case node.Bootstrap:
		a.act(e.Dir, "bootstrap", time.Second, func() node.ActionEnded { return a.bootstrap(e.Action) })
	case node.MakeEmpty:
		a.makeEmpty(e.Dir)
	case node.Start:
		a.act(e.Dir, "", time.Second, func() node.ActionEnded { return a.start(e) })
	case node.Stop:
		a.stop(e)
	case node.HandOver:
		a.answer(100*time.Millisecond, node.HandedOver{})
	case node.Route:
		a.route(e.Routing)
	case node.Forward:
		a.act(e.Dir, "forward", 50*time.Millisecond, func() node.ActionEnded { return a.forward(e) })
	case node.Announce:
		a.act(e.Dir, "", 100*time.Millisecond, func() node.ActionEnded { return a.announce(e) })
	case node.ReadLogEnd:
		a.act(e.Dir, "read the log's end", 100*time.Millisecond, func() node.ActionEnded {
			return node.ActionEnded{LogEnd: cluster.LogEnd{Term: 1, Index: uint64(a.master.dir(e.Dir).held)}}
		})
	case node.OfflineSnapshot:
		a.act(e.Dir, "offline snapshot", time.Second, func() node.ActionEnded { return a.offlineSnapshot(e) })
	case node.Discard:
		a.act(e.Dir, "discard", 100*time.Millisecond, func() node.ActionEnded { return a.discard(e.Dir) })
	case node.Probe:
		a.probe(e)
	case node.AskMembers:
		a.askMembers(e)

	case *node.RunJob:
		a.later(time.Second, func() node.Event { return node.JobEnded{Kind: e.Kind, Result: a.runJob(e)} })
	case node.RunJournal:
		a.runJournal(e)

	case node.InspectMaster:
		a.answer(50*time.Millisecond, a.inspect())
	case node.RenewCertificates:
		a.answer(50*time.Millisecond, a.renewCertificates(e.Record))
	case node.PreparePlain:
		a.answer(time.Second, node.PlainPrepared{Plain: cluster.PlainEtcd{Version: e.Assignment.Version, Problem: a.problem()}})
	case node.Download:
		a.later(3*time.Second, func() node.Event { return a.download(e.Version) })
	case node.SyncHosts:
		a.answer(50*time.Millisecond, node.HostsSynced(a.syncNames(&a.master.hosts, e.Members)))
	case node.SyncZone:
		a.later(time.Second, func() node.Event { return node.ZoneSynced(a.syncNames(&a.world.zone, e.Members)) })

	case *node.TendAPIServer:
		a.answer(200*time.Millisecond, node.APIServerTended{Report: a.tendAPIServer(e.View)})
	case node.CheckSoleAPIServer:
		a.answer(50*time.Millisecond, node.SoleAPIServerChecked{Problem: a.problem()})
	case node.SettleAdoption:
		a.master.settled = !a.fails()
		a.answer(50*time.Millisecond, node.AdoptionSettled{Done: a.master.settled})
	case node.GiveBackTurn:
		a.answer(200*time.Millisecond, node.TurnGivenBack{Done: a.world.storeAnswers(a.master)})
	case node.WatchOldPod:
		a.answer(50*time.Millisecond, node.OldPodWatched{})
	}
}

// setTimer is late by up to the world's lag, as on a busy master.
func (a *agent) setTimer(at time.Time) {
	w := a.world
	a.timers++
	wait := time.Duration(float64(max(0, at.Sub(a.now()))) / (1 + a.master.clock.drift))
	w.schedule(max(wait, time.Duration(w.rng.Int64N(int64(w.lag))))+time.Microsecond, event{agent: a, timer: a.timers})
}

func (a *agent) tick(timer int) {
	a.readGossip(true)
	if a.timers == timer {
		a.deliver(node.Tick{})
	}
}

// save may fail after the state has reached the disk, as when only the directory cannot be synced.
func (a *agent) save(local cluster.Local) node.Saved {
	m := a.master
	if m.diskFaults == 0 || a.world.oneIn(4) {
		m.local = local
		a.world.checkObeyed(local)
	}
	if m.diskFaults == 0 {
		return node.Saved{}
	}
	if local.MayCommit || local.Abandoned != a.view.Local.Abandoned {
		a.world.tally["promises that could not be saved"]++
	}
	return node.Saved{Problem: "the disk is full"}
}

// exit starts the agent again after a moment, as its supervisor or systemd would.
func (a *agent) exit(e node.Exit) {
	w, m := a.world, a.master
	for _, d := range m.disk {
		if d.up && !e.LeftEtcd {
			w.fail("the agent on %s exited, and left its etcd running", m.node.Name)
		}
	}
	w.tell(m.node.Name, "· exit "+e.Problem)
	m.agent = nil
	if m.outages > 0 { // the supervisor is ending too
		w.crash(m)
		w.lastFault = w.now
	}
	w.after(w.within(time.Second), func() { w.startAgent(m) })
}
