package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// broken reports whether a member's data is gone or of no use, so that it must join afresh.
func (p *planner) broken(name cluster.Name) bool { return p.breakage(name) != "" }

func (p *planner) breakage(name cluster.Name) string {
	u, dissenter := p.unit(name), p.Work.Upkeep[cluster.JobCompare].Dissenter
	switch {
	case !p.present(name) || p.current.Seat(name).State != cluster.Voter:
		return ""
	case u.Content == cluster.Absent || u.Content == cluster.Empty:
		return "has lost its data"
	case u.Exit.Damaged && u.Failures >= mostFailures:
		return "has damaged data"
	case dissenter != 0 && u.Health.ID == dissenter:
		return "has data that differs from all the others'"
	}
	return ""
}

// canRemove is safety rule 4 for a removal: those who stay must be a quorum of the smaller cluster.
func (p *planner) canRemove(name cluster.Name) bool {
	staying := p.current.Names(func(s cluster.Seat) bool {
		return s.Name != name && (s.State == cluster.Voter || s.State == cluster.Leaving)
	})
	return len(where(staying, p.serves)) >= cluster.Quorum(len(staying))
}

func (p *planner) removal(name cluster.Name) cluster.Stage {
	m, _ := p.listed(name)
	return cluster.Stage{Kind: cluster.StageRemove, Member: name, ID: m.ID}
}

func joining(name cluster.Name) []cluster.Stage {
	return []cluster.Stage{{Kind: cluster.StagePrepare, Member: name}, {Kind: cluster.StageJoin, Member: name}}
}

// repair finishes what an earlier leader intended, and then replaces what is broken or long gone.
func (p *planner) repair() *Step {
	if len(p.list()) == 0 {
		return nil
	}
	start := func(kind cluster.OperationKind, script []cluster.Stage, format string, args ...any) *Step {
		return p.begin(cluster.Operation{Kind: kind, Stages: script, Why: fmt.Sprintf(format, args...)})
	}
	for _, seat := range p.current.Seats {
		others := where(p.members(), func(name cluster.Name) bool { return name != seat.Name })
		_, added := p.listed(seat.Name)
		switch {
		case seat.State == cluster.Leaving && len(others) == 0: // the others were lost first, and etcd never removes its last member
			return p.swapping(p.noting("%s stays, as the only member", seat.Name), func(r *cluster.Record) { r.Current.Seats[0].State = cluster.Voter })
		case seat.State == cluster.Leaving && p.canRemove(seat.Name):
			return start(cluster.Resize, []cluster.Stage{p.removal(seat.Name)}, "removing %s", seat.Name)
		case seat.State == cluster.Joining && (added || len(where(others, p.serves)) == len(others) || p.joinProblem(seat.Name) != ""):
			return start(cluster.Resize, joining(seat.Name)[1:], "adding %s", seat.Name)
		}
	}
	for _, m := range p.strangers() {
		if m.Name == "" && p.stuck() > patience/2 { // an add that landed after its join was undone
			return start(cluster.Resize, []cluster.Stage{{Kind: cluster.StageRemove, ID: m.ID}}, "removing a member that never started")
		}
	}
	spares := where(p.spares(), p.canJoin)
	for _, name := range p.current.Voters() {
		away := p.since(p.Timers.Heard[name])
		switch {
		case !p.canRemove(name):
		case p.broken(name):
			return start(cluster.Replace, append([]cluster.Stage{p.removal(name)}, joining(name)...), "rebuilding %s, which %s", name, p.breakage(name))
		case !p.present(name) && away >= p.record.Goal.Settings.ReplaceAfter && len(spares) > 0:
			return start(cluster.Replace, append([]cluster.Stage{p.removal(name)}, joining(spares[0])...), "giving the seat of %s, which is gone, to %s", name, spares[0])
		}
	}
	return nil
}

// canJoin reports whether an agent has what it takes to run a member.
func (p *planner) canJoin(name cluster.Name) bool { return p.cannotJoin(name) == "" }

func (p *planner) cannotJoin(name cluster.Name) string {
	version, _ := p.current.Versions()
	r := p.report(name)
	var size int64
	for _, member := range p.members() {
		size = max(size, p.health(member).DBBytes)
	}
	if _, ok := r.Versions.StandIn(version); !ok {
		return cmp.Or(r.Unfetched[version], fmt.Sprintf("%s has no etcd %s", name, version))
	}
	if r.Unready != "" && p.current.Seat(name) == nil {
		return fmt.Sprintf("on %s, %s", name, r.Unready)
	}
	return p.roomProblem(name, size)
}

// resize takes the cluster one member nearer to the size that is wished.
func (p *planner) resize() *Step {
	have, want := len(p.current.Seats), p.record.Goal.Members
	op := cluster.Operation{Kind: cluster.Resize}
	switch spares := where(p.spares(), p.canJoin); {
	case have < want && len(spares) > 0 && p.troubles(p.current) == "":
		// After a failed join, the next spare gets its turn.
		name := spares[p.aborts(cluster.Resize)%len(spares)]
		op.Why, op.Stages = fmt.Sprintf("growing to %d members", want), joining(name)
	case have > want && want > 0 && len(p.list()) > 0 && len(p.current.Voters()) == have:
		// The unhealthy go first, then the highest names; raft's leader last, and this agent never.
		others := where(p.members(), func(name cluster.Name) bool { return name != p.Self.Name })
		slices.Reverse(others)
		victims := append(where(others, not(p.healthy)), p.followersFirst(others)...)
		if len(victims) == 0 || !p.canRemove(victims[0]) || !p.healthy(victims[0]) && p.since(p.Timers.Served[victims[0]]) < patience/2 {
			return nil
		}
		op.Why, op.Stages = fmt.Sprintf("shrinking to %d", want), []cluster.Stage{p.removal(victims[0])}
	default:
		return nil
	}
	return p.begin(op)
}

