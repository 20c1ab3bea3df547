package plan

import "github.com/etcd-pilot/etcd-pilot/internal/core/cluster"

// regroup is for members that have all changed their peer URLs at once. None can find another, and
// changing etcd's member list takes a quorum, so they start a new generation from the longest log.
// With every one of them there, that loses nothing, and needs nobody's consent.
func (p *planner) regroup() *Step {
	version, _ := p.current.Versions()
	scattered := func(s cluster.Assignment) bool {
		return s.Moved && s.State == cluster.Voter && p.holdsData(s.Name) && p.since(p.Timers.Served.Get(s.Name)) > patience/2
	}
	_, failed := p.justFailed(cluster.Regroup)
	if len(p.members()) < 2 || len(p.current.Names(scattered)) < len(p.members()) || p.record.Paused || failed || p.rewound() != "" {
		return nil
	}
	if p.current.Assignment(p.Self.Name) == nil {
		return p.vacate(string(p.Self.Name) + " gives up the lead, because it has no member")
	}
	o := proposal{Operation: cluster.Operation{
		Kind: cluster.Regroup, Why: "regrouping, since every master has a new address",
		From: version, To: version, Members: p.members(), Source: cluster.Source{Freshest: true},
	}}
	o.Operation.Stages = p.replacingScript(o.Operation)
	p.checkAgents(&o, p.members())
	if len(o.Blockers) > 0 {
		return nil // reportDown then says what to do
	}
	return p.pursue(o, cluster.Working)
}
