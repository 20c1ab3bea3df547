package node

import (
	"log/slog"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// These effects do something to one data directory or its etcd, one at a time. Each ends in [ActionEnded].
type (
	// Bootstrap makes the data directory of one of a generation's first members, from the generation's base.
	Bootstrap struct {
		ID ID
		plan.Action
	}
	// MakeEmpty makes the data directory of a member that is to join.
	MakeEmpty struct{ Dir cluster.Dir }
	// Start runs etcd, once every process that was killed has gone. Unless it is on the standby ports, the real client
	// port leads to it. When the process ends, [Exited] follows.
	Start struct {
		ID ID
		plan.Action
		// Schemes are this member's, and OnlyTLS is true once the cluster has reached that step.
		Schemes cluster.Schemes
		OnlyTLS bool
		// Hosts are to be in the hosts file first, since etcd looks its peers up as it starts.
		Hosts []cluster.Node
		// Certificates come back in [Running], should the process outlive this run of the agent.
		Certificates Certificates
	}
	// Forward leads the real client port to a process on the standby ports, until that ends.
	Forward struct {
		Dir     cluster.Dir
		Process ID
	}
	// Announce corrects the member's own peer URL in etcd's member list.
	Announce struct {
		Dir     cluster.Dir
		Process ID
		Member  cluster.MemberID
		PeerURL string
	}
	// ReadLogEnd reads where a stopped member's log ends.
	ReadLogEnd struct{ Dir cluster.Dir }
	// OfflineSnapshot turns a stopped member's data into a backup, and verifies that.
	OfflineSnapshot struct {
		Dir cluster.Dir
		plan.SnapshotOrder
		Goal cluster.Goal
	}
	// Discard deletes a data directory.
	Discard struct{ Dir cluster.Dir }
)

// ActionEnded says how an action went.
type ActionEnded struct {
	Dir cluster.Dir
	// Content is what the directory holds now.
	Content cluster.Content
	Problem string
	Cause   Cause

	// Each of these is the result of one kind: Start, Stop, Announce and ReadLogEnd.
	Process Process
	Exit    cluster.Exit
	Health  cluster.Health
	LogEnd  cluster.LogEnd
}

// Cause says what kind of problem an action had, where that matters.
type Cause string

// The causes.
const (
	// Transient says nothing against this master or its data, as when the store is away.
	Transient Cause = "transient"
	// Damaged means that the data cannot be read, and Rewound that it is older than what the store holds.
	Damaged Cause = "damaged"
	Rewound Cause = "rewound"
)

// action is one that is under way.
type action struct {
	plan.Action
	id        ID
	cancelled bool
	// others counts the other voters, for a restart.
	others int
	// hung is true if the member itself was not asked, since it hung.
	hung bool
}

// converge begins what this member must do to match its record, and reports whether it has begun anything.
func (n *Node) converge() (began bool) {
	for _, i := range n.member.instances {
		a := i.action
		if a != nil && a.Kind == plan.Bootstrap && !a.cancelled && i != n.instanceIn(n.record().Standby) {
			a.cancelled = true
			n.emit(Cancel{ID: a.id})
		}
	}
	for _, next := range plan.Converge(&n.view) {
		i := n.instance(next.Dir)
		if next.Kind == plan.Start && next.Assignment.Setup != i.Setup {
			i.Failures, i.tries, i.notBefore = 0, 0, time.Time{}
		}
		switch {
		case i.action != nil:
		case next.Kind == i.failed && n.view.Now.Before(i.notBefore):
			n.wakeBy(i.notBefore)
		default:
			n.begin(i, next)
			began = true
		}
	}
	return began
}

func (n *Node) begin(i *instance, a plan.Action) {
	i.action = &action{Action: a, id: n.newID()}
	switch a.Kind {
	case plan.Bootstrap:
		n.emit(Bootstrap{ID: i.action.id, Action: a})
	case plan.MakeEmpty:
		n.emit(MakeEmpty{Dir: a.Dir})
	case plan.Start:
		n.start(i)
	case plan.Halt:
		n.emit(Log{Level: slog.LevelInfo, Text: "stopping etcd", Dir: a.Dir})
		n.stop(i, Stop{Manner: Kill})
	case plan.StopGracefully:
		n.emit(Log{Level: slog.LevelInfo, Text: "stopping etcd in order", Dir: a.Dir})
		n.stop(i, Stop{Manner: Graceful})
	case plan.StopForRestart:
		if i.Hang != "" {
			n.emit(Log{Level: slog.LevelWarn, Text: "restarting etcd, which " + string(i.Hang), Dir: a.Dir})
		}
		n.askBeforeRestart(i, 0)
	case plan.Forward:
		n.emit(Forward{Dir: a.Dir, Process: i.running()})
	case plan.Announce:
		n.emit(Announce{Dir: a.Dir, Process: i.running(), Member: i.Health.ID, PeerURL: a.Peers[a.Assignment.Name]})
	case plan.ReadLogEnd:
		n.emit(ReadLogEnd{Dir: a.Dir})
	case plan.OfflineSnapshot:
		order := plan.DescribeSnapshot(n.record(), *a.OfflineSnapshot)
		n.emit(OfflineSnapshot{Dir: a.Dir, SnapshotOrder: order, Goal: n.record().Goal})
	case plan.Discard:
		n.emit(Log{Level: slog.LevelInfo, Text: "deleting a data directory that is no longer needed", Dir: a.Dir})
		n.emit(Discard{Dir: a.Dir})
	}
}

func (n *Node) start(i *instance) {
	a := i.action
	start := Start{ID: a.id, Action: a.Action, Schemes: plan.Schemes(&n.view), Certificates: n.master.certificates}
	start.Schemes.Peer = start.Schemes.PeerScheme(a.Assignment.Setup)
	start.OnlyTLS = n.record() != nil && n.record().TLS == cluster.OnlyTLS
	if n.view.Self.ByName && n.config.HostsFile {
		start.Hosts = plan.Nodes(&n.view)
	}
	i.Up, i.Setup, i.Health, i.LogEnd = true, a.Assignment.Setup, cluster.Health{}, nil
	i.process = &process{id: a.id, certificates: n.master.certificates, askAuth: true, joins: i.Content == cluster.Empty}
	n.emit(start)
}

func (e ActionEnded) apply(n *Node) {
	i := n.instance(e.Dir)
	a := i.action
	i.action, i.Content, n.news = nil, e.Content, true
	n.member.actionsEnded++
	if n.shutdown.cancelled && e.Problem != "" && e.Cause == "" {
		e.Cause = Transient // it was cancelled, which the leader must not hold against this member's data
	}
	if e.Problem != "" {
		n.actionFailed(i, a, e)
	} else {
		n.actionDone(i, a, e)
	}
	if a.Kind == plan.OfflineSnapshot {
		self := &n.view.Self
		self.Snapshotted, self.SnapshotProblem = a.OfflineSnapshot.Backup, e.Problem
		self.SnapshotTransient, self.SnapshotDamaged, self.SnapshotRewound = e.Cause == Transient, e.Cause == Damaged, e.Cause == Rewound
	}
}

func (n *Node) actionDone(i *instance, a *action, e ActionEnded) {
	if a.Kind != plan.Start && i.failed == a.Kind { // a start has gone well only once etcd has served for a while
		i.failed, i.tries = "", 0
	}
	switch p := i.process; a.Kind {
	case plan.Bootstrap:
		i.Exit, i.Failures = cluster.Exit{}, 0
	case plan.Start:
		if p != nil { // or it has exited already
			p.Process, p.since = e.Process, n.view.Now
			n.view.Self.Limits, n.view.Self.Flags = e.Process.Limits, e.Process.Flags
		}
	case plan.Halt, plan.StopGracefully, plan.StopForRestart:
		i.down(e.Exit)
	case plan.Forward:
		i.Forwarding = p != nil
	case plan.Announce:
		if p != nil {
			n.sawHealth(i, e.Health)
		}
	case plan.ReadLogEnd:
		i.LogEnd = &e.LogEnd
	case plan.MakeEmpty, plan.OfflineSnapshot, plan.Discard:
	}
}

func (n *Node) actionFailed(i *instance, a *action, e ActionEnded) {
	i.backOff(a.Kind, n.view.Now)
	if i.tries == 1 && n.shutdown.exit == nil {
		n.emit(Log{Level: slog.LevelWarn, Text: "cannot " + string(a.Kind) + " yet: " + e.Problem, Dir: a.Dir})
	}
	if a.Kind != plan.Bootstrap && a.Kind != plan.MakeEmpty && a.Kind != plan.Start {
		return
	}
	if a.Kind == plan.Start || i.process == nil { // etcd runs on if its directory is taken away
		i.down(cluster.Exit{Reason: e.Problem, Damaged: e.Cause == Damaged})
	}
	if e.Cause != Transient {
		i.Failures++
	}
}

// backOff puts off the next try of an action.
func (i *instance) backOff(kind plan.ActionKind, now time.Time) {
	if i.failed != kind {
		i.failed, i.tries = kind, 0
	}
	longest := 5 * time.Second
	if kind == plan.OfflineSnapshot {
		longest = time.Minute
	}
	i.tries++
	i.notBefore = now.Add(plan.Backoff(i.tries, 200*time.Millisecond, longest))
}
