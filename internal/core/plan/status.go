package plan

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Status describes the cluster as one agent sees it, with the step that it has just chosen.
func Status(v cluster.View, step Step) cluster.Status {
	p := newPlanner(&v)
	s := cluster.Status{
		Format: cluster.Format, UpdatedAt: v.Now.UTC(), Phase: step.Phase, Reason: step.Reason,
		Members: []cluster.MemberStatus{}, Warnings: []string{}, LastVerified: v.Work.Verified.UTC(), JournalThrough: v.Work.Journal.Through.UTC(),
	}
	if p.record == nil {
		return s
	}
	r, goal := p.record, p.record.Goal
	if Leading(v) && v.Desired.Read {
		goal = goal.With(v.Desired)
	}
	s.Leader, s.Generation, s.Paused, s.Spares = r.Leader.Name, r.Edition().Committed, r.Paused, p.spares()
	s.DesiredVersion, s.DesiredMembers, s.API = goal.Version, goal.Members, p.api()
	s.Version, s.Unmanaged = p.running(), p.current.Unmanaged()
	for _, name := range p.members() {
		s.Members = append(s.Members, p.memberStatus(name))
	}
	if p.op != nil {
		s.Operation = &cluster.Progress{Kind: p.op.Kind, Step: p.op.Stage().Kind, Done: p.op.At, Total: len(p.op.Stages)}
	}
	if n := len(r.History); n > 0 {
		s.LastOperation = &r.History[n-1]
	}
	if b := v.Work.LastBackup; b != nil {
		s.LastBackup = &cluster.BackupStatus{Name: b.Name, Time: b.Time.UTC(), Verified: b.Verified, Size: b.Size}
	}
	s.Warnings = slices.Concat(s.Warnings, p.desiredWarnings(goal), p.dataWarnings(), p.migrationWarnings(), p.memberWarnings(), p.portWarnings(), p.apiServerWarnings(), v.Work.DNSProblems)
	if s.Warnings == nil {
		s.Warnings = []string{}
	}
	return s
}

func (p *planner) memberStatus(name cluster.Name) cluster.MemberStatus {
	assigned, node, h := *p.current.Assignment(name), p.record.Nodes[name], p.health(name)
	m := cluster.MemberStatus{
		Name: name, Address: node.Address.String(), ClientURL: node.DirectURL(p.record.Schemes.Client, node.Real.Client),
		Version: h.Version, Role: cluster.RoleVoter, Healthy: p.serves(name), RaftLeader: h.RaftLeader, Problem: p.troubleIn(p.current, name),
	}
	if m.Version.IsZero() {
		m.Version = assigned.Version
	}
	if !node.Address.IsValid() {
		m.Address, m.ClientURL = "", ""
	}
	if s := p.report(name).APIServer; s != nil {
		m.APIServer = &cluster.APIServerStatus{Backend: s.Backend, Healthy: s.Healthy}
	}
	if listed, ok := p.listed(name); listed.Learner || !ok && assigned.State != cluster.Voter {
		m.Role = cluster.RoleLearner
	}
	return m
}

type warnings []string

func (w *warnings) add(when bool, format string, args ...any) {
	if when {
		*w = append(*w, fmt.Sprintf(format, args...))
	}
}

func (p *planner) desiredWarnings(goal cluster.Goal) (w warnings) {
	desired := p.Desired
	differs := desired.Read && !desired.Spec.Version.IsZero() && desired.Spec.Version != goal.Version && desired.KeyProblem == ""
	w.add(differs && !desired.Key.IsZero(), "the version key (%s) rules over the spec's version (%s): that is harmless, and ends when control/etcd-cluster-spec has the same",
		goal.Version, desired.Spec.Version)
	w.add(differs && desired.Key.IsZero(), "the last version wished (%s) rules until the spec's version (%s) next changes", goal.Version, desired.Spec.Version)
	w.add(desired.Read && desired.Spec.Members == 0 && desired.SpecProblem == "" && goal.Members > 0,
		`control/etcd-cluster-spec is missing, so the last one stays in force: put it back with "etcd-pilot init"`)
	w.add(p.backupsStopped() != "", "%s", p.backupsStopped())
	w.add(desired.SpecWarning != "", "%s", desired.SpecWarning)
	w.add(!goal.Doubted.IsZero(), `an older copy of the store came back at %s: for now, a change of the control files needs "etcd-pilot accept"`, cluster.Stamp(goal.Doubted))
	w.add(desired.SettingsProblem != "" && p.backupsStopped() == "", "%s; the last good settings stay in force", desired.SettingsProblem)
	w.add(desired.Read && desired.Settings == nil && desired.SettingsProblem == "" && !reflect.DeepEqual(goal.Settings, cluster.DefaultSettings()),
		"control/settings.yaml is missing, so the last settings stay in force: write an empty one for the defaults")
	w.add(goal.Members > 0 && goal.Members%2 == 0, "%d members survive no more failures than %d: choose an odd number", goal.Members, goal.Members-1)
	for _, c := range p.Inventory.Commands {
		w.add(p.expired(c) && !p.answered(c), `a restore command from %s waits for confirmation: run "etcd-pilot restore %s", or delete %s`, cluster.Stamp(c.At), c.Backup, c.ID)
	}
	return w
}

