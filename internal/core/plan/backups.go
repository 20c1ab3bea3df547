package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file says when a routine backup is due, and what the leader knows of the newest one.

func (p *planner) origin() cluster.Origin {
	return cluster.Origin{UID: p.record.UID, Generation: p.record.Edition().Committed}
}

// hasOwnBackup reports whether the newest backup is of the current generation.
func (p *planner) hasOwnBackup() bool {
	return p.current != nil && p.Work.LastBackup != nil && p.Work.LastBackup.Origin == p.origin()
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

// journalNeedsBackup reports whether the journal has broken since the last backup. If it keeps breaking, such backups
// take no more than a tenth of the time.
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
func noteBackups(v *cluster.View, j Job, result cluster.JobResult) {
	if b, last := result.Backup, v.Work.LastBackup; b != nil {
		fresh := j.Kind != cluster.JobVerify
		if last == nil || !b.Time.Before(last.Time) || fresh && (b.Origin != last.Origin || last.Time.After(v.Now)) {
			v.Work.LastBackup = b
		}
		if b.Verified {
			v.Work.Verified = v.Now
		}
	}
	if last := v.Work.LastBackup; result.Diverged != 0 && last != nil && last.TakenFrom == result.Diverged {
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

// backupGrace is added to the time without a backup if none has failed, since one may be under way.
const backupGrace = time.Minute

func (p *planner) backupProblem() string {
	return cmp.Or(p.Work.Routine[cluster.JobFloor].Problem, p.Work.Routine[cluster.JobRoutineBackup].Problem)
}

// withoutBackupSince returns when the last backup was taken. For a generation whose first is still to come, it is
// when this leader could first have taken one.
func (p *planner) withoutBackupSince() time.Time {
	switch previous := p.record.Previous; {
	case p.Work.LastBackup != nil && !p.misdated() && (p.hasOwnBackup() || p.backupProblem() != ""):
		return p.Work.LastBackup.Time
	case previous != nil && previous.Ended.After(p.Timers.TermBegan) && !previous.Ended.After(p.Now):
		return previous.Ended
	}
	return p.Timers.TermBegan
}

// backupsFailing says why there has been no backup for two intervals, or returns "". One failure does not change the phase.
func (p *planner) backupsFailing() string {
	if !Leading(p.View) || p.current == nil || !p.Inventory.Read {
		return "" // only a leader that has read the store knows of backups
	}
	run, problem := p.Work.Routine[cluster.JobRoutineBackup], p.backupProblem()
	switch overdue := p.since(p.withoutBackupSince()) - 2*p.record.Goal.Settings.BackupInterval; {
	case overdue <= 0:
		return ""
	case problem != "" || overdue <= backupGrace:
		return problem
	case !run.Started.IsZero() && run.Ended.IsZero():
		return fmt.Sprintf("the one that began at %s has not finished", cluster.Stamp(run.Started))
	}
	return "none has been taken since " + cluster.Stamp(p.withoutBackupSince())
}

// restorableTo is zero while the newest backup is known to be of no use, since only a listing could tell what is left.
func (p *planner) restorableTo() time.Time {
	if p.Work.LastBackup.Flaw != "" {
		return time.Time{}
	}
	return p.latestStored()
}

// journalIsAhead reports whether the journal goes on from the newest backup, to a later time.
func (p *planner) journalIsAhead() bool {
	return p.Work.Journal.Origin == p.Work.LastBackup.Origin && p.Work.Journal.Through.After(p.Work.LastBackup.Time)
}

// latestStored returns the latest time whose data the store has.
func (p *planner) latestStored() time.Time {
	if p.journalIsAhead() {
		return p.Work.Journal.Through
	}
	return p.Work.LastBackup.Time
}
