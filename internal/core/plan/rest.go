package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// phase is the cluster's state as far as health and the operation tell it.
func (p *planner) phase() cluster.Phase {
	switch {
	case p.current == nil && (p.record == nil || p.record.Pending == nil):
		return cluster.Forming
	case p.op != nil || p.record.Pending != nil:
		return p.busyPhase()
	case len(p.current.Unmanaged()) > 0:
		return cluster.Forming
	case !p.hasQuorum():
		return cluster.Down
	case p.troubles(p.current) != "" || len(p.current.Assignments) < p.record.Goal.Members || p.dataInDoubt() || p.denied(),
		p.backupsFailing() != "" || p.backupsStopped() != "" || p.unlisted():
		return cluster.Degraded
	case !p.Desired.Read || p.listing() || p.checkingFloor() || len(p.doubtedChanges()) > 0 || p.record.Goal.With(p.Desired).Members != len(p.current.Assignments) || !p.atVersion(p.record.Goal.With(p.Desired).Version):
		return cluster.Working
	}
	return cluster.Ready
}

// listing is true for a new leader's first moments. "Ready" would say then that there is no backup, and miss a restore command.
func (p *planner) listing() bool { return !p.Inventory.Read && p.stuck() < patience }

// unlisted is true for a leader that has failed to read what the store holds. Until it has, it does no routine work.
func (p *planner) unlisted() bool { return Leading(p.View) && !p.Inventory.Read && !p.listing() }

// backupGrace is added to the time without a backup if none has failed, since one may be under way.
const backupGrace = time.Minute

