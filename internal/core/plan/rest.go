package plan

import (
	"cmp"
	"fmt"
	"slices"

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
	case !p.Desired.Read || p.listing() || p.checkingFloor() || len(p.doubtedChanges()) > 0:
		return cluster.Working
	}
	if goal := p.record.Goal.With(p.Desired); goal.Members != len(p.current.Assignments) || !p.atVersion(goal.Version) {
		return cluster.Working
	}
	return cluster.Ready
}

// listing is true while a new leader first lists the store. A cluster that was "ready" then would show no backup,
// and miss a restore command.
func (p *planner) listing() bool { return !p.Inventory.Read && p.stuck() < patience }

// unlisted is true for a leader that has failed to read what the store holds. Until it has, it does no routine work.
func (p *planner) unlisted() bool { return Leading(p.View) && !p.Inventory.Read && !p.listing() }

func (p *planner) reportDown() *Step {
	if p.hasQuorum() {
		return nil
	}
	return cmp.Or(p.startUnchecked(), p.down())
}

// recoverOrRestore names the two ways to bring a lost cluster back from the store.
func recoverOrRestore(last cluster.BackupName) string {
	return fmt.Sprintf(
		`"etcd-pilot recover" for the last backup and the journal after it, or "etcd-pilot restore %s" for that backup alone`, last)
}

// down says why there is no quorum, and what to run. It changes nothing, because a partition looks just like
// members that are lost for good.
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
		return say(cluster.CodeDisksRewound, cluster.Down,
			`the members' disks are from an older copy (%s): run "%s%s" to go on from what the store holds`,
			p.current.Rewound, p.wayOnFromStore(), gone)
	}
	if ahead := where(p.members(), p.hasLostCommit); len(ahead) > 0 {
		return undecided(p.report(ahead[0]).Saved.Committed)
	}
	if step := p.whyNotRecover(gone); step != nil {
		return step
	}
	b := p.Work.LastBackup
	if len(survivors) == 0 && len(absent) < len(p.members()) && b != nil && len(absent) < cluster.Quorum(len(p.members())) {
		return say(cluster.CodeDisksBlank, cluster.Blocked,
			"the masters' disks are blank, and no empty cluster is formed over a lost one: run %s", recoverOrRestore(b.Name))
	}
	return say(cluster.CodeNoQuorum, cluster.Down,
		`no quorum without %s: bring them back or, if they are lost for good, run "etcd-pilot recover%s"`, p.troubles(p.current), gone)
}

// startEmpty is the way out when nothing is left of a cluster but its record. Every agent has a copy of that.
const startEmpty = "to start empty, stop every agent, move its data directory aside, " +
	"and delete pilot/record.json and control/etcd-cluster-created"

// nothingToRecover reports whether neither the store nor a member that can be reached has any of the cluster's data.
func (p *planner) nothingToRecover() bool {
	survives := func(name cluster.Name) bool {
		return p.holdsData(name) && p.readable(name) || p.instance(name).Content == cluster.Unreadable
	}
	return p.Inventory.Read && p.Work.LastBackup == nil && !slices.ContainsFunc(p.members(), survives)
}

// whyNotRecover gives the reason for a cluster without quorum if "recover" cannot work or
// has just failed, and otherwise nil.
func (p *planner) whyNotRecover(gone string) *Step {
	if p.nothingToRecover() {
		return say(cluster.CodeNothingToRecover, cluster.Down, "no quorum without %s, and the store has no backup to recover from: "+
			"bring back the members' disks or the backups; or, %s", p.troubles(p.current), startEmpty)
	}
	if reason, failed := p.justFailed(cluster.Recover); failed {
		return say(cluster.CodeNoQuorum, cluster.Down, `no quorum without %s, and the last recovery failed (%s): bring them back, `+
			`correct that and run "etcd-pilot recover%s" again, or run "etcd-pilot restore%[3]s" with a backup`,
			p.troubles(p.current), reason, gone)
	}
	return nil
}

func (p *planner) holdIfPaused() *Step {
	if !p.record.Paused {
		return nil
	}
	phase := p.phase()
	if phase == cluster.Working || p.desiredProblem() != "" || p.blockOnSplitBackends() != nil {
		phase = cluster.Blocked
	}
	step := say(cluster.CodePaused, phase, `%s; paused, so no operation starts until "etcd-pilot resume"`, p.summary())
	if problem := p.desiredProblem(); problem != "" {
		step.Reason += "; and " + problem
	}
	return step
}

// summary says how many members are healthy, and what is wrong with the others.
func (p *planner) summary() string {
	version := p.running()
	text := fmt.Sprintf("%d of %d members healthy at %s", count(p.members(), p.healthy),
		max(len(p.members()), p.record.Goal.Members), version)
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

// running returns the lowest version that a member says it runs, or if none does, the lowest that is assigned.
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
	switch unknown, spares := p.unknownMembers(), p.spares(); {
	case len(unknown) > 0 && p.stuck() > patience && unknown[0].Name != "":
		return say(cluster.CodeUnknownMember, cluster.Blocked,
			`etcd lists the member %s, which has no agent: remove it with "etcdctl member remove %s"`,
			unknown[0].Name, unknown[0].ID)
	case p.troubles(p.current) != "":
		return say(cluster.CodeMemberDown, cluster.Degraded, "%s", p.summary())
	case p.denied():
		return say(cluster.CodeAuthDenied, cluster.Degraded, "%s; no backups are taken, since %s", p.summary(), deniedProblem)
	case short > 0 && len(spares) > 0:
		return say(cluster.CodeSpareUnfit, cluster.Degraded, "%s; no spare can join, since %s", p.summary(), p.cannotJoin(spares[0]))
	case short > 0:
		return say(cluster.CodeTooFewAgents, cluster.Degraded,
			`%s; start %s, or run "etcd-pilot set-members %d"`, p.summary(), cluster.MoreAgents(short), len(p.current.Assignments))
	case p.backupsStopped() != "":
		return say(cluster.CodeBackupsNeedSettings, cluster.Degraded, "%s; %s", p.summary(), p.backupsStopped())
	case p.unlisted():
		return say(cluster.CodeInventoryUnread, cluster.Degraded,
			"%s; no backups are taken until the leader can list those in the store", p.summary())
	case p.backupsFailing() != "":
		return say(cluster.CodeBackupStale, cluster.Degraded, "%s; backups have stopped: %s", p.summary(), p.backupsFailing())
	case p.listing():
		return say(cluster.CodeReadingStore, cluster.Working, "looking for the newest backup")
	case p.checkingFloor():
		return say(cluster.CodeCheckingMembers, cluster.Working, "checking that the members hold all that the store does")
	}
	switch phase := p.phase(); {
	case phase == cluster.Ready:
		return say(cluster.CodeHealthy, phase, "%s", p.summary())
	case phase == cluster.Degraded && p.corruptAlarm():
		return say(cluster.CodeCorruptAlarm, phase, "%s", p.summary())
	case phase == cluster.Degraded:
		return say(cluster.CodeMemberDiverged, phase, "%s", p.summary())
	default:
		return say(cluster.CodeOperationWaiting, phase, "%s", p.summary())
	}
}
