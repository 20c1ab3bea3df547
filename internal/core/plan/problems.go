package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// problems collects the status's warnings.
type problems cluster.Problems

// add appends a warning if when is true. The member is "" for one about the whole cluster.
func (w *problems) add(when bool, code cluster.Code, member cluster.Name, format string, args ...any) {
	if when {
		*w = append(*w, cluster.NewProblem(code, member, fmt.Sprintf(format, args...)))
	}
}

// stamp is a time that is formatted only if its warning applies.
type stamp time.Time

func (s stamp) String() string { return cluster.Stamp(time.Time(s)) }

func (p *planner) problems(goal cluster.Goal, step Step) problems {
	w := slices.Concat(
		p.outageWarnings(step), p.desiredWarnings(goal), p.backupWarnings(), p.jobWarnings(), p.v2Warnings(),
		p.memberWarnings(), p.flagWarnings(), p.securityWarnings(), p.portWarnings(), p.apiServerWarnings(), p.dnsWarnings(),
	)
	// Monitors go by the problems alone, so a critical reason is one of them too.
	w.add(step.Code.Severity() == cluster.Critical && !cluster.Problems(w).Has(step.Code), step.Code, "", "%s", step.Reason)
	return w
}

// outageWarnings lists what keeps etcd from taking writes. The reason cannot be relied on for that, since it names
// only one thing, which may be a pause or the operation that is dealing with the outage.
func (p *planner) outageWarnings(step Step) (w problems) {
	// Quorum is also away for a moment in some operations, and those steps have no critical code.
	lost := p.current != nil && !p.hasQuorum() &&
		(step.Code.Severity() == cluster.Critical || p.since(p.lastServed()) > operationMayPause)
	w.add(lost, cluster.CodeNoQuorum, "", "etcd has no quorum, so it takes no writes and no backups are taken")
	w.add(p.noSpace(), cluster.CodeNoSpace, "", "etcd refuses writes, because it has raised a NOSPACE alarm")
	w.add(p.corruptAlarm(), cluster.CodeCorruptAlarm, "", "%s", corruptAlarm)
	return w
}

func (p *planner) desiredWarnings(goal cluster.Goal) (w problems) {
	desired := p.Desired
	// That the two differ is normal after "set-version". Only someone who has just edited the spec is waiting in vain.
	w.add(p.since(p.record.SpecIgnored).Abs() < time.Hour && goal.SpecVersion != goal.Version, cluster.CodeSpecVersionIgnored, "",
		`the spec's version was changed to %s, but the version key (%s) overrides it: run "etcd-pilot set-version %[1]s" if you meant that`,
		goal.SpecVersion, goal.Version)
	w.add(desired.Read && desired.Spec.Members == 0 && desired.SpecProblem == "" && goal.Members > 0, cluster.CodeSpecMissing, "",
		`control/etcd-cluster-spec is missing, so the last one stays in force: put it back with "etcd-pilot init"`)
	w.add(desired.SpecWarning != "", cluster.CodeSpecUnknownKeys, "", "%s", desired.SpecWarning)
	w.add(!goal.Doubted.IsZero(), cluster.CodeStoreRewound, "",
		`an older copy of the store came back at %s: for now, a change of the control files needs "etcd-pilot accept"`,
		stamp(goal.Doubted))
	w.add(desired.SettingsProblem != "" && p.backupsStopped() == "", cluster.CodeSettingsInvalid, "",
		"%s; the last good settings stay in force", desired.SettingsProblem)
	noSettingsFile := desired.Read && desired.Settings == nil && desired.SettingsProblem == ""
	w.add(noSettingsFile && !cluster.SameSettings(goal.Settings, defaultSettings), cluster.CodeSettingsMissing, "",
		"control/settings.yaml is missing, so the last settings stay in force: write an empty one for the defaults")
	w.add(noSettingsFile && p.Inventory.MisnamedSettings != "", cluster.CodeSettingsMissing, "",
		"%q is not read, so its retention and encryption do not apply: rename it to control/settings.yaml", p.Inventory.MisnamedSettings)
	w.add(goal.Members > 0 && goal.Members%2 == 0, cluster.CodeEvenMemberCount, "",
		"%d members survive no more failures than %d: choose an odd number", goal.Members, goal.Members-1)
	for _, c := range p.Inventory.Commands {
		w.add(p.expired(c) && !p.answered(c), cluster.CodeRestoreCommandWaiting, "",
			`a restore command from %s waits for confirmation: run "etcd-pilot restore %s", or delete %s`, cluster.Stamp(c.At), c.Backup, c.ID)
	}
	w.add(p.Inventory.InvalidCommand != "", cluster.CodeRestoreCommandInvalid, "",
		`%q is not obeyed, since it is not a restore command that names a backup: delete it, and use "etcd-pilot restore"`,
		p.Inventory.InvalidCommand)
	return w
}

