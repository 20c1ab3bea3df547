package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func backupAt(t time.Time) *cluster.Backup {
	return &cluster.Backup{
		Name: cluster.NewBackupName(t, 1), Time: t, Origin: cluster.Origin{UID: "u", Generation: 1}, TakenFrom: 0xa, Verified: true,
	}
}

// runRoutineJobs runs the routine jobs each second for a while, and counts them.
func runRoutineJobs(v *cluster.View, d time.Duration, do func(cluster.JobKind) cluster.JobResult) map[cluster.JobKind]int {
	ran := map[cluster.JobKind]int{}
	for end := v.Now.Add(d); v.Now.Before(end); v.Now = v.Now.Add(time.Second) {
		for _, j := range RoutineJobs(v) {
			ran[j.Kind]++
			Began(v, j)
			Ended(v, j, *v, do(j.Kind))
		}
	}
	return ran
}

// succeeding takes good backups.
func succeeding(v *cluster.View) func(cluster.JobKind) cluster.JobResult {
	return func(kind cluster.JobKind) cluster.JobResult {
		if kind == cluster.JobRoutineBackup {
			return cluster.JobResult{Backup: backupAt(v.Now)}
		}
		return cluster.JobResult{}
	}
}

func TestABackupDatedInTheFutureStopsNoOthers(t *testing.T) {
	v := steady("3.6.17")
	v.Work.LastBackup = backupAt(v.Now.AddDate(1, 0, 0))
	if ran := runRoutineJobs(v, time.Hour, succeeding(v)); ran[cluster.JobRoutineBackup] != 4 || v.Work.LastBackup.Time.After(v.Now) {
		t.Fatalf("in an hour: %v; the last is %s", ran, v.Work.LastBackup.Name)
	}
}

func TestWithoutRoomABackupIsVerifiedLaterAndNotTakenAgain(t *testing.T) {
	v, room := steady("3.6.17"), false
	do := func(kind cluster.JobKind) cluster.JobResult {
		b := backupAt(v.Now)
		if kind == cluster.JobVerify {
			b = backupAt(v.Work.LastBackup.Time)
		} else if kind != cluster.JobRoutineBackup {
			return cluster.JobResult{}
		}
		b.Verified = room
		if !room {
			return cluster.JobResult{Backup: b, Problem: "not enough disk space", Lasting: true}
		}
		return cluster.JobResult{Backup: b}
	}
	if ran := runRoutineJobs(v, 10*time.Minute, do); ran[cluster.JobRoutineBackup] != 1 {
		t.Fatalf("without room: %v", ran)
	}
	room = true
	if ran := runRoutineJobs(v, time.Minute, do); ran[cluster.JobRoutineBackup] != 0 || !v.Work.LastBackup.Verified {
		t.Fatalf("with room: %v, and %+v", ran, v.Work.LastBackup)
	}
}

func TestBackupsThatAreAllDamagedAreTakenEverMoreRarely(t *testing.T) {
	v := steady("3.6.17")
	ran := runRoutineJobs(v, time.Hour, func(cluster.JobKind) cluster.JobResult {
		return cluster.JobResult{Problem: "it is damaged", Lasting: true}
	})
	if n := ran[cluster.JobRoutineBackup]; n < 4 || n > 10 {
		t.Fatalf("%d in an hour", n)
	}
}

func TestAJournalThatKeepsBreakingGetsABackupOnlyNowAndThen(t *testing.T) {
	v := steady("3.6.17")
	ran := runRoutineJobs(v, time.Minute, func(kind cluster.JobKind) cluster.JobResult {
		result := succeeding(v)(kind)
		if result.Backup != nil {
			result.Backup.Why, v.Work.JournalBroke = AfterBreak, v.Now.Add(time.Millisecond)
		}
		return result
	})
	if ran[cluster.JobRoutineBackup] != 6 {
		t.Fatalf("in a minute: %v", ran)
	}
}

func TestADivergedMembersBackupIsReplaced(t *testing.T) {
	for diverged, replaced := range map[cluster.MemberID]bool{0xa: true, 0xb: false} {
		v := steady("3.6.17")
		v.Work.LastBackup = backupAt(v.Now)
		Ended(v, Job{Kind: cluster.JobCompare}, *v, cluster.JobResult{Diverged: diverged})
		due := slices.Contains(RoutineJobs(v), Job{Kind: cluster.JobRoutineBackup})
		if verified := Status(v, Next(v)).LastBackup.Verified; due != replaced || verified == replaced {
			t.Errorf("when %s differs: a backup is due %v, the last is verified %v", diverged, due, verified)
		}
	}
}

func TestAnUnverifiedBackupIsNoSuccess(t *testing.T) {
	for verified, want := range map[bool]cluster.Result{true: cluster.Done, false: cluster.Failed} {
		v := steady("3.6.17")
		v.Local.Record.Answers = cluster.Answers{{ID: "now", Kind: cluster.AskBackup}}
		Observe(v)
		b, job := backupAt(v.Now), Job{Kind: cluster.JobRoutineBackup}
		b.Verified = verified
		Began(v, job)
		Ended(v, job, *v, cluster.JobResult{Backup: b})
		if answer, _ := Next(v).Swap.Answers.To("now"); answer.Result != want || !strings.Contains(answer.Text, string(b.Name)) {
			t.Errorf("verified %v: %+v", verified, answer)
		}
	}
}

func TestNoDefaultAppliesInPlaceOfSettingsThatCannotBeRead(t *testing.T) {
	const problem = `control/settings.yaml: line 3: unknown key "retenton"`
	encrypting := cluster.DefaultSettings()
	encrypting.AgeRecipients = []cluster.Recipient{"age1"}
	for name, c := range map[string]struct {
		change func(*cluster.View)
		goesOn bool
	}{
		"mistyped":         {func(v *cluster.View) { v.Desired.SettingsProblem = problem }, false},
		"not read yet":     {func(v *cluster.View) { v.Desired = cluster.Desired{} }, false},
		"not taken up yet": {func(v *cluster.View) { v.Desired.Settings = &encrypting }, false},
		"no file":          {func(*cluster.View) {}, true},
		"earlier good ones": {func(v *cluster.View) {
			v.Desired.SettingsProblem, v.Local.Record.Goal.Settings = problem, encrypting
		}, true},
	} {
		v := steady("3.6.17")
		v.Work.LastBackup = backupAt(v.Now.Add(-time.Hour))
		c.change(v)
		_, journals := Journal(v)
		ran := runRoutineJobs(v, time.Second, succeeding(v))
		if journals != c.goesOn || (ran[cluster.JobRoutineBackup] > 0) != c.goesOn || (ran[cluster.JobPrune] > 0) != c.goesOn {
			t.Errorf("%s: journal %v, jobs %v", name, journals, ran)
		}
	}

	v := steady("3.6.17")
	v.Desired.SettingsProblem = problem
	const code = cluster.CodeBackupsNeedSettings
	s := Status(v, Next(v))
	if s.Phase != cluster.Degraded || s.Code != code || !strings.Contains(s.Reason, problem) || !mentions(s.Problems, code, problem) {
		t.Errorf("%s, %s: %s; %+v", s.Phase, s.Code, s.Reason, s.Problems)
	}
	if blockers := newPlanner(v).propose(version("3.7.4"), false).Blockers; !mentions(blockers, code, problem) {
		t.Errorf("an upgrade, which takes a backup, is blocked by %+v", blockers)
	}
}
