package node

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Probe asks this agent's own etcd how it is. It ends in [Probed].
type Probe struct {
	Process ID
	// Auth also asks a serving etcd whether authentication is on. Not every probe does, since etcd logs each refused login.
	Auth bool
	// Content also looks into its data directory, which a member that joins is about to fill.
	Content bool
}

// Probed is what a probe found. Auth is nil, and Content absent, unless they were asked for and found out.
type Probed struct {
	Process ID
	Health  cluster.Health
	Auth    *bool
	Content cluster.Content
	// Suspended is true if a signal has stopped the process.
	Suspended bool
}

// recoveredAfter tells a member that has recovered from one that serves for a moment and dies again.
const recoveredAfter = 10 * time.Second

func (n *Node) probe() {
	for _, i := range n.member.instances {
		if p := i.process; i.running() != 0 && !p.stopping && n.due(&p.probing, n.probePeriod(i)) {
			n.emit(Probe{Process: p.id, Auth: p.askAuth && plan.RouteDependsOnAuth(p.Version), Content: i.Content != cluster.Data})
		}
	}
}

func (n *Node) probePeriod(i *instance) time.Duration {
	switch r := n.record(); {
	case !i.Health.Serving && n.view.Now.Sub(i.process.since) < time.Minute:
		return 25 * time.Millisecond
	case n.joinHasJustBegun():
		return 50 * time.Millisecond // each step of a join waits to see the last in etcd's member list
	case !i.Health.Serving || r == nil || r.Operation != nil:
		return 150 * time.Millisecond
	}
	return n.period(time.Second)
}

// joinHasJustBegun ceases to hold for a newcomer with much to catch up on, which more probes would not help.
func (n *Node) joinHasJustBegun() bool {
	r := n.record()
	return r != nil && r.Operation != nil && r.Operation.Stage().Kind == cluster.StageJoin &&
		n.view.Now.Sub(n.view.Timers.Moved) < 2*time.Second
}

func (e Probed) apply(n *Node) {
	i := n.instanceOf(e.Process)
	if i == nil || n.shutdown.exit != nil { // a probe that was cancelled says nothing of etcd
		return
	}
	n.ended(&i.process.probing)
	n.news = n.news || i.process.awaited || i.process.unprobed
	i.process.unprobed = false
	i.process.awaited = i.process.awaited && i.process.probing.hurried
	i.process.signs.saw(e, n.view.Now)
	n.sawHealth(i, e.Health)
	if e.Auth != nil {
		i.process.askAuth = i.process.probing.hurried
		update(n, &i.Auth, *e.Auth)
	}
	if e.Content == cluster.Data && i.action == nil {
		update(n, &i.Content, e.Content)
	}
}

func (n *Node) sawHealth(i *instance, h cluster.Health) {
	n.news = n.news || !i.Health.SameState(h)
	i.Health = h
	if !h.Serving {
		return
	}
	i.Exit = cluster.Exit{}
	if n.view.Now.Sub(i.process.since) > recoveredAfter {
		i.Failures, i.tries = 0, 0
	}
}

// Member is one of the current generation, as this agent would dial it.
type Member struct {
	Name    cluster.Name
	URL     string
	Version cluster.Version
	// Forwards is true if its port may lead to another member, unless it is asked for its own.
	Forwards bool
}

func (n *Node) memberNamed(name cluster.Name) Member {
	r := n.record()
	assigned, node := r.Current.Assignment(name), r.Nodes[name]
	forwards := func(peer *Gossip) bool { return peer.Report.Forwards && peer.Report.Node == node }
	return Member{
		Name: name, URL: node.DirectURL(r.Schemes.Client, node.Ports(assigned.Standby).Client), Version: assigned.Version,
		Forwards: !assigned.Standby && (name == n.view.Self.Name || slices.ContainsFunc(n.peers.latest, forwards)),
	}
}

func (n *Node) votersWithout(name cluster.Name) (others []Member) {
	for _, voter := range n.record().Current.Electorate() {
		if voter != name {
			others = append(others, n.memberNamed(voter))
		}
	}
	return others
}

// AskMembers asks members afresh whether they serve, for a job or an action. It ends in [MembersAnswered].
type AskMembers struct {
	For    ID
	Others []Member
	// Within is how long they have to answer, or zero for as long as any probe.
	Within time.Duration
	// Own is a process of this agent's to ask afterwards, or zero.
	Own ID
}

// MembersAnswered has the IDs of the others that answered a linearizable read.
type MembersAnswered struct {
	For     ID
	Serving []cluster.MemberID
	Own     cluster.Health
}

const tooFewServe = "too few of the other members are serving"

func (e MembersAnswered) apply(n *Node) {
	if j := n.leader.jobs[cluster.JobRemove]; j != nil && j.ID == e.For {
		n.removeIfSafe(j, e)
	}
	for _, i := range n.member.instances {
		if i.action != nil && i.action.id == e.For {
			n.stopIfSafe(i, e)
		}
	}
}
