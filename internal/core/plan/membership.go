package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func (p *planner) removal(name cluster.Name) cluster.Stage {
	m, _ := p.listed(name) // the list may be from before it joined
	return cluster.Stage{Kind: cluster.StageRemove, Member: name, ID: cmp.Or(m.ID, p.health(name).ID)}
}

// blockIfRepairDenied reports a member that needs rebuilding while the agents may not change etcd's member list.
func (p *planner) blockIfRepairDenied() *Step {
	if broken := where(p.members(), p.broken); len(broken) > 0 && p.denied() {
		return say(cluster.CodeAuthDenied, cluster.Blocked,
			"%s %s, and cannot be rebuilt, since %s", broken[0], p.breakage(broken[0]), deniedProblem)
	}
	return nil
}

// finishMemberChange carries out the additions and removals that an earlier leader recorded, and clears up after them.
func (p *planner) finishMemberChange() *Step {
	if len(p.list()) == 0 {
		return nil
	}
	start := func(script []cluster.Stage, format string, args ...any) *Step {
		return p.begin(cluster.Operation{Kind: cluster.Resize, Stages: script, Why: fmt.Sprintf(format, args...)})
	}
	for _, assigned := range p.current.Assignments {
		if assigned.State == cluster.Voter {
			continue
		}
		others := without(p.members(), assigned.Name)
		_, added := p.listed(assigned.Name)
		switch {
		case assigned.State == cluster.Leaving && len(others) == 0:
			// The others were lost first, and etcd never removes its last member.
			return p.swapping(p.noting("%s stays, as the only member", assigned.Name), func(r *cluster.Record) {
				r.Current.Assignments[0].State = cluster.Voter
			})
		case assigned.State == cluster.Leaving && p.canRemove(assigned.Name):
			return start([]cluster.Stage{p.removal(assigned.Name)}, "removing %s", assigned.Name)
		case assigned.State == cluster.Joining &&
			(added || count(others, p.serves) == len(others) || p.joinProblem(assigned.Name) != ""):
			return start(joining(assigned.Name)[1:], "adding %s", assigned.Name)
		}
	}
	for _, m := range p.unknownMembers() {
		if m.Name == "" && p.stuck() > patience/2 { // an add that landed after its join was undone
			return start([]cluster.Stage{{Kind: cluster.StageRemove, ID: m.ID}}, "removing a member that never started")
		}
	}
	return nil
}

// replaceBroken rebuilds a member whose data is of no use, or replaces one that has been gone for long with a spare.
func (p *planner) replaceBroken() *Step {
	if len(p.list()) == 0 {
		return nil
	}
	spares := where(p.spares(), p.canJoin)
	voters := p.current.Voters()
	// A diverged member goes first, or another could be rebuilt from it.
	for _, name := range append(where(voters, p.diverged), voters...) {
		away := p.since(p.Timers.LastSeen.Get(name))
		switch {
		case p.broken(name) && p.canRemove(name):
			return p.replace(name, name, fmt.Sprintf("rebuilding %s, which %s", name, p.breakage(name)))
		case !p.present(name) && away >= p.record.Goal.Settings.ReplaceAfter && len(spares) > 0 && p.canRemove(name):
			return p.replace(name, spares[0], fmt.Sprintf("replacing %s, which is gone, with %s", name, spares[0]))
		}
	}
	return nil
}

func (p *planner) replace(old, by cluster.Name, why string) *Step {
	if step := p.awaitSoundSource(old, why); step != nil {
		return step
	}
	return p.begin(cluster.Operation{
		Kind: cluster.Replace, Why: why, Stages: append([]cluster.Stage{p.removal(old)}, joining(by)...),
	})
}

// resize takes the cluster one member nearer to the desired size.
func (p *planner) resize() *Step {
	have, want := len(p.current.Assignments), p.record.Goal.Members
	op := cluster.Operation{Kind: cluster.Resize}
	switch spares := where(p.spares(), p.canJoin); {
	case have == want || p.resizeMustWait():
		return nil
	case have < want && len(spares) > 0 && p.troubles(p.current) == "":
		// After a failed join, the next spare gets its turn.
		name := spares[p.aborts(cluster.Resize)%len(spares)]
		op.Why, op.Stages = fmt.Sprintf("growing to %d members", want), joining(name)
		if step := p.awaitComparison(op.Why); step != nil {
			return step
		}
	case have > want && want > 0 && len(p.list()) > 0 && len(p.current.Voters()) == have && p.awaitWindow("") == nil:
		// Unhealthy members go first, then the highest names. Raft's leader goes last, and this agent's member never.
		others := without(p.members(), p.Self.Name)
		slices.Reverse(others)
		leavers := append(where(others, not(p.healthy)), p.followersFirst(others)...)
		if len(leavers) == 0 || !p.canRemove(leavers[0]) ||
			!p.healthy(leavers[0]) && p.since(p.Timers.Served.Get(leavers[0])) < patience/2 {
			return nil
		}
		op.Why, op.Stages = fmt.Sprintf("shrinking to %d", want), []cluster.Stage{p.removal(leavers[0])}
	default:
		return nil
	}
	return p.begin(op)
}

func (p *planner) stageRemove() *Step {
	stage := p.op.Stage()
	assigned := p.current.Assignment(stage.Member)
	run, begun := p.Work.Stage[cluster.JobRemove]
	removed := stage.ID == 0 || begun && !run.Ended.IsZero() && run.Problem == ""
	switch {
	case removed:
	case assigned != nil && !p.canRemove(stage.Member) && (!begun || !run.Ended.IsZero()):
		if p.waitedTooLongFor(without(p.members(), stage.Member)) {
			return p.giveUp(cluster.Aborted, "too few of the others are healthy to do without %s", stage.Member)
		}
		return p.doing("waiting for %s", p.troubles(p.current))
	case assigned != nil && assigned.State != cluster.Leaving:
		return p.swapping(p.working(), func(r *cluster.Record) {
			r.Current.Assignment(stage.Member).State = cluster.Leaving
			if p.kind().removesForGood {
				noteRemoval(r, stage.Member)
			}
		})
	default:
		return p.keepTrying(cluster.JobRemove, 3*patience)
	}
	leave := func(r *cluster.Record) { unassign(r, stage.Member) }
	if p.op.Undoing != "" {
		return p.giveUp(cluster.Aborted, "%s", p.op.Undoing).and(leave)
	}
	return p.advance(leave)
}

func unassign(r *cluster.Record, name cluster.Name) {
	r.Current.Assignments = slices.DeleteFunc(r.Current.Assignments, func(s cluster.Assignment) bool { return s.Name == name })
	forgetUnassigned(r)
}

// forgetUnassigned keeps the names of those who have left, so that their DNS records go too.
func forgetUnassigned(r *cluster.Record) {
	for _, name := range sortedKeys(r.Nodes) {
		if node := r.Nodes[name]; r.Current.Assignment(name) == nil && r.Standby.Assignment(name) == nil {
			delete(r.Nodes, name)
			noteDeparted(r, node)
		}
	}
}

// noteDeparted has a master's DNS record removed, if it has one.
func noteDeparted(r *cluster.Record, node cluster.Node) {
	const mostDeparted = 10
	if node.Host != "" {
		r.Departed = slices.DeleteFunc(r.Departed, func(n cluster.Node) bool { return n.Host == node.Host })
		r.Departed = append(r.Departed[max(0, len(r.Departed)+1-mostDeparted):], node)
	}
}
