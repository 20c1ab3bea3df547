package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func joining(name cluster.Name) []cluster.Stage {
	return []cluster.Stage{{Kind: cluster.StagePrepare, Member: name}, {Kind: cluster.StageJoin, Member: name}}
}

// canJoin reports whether an agent has what it takes to run a member.
func (p *planner) canJoin(name cluster.Name) bool { return p.cannotJoin(name) == "" }

// wasRemoved reports whether an agent has no member because the operator took it out.
func (p *planner) wasRemoved(name cluster.Name) bool {
	return p.current.Assignment(name) == nil && p.removalNoted(p.report(name).Node)
}

func (p *planner) removalNoted(node cluster.Node) bool {
	return slices.Contains(p.record.Removed, cluster.Removal{Name: node.Name, Address: node.Address})
}

func (p *planner) cannotJoin(name cluster.Name) string {
	if p.wasRemoved(name) {
		return fmt.Sprintf(`%s was removed: start another agent, run "etcd-pilot set-members", or take it back with `+
			`"etcd-pilot member rebuild %[1]s"`, name)
	}
	return p.unfitToJoin(name)
}

func (p *planner) unfitToJoin(name cluster.Name) string {
	version, _ := p.current.Versions()
	r := p.report(name)
	var size int64
	for _, member := range p.members() {
		size = max(size, p.health(member).DBBytes)
	}
	if _, ok := r.Versions.StandIn(version); !ok {
		return cmp.Or(r.Unfetched[version], fmt.Sprintf("%s has no etcd %s", name, version))
	}
	if r.Unready != "" && p.current.Assignment(name) == nil {
		return fmt.Sprintf("on %s, %s", name, r.Unready)
	}
	if p.record.TLS != "" && r.Schemes != bothHTTPS {
		return fmt.Sprintf("%s has no certificates: start its agent with --pki-dir, and without --plain-http", name)
	}
	if p.record.Rotation.UnderWay() && !p.follows(name) {
		return fmt.Sprintf("%s has not taken up the CAs of the rotation: copy --pki-dir there from another master", name)
	}
	return p.roomProblem(name, size)
}

// stagePrepare has the newcomer make its directory before it is added to etcd's member list. If it loses its disk
// afterwards, it finds no directory, and so cannot start again under an ID that has already voted.
func (p *planner) stagePrepare() *Step {
	name := p.op.Stage().Member
	others := without(p.members(), name)
	problem := p.cannotJoin(name)
	switch {
	case !p.present(name):
		problem = fmt.Sprintf("%s is unreachable", name)
	case count(others, p.healthy) < len(others) || len(p.unknownMembers()) > 0:
		problem = "the other members are not all healthy"
	case problem != "":
	case p.current.Assignment(name) == nil:
		return cmp.Or(p.cancelDowngrade(), p.swapping(p.working(), func(r *cluster.Record) { p.assignNewcomer(r, name) }))
	case p.instance(name).Content == cluster.Empty:
		return p.advance(func(r *cluster.Record) { r.Current.Assignment(name).State = cluster.Joining })
	default:
		problem = cmp.Or(p.instance(name).Exit.Reason, fmt.Sprintf("%s did not make its data directory", name))
	}
	if p.stuck() > patience {
		return p.giveUp(cluster.Aborted, "%s", problem)
	}
	return p.working()
}

// cancelDowngrade returns nil once etcd's downgrade mode is sure to be off. While it is on, etcd turns away a newcomer
// of any version. The downgrade begins again after the repair.
func (p *planner) cancelDowngrade() *Step {
	_, highest := p.current.Versions()
	lowered := func(name cluster.Name) bool { return p.health(name).ClusterVersion.Minor < highest.Minor }
	// The cluster's version drops only some seconds after the mode is turned on, and not while a member is away.
	mayBeOn := p.record.Goal.Version.Minor < highest.Minor || slices.ContainsFunc(p.members(), lowered)
	if !highest.AtLeast(3, 6) || !mayBeOn {
		return nil
	}
	return p.keepTrying(cluster.JobRaise, patience)
}

func (p *planner) assignNewcomer(r *cluster.Record, name cluster.Name) {
	assigned := cluster.Assignment{Name: name, Flags: p.flagsForNewMember(), State: cluster.Preparing, Joined: r.Seq}
	assigned.Version, _ = r.Current.Versions()
	assigned.TLS = r.TLS.ForMember()
	assigned.V2 = steadyV2(r.Current, assigned.Setup)
	r.Nodes[name] = p.report(name).Node
	assigned.PeerURL = p.peerURL(r.Nodes[name], assigned)
	r.Current.Assignments = append(r.Current.Assignments, assigned)
	slices.SortFunc(r.Current.Assignments, func(a, b cluster.Assignment) int { return cmp.Compare(a.Name, b.Name) })
}

// joinProblem says why a join cannot succeed, or returns "".
func (p *planner) joinProblem(name cluster.Name) string {
	switch u := p.instance(name); {
	case !p.present(name) && p.since(p.Timers.LastSeen.Get(name)) > patience:
		return fmt.Sprintf("%s is unreachable", name)
	case !p.present(name):
		return ""
	case u.Content == cluster.Absent:
		return fmt.Sprintf("%s lost its data directory while it joined", name)
	case u.Failures > mostFailures:
		return fmt.Sprintf("etcd does not start on %s: %s", name, u.Exit.Reason)
	case p.op != nil && p.stuck() > longPatience:
		return fmt.Sprintf("%s did not catch up in %s", name, longPatience)
	}
	return ""
}

// AsLearner reports whether a generation can take a newcomer without a vote.
func AsLearner(g *cluster.Generation) bool {
	lowest, _ := g.Versions()
	return lowest.AtLeast(3, 4)
}

func (p *planner) stageJoin() *Step {
	name := p.op.Stage().Member
	m, added := p.listed(name)
	problem := p.joinProblem(name)
	add, tried := p.Work.Stage[cluster.JobAdd]
	switch {
	case p.stuckWithoutQuorum(3 * patience):
		return p.giveUp(cluster.Aborted, "quorum was lost")
	case problem != "" && added:
		return p.swapping(p.doing("undoing the join, since %s", problem), func(r *cluster.Record) {
			r.Operation.Stages, r.Operation.Undoing = append(r.Operation.Stages[:p.op.At+1], p.removal(name)), problem
			r.Operation.At++
		})
	case problem != "" && p.hasQuorum() && (!tried || !add.Ended.IsZero() && p.since(add.Ended) > patience/2):
		// Should an earlier leader's add still land, it is removed as a member that never started.
		return p.giveUp(cluster.Aborted, "%s", problem).and(func(r *cluster.Record) { unassign(r, name) })
	case !added && (problem != "" || !p.present(name) || !p.hasQuorum()): // without a quorum, there may be no list to go by
		return p.working()
	case !added:
		return cmp.Or(p.keepTrying(cluster.JobAdd, 3*patience), p.awaitList())
	case m.Learner && m.Name != "":
		return cmp.Or(p.keepTrying(cluster.JobPromote, longPatience+time.Minute), p.working())
	case !m.Learner && p.serves(name):
		return p.advance(func(r *cluster.Record) { r.Current.Assignment(name).State = cluster.Voter })
	}
	return p.working()
}

func (p *planner) awaitList() *Step {
	if p.since(p.Work.Stage[cluster.JobAdd].Ended) > patience {
		return p.giveUp(cluster.Aborted, "etcd's member list does not show the new member")
	}
	return p.working()
}
