// Package node is one agent's loop, as a state machine that does no I/O and reads no clock.
//
// A host gives [Node.Step] each [Event] with the time, and carries out the [Effect]s that it returns. Every effect
// that takes time ends in an event, which may come late, in any order, or with a problem. internal/host is the host
// on a real master, and test/sim the simulated one. Neither decides anything about the cluster.
//
// The node keeps the view, and decides when to look and when to try again. What to do is up to package plan.
package node

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Config says what this master has to look after. It does not change while the node runs.
type Config struct {
	// Store stands for the store's URL, and PollUnit scales how often the store is read: a second, or less if it is free.
	Store    cluster.StoreLabel
	PollUnit time.Duration
	// RenewEvery is how often the certificates are checked, or zero without TLS.
	RenewEvery time.Duration
	// HostsFile and Zone say where the members' names are published.
	HostsFile, Zone bool
	// WatchesAPIServer is true if kube-apiserver's manifest may be found, and NamesAPIServer if a flag names it.
	WatchesAPIServer, NamesAPIServer bool
	// Adopted is true if the member was ever taken over, and HoldsTurn if this master may hold the turn to adopt.
	Adopted, HoldsTurn bool
	// Inherited counts the adopted members that were on record when the host chose where to serve clients.
	Inherited int
}

// Node is the state of one run of one agent. It is not safe for concurrent use.
type Node struct {
	config  Config
	view    cluster.View
	started time.Time
	// step is the planner's last answer.
	step plan.Step
	// warnings are this master's own.
	warnings map[cluster.Code]string

	// effects are those of the current call of Step.
	effects []Effect
	// news is true if the view has changed in a way that the planner should see now.
	news bool
	// wake is when the next turn is due without news, and timer what the host was last told of that.
	wake, timer time.Time
	lastID      ID

	saver    saver
	peers    peers
	store    storeState
	leader   leaderState
	member   memberState
	master   masterState
	names    nameState
	ports    portState
	kube     kubeState
	shutdown shutdownState
}

// New returns the node of an agent that has just started with what it had saved. Known is what the host has found
// out already, which includes a [MasterInspected]. The first call of Step takes the first turn.
func New(now time.Time, config Config, saved cluster.Local, self cluster.Report, known ...Event) *Node {
	n := &Node{config: config, started: now, news: true, warnings: map[cluster.Code]string{}}
	n.view = cluster.View{Now: now, Self: self, Local: plan.Wake(saved), Stored: cluster.Stored{Label: config.Store}}
	n.leader.jobs = map[cluster.JobKind]*job{}
	n.master.downloadFailed, n.kube.holdsTurn = map[cluster.Version]time.Time{}, config.HoldsTurn
	for _, event := range known {
		event.apply(n)
	}
	return n
}

// Step takes in an event, and returns what the host is to do, in order. The slice is valid until the next call.
func (n *Node) Step(now time.Time, event Event) []Effect {
	n.view.Now, n.effects = now, n.effects[:0]
	if _, saved := event.(Saved); saved {
		event.apply(n)
	} else {
		n.saver.held = append(n.saver.held, event)
	}
	if n.saver.saving != nil {
		return n.effects
	}
	for _, event := range n.saver.held {
		event.apply(n)
	}
	n.saver.held = n.saver.held[:0]
	if n.news || !now.Before(n.wake) {
		n.turn()
	}
	if n.saver.saving == nil && !n.wake.Equal(n.timer) {
		n.timer = n.wake
		n.emit(SetTimer{At: n.wake})
	}
	return n.effects
}

// View returns what the node knows. It must not be changed, and is valid until the next call of Step.
func (n *Node) View() *cluster.View { return &n.view }

// LastStep returns the planner's last answer.
func (n *Node) LastStep() plan.Step { return n.step }

// turn asks the planner what to do. It stops at a [Save], and [Saved] carries on from there.
func (n *Node) turn() {
	n.news, n.wake = false, n.view.Now.Add(n.period(time.Second))
	n.observe() // which record to take depends on what this master holds
	if n.learn() {
		return
	}
	if n.shutdown.exit != nil {
		n.windDown()
		return
	}
	if n.converge() {
		n.view.Self.Instances = n.reportInstances()
	}
	if !n.lead() {
		n.finishTurn()
	}
}

func (n *Node) finishTurn() {
	n.routeClients()
	n.handOverOncePaused()
	n.runLeaderJobs()
	n.pollStore()
	n.probe()
	n.lookAfterMaster()
	n.reportPlain()
	n.publishNames()
	n.checkPorts()
	n.followKubernetes()
	n.publishStatus()
	n.gossip()
	n.emit(Show{})
}

func (n *Node) observe() {
	self := &n.view.Self
	self.Instances = n.reportInstances()
	self.Warnings, self.Problems = nil, nil
	if len(n.warnings) > 0 {
		for _, code := range slices.Sorted(maps.Keys(n.warnings)) {
			self.Warn(code, n.warnings[code])
		}
	}
	if warning := plan.RescueWarning(&n.view); warning != "" {
		self.Warn(cluster.CodeWritesLeftBehind, warning)
	}
	if warning := plan.CAFilesWarning(&n.view); warning != "" {
		self.Warn(cluster.CodeCAFilesUnused, warning)
	}
	term := n.term()
	plan.Observe(&n.view)
	if n.term() != term {
		n.forgetRequest()
	}
}

func (n *Node) emit(e Effect) { n.effects = append(n.effects, e) }

func (n *Node) log(level slog.Level, text string) { n.emit(Log{Level: level, Text: text}) }

func (n *Node) newID() ID {
	n.lastID++
	return n.lastID
}

func (n *Node) record() *cluster.Record { return n.view.Local.Record }

func (n *Node) term() int64 { return n.view.Self.Saved.Term }

func (n *Node) leading() bool { return plan.Leading(&n.view) }

// Warning is one of this master's own that the host has found by itself. An empty Text clears it.
type Warning struct {
	Code cluster.Code
	Text string
}

func (e Warning) apply(n *Node) { n.warn(e.Code, e.Text) }

// warn sets one of this master's own warnings, or with an empty text clears it.
func (n *Node) warn(code cluster.Code, text string) {
	if n.shutdown.exit != nil {
		return // what has been cancelled fails, and that means nothing
	}
	n.news = n.news || n.warnings[code] != text
	if text == "" {
		delete(n.warnings, code)
	} else {
		n.warnings[code] = text
	}
}

// update sets a part of the view, and notes whether that is news.
func update[T comparable](n *Node, field *T, value T) {
	n.news = n.news || *field != value
	*field = value
}
