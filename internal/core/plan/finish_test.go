package plan

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// afterARestore is one that has committed and opened the current generation, and has these stages left.
func afterARestore(t *testing.T, left ...cluster.StageKind) scene {
	s := newScene(t, "3.5.36")
	s.Local.Record.Operation = &cluster.Operation{ID: 1, Kind: cluster.Restore, Started: s.Now, Generation: 1, Stages: stages(left...)}
	s.wait(0)
	return s
}

func TestANewGenerationIsBackedUpAgainOnlyIfItsFirstBackupIsInDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*cluster.Backup)
		again  bool
	}{
		"verified":               {func(*cluster.Backup) {}, false},
		"not read back":          {func(b *cluster.Backup) { b.Verified = false }, true},
		"of a diverged member":   {func(b *cluster.Backup) { b.Flaw = cluster.DivergedMember }, true},
		"of the last generation": {func(b *cluster.Backup) { b.Generation-- }, true},
	} {
		s := afterARestore(t, cluster.StageFinish)
		s.Work.LastBackup = backupAt(s.Now)
		c.change(s.Work.LastBackup)
		step, r := s.step(), s.Local.Record
		again, done := step.Job != nil && step.Job.Kind == cluster.JobBackup, r.Operation == nil && r.LastVerified == r.Current.ID
		if again != c.again || done == c.again {
			t.Errorf("with a backup that is %s, it takes another: %v; and is done: %v", name, again, done)
		}
	}
}

func TestWithoutTheJournalANewGenerationIsBackedUpAgain(t *testing.T) {
	s := afterARestore(t, cluster.StageFinish)
	s.Work.LastBackup, s.Local.Record.Goal.Settings.JournalInterval = backupAt(s.Now), 0
	if step := newPlanner(s.View).stageFinish(); step.Job == nil || step.Job.Kind != cluster.JobBackup {
		t.Errorf("the step is %+v", step)
	}
}

// withLastStateDue is afterARestore, where this agent has yet to save the old generation, which ran a version.
func withLastStateDue(t *testing.T, version string, left ...cluster.StageKind) scene {
	const old = cluster.Dir("u-g0-t1")
	s := afterARestore(t, left...)
	s.Local.Record.OfflineSnapshot = &cluster.OfflineSnapshot{Donor: "a", Dir: old, Backup: "old", Version: cluster.MustVersion(version)}
	s.Self.Instances.Set(old, cluster.Instance{Content: cluster.Data})
	return s
}

func TestTheLastStateOfEtcd3IsSavedAsSoonAsTheNewGenerationIsOpen(t *testing.T) {
	opening := withLastStateDue(t, "3.5.36", cluster.StageOpen, cluster.StageSettle)
	open := withLastStateDue(t, "3.5.36", cluster.StageSettle)
	Began(open.View, Job{Kind: cluster.JobRoutineBackup})
	if before, after := opening.actions(OfflineSnapshot), open.actions(OfflineSnapshot); len(before) > 0 || len(after) != 1 {
		t.Errorf("it saves %v while the generation opens, and %v during its first backup", before, after)
	}
}

func TestTheLastStateOfEtcd2IsSavedOnceTheFirstBackupHasEnded(t *testing.T) {
	for _, problem := range []string{"", "the store is away"} {
		s := withLastStateDue(t, "2.3.8", cluster.StageSettle, cluster.StageFinish)
		first := Job{Kind: cluster.JobRoutineBackup}
		before := s.actions(OfflineSnapshot)
		Began(s.View, first)
		s.wait(patience)
		during := s.actions(OfflineSnapshot)
		result := cluster.JobResult{Problem: problem}
		if problem == "" {
			result.Backup = backupAt(s.Now)
		}
		Ended(s.View, first, *s.View, result)
		if after := s.actions(OfflineSnapshot); len(before) > 0 || len(during) > 0 || len(after) != 1 {
			t.Errorf("with the problem %q, it saves %v before the first backup, %v during it, and %v after", problem, before, during, after)
		}
	}
}
