package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Observe brings the derived parts of a view up to date: its own report, its timers, and what the
// leader may still remember.
func Observe(v *cluster.View) {
	v.Self.Saved, v.Self.Abandoned, v.Self.Frozen = v.Local.Record.Edition(), v.Local.Abandoned, v.Local.FrozenIn != 0
	p := newPlanner(v)
	if !slices.EqualFunc(v.Self.Reachable, p.reports, func(boot cluster.Boot, r *cluster.Report) bool { return boot == r.Boot }) {
		v.Self.Reachable = make([]cluster.Boot, len(p.reports))
		for i, r := range p.reports {
			v.Self.Reachable[i] = r.Boot
		}
	}
	v.Self.Candidate = v.Stored.Read && v.Stored.Problem == "" && !StoreIsForeign(v) && p.seesMajority()

	v.Timers.LastSeen, v.Timers.Served = p.lastTimes(v.Timers.LastSeen, p.present), p.lastTimes(v.Timers.Served, p.serves)
	// An agent that has just started has had no time to reach the leader.
	if v.Timers.Led.IsZero() || p.record != nil && p.leaderReachable() {
		v.Timers.Led = v.Now
	}
	move(v, p)
	noteRequests(v, p)
}

// lastTimes notes when something last held of each member and of this agent, or else when it was first looked for.
func (p *planner) lastTimes(was cluster.Times, holds func(cluster.Name) bool) cluster.Times {
	times := make(cluster.Times, len(p.members()), len(p.members())+1)
	last := func(name cluster.Name) time.Time {
		if holds(name) || was.Get(name).IsZero() {
			return p.Now
		}
		return was.Get(name)
	}
	for i, name := range p.members() {
		times[i].Key, times[i].Value = name, last(name)
	}
	for _, name := range p.standby.Names(nil) {
		times.Set(name, last(name))
	}
	if times.Find(p.Self.Name) == nil {
		times.Set(p.Self.Name, last(p.Self.Name))
	}
	return times
}

// move notes where the operation has got to, and forgets what belonged to an earlier term, operation or stage.
func move(v *cluster.View, p *planner) {
	was, now := v.Timers.Place, cluster.Place{Term: v.Self.Saved.Term}
	if p.op != nil {
		now = cluster.Place{Term: now.Term, Operation: p.op.ID, At: p.op.At, Rolling: p.op.Rolling, Freeze: p.op.Freeze, Soaking: p.op.Soaking}
	}
	if now.Term != was.Term {
		v.Work, v.Inventory, v.Stored.Silent = cluster.Work{}, cluster.Inventory{}, 0
	}
	if now.Term != was.Term || v.Timers.TermBegan.IsZero() {
		v.Timers.TermBegan = v.Now
	}
	if now.Operation != was.Operation {
		v.Work.Held, v.Work.Verdict = time.Time{}, cluster.Outcome{}
	}
	if now != was || v.Timers.Moved.IsZero() {
		v.Work.Stage, v.Timers.Place, v.Timers.Moved = nil, now, v.Now
		forgetDrillUnderWay(v)
	}
	if v.Work.SurveyOf.Generation != v.Self.Saved.Committed {
		v.Work.Survey = nil
	}
	watchFloor(v, p)
	if v.Work.LastBackup == nil {
		v.Work.LastBackup = v.Inventory.Newest
	}
}

// watchFloor notes what makes the members be checked against the store again, and whether the last finding is on record.
func watchFloor(v *cluster.View, p *planner) {
	if p.current == nil {
		return
	}
	// With fewer than three members, every restart is a loss of quorum.
	explained := p.record.InWriteGap() || p.op != nil && len(p.current.Assignments) < 3
	if !explained && !p.hasQuorum() {
		v.Work.QuorumLost = v.Now
	}
	run, begun := v.Work.Routine[cluster.JobFloor]
	if p.current.Rewound != "" {
		v.Work.FloorNoted = true
	} else if begun && run.Ended.IsZero() && p.laterGeneration() == nil {
		v.Work.FloorNoted = false // what a new check finds has not been answered
	}
}

// noteRequests keeps the time at which each open request for a backup was first seen.
func noteRequests(v *cluster.View, p *planner) {
	var asked map[cluster.RequestID]time.Time
	for i := 0; p.record != nil && i < len(p.record.Answers); i++ {
		if a := p.record.Answers[i]; a.Kind == cluster.AskBackup && a.Result == "" {
			asked = with(asked, a.ID, v.Now)
			if first, ok := v.Work.Asked[a.ID]; ok {
				asked[a.ID] = first
			}
		}
	}
	v.Work.Asked = asked
}

// Took notes the parts of a step that live only in the leader's memory.
func Took(v *cluster.View, s Step) {
	if s.Hold {
		v.Work.Held = v.Now
	}
	if s.Verdict != nil {
		v.Work.Verdict = *s.Verdict
	}
}
