package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// Wake returns the local state that a starting agent works from. A restart ends its attempt for
// good, unless the commit may be on its way.
func Wake(saved cluster.Local) cluster.Local {
	if !saved.MayCommit {
		saved.Abandoned = max(saved.Abandoned, saved.Attempt)
	}
	return saved
}

// Learn returns the local state that follows from a record that the store has accepted, which
// may be nil, and from what the peers have abandoned. It returns nil if nothing changes.
func Learn(v cluster.View, offered *cluster.Record) *cluster.Local {
	next := v.Local
	if mine := next.Record.Edition(); offered != nil && supersedes(offered.Edition(), mine, v.Stored) && !alien(v.Self, offered.Edition()) {
		if mine.UID != "" && mine.UID != offered.UID {
			next.Void, next.Attempt, next.Abandoned = mine.UID, 0, 0
		}
		// Whatever this record says, the one that a commit would have replaced is gone.
		if next.Record, next.MayCommit = offered, false; offered.Attempt() == nil {
			next.Attempt = 0 // or a restart would report as abandoned what may have been committed
		}
	}
	if attempt := next.Record.Attempt(); attempt != nil {
		if next.Record.Leader.Boot == v.Self.Boot {
			next.Attempt = attempt.ID
		}
		if slices.ContainsFunc(v.Peers, func(r cluster.Report) bool { return r.Saved.UID == next.Record.UID && r.Abandoned == attempt.ID }) {
			next.Abandoned = attempt.ID
		}
	}
	if next == v.Local {
		return nil
	}
	return &next
}

func supersedes(offered, mine cluster.Edition, stored cluster.Stored) bool {
	switch {
	case offered.UID == mine.UID:
		return offered.After(mine)
	case mine.Committed > 0:
		return false
	default:
		// An agent without a cluster takes the store's; failing that, that of members who have lost their record.
		return offered.UID == stored.Edition.UID || offered.Committed > 0 && stored.Read && stored.Edition.Committed == 0
	}
}

// Leading reports whether this agent is the leader of the record that the store has.
func Leading(v cluster.View) bool {
	r := v.Local.Record
	return r != nil && r.Leader.Boot == v.Self.Boot && v.Stored.Edition == r.Edition()
}

// Observe brings the derived parts of a view up to date: its own report, its timers, and what the
// leader may still remember.
func Observe(v *cluster.View) {
	v.Self.Saved, v.Self.Abandoned = v.Local.Record.Edition(), v.Local.Abandoned
	p := newPlanner(v)
	v.Self.Hears = nil
	for _, name := range p.names() {
		v.Self.Hears = append(v.Self.Hears, p.report(name).Boot)
	}
	v.Self.Candidate = v.Stored.Read && v.Stored.Problem == "" && !foreign(v.Stored.Edition, v.Self.Saved) && p.seesMajority()

	heard, served := map[cluster.Name]time.Time{}, map[cluster.Name]time.Time{}
	for _, name := range slices.Concat(p.members(), p.standby.Names(nil), []cluster.Name{v.Self.Name}) {
		if heard[name] = v.Timers.Heard[name]; p.present(name) || heard[name].IsZero() {
			heard[name] = v.Now
		}
		if served[name] = v.Timers.Served[name]; p.serves(name) || served[name].IsZero() {
			served[name] = v.Now
		}
	}
	v.Timers.Heard, v.Timers.Served = heard, served
	move(v, p)
	noteRequests(v, p)
}

func move(v *cluster.View, p *planner) {
	was, now := v.Timers.Place, cluster.Place{Term: v.Self.Saved.Term}
	if p.op != nil {
		now = cluster.Place{Term: now.Term, Operation: p.op.ID, At: p.op.At, Rolling: p.op.Rolling, Freeze: p.op.Freeze}
	}
	if now.Term != was.Term {
		v.Work, v.Shelf, v.Stored.Silent = cluster.Work{}, cluster.Shelf{}, 0
	}
	if now.Operation != was.Operation {
		v.Work.Held, v.Work.Verdict = time.Time{}, cluster.Outcome{}
	}
	if now != was || v.Timers.Moved.IsZero() {
		v.Work.Stage, v.Timers.Place, v.Timers.Moved = nil, now, v.Now
	}
	if v.Work.SurveyOf.Generation != v.Self.Saved.Committed {
		v.Work.Survey = nil
	}
	if v.Work.LastBackup == nil {
		v.Work.LastBackup = v.Shelf.Newest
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

// with returns a changed copy, since views share their maps.
func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	c := map[K]V{key: value}
	for k, v := range m {
		if k != key {
			c[k] = v
		}
	}
	return c
}

func runs(v *cluster.View, j Job) *map[cluster.JobKind]cluster.Run {
	if j.Stage.Kind == "" {
		return &v.Work.Upkeep
	}
	return &v.Work.Stage
}

// Began notes that a job has been started.
func Began(v *cluster.View, j Job) {
	all := runs(v, j)
	*all = with(*all, j.Kind, cluster.Run{Started: v.Now, Failures: (*all)[j.Kind].Failures, Yield: cluster.Yield{Problem: (*all)[j.Kind].Problem}})
}

// Wanted reports whether a job that began at a place is still of use.
func Wanted(v cluster.View, j Job, began cluster.Place) bool {
	return began == v.Timers.Place || j.Stage.Kind == "" && began.Term == v.Timers.Place.Term
}

// Ended notes what a job that is still wanted came back with. Then is the view that it began with.
func Ended(v *cluster.View, j Job, then cluster.View, y cluster.Yield) {
	all := runs(v, j)
	run := (*all)[j.Kind]
	if run.Ended, run.Yield, run.Failures = v.Now, y, run.Failures+1; y.Problem == "" {
		run.Failures = 0
	}
	*all = with(*all, j.Kind, run)
	if b := y.Backup; b != nil {
		if last := v.Work.LastBackup; last == nil || !b.Time.Before(last.Time) || b.Origin != last.Origin && j.Kind != cluster.JobVerify {
			v.Work.LastBackup = b
		}
		if b.Verified {
			v.Work.Proved = v.Now
		}
	}
	if last := v.Work.LastBackup; j.Kind == cluster.JobBase && y.Lasting && last != nil && last.Name == then.Local.Record.Operation.Source.Backup {
		doubted := *last // it is proven again, and replaced if it fails
		doubted.Verified, v.Work.LastBackup = false, &doubted
	}
	if y.Survey != nil {
		survey := *y.Survey
		survey.HasV3 = survey.HasV3 || v.Work.Survey != nil && v.Work.Survey.HasV3 // only a backup shows users
		v.Work.Survey, v.Work.SurveyOf = &survey, newPlanner(&then).surveyBasis()
		if goal := then.Local.Record.Goal; slices.Equal(goal.Settings.KeepV2, goal.With(then.Wish).Settings.KeepV2) { // or the asker meant another keepV2
			v.Work.SurveyFor = then.Wish.Request.ID
		}
	}
	if j.Kind == cluster.JobCalicoPlan && y.Problem == "" {
		v.Work.PlannedFor = then.Wish.Request.ID
	}
	if j.Kind == cluster.JobMarker && y.Problem == "" {
		v.Shelf.Marker = true
	}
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
