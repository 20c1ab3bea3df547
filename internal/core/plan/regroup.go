package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// regroup is for members that have all changed their peer URLs at once. None can find another, and
// changing etcd's member list takes a quorum, so they start a new generation from the longest log.
// With every one of them there, that loses nothing, and needs nobody's word.
func (p *planner) regroup() *Step {
	version, _ := p.current.Versions()
	scattered := func(s cluster.Assignment) bool {
		return s.Moved && s.State == cluster.Voter && p.holdsData(s.Name) && p.since(p.Timers.Served[s.Name]) > patience/2
	}
	failed := slices.ContainsFunc(p.record.History[max(0, len(p.record.History)-1):], func(o cluster.Outcome) bool {
		return o.Kind == cluster.Regroup && o.Result == cluster.Failed
	})
	if len(p.members()) < 2 || len(p.current.Names(scattered)) < len(p.members()) || p.record.Paused || failed || p.rewound() != "" {
		return nil
	} else if p.current.Assignment(p.Self.Name) == nil {
		return p.vacate(string(p.Self.Name) + " gives up the lead, because it has no seat")
	}
	o := proposal{Operation: cluster.Operation{
		Kind: cluster.Regroup, Why: "regrouping, since every master has a new address",
		From: version, To: version, Members: p.members(), Source: cluster.Source{Freshest: true},
	}}
	o.Operation.Stages = p.replacingScript(o.Operation)
	if p.checkAgents(&o, p.members()); len(o.Blockers) > 0 {
		return nil // it is down, and that reason says what to do
	}
	return p.pursue(o, cluster.Working)
}
