package node

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// memberState is this master's part in the cluster.
type memberState struct {
	// instances are in order of directory, so that the same events always give the same effects.
	instances []*instance
	// actionsEnded counts them, so that a look at the disk from before one ended can be told apart.
	actionsEnded int
	// routing is what the host was last told, or nil.
	routing *cluster.Routing
	// handOver is nil unless its member is about to give up raft's leadership.
	handOver *handOver
	// preparingPlain is true while a [PreparePlain] is under way.
	preparingPlain bool
}

// instance is one data directory, and the etcd that runs on it.
type instance struct {
	dir cluster.Dir
	cluster.Instance
	// process is nil unless etcd runs, or is being started.
	process *process
	// action is the one under way, or nil.
	action *action
	// failed is the last action to have failed, tries how often in a row, and notBefore when it may be tried again.
	failed    plan.ActionKind
	tries     int
	notBefore time.Time
}

// process is one run of etcd.
type process struct {
	id ID
	// Process and since are zero until it has started.
	Process
	since time.Time
	// certificates are those that it started with.
	certificates Certificates
	// stopping is true once the agent means it to go.
	stopping bool
	// joins is true if it started with no data.
	joins bool
	// unprobed is true if an earlier run of the agent has started it, and this run does not know yet whether it serves.
	unprobed bool
	signs    signsOfHang

	probing routine
	// askAuth makes the next probe also ask whether authentication is on.
	askAuth bool
	// awaited is true while an operator may be waiting for the figures of the next probe.
	awaited bool
}

// Process is what the host knows of an etcd that it has started.
type Process struct {
	Version cluster.Version
	// CachesHostsFor is how long it may go by an old hosts file. It is zero for all but the oldest versions.
	CachesHostsFor time.Duration
	// Limits are those that its flags set.
	Limits cluster.Limits
	// Flags are those that ought to be the same on every master.
	Flags cluster.FlagSet
}

// Running is an etcd that an earlier run of the agent has started. The host tells of each before the first step.
type Running struct {
	ID ID
	Process
	Dir          cluster.Dir
	Setup        cluster.Setup
	Since        time.Time
	Certificates Certificates
	Forwarding   bool
}

func (e Running) apply(n *Node) {
	i := n.instance(e.Dir)
	i.Up, i.Setup, i.Forwarding = true, e.Setup, e.Forwarding
	i.process = &process{id: e.ID, Process: e.Process, since: e.Since, certificates: e.Certificates, askAuth: true, unprobed: true}
	i.process.signs.answered = true // for all that this run knows
	n.lastID, n.view.Self.Limits, n.view.Self.Flags = max(n.lastID, e.ID), e.Limits, e.Flags
}

// absent stands for a member that has no instance. It is never changed.
var absent instance

// instance returns the one on a directory, which it adds if there is none.
func (n *Node) instance(dir cluster.Dir) *instance {
	m := &n.member
	at, found := slices.BinarySearchFunc(m.instances, dir, func(i *instance, dir cluster.Dir) int { return cmp.Compare(i.dir, dir) })
	if !found {
		m.instances = slices.Insert(m.instances, at, &instance{dir: dir})
	}
	return m.instances[at]
}

// instanceIn returns this member's instance in a generation, for reading.
func (n *Node) instanceIn(g *cluster.Generation) *instance {
	if assigned := g.Assignment(n.view.Self.Name); assigned != nil {
		dir := g.Dir(*assigned)
		for _, i := range n.member.instances {
			if i.dir == dir {
				return i
			}
		}
	}
	return &absent
}

func (n *Node) currentInstance() *instance {
	if r := n.record(); r != nil {
		return n.instanceIn(r.Current)
	}
	return &absent
}

// OwnInstance returns the state of this agent's member of the current generation.
func (n *Node) OwnInstance() cluster.Instance { return n.currentInstance().Instance }

// running returns the process that has been started, or zero.
func (i *instance) running() ID {
	if i.process == nil || i.process.since.IsZero() {
		return 0
	}
	return i.process.id
}

// instanceOf returns the instance that a process runs on, unless that has gone or is being stopped.
func (n *Node) instanceOf(id ID) *instance {
	for _, i := range n.member.instances {
		if i.process != nil && i.process.id == id && !i.process.stopping {
			return i
		}
	}
	return nil
}

func (n *Node) reportInstances() cluster.Instances {
	report := make(cluster.Instances, len(n.member.instances))
	certificates, hostsChanged := n.master.certificates, n.names.hostsChanged
	for at, i := range n.member.instances {
		i.Stale, i.OldNames, i.Hang = "", false, n.hang(i)
		switch p := i.process; {
		case i.running() == 0:
		case n.view.Self.ByName && hostsChanged.After(p.since) && n.view.Now.Sub(hostsChanged) < p.CachesHostsFor:
			i.Stale, i.OldNames = "this version takes minutes to notice a changed hosts file", true
		case p.certificates.Trust != certificates.Trust:
			i.Stale = "the trusted CAs have changed"
		case p.certificates.Leaf != certificates.Leaf && !p.Version.AtLeast(3, 2):
			i.Stale = "this version cannot load renewed certificates"
		}
		report[at].Key, report[at].Value = i.dir, i.Instance
	}
	return report
}

// down notes that the instance's etcd can write no more.
func (i *instance) down(exit cluster.Exit) {
	i.process, i.Up, i.Forwarding, i.Health, i.Exit = nil, false, false, cluster.Health{}, exit
}

// Exited says that a process has ended. The host tells of every one, also of those that it was told to stop.
type Exited struct {
	Process ID
	Exit    cluster.Exit
}

func (e Exited) apply(n *Node) {
	i := n.instanceOf(e.Process)
	if i == nil {
		return
	}
	e.Exit.Graceful = false // nobody here asked for it
	n.log(slog.LevelWarn, "etcd ended: "+e.Exit.Reason)
	i.down(e.Exit)
	i.Failures++
	if e.Exit.Damaged {
		i.Crashes++
	}
	i.backOff(plan.Start, n.view.Now)
	n.news = true
}

// sawDirs notices data directories that have come or gone behind the agent's back. If they could not be listed,
// they are unreadable and never absent.
func (n *Node) sawDirs(contents map[cluster.Dir]cluster.Content, listed bool) {
	r := n.record()
	for dir := range contents {
		n.instance(dir)
	}
	if !listed && r.Formed() {
		if assigned := r.Current.Assignment(n.view.Self.Name); assigned != nil {
			n.instance(r.Current.Dir(*assigned))
		}
	}
	var kept []*instance
	for _, i := range n.member.instances {
		assigned := r != nil && (i == n.instanceIn(r.Current) || i == n.instanceIn(r.Standby))
		switch {
		case i.action != nil:
		case !listed:
			update(n, &i.Content, cluster.Unreadable)
		case contents[i.dir] == cluster.Absent && !i.Up && !assigned:
			continue
		default:
			update(n, &i.Content, contents[i.dir])
		}
		kept = append(kept, i)
	}
	n.member.instances = kept
}
