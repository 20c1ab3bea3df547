package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// RoutineJobs returns the leader's routine jobs that are due. They go on whatever the phase, also when blocked or paused.
func RoutineJobs(v *cluster.View) (jobs []Job) {
	if !Leading(v) || v.Local.Record.Frozen() {
		return nil
	}
	p := newPlanner(v)
	consider := func(j Job, due bool, firstPause, longestPause time.Duration) {
		if !due {
			return
		}
		run, ran := v.Work.Routine[j.Kind]
		if !ran || !run.Ended.IsZero() && p.since(run.Ended) >= Backoff(run.Failures, firstPause, longestPause) {
			jobs = append(jobs, j)
		}
	}
	soon := func(kind cluster.JobKind, due bool) { consider(Job{Kind: kind}, due, time.Second, 30*time.Second) }
	// A request that gives up data leaves its slot once it is on record, or it would run again if every record were lost.
	request := v.Desired.Request
	justCleared := p.ran(cluster.JobClearRequest, v.Now.Add(-2*time.Second))
	consider(Job{Kind: cluster.JobClearRequest, Request: request.ID},
		request.Answerable() && givesUpData(request) && p.answered(request) && !justCleared, time.Second, 30*time.Second)
	if p.current == nil || !v.Inventory.Read {
		return jobs
	}
	serving, settings := p.serves(v.Self.Name), p.record.Goal.Settings
	soon(cluster.JobMarker, !v.Inventory.Marker)
	soon(cluster.JobWriteKey, p.keyNeedsWriting())
	soon(cluster.JobFloor, serving && p.floorUnchecked())
	// After a lasting failure, and no operation since, each try would store a whole backup and fail again.
	if run := v.Work.Routine[cluster.JobRoutineBackup]; run.Lasting && len(v.Work.Asked) == 0 && !v.Timers.Moved.After(run.Ended) {
		pause := Backoff(max(1, run.LastingFailures), min(time.Minute, settings.BackupInterval), settings.BackupInterval)
		consider(Job{Kind: cluster.JobRoutineBackup}, serving && p.backupDue(), pause, pause)
	} else {
		soon(cluster.JobRoutineBackup, serving && p.backupDue())
	}
	soon(cluster.JobVerify, p.op == nil && !p.backupDue() && p.verifyDue())
	soon(cluster.JobSurvey, serving && p.record.Attempt() == nil && p.surveyDue())
	soon(cluster.JobCalicoPlan, serving && p.dryRunAsked(cluster.AskCalicoPlan))
	soon(cluster.JobRehearse, p.dryRunAsked(cluster.AskRehearsal))
	soon(cluster.JobUndeletePlan, serving && p.undeletePlanDue())
	// Listing costs money, and a bucket that denies deletes is asked ever more rarely.
	pruneEvery := p.pruneEvery()
	pruneNow := p.mayPrune() && !p.retentionIsNew(pruneEvery) && p.pruneDue(pruneEvery)
	consider(Job{Kind: cluster.JobPrune}, pruneNow, pruneEvery, 24*time.Hour)
	soon(cluster.JobCompare, p.op == nil && p.compareDue())
	soon(cluster.JobCopy, p.copyDue())
	consider(Job{Kind: cluster.JobDrill}, p.drillDue(), min(time.Minute, p.drillInterval()), p.drillInterval())
	for _, command := range v.Inventory.Commands {
		if answer, _ := p.record.Answers.To(command.ID); answer.Result != "" {
			consider(Job{Kind: cluster.JobDropCommand, Request: command.ID},
				!p.ran(cluster.JobDropCommand, v.Now.Add(-time.Minute)), time.Second, time.Minute)
			break
		}
	}
	return jobs
}

// dryRunAsked reports whether a command waits for the answer to a request that changes nothing.
func (p *planner) dryRunAsked(kind cluster.RequestKind) bool {
	request := p.Desired.Request
	return request.Kind == kind && request.NotUnderstood() == "" && request.ID != p.Work.PlannedFor && !p.expired(request)
}

// ran reports whether a job has been begun since t, and came to an end that trying again would not change.
func (p *planner) ran(kind cluster.JobKind, t time.Time) bool {
	run, ok := p.Work.Routine[kind]
	return ok && !run.Started.Before(t) && (run.Problem == "" || run.Lasting || run.Ended.IsZero())
}

// keyNeedsWriting is true after a rollback, until the version key matches it.
func (p *planner) keyNeedsWriting() bool {
	goal, history := p.record.Goal, p.record.History
	rolledBack := p.op != nil && p.kind().toPrevious && p.record.Attempt() == nil
	run := p.Work.Routine[cluster.JobWriteKey]
	if run.Problem == "" && p.since(run.Ended) < patience || len(history) == 0 {
		return false // the version key may not have been read since
	}
	overruled := !goal.Overruled.IsZero() && p.Desired.Key == goal.Overruled
	absent := p.Desired.Key.IsZero() && p.Desired.KeyProblem == ""
	return p.Desired.Read && (overruled || rolledBack && absent)
}

