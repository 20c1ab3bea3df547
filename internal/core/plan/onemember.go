package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file has what an operator may ask about one member. Each goes ahead only while quorum holds without it,
// so unlike a change of version, none stops writes in a cluster of one or two.

func (p *planner) notAMember(name cluster.Name) string {
	if p.current == nil {
		return notFormed
	}
	if p.current.Assignment(name) == nil {
		return fmt.Sprintf("%s is not a member: the members are %s", cluster.Quote(string(name)), cluster.List(p.members()))
	}
	return ""
}

// neededForQuorum says why the cluster would take no writes while a member is stopped, or returns "".
func (p *planner) neededForQuorum(name cluster.Name) string {
	voters := p.current.Electorate()
	if count(without(voters, name), p.serves) >= cluster.Quorum(len(voters)) {
		return ""
	}
	if len(voters) < 3 {
		return fmt.Sprintf(`a cluster of %s has no quorum without %s: grow it with "etcd-pilot set-members 3" first`,
			cluster.Members(len(voters)), name)
	}
	return fmt.Sprintf("there would be no quorum without %s: first bring back %s", name, p.troubles(p.current))
}

// StopVerdict is the answer to "member can-stop".
type StopVerdict struct {
	Member  cluster.Name `json:"member"`
	CanStop bool         `json:"canStop"`
	Reason  string       `json:"reason"`
}

// CanStopMaster says from a leader's view whether a master can be rebooted now.
func CanStopMaster(v cluster.View, name cluster.Name) StopVerdict {
	p := newPlanner(&v)
	var obstacle string
	switch {
	case p.op != nil:
		obstacle = fmt.Sprintf("the leader is %s: ask again when that has ended", p.op.Why)
	case p.record.Ejected && count(p.members(), p.present) < len(p.members()):
		obstacle = `the cluster is ejected, and the agents know nothing of members that run without one: ask "etcdctl endpoint health --cluster"`
	case p.record.Pending != nil:
		obstacle = fmt.Sprintf("a %s is about to begin: ask again when that has ended", p.record.Pending.Kind)
	case p.current != nil && slices.Contains(p.spares(), name):
		return StopVerdict{Member: name, CanStop: true, Reason: fmt.Sprintf("%s has no member", name)}
	case p.notAMember(name) != "":
		obstacle = p.notAMember(name)
	case p.membersDisagree() && !p.diverged(name):
		obstacle = "the members' data may differ, and a majority is needed to repair that: " + p.summary()
	default:
		obstacle = p.neededForQuorum(name)
	}
	return StopVerdict{Member: name, CanStop: obstacle == "", Reason: cmp.Or(obstacle, fmt.Sprintf("quorum holds without %s", name))}
}

func (p *planner) proposeMemberRestart(request cluster.Request) (o proposal) {
	name := request.Member
	o.refuse(p.notAMember(name))
	if len(o.Blockers) > 0 {
		return o
	}
	if !p.present(name) {
		o.refuse(fmt.Sprintf("the agent on %s is unreachable: start it", name))
	}
	o.refuse(p.neededForQuorum(name))
	o.Operation = cluster.Operation{
		Kind: cluster.MemberRestart, Why: "restarting a member, as asked", Says: fmt.Sprintf("%s has restarted, and serves", name),
		Stages: []cluster.Stage{{Kind: cluster.StageRestart, Member: name}},
	}
	return o
}

func (p *planner) stageRestart() *Step {
	name := p.op.Stage().Member
	switch {
	case p.op.Rolling == name && p.healthy(name):
		return p.advance(nil)
	case p.op.Rolling == name:
		return p.awaitRestarted(name)
	case p.neededForQuorum(name) != "":
		return p.giveUp(cluster.Failed, "%s", p.neededForQuorum(name))
	}
	again := p.current.Assignment(name).Setup
	again.Restarts++
	return p.restartMember(name, again)
}