func (p *planner) backupWarnings() (w problems) {
	w.add(p.backupsStopped() != "", cluster.CodeBackupsNeedSettings, "", "%s", p.backupsStopped())
	w.add(p.current != nil && p.current.Rewound != "", cluster.CodeDisksRewound, "",
		"no backups are taken, because the members' disks are from an older copy")
	if p.backupsFailing() != "" {
		w.add(true, cluster.CodeBackupStale, "", "there has been no backup since %s", cluster.Stamp(p.withoutBackupSince()))
	}
	w.add(!p.canDecrypt(p.Self.Name), cluster.CodeBackupKeyMissing, p.Self.Name,
		"backups are encrypted and %s has no key, so they cannot be verified: give every agent --age-identity", p.Self.Name)
	w.add(p.Work.Copied.PruneProblem != "" && !p.copiedThrough().IsZero(), cluster.CodePruneFailed, "",
		"old backups are not being removed from the second store: %s", p.Work.Copied.PruneProblem)
	w.add(p.Work.JournalProblem != "", cluster.CodeJournalBehind, "", "the journal is behind: %s", p.Work.JournalProblem)
	w.add(p.since(p.Work.JournalBroke) < time.Hour, cluster.CodeJournalGap, "",
		"the journal has a hole before %s, and started again from a full backup: %s",
		stamp(p.Work.JournalBroke), p.Work.BrokeBecause)
	if s := p.record.OfflineSnapshot; s != nil {
		problem := p.report(s.Donor).SnapshotProblem
		w.add(problem != "", cluster.CodeLastStateUnsaved, s.Donor,
			"the last state of generation %d is not saved yet: %s", s.Generation, problem)
	}
	return w
}

// jobFailures are the routine jobs whose failure is a warning.
var jobFailures = []struct {
	kind cluster.JobKind
	code cluster.Code
	text string
}{
	{cluster.JobRoutineBackup, cluster.CodeBackupFailed, "the last backup failed"},
	{cluster.JobVerify, cluster.CodeVerificationFailed, "the newest backup failed verification"},
	{cluster.JobPrune, cluster.CodePruneFailed, "old backups are not being removed"},
	{cluster.JobCopy, cluster.CodeCopyFailed, "the second store is not being kept up to date"},
	{cluster.JobDrill, cluster.CodeDrillFailed, "the last trial restore failed"},
	{cluster.JobCompare, cluster.CodeCompareFailed, "the members' data could not be shown to be equal"},
	{cluster.JobMarker, cluster.CodeMarkerMissing, "the marker is missing"},
	{cluster.JobFloor, cluster.CodeMemberCheckFailed, "no backups are taken until the members have been checked against the store"},
	{cluster.JobClearCorrupt, cluster.CodeAlarmNotCleared, "the CORRUPT alarm was not cleared"},
}

func (p *planner) jobWarnings() (w problems) {
	for _, job := range jobFailures {
		if p.Work.Routine[job.kind].Problem == "" {
			continue
		}
		run := p.Work.Routine[job.kind]
		aboutBackups := job.kind == cluster.JobVerify || job.kind == cluster.JobRoutineBackup
		superseded := aboutBackups && !run.Ended.IsZero() && p.Work.Verified.After(run.Ended)
		turnedOff := job.kind == cluster.JobCopy && p.record.Goal.Settings.CopyTo == "" || job.kind == cluster.JobDrill && p.drillInterval() < 0
		w.add(!superseded && !turnedOff, job.code, "", "%s: %s", job.text, run.Problem)
	}
	return w
}