func (p *planner) surveyBasis() cluster.SurveyBasis {
	return cluster.SurveyBasis{
		Generation: p.origin().Generation, V2Index: p.health(p.Self.Name).V2Index, Keep: strings.Join(p.record.Goal.Settings.KeepV2, " "),
	}
}

// surveyDue spends a two-hundredth of the time on surveys, or a tenth while an operation depends on the answer.
func (p *planner) surveyDue() bool {
	basis, run := p.surveyBasis(), p.Work.Routine[cluster.JobSurvey]
	switch {
	case !p.current.Assignment(p.Self.Name).Version.HasV2() && p.Work.Survey != nil && p.Work.SurveyOf == basis:
		return false
	case p.Work.Survey == nil || p.Work.SurveyOf.Keep != basis.Keep,
		p.Desired.Request.Kind == cluster.AskSurvey && p.Desired.Request.ID != p.Work.SurveyFor:
		return true
	case p.Work.SurveyOf == basis:
		return false
	case !p.atVersion(p.record.Goal.Version) || p.record.Pending != nil:
		return p.since(run.Ended) > max(time.Second/2, 10*run.Ended.Sub(run.Started))
	}
	return p.since(run.Ended) > max(time.Second, 200*run.Ended.Sub(run.Started))
}

func (p *planner) pruneEvery() time.Duration {
	return min(time.Hour, 4*p.record.Goal.Settings.BackupInterval)
}

func (p *planner) mayPrune() bool {
	return p.op == nil && p.record.Pending == nil && p.hasOwnBackup() && p.settingsInForce() && p.settingsUnknown() == "" && !p.belowFloor()
}

func (p *planner) pruneDue(every time.Duration) bool {
	run, history := p.Work.Routine[cluster.JobPrune], p.record.History
	if n := len(history); n > 0 && history[n-1].Ended.After(run.Started) && slices.Contains(history[n-1].Stages, cluster.StageBase) {
		return true // the base of that operation is no longer needed
	}
	return p.since(run.Started) >= every
}

func (p *planner) compareDue() bool {
	lowest, highest := p.current.Versions()
	every, last := p.record.Goal.Settings.CompareInterval, p.Work.Routine[cluster.JobCompare].Started
	// A member that has crashed over its data is made to read all of it.
	if slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.instance(name).Crashes > 0 }) &&
		!p.comparison().Agreed {
		every = patience / 2
	}
	return every > 0 && lowest.AtLeast(3, 3) && lowest == highest && len(p.members()) >= 3 && p.troubles(p.current) == "" &&
		p.since(last) >= every && p.stuck() >= min(every, time.Minute)
}

// Protected returns the backups that pruning must leave.
func Protected(v cluster.View) (names []cluster.BackupName) {
	r := v.Local.Record
	if r.Previous != nil {
		names = append(names, r.Previous.Backup)
	}
	if r.OfflineSnapshot != nil {
		names = append(names, r.OfflineSnapshot.Backup)
	}
	if r.Pending != nil {
		names = append(names, r.Pending.Backup)
	}
	for _, command := range v.Inventory.Commands {
		names = append(names, command.Backup)
	}
	return append(names, v.Work.LastBackup.Name)
}

// Journaling says how the journal should run. A change of any field starts it again.
type Journaling struct {
	Dir        cluster.Dir
	Setup      cluster.Setup
	Interval   time.Duration
	Recipients string
	V2         bool
	Timeline   cluster.Timeline
	// Broke is when it last could not carry on.
	Broke time.Time
}

// Journal returns how the leader should be journaling, and false if it should not.
func Journal(v *cluster.View) (Journaling, bool) {
	if !Leading(v) {
		return Journaling{}, false
	}
	p := newPlanner(v)
	if !p.hasOwnBackup() || p.misdated() || p.settingsUnknown() != "" || p.belowFloor() {
		return Journaling{}, false
	}
	own, settings := p.instance(v.Self.Name), p.record.Goal.Settings
	if !own.Up || own.Health.Version.IsZero() || own.Health.Denied || settings.JournalInterval == 0 ||
		v.Work.LastBackup.Time.Before(v.Work.JournalBroke) {
		return Journaling{}, false
	}
	return Journaling{
		Dir: p.current.Dir(*p.current.Assignment(v.Self.Name)), Setup: own.Setup, Interval: settings.JournalInterval,
		Recipients: cluster.List(settings.AgeRecipients), Timeline: v.Work.LastBackup.Timeline, Broke: v.Work.JournalBroke,
		V2: own.Setup.Version.IsV2() || own.Health.V2Index > 0 && v.Work.LastBackup.Raft > 0,
	}, true
}