// proposeMemberRebuild also takes back a master that was removed.
func (p *planner) proposeMemberRebuild(request cluster.Request) (o proposal) {
	name := request.Member
	o.Operation = cluster.Operation{
		Kind: cluster.MemberRebuild, Why: fmt.Sprintf("rebuilding %s, as asked", name),
		Says:   fmt.Sprintf("%s has been rebuilt from the others, and votes", name),
		Stages: []cluster.Stage{{Kind: cluster.StageCompare, Member: name}},
	}
	isSpare := p.current != nil && slices.Contains(p.spares(), name)
	switch {
	case isSpare && len(p.members()) >= p.record.Goal.Members:
		o.refuse(fmt.Sprintf(`%s has no member, and the cluster has its %s: run "etcd-pilot set-members" to add one`,
			name, cluster.Members(len(p.members()))))
	case isSpare:
		o.refuse(p.unfitToJoin(name))
	case p.notAMember(name) != "":
		o.refuse(p.notAMember(name))
	case !p.present(name):
		o.refuse(fmt.Sprintf("the agent on %s is unreachable: start it", name))
	default:
		o.refuse(cmp.Or(p.neededForQuorum(name), p.unfitToJoin(name)))
		o.Operation.Stages = append(o.Operation.Stages, p.removal(name))
	}
	if sick := where(without(p.members(), name), not(p.healthy)); len(sick) > 0 {
		o.refuse(fmt.Sprintf("a member can join only while all the others are healthy, and %s not", verb(sick, "is", "are")))
	}
	p.checkMemberList(&o)
	o.Operation.Stages = append(o.Operation.Stages, joining(name)...)
	return o
}

func (p *planner) proposeMemberRemove(request cluster.Request) (o proposal) {
	name := request.Member
	o.refuse(p.notAMember(name))
	if len(o.Blockers) > 0 {
		return o
	}
	switch {
	case len(p.members()) == 1:
		o.refuse(fmt.Sprintf("%s is the only member: add another first", name))
	case !p.canRemove(name):
		o.refuse(fmt.Sprintf("there would be no quorum without %s: first bring back %s", name, p.troubles(p.current)))
	}
	p.checkMemberList(&o)
	o.Operation = cluster.Operation{
		Kind: cluster.MemberRemove, Why: fmt.Sprintf("removing %s, as asked", name),
		Stages: []cluster.Stage{{Kind: cluster.StageCompare, Member: name}, p.removal(name)},
		Says: fmt.Sprintf(`%s is no member any more, and its data stays on its disk. The spec still asks for %s, `+
			`so another agent takes its place unless you run "etcd-pilot set-members"`, name, cluster.Members(p.record.Goal.Members)),
	}
	return o
}

// checkMemberList refuses a change of etcd's member list that cannot be made, or would cross another.
func (p *planner) checkMemberList(o *proposal) {
	switch {
	case p.current == nil:
	case p.denied():
		o.refuse(deniedProblem)
	case !p.hasQuorum() || len(p.list()) == 0:
		o.refuse(`the cluster has no quorum: see "etcd-pilot status"`)
	case len(p.current.Voters()) < len(p.members()) || len(p.unknownMembers()) > 0:
		o.refuse(`another member is joining or leaving: ask again when "etcd-pilot status" no longer shows that`)
	}
}

// stageCompare is safety rule 8: the member that is about to go may be the one with the right data.
func (p *planner) stageCompare() *Step {
	name := p.op.Stage().Member
	others := where(without(p.members(), name), p.diverged)
	switch step := p.awaitSoundSource(name, p.op.Why); {
	case len(others) > 0:
		return p.giveUp(cluster.Failed, "the data on %s differs from the majority's, and that is repaired first", cluster.List(others))
	case step == nil && !p.canRemove(name): // members that do not serve have not been compared
		return p.awaitHealthOf(without(p.members(), name))
	case step == nil:
		return p.advance(nil)
	case step.Code == cluster.CodeNoMajorityData:
		return p.giveUp(cluster.Failed, "%s", step.Reason)
	case p.stuck() > longPatience, p.comparison().Failures >= mostFailures && p.stuck() > patience:
		return p.giveUp(cluster.Failed, "the members' data could not be compared: %s", cmp.Or(p.comparison().Problem, "it took too long"))
	default:
		step.Phase = cluster.Working
		return step
	}
}

func noteRemoval(r *cluster.Record, name cluster.Name) {
	const mostRemoved = 10
	forgetRemoval(r, name)
	r.Removed = append(r.Removed[max(0, len(r.Removed)+1-mostRemoved):], cluster.Removal{Name: name, Address: r.Nodes[name].Address})
}

func forgetRemoval(r *cluster.Record, name cluster.Name) {
	r.Removed = slices.DeleteFunc(slices.Clone(r.Removed), func(gone cluster.Removal) bool { return gone.Name == name })
}
