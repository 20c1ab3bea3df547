package plan

import (
	"fmt"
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

func (p *planner) origin() cluster.Origin {
	return cluster.Origin{UID: p.record.UID, Generation: p.record.Edition().Committed}
}

// hasOwnBackup reports whether the newest backup is of the current generation.
func (p *planner) hasOwnBackup() bool {
	return p.current != nil && p.Work.LastBackup != nil && p.Work.LastBackup.Origin == p.origin()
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

// SettingsUnknown says why nothing may be stored or removed under the record's settings, or returns "".
func SettingsUnknown(v cluster.View) string { return newPlanner(&v).settingsUnknown() }

var defaultSettings = cluster.DefaultSettings()

// settingsUnknown finds fault only with the default settings. A record starts with those, but the file may ask for
// encryption or a longer retention, so they must not be used before the file has been read.
func (p *planner) settingsUnknown() string {
	switch {
	case !cluster.SameSettings(p.record.Goal.Settings, defaultSettings):
		return ""
	case p.Desired.SettingsProblem != "":
		return p.Desired.SettingsProblem + "; there are no earlier settings to go by, so no backup is taken or removed until it is corrected"
	case !p.settingsInForce():
		return "control/settings.yaml has not been read yet"
	}
	return ""
}

// settingsInForce reports whether the record has what the file says.
func (p *planner) settingsInForce() bool {
	return p.Desired.Read && cluster.SameSettings(p.record.Goal.Settings, p.record.Goal.With(p.Desired).Settings)
}

// backupsStopped says why the leader takes no backups until somebody acts, or returns "".
func (p *planner) backupsStopped() string {
	if p.Desired.SettingsProblem == "" {
		return ""
	}
	return p.settingsUnknown()
}

// AfterBreak is why a backup is taken that the journal needs to start again from.
const AfterBreak = "after a break in the journal"

func (p *planner) backupDue() bool {
	settings, known := p.record.Goal.Settings, p.settingsUnknown() == ""
	if p.belowFloor() {
		return false
	}
	// An operation takes its own backups, and restarts the member that this one would read.
	if p.op != nil && !p.kind().backupsGoOn && p.since(p.op.Started) < max(settings.BackupInterval, time.Minute) {
		return known && p.firstBackupDue()
	}
	for _, asked := range p.Work.Asked {
		if !p.ran(cluster.JobRoutineBackup, asked) {
			return known || p.backupsStopped() != "" // the job then answers the request with the cause
		}
	}
	if !known || !p.hasOwnBackup() {
		return known
	}
	last, verify := p.Work.LastBackup, p.Work.Routine[cluster.JobVerify]
	// A failed verification that returns the backup lacked room or a key.
	// The backup is not at fault, so a new one would not help.
	failed := verify.Lasting && verify.Backup == nil && verify.Started.After(last.Time)
	accepted := p.Work.FloorNoted && last.Time.Before(p.Work.Routine[cluster.JobFloor].Started)
	// One that was asked for and failed is tried again too, since its failure is a critical problem until another is taken.
	run := p.Work.Routine[cluster.JobRoutineBackup]
	again := run.Problem != "" && !run.Lasting && run.Started.After(last.Time)
	return again || accepted || p.since(last.Time) >= settings.BackupInterval || p.misdated() || last.Flaw != "" || failed ||
		p.journalNeedsBackup() || last.Encrypted != (len(settings.AgeRecipients) > 0)
}

// misdated reports whether the newest backup is dated in the future, and so says nothing of when the next is due.
func (p *planner) misdated() bool { return p.since(p.Work.LastBackup.Time) < -cluster.ClockSlack }

// firstBackupDue is true as soon as a new generation takes writes, since none of them can be
// restored until it has a backup.
func (p *planner) firstBackupDue() bool {
	return p.op.Stage().Kind == cluster.StageSettle && !p.hasOwnBackup() &&
		p.Work.Routine[cluster.JobRoutineBackup].Started.Before(p.Timers.Moved) && p.op.Rolling == ""
}

// awaitFirstBackup keeps the members from being restarted while the first backup reads one of them.
func (p *planner) awaitFirstBackup() *Step {
	run, begun := p.Work.Routine[cluster.JobRoutineBackup]
	coming := p.Inventory.Read && p.serves(p.Self.Name) && p.backupDue() && p.stuck() < time.Second
	if !p.hasOwnBackup() && p.op.Rolling == "" && (coming || begun && run.Ended.IsZero() && p.stuck() < longPatience) {
		return p.doing("taking the first backup of generation %d", p.current.ID)
	}
	return nil
}

// journalNeedsBackup gives a journal that breaks again and again no more than a tenth of the time.
func (p *planner) journalNeedsBackup() bool {
	last, run := p.Work.LastBackup, p.Work.Routine[cluster.JobRoutineBackup]
	rested := last.Why != AfterBreak || p.since(run.Ended) >= max(patience, 10*run.Ended.Sub(run.Started))
	return last.Time.Before(p.Work.JournalBroke) && rested
}

// verifyDue also holds while the cause of a failure lies with this master, where it may be fixed at any time.
func (p *planner) verifyDue() bool {
	if !p.hasOwnBackup() || p.Work.LastBackup.Verified || p.misdated() {
		return false
	}
	run := p.Work.Routine[cluster.JobVerify]
	return !p.ran(cluster.JobVerify, p.Work.LastBackup.Time) || run.Lasting && run.Backup != nil
}

// noteBackups updates the newest backup with what a job came back with.
func noteBackups(v *cluster.View, j Job, y cluster.JobResult) {
	if b, last := y.Backup, v.Work.LastBackup; b != nil {
		fresh := j.Kind != cluster.JobVerify
		if last == nil || !b.Time.Before(last.Time) || fresh && (b.Origin != last.Origin || last.Time.After(v.Now)) {
			v.Work.LastBackup = b
		}
		if b.Verified {
			v.Work.Verified = v.Now
		}
	}
	if last := v.Work.LastBackup; y.Diverged != 0 && last != nil && last.TakenFrom == y.Diverged {
		doubted := *last
		doubted.Verified, doubted.Flaw = false, cluster.DivergedMember
		v.Work.LastBackup = &doubted
	}
}

// answerTo is the answer to a request for a backup, once that has been taken.
func answerTo(b *cluster.Backup) (cluster.Result, string) {
	if b.Verified {
		return cluster.Done, string(b.Name)
	}
	return cluster.Failed, fmt.Sprintf(`backup %s is stored, but not verified, since the leader has no key for it: `+
		`give every agent --age-identity, or run "etcd-pilot backup verify %[1]s --age-identity FILE"`, b.Name)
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
