package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Observe brings the derived parts of a view up to date: its own report, its timers, and what the
// leader may still remember.
func Observe(v *cluster.View) {
	v.Self.Saved, v.Self.Abandoned = v.Local.Record.Edition(), v.Local.Abandoned
	p := newPlanner(v)
	v.Self.Reachable = make([]cluster.Boot, len(p.reports))
	for i, r := range p.reports {
		v.Self.Reachable[i] = r.Boot
	}
	v.Self.Candidate = v.Stored.Read && v.Stored.Problem == "" && !StoreIsForeign(v) && p.seesMajority()

	lastSeen, served := map[cluster.Name]time.Time{}, map[cluster.Name]time.Time{}
	for _, name := range slices.Concat(p.members(), p.standby.Names(nil), []cluster.Name{v.Self.Name}) {
		lastSeen[name] = v.Timers.LastSeen[name]
		if p.present(name) || lastSeen[name].IsZero() {
			lastSeen[name] = v.Now
		}
		served[name] = v.Timers.Served[name]
		if p.serves(name) || served[name].IsZero() {
			served[name] = v.Now
		}
	}
	v.Timers.LastSeen, v.Timers.Served = lastSeen, served
	// An agent that has just started has had no time to reach the leader.
	if v.Timers.Led.IsZero() || p.record != nil && p.leaderReachable() {
		v.Timers.Led = v.Now
	}
	move(v, p)
	noteRequests(v, p)
}

func move(v *cluster.View, p *planner) {
	was, now := v.Timers.Place, cluster.Place{Term: v.Self.Saved.Term}
	if p.op != nil {
		now = cluster.Place{Term: now.Term, Operation: p.op.ID, At: p.op.At, Rolling: p.op.Rolling, Freeze: p.op.Freeze}
		now.Soaking = p.op.Soaking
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

func watchFloor(v *cluster.View, p *planner) {
	if p.current == nil {
		return
	}
	// With fewer than three members, every restart is a loss of quorum.
	explained := !p.current.Open || p.record.Frozen() || p.op != nil && len(p.current.Assignments) < 3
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
	if s.Verdict.Result != "" {
		v.Work.Verdict = s.Verdict
	}
}