func (p *planner) dataWarnings() (w warnings) {
	version, _ := p.current.Versions()
	w.add(!version.IsV2() && p.api() == cluster.V2, `etcd %s runs in etcd2 mode, with its data in the v2 keyspace: "etcd-pilot switchover" or any change of version moves it to v3`, version)
	for _, job := range []struct {
		kind cluster.JobKind
		what string
	}{
		{cluster.JobRoutineBackup, "the last backup failed"}, {cluster.JobVerify, "the newest backup failed its proof"}, {cluster.JobPrune, "old backups are not being removed"},
		{cluster.JobCompare, "the members' data could not be shown to be equal"}, {cluster.JobMarker, "the marker is missing"},
		{cluster.JobFloor, "no backups are taken until the members have been checked against the store"}, {cluster.JobClearCorrupt, "the CORRUPT alarm was not cleared"},
	} {
		run := p.Work.Upkeep[job.kind]
		superseded := p.Work.Verified.After(run.Ended) && (job.kind == cluster.JobVerify || job.kind == cluster.JobRoutineBackup) && !run.Ended.IsZero()
		w.add(run.Problem != "" && !superseded, "%s: %s", job.what, run.Problem)
	}
	w.add(!p.canDecrypt(p.Self.Name), "backups are encrypted and %s has no key, so they cannot be proven: give every agent --age-identity", p.Self.Name)
	w.add(p.Work.JournalProblem != "", "the journal is behind: %s", p.Work.JournalProblem)
	w.add(p.since(p.Work.JournalBroke) < time.Hour, "the journal has a hole before %s, and started again from a full backup: %s",
		cluster.Stamp(p.Work.JournalBroke), p.Work.BrokeBecause)
	if s := p.record.OfflineSnapshot; s != nil {
		problem := p.report(s.Donor).SnapshotProblem
		w.add(problem != "", "the last state of generation %d is not saved yet: %s", s.Generation, problem)
	}
	return w
}

// caWarning leaves time for a rotation that has to go round every master twice.
const caWarning = 60 * 24 * time.Hour

func (p *planner) memberWarnings() (w warnings) {
	var caExpiry time.Time
	for _, name := range p.names() {
		r := p.report(name)
		for _, warning := range r.Warnings {
			w.add(true, "%s: %s", name, warning)
		}
		w.add(r.FreeBytes < cluster.DiskMargin, "%s: its disk is nearly full: make room in its data directory", name)
		if assigned, running := p.current.Assignment(name), p.health(name).Version; assigned != nil {
			w.add(p.healthy(name) && running != assigned.Version, "%s runs etcd %s, because %s is not installed there", name, running, assigned.Version)
			w.add(!running.CrashSafe(), "%s runs etcd %s, which can lose writes when it or its agent crashes: upgrade to a later patch", name, running)
		}
		if !r.CAExpiry.IsZero() && (caExpiry.IsZero() || r.CAExpiry.Before(caExpiry)) {
			caExpiry = r.CAExpiry
		}
	}
	for _, r := range p.Peers {
		rival := p.report(r.Name)
		w.add(rival.Boot != r.Boot && p.present(r.Name), "the agent at %s is refused: %s is the one at %s", r.Address, r.Name, rival.Address)
	}
	w.add(!caExpiry.IsZero() && caExpiry.Sub(p.Now) < caWarning, "a CA expires at %s, and every certificate with it: renew it on every master", cluster.Stamp(caExpiry))
	w.add(slices.Contains([]cluster.Scheme{p.record.Schemes.Client, p.record.Schemes.Peer}, cluster.HTTP) && (p.Self.Schemes.Client == cluster.HTTPS || p.record.Adopted != 0),
		"etcd serves plain HTTP, as it did before these agents ran it: whoever reaches its ports can read and change everything")
	w.add(p.denied(), "%s", deniedProblem)
	return w
}
