package plan

import (
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The functions in this file answer what the agent needs to know in carrying out a step.

// Through returns the member to send a job's call to, or "", and the ID of the member that its stage names.
func Through(v cluster.View, j Job) (cluster.Name, cluster.MemberID) {
	p := newPlanner(&v)
	m, _ := p.listed(j.Stage.Member)
	if j.Kind == cluster.JobDefragment {
		return j.Stage.Member, m.ID
	}
	// Raft's leader comes first: only it can tell whether a learner has caught up.
	able := p.followersFirst(where(p.members(), func(name cluster.Name) bool { return name != j.Stage.Member && p.serves(name) }))
	if j.Kind == cluster.JobRaise { // 3.5 mishandles the downgrade API
		able = where(able, func(name cluster.Name) bool { return p.health(name).Version.AtLeast(3, 6) })
	}
	if len(able) == 0 {
		return "", m.ID
	}
	return able[len(able)-1], m.ID
}

// LeadsRaft reports whether a member says that it is raft's leader.
func LeadsRaft(v cluster.View, name cluster.Name) bool { return newPlanner(&v).health(name).RaftLeader }

// Nodes returns where the members are. A member whose agent is reachable and has its data is where that agent
// says, even if the record cannot be updated yet.
func Nodes(v *cluster.View) (nodes []cluster.Node) {
	p := newPlanner(v)
	if a := v.Self.Adopted; a != nil && p.current == nil {
		for _, node := range a.Nodes {
			if r := p.report(node.Name); r.Adopted != nil {
				node = r.Node
			}
			nodes = append(nodes, node)
		}
		return nodes
	}
	if p.record == nil {
		return nil
	}
	for _, name := range sortedKeys(p.record.Nodes) {
		node := p.record.Nodes[name]
		if p.holdsData(name) {
			node = p.report(name).Node
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// NewToken returns the token of the generation that a record's attempt makes.
func NewToken(r *cluster.Record) cluster.Token {
	return cluster.NewToken(r.UID, r.Operation.Generation, r.Term)
}

// Floor returns the highest revision or v2 index that the cluster is known to have served.
func Floor(v cluster.View) int64 {
	floor := newPlanner(&v).reached()
	if b := v.Work.LastBackup; b != nil {
		floor = max(floor, b.Revision, b.V2Index, b.Mark, v.Work.Journal.Revision)
	}
	return floor
}

// reached returns the highest revision or v2 index that the record or a member shows.
func (p *planner) reached() int64 {
	mark := p.record.Mark
	for _, name := range p.members() {
		mark = max(mark, p.health(name).Revision, p.health(name).V2Index)
	}
	return mark
}

// Limits returns what every member of the attempt's generation will accept.
func Limits(v cluster.View) cluster.Limits {
	p := newPlanner(&v)
	return p.limits(p.op.Members).On(p.op.To)
}

// RehearsalProblem says why the leader cannot run the rehearsal that is asked for, or returns "".
func RehearsalProblem(v cluster.View) string {
	p, version := newPlanner(&v), v.Desired.Request.Version
	switch {
	case !version.Supported():
		return version.Unsupported()
	case version.IsV2():
		return fmt.Sprintf("etcd %s cannot be rehearsed: choose a 3.x version", version)
	}
	// The copy must not take the room that the leader's own member needs.
	return p.roomProblem(p.Self.Name, 2*p.dataBytes())
}

// Reread reports whether every agent with certificates has read them again since the leader saw a request.
// Until then, "ready" says nothing about files that were changed just before it.
func Reread(v *cluster.View, since cluster.RequestID) bool {
	for _, r := range newPlanner(v).reports {
		if r.Forwards && !r.CAExpiry.IsZero() && r.RereadFor != since {
			return false
		}
	}
	return true
}