func (p *planner) v2Warnings() (w problems) {
	version, _ := p.current.Versions()
	w.add(!version.IsV2() && p.api() == cluster.V2, cluster.CodeEtcd2Mode, "",
		`etcd %s runs in etcd2 mode, with its data in the v2 keyspace: "etcd-pilot switchover" or any change of version moves it to v3`,
		version)
	w.add(p.current != nil && p.current.Converting && p.op == nil, cluster.CodeCalicoPaused, "",
		`Calico is paused for its conversion, so new pods get no network: upgrade it and run "etcd-pilot calico complete", `+
			`or run "etcd-pilot calico abort"`)
	if others := p.survey().Others; version.Major == 3 && p.api() == cluster.V3 && len(others) > 0 {
		w.add(true, cluster.CodeV2KeysStray, "", "%s", strayKeys(sortedKeys(others), "are outside keepV2"))
	}
	return w
}

func (p *planner) memberWarnings() (w problems) {
	for _, r := range p.reports {
		name := r.Name
		for _, own := range r.AllProblems() { // with the severity that it came with, since its code may be a later release's
			own.Member, own.Text = name, fmt.Sprintf("%s: %s", name, own.Text)
			w = append(w, own)
		}
		if r.FreeBytes < cluster.DiskMargin {
			w.add(true, cluster.CodeDiskSpaceLow, name, "%s: its disk is nearly full: make room in its data directory", name)
		}
		if r.Limits.QuotaBytes > 0 && p.health(name).DBBytes > r.Limits.QuotaBytes/5*4 && !p.noSpace() {
			w.add(true, cluster.CodeQuotaNearlyFull, name,
				`%s: its database is over 80%% of the quota, at which etcd refuses writes: see what has grown with "etcd-pilot usage"`, name)
		}
		assigned, running := p.current.Assignment(name), p.health(name).Version
		if assigned != nil && (running != assigned.Version || !running.CrashSafe()) {
			w.add(running != assigned.Version && p.healthy(name), cluster.CodeEtcdSubstituted, name,
				"%s runs etcd %s, because %s is not installed there", name, running, assigned.Version)
			w.add(!running.CrashSafe(), cluster.CodeEtcdCrashUnsafe, name,
				"%s runs etcd %s, which can lose writes when it or its agent crashes: upgrade to a later patch", name, running)
		}
	}
	for _, r := range p.Peers {
		if holder := p.report(r.Name); holder.Boot != r.Boot && p.present(r.Name) {
			w.add(true, cluster.CodeNameTaken, r.Name, "the agent at %s is refused: %s is the one at %s", r.Address, r.Name, holder.Address)
		}
	}
	return w
}

// caWarning is how long before a CA expires the warning begins. A rotation has to go round every master twice.
const caWarning = 60 * 24 * time.Hour

func (p *planner) securityWarnings() (w problems) {
	var caExpiry time.Time
	for _, r := range p.reports {
		if !r.CAExpiry.IsZero() && (caExpiry.IsZero() || r.CAExpiry.Before(caExpiry)) {
			caExpiry = r.CAExpiry
		}
	}
	w.add(!caExpiry.IsZero() && caExpiry.Sub(p.Now) < caWarning, cluster.CodeCAExpiring, "",
		"a CA expires at %s, and every certificate with it: renew it on every master", stamp(caExpiry))
	plain := p.record.Schemes.Client == cluster.HTTP || p.record.Schemes.Peer == cluster.HTTP
	w.add(plain && (p.Self.Schemes.Client == cluster.HTTPS || p.record.Adopted != 0), cluster.CodePlainHTTP, "",
		`etcd serves plain HTTP, so whoever reaches its ports can read and change everything: see "etcd-pilot tls enable --help"`)
	w.add(p.denied(), cluster.CodeAuthDenied, "", "%s", deniedProblem)
	return w
}

func (p *planner) dnsWarnings() (w problems) {
	for _, text := range p.Work.DNSProblems {
		w.add(true, cluster.CodeDNSFailed, "", "%s", text)
	}
	return w
}