func (p *planner) backupProblem() string {
	return cmp.Or(p.Work.Upkeep[cluster.JobFloor].Problem, p.Work.Upkeep[cluster.JobRoutineBackup].Problem)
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

// backupsFailing says why there has been no backup for two intervals, or returns "". One failure is only a warning.
func (p *planner) backupsFailing() string {
	if !Leading(p.View) || p.current == nil || !p.Inventory.Read {
		return "" // only a leader that has read the store knows of backups
	}
	run, problem := p.Work.Upkeep[cluster.JobRoutineBackup], p.backupProblem()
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

func (p *planner) reportDown() *Step {
	if p.hasQuorum() {
		return nil
	}
	return cmp.Or(p.startUnchecked(), p.down())
}

// down does nothing by itself: a partition looks just like members lost for good.
func (p *planner) down() *Step {
	mayHoldData := func(name cluster.Name) bool {
		return p.holdsData(name) || p.instance(name).Content == cluster.Unreadable
	}
	absent, survivors := where(p.members(), not(p.accountedFor)), where(p.members(), mayHoldData)
	gone := ""
	if len(absent) >= cluster.Quorum(len(p.current.Voters())) {
		gone = " --gone " + commas(absent)
	}
	if p.current.Rewound != "" {
		return say(cluster.CodeDisksRewound, cluster.Down, `the members' disks are from an older copy (%s): run "%s%s" to go on from what the store holds`, p.current.Rewound, p.wayOnFromStore(), gone)
	}
	if step := p.whyNotRecover(gone); step != nil {
		return step
	}
	if b := p.Work.LastBackup; len(survivors) == 0 && len(absent) < len(p.members()) && b != nil && len(absent) < cluster.Quorum(len(p.members())) {
		return say(cluster.CodeDisksBlank, cluster.Blocked, `the masters' disks are blank, and no empty cluster is formed over a lost one: run "etcd-pilot recover" for the last backup and `+
			`the journal after it, or "etcd-pilot restore %s" for that backup alone`, b.Name)
	}
	return say(cluster.CodeNoQuorum, cluster.Down, `no quorum, for want of %s: bring them back or, if they are lost for good, run "etcd-pilot recover%s"`, p.troubles(p.current), gone)
}

func (p *planner) holdIfPaused() *Step {
	if !p.record.Paused {
		return nil
	}
	phase := p.phase()
	if phase == cluster.Working || p.desiredProblem() != "" || p.blockOnSplitBackends() != nil {
		phase = cluster.Blocked
	}
	return say(cluster.CodePaused, phase, `%s; paused, so no operation starts until "etcd-pilot resume"`, p.tally())
}

func (p *planner) tally() string {
	version := p.running()
	text := fmt.Sprintf("%d of %d members healthy at %s", len(where(p.members(), p.healthy)), max(len(p.members()), p.record.Goal.Members), version)
	if troubles := p.troubles(p.current); troubles != "" {
		text += ", without " + troubles
	}
	if p.corruptAlarm() {
		text += ", but " + corruptAlarm
	} else if diverged := where(p.members(), p.diverged); len(diverged) > 0 {
		text += fmt.Sprintf(", but the data on %s differs from the majority's", cluster.List(diverged))
	} else if p.undecided() {
		text += ", but their data may differ"
	}
	return text
}

// running returns the lowest version that a member says it runs, or failing that is to run.
func (p *planner) running() (lowest cluster.Version) {
	for _, name := range p.members() {
		if v := p.health(name).Version; !v.IsZero() && p.instance(name).Up && (lowest.IsZero() || v.Compare(lowest) < 0) {
			lowest = v
		}
	}
	if lowest.IsZero() {
		lowest, _ = p.current.Versions()
	}
	return lowest
}

// rest says how things stand when there is nothing to do.
func (p *planner) rest() *Step {
	short := p.record.Goal.Members - len(p.current.Assignments)
	switch strangers, spares := p.strangers(), p.spares(); {
	case len(strangers) > 0 && p.stuck() > patience && strangers[0].Name != "":
		return say(cluster.CodeUnknownMember, cluster.Blocked, `etcd lists the member %s, which has no agent: remove it with "etcdctl member remove %s"`, strangers[0].Name, strangers[0].ID)
	case p.troubles(p.current) != "":
		return say(cluster.CodeMemberDown, cluster.Degraded, "%s", p.tally())
	case p.denied():
		return say(cluster.CodeAuthDenied, cluster.Degraded, "%s; no backups are taken, since %s", p.tally(), deniedProblem)
	case short > 0 && len(spares) > 0:
		return say(cluster.CodeSpareUnfit, cluster.Degraded, "%s; no spare can join, since %s", p.tally(), p.cannotJoin(spares[0]))
	case short > 0:
		return say(cluster.CodeTooFewAgents, cluster.Degraded, `%s; start %d more agents, or run "etcd-pilot set-members %d"`, p.tally(), short, len(p.current.Assignments))
	case p.backupsStopped() != "":
		return say(cluster.CodeBackupsNeedSettings, cluster.Degraded, "%s; %s", p.tally(), p.backupsStopped())
	case p.unlisted():
		return say(cluster.CodeInventoryUnread, cluster.Degraded,
			"%s; no backups are taken until the leader can list those in the store", p.tally())
	case p.backupsFailing() != "":
		return say(cluster.CodeBackupStale, cluster.Degraded, "%s; backups have stopped: %s", p.tally(), p.backupsFailing())
	case p.listing():
		return say(cluster.CodeReadingStore, cluster.Working, "looking for the newest backup")
	case p.checkingFloor():
		return say(cluster.CodeCheckingMembers, cluster.Working, "checking that the members hold all that the store does")
	}
	switch phase := p.phase(); {
	case phase == cluster.Ready:
		return say(cluster.CodeHealthy, phase, "%s", p.tally())
	case phase == cluster.Degraded && p.corruptAlarm():
		return say(cluster.CodeCorruptAlarm, phase, "%s", p.tally())
	case phase == cluster.Degraded:
		return say(cluster.CodeMemberDiverged, phase, "%s", p.tally())
	default:
		return say(cluster.CodeOperationWaiting, phase, "%s", p.tally())
	}
}