func (p *planner) stageRemove() *Step {
	stage := p.op.Stage()
	seat := p.current.Seat(stage.Member)
	run, begun := p.Work.Stage[cluster.JobRemove]
	removed := stage.ID == 0 || begun && !run.Ended.IsZero() && run.Problem == ""
	switch {
	case removed:
	case seat != nil && !p.canRemove(stage.Member) && (!begun || !run.Ended.IsZero()):
		if p.stuck() > patience {
			return p.giveUp(cluster.Aborted, "too few of the others are healthy to do without %s", stage.Member)
		}
		return p.doing("waiting for %s", p.troubles(p.current))
	case seat != nil && seat.State != cluster.Leaving:
		return p.swapping(p.working(), func(r *cluster.Record) { r.Current.Seat(stage.Member).State = cluster.Leaving })
	default:
		return p.insist(cluster.JobRemove, 3*patience)
	}
	leave := func(r *cluster.Record) { unseat(r, stage.Member) }
	if p.op.Undoing != "" {
		return p.giveUp(cluster.Aborted, "%s", p.op.Undoing).and(leave)
	}
	return p.advance(leave)
}

func unseat(r *cluster.Record, name cluster.Name) {
	r.Current.Seats = slices.DeleteFunc(r.Current.Seats, func(s cluster.Seat) bool { return s.Name == name })
	forgetUnseated(r)
}

// stagePrepare has the newcomer make its directory before etcd hears of it, so that one that loses
// its disk afterwards finds none, and cannot start again under an ID that has already voted.
func (p *planner) stagePrepare() *Step {
	name := p.op.Stage().Member
	others := where(p.members(), func(other cluster.Name) bool { return other != name })
	problem := p.cannotJoin(name)
	switch {
	case !p.present(name):
		problem = fmt.Sprintf("%s is not heard", name)
	case len(where(others, p.healthy)) < len(others) || len(p.strangers()) > 0:
		problem = "the other members are not all healthy"
	case problem != "":
	case p.current.Seat(name) == nil:
		return cmp.Or(p.cancelDowngrade(), p.swapping(p.working(), func(r *cluster.Record) { p.seatNewcomer(r, name) }))
	case p.unit(name).Content == cluster.Empty:
		return p.advance(func(r *cluster.Record) { r.Current.Seat(name).State = cluster.Joining })
	default:
		problem = cmp.Or(p.unit(name).Exit.Reason, fmt.Sprintf("%s did not make its data directory", name))
	}
	if p.stuck() > patience {
		return p.giveUp(cluster.Aborted, "%s", problem)
	}
	return p.working()
}

// cancelDowngrade returns nil once none can be enabled: until then etcd turns away a newcomer of any
// version. The downgrade begins again after the repair.
func (p *planner) cancelDowngrade() *Step {
	_, highest := p.current.Versions()
	if !highest.AtLeast(3, 6) || !slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).ClusterVersion.Minor < highest.Minor }) {
		return nil
	}
	return p.insist(cluster.JobRaise, patience)
}

func (p *planner) seatNewcomer(r *cluster.Record, name cluster.Name) {
	seat := cluster.Seat{Name: name, State: cluster.Preparing, Joined: r.Seq}
	seat.Version, _ = r.Current.Versions()
	seat.V2 = steadyV2(r.Current, seat.Setup)
	r.Nodes[name] = p.report(name).Node
	seat.PeerURL = p.peerURL(r.Nodes[name], seat)
	r.Current.Seats = append(r.Current.Seats, seat)
	slices.SortFunc(r.Current.Seats, func(a, b cluster.Seat) int { return cmp.Compare(a.Name, b.Name) })
}

// joinProblem says why a newcomer will not make it, or returns "".
func (p *planner) joinProblem(name cluster.Name) string {
	switch u := p.unit(name); {
	case !p.present(name) && p.since(p.Timers.Heard[name]) > patience:
		return fmt.Sprintf("%s is not heard", name)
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
	case !p.hasQuorum() && p.stuck() > 3*patience:
		return p.giveUp(cluster.Aborted, "quorum was lost")
	case problem != "" && added:
		return p.swapping(p.doing("undoing the join, since %s", problem), func(r *cluster.Record) {
			r.Operation.Stages, r.Operation.Undoing = append(r.Operation.Stages[:p.op.At+1], p.removal(name)), problem
			r.Operation.At++
		})
	case problem != "" && p.hasQuorum() && (!tried || !add.Ended.IsZero() && p.since(add.Ended) > patience/2):
		// Should an earlier leader's add still land, it is removed as a member that never started.
		return p.giveUp(cluster.Aborted, "%s", problem).and(func(r *cluster.Record) { unseat(r, name) })
	case !added && (problem != "" || !p.present(name)):
		return p.working()
	case !added:
		return cmp.Or(p.insist(cluster.JobAdd, 3*patience), p.awaitList())
	case m.Learner && m.Name != "":
		return cmp.Or(p.insist(cluster.JobPromote, longPatience+time.Minute), p.working())
	case !m.Learner && p.serves(name):
		return p.advance(func(r *cluster.Record) { r.Current.Seat(name).State = cluster.Voter })
	}
	return p.working()
}

func (p *planner) awaitList() *Step {
	if p.since(p.Work.Stage[cluster.JobAdd].Ended) > patience {
		return p.giveUp(cluster.Aborted, "etcd's member list does not show the new member")
	}
	return p.working()
}
