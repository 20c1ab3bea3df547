package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var (
	agreed       = cluster.JobResult{Agreed: true}
	noneAgreed   = cluster.JobResult{Split: true, Problem: "their hashes differ"}
	refusesToRun = cluster.Instance{
		Content: cluster.Data, Failures: mostFailures, Exit: cluster.Exit{Differs: true, Reason: "data inconsistency"},
	}
)

func (s scene) set(name cluster.Name, u cluster.Instance) {
	s.reportOf(name).Instances.Set(firstDir, u)
}

// newTerm makes the leader forget all that is not on record.
func (s scene) newTerm() {
	r := s.Local.Record.Clone()
	r.Term++
	inventory := s.Inventory
	s.save(r)
	s.Inventory, s.Work.Survey, s.Work.SurveyOf.Generation = inventory, &cluster.Survey{}, 1
}

func (s scene) upgradeTo36(name cluster.Name) {
	const to = "3.6.17"
	s.Local.Record.Current.Assignment(name).Version = version(to)
	s.edit(name, func(u *cluster.Instance) { u.Setup.Version, u.Health.Version = version(to), version(to) })
}

func (s scene) desire(to string) {
	s.Local.Record.Goal.Version, s.Desired.Key = version(to), version(to)
}

// until takes steps until the record passes a test.
func (s scene) until(done func(*cluster.Record) bool) *cluster.Record {
	s.t.Helper()
	for range 10 {
		s.step()
		if done(s.Local.Record) {
			return s.Local.Record
		}
	}
	s.t.Fatalf("it stays at %q", Next(s.View).Reason)
	return nil
}

func operating(r *cluster.Record) bool { return r.Operation != nil }

func TestAFindingOutlastsLaterComparisonsAndTheLeader(t *testing.T) {
	for name, finding := range map[string]cluster.JobResult{"diverged": {Diverged: 3}, "split": noneAgreed} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "3.5.36")
			s.Local.Record.Paused = true
			s.run(cluster.JobCompare, finding)
			s.run(cluster.JobCompare, cluster.JobResult{}) // cut short
			s.says(cluster.CodeUpdatingRecord, cluster.Degraded)
			s.newTerm()
			s.says(cluster.CodePaused, cluster.Degraded)
			s.Local.Record.Paused = false
			if step := s.says(cluster.CodeComparingData, cluster.Degraded); step.Job == nil {
				t.Error("no comparison begins")
			}
		})
	}
}

func TestARebuiltMemberIsNoLongerDiverged(t *testing.T) {
	s := newScene(t, "3.5.36")
	s.run(cluster.JobCompare, cluster.JobResult{Diverged: 3})
	r := s.until(operating)
	if first := r.Operation.Stage(); first.Kind != cluster.StageRemove || first.Member != "c" {
		t.Fatalf("it begins with %+v", first)
	}
	c := r.Current.Assignment("c")
	r.Operation, *c = nil, cluster.Assignment{Name: "c", Setup: c.Setup, Joined: 9}
	s.reportOf("c").Instances.Set(r.Current.Dir(*c), s.reportOf("c").Instances.Get(firstDir))
	s.says(cluster.CodeHealthy, cluster.Ready)
}

func TestAConflictingLogIsRebuiltOnlyIfThePeerPortIsOpen(t *testing.T) {
	s := newScene(t, "3.2.21")
	s.edit("c", func(u *cluster.Instance) { u.Health = cluster.Health{LogConflicts: true, Problem: "its log conflicts"} })
	s.reportOf("b").Unreachable = []cluster.Unreachable{{Port: cluster.Port{Of: "c", Use: cluster.PeerPort}}}
	s.says(cluster.CodeMemberDown, cluster.Degraded)
	s.reportOf("b").Unreachable = nil
	if first := s.until(operating).Operation.Stage(); first.Kind != cluster.StageRemove || first.Member != "c" {
		t.Fatalf("it begins with %+v", first)
	}
}

func TestASplitEndsOnlyWithAComparisonOfEveryMember(t *testing.T) {
	s := newScene(t, "3.5.36")
	s.run(cluster.JobCompare, noneAgreed)
	s.step()
	all := s.Peers
	s.Peers = all[:1]
	s.run(cluster.JobCompare, agreed)
	s.says(cluster.CodeMemberDown, cluster.Degraded)
	s.Peers = all
	s.says(cluster.CodeComparingData, cluster.Degraded)
	s.run(cluster.JobCompare, agreed)
	s.step()
	s.says(cluster.CodeHealthy, cluster.Ready)
}

func TestBetweenTwoMinorsNoMemberIsRebuiltOnItsOwnWord(t *testing.T) {
	s := newScene(t, "3.5.36")
	s.desire("3.6.17")
	s.upgradeTo36("c")
	serving := s.reportOf("b").Instances.Get(firstDir)
	s.set("b", refusesToRun)
	s.says(cluster.CodeComparingData, cluster.Degraded)
	s.says(cluster.CodeMemberDown, cluster.Degraded)
	s.set("b", serving)
	r := s.until(operating)
	if r.Operation.Kind != cluster.Upgrade || !r.Current.Assignment("b").Unchecked {
		t.Fatalf("it goes on with %q and %+v", r.Operation.Why, r.Current.Assignments)
	}

	r.Operation = nil
	s.upgradeTo36("a")
	s.upgradeTo36("b")
	s.says(cluster.CodeComparingData, cluster.Degraded)
	s.run(cluster.JobCompare, agreed)
	s.step()
	if s.Local.Record.Current.Assignment("b").Unchecked {
		t.Error("b stays unchecked after the members have agreed")
	}
}

func TestBetweenTwoMinorsALostMemberIsRebuiltOnlyIfNothingIsInDoubt(t *testing.T) {
	for doubt, want := range map[bool]cluster.Code{false: cluster.CodeOperationRunning, true: cluster.CodeNoMajorityData} {
		s := newScene(t, "3.5.36")
		s.upgradeTo36("b")
		s.Local.Record.Current.Assignment("b").Unchecked = doubt
		s.set("c", cluster.Instance{})
		if step := s.step(); step.Code != want {
			t.Errorf("with doubt %v: %s", doubt, step.Reason)
		}
	}
}

func TestOneMembersDatabaseIsCopiedOnlyAfterTheMembersAgree(t *testing.T) {
	for want, result := range map[cluster.OperationKind]cluster.JobResult{cluster.Downgrade: agreed, cluster.Replace: {Diverged: 2}} {
		s := newScene(t, "3.6.17")
		s.desire("3.4.16")
		if step := s.says(cluster.CodeComparingData, cluster.Working); step.Job == nil {
			t.Fatal("no comparison begins")
		}
		s.run(cluster.JobCompare, result)
		if got := s.until(operating).Operation.Kind; got != want {
			t.Errorf("after %+v comes a %s", result, got)
		}
	}
}

func TestASwitchoverIsRefusedWhileTheMembersDisagree(t *testing.T) {
	for _, finding := range []cluster.JobResult{{Diverged: 1}, noneAgreed} {
		s := newScene(t, "3.5.36")
		s.Work.Survey = &cluster.Survey{Keys: 1, HasV3: true}
		s.run(cluster.JobCompare, finding)
		s.Local.Record.Pending = &cluster.Request{Format: 1, ID: "r", Kind: cluster.AskSwitchover, At: s.Now}
		r := s.until(func(r *cluster.Record) bool { return r.Pending == nil || operating(r) })
		if answer, _ := r.Answers.To("r"); answer.Result != cluster.Failed || !strings.Contains(answer.Text, "may differ") {
			t.Errorf("after %+v the answer is %+v", finding, answer)
		}
	}
}

func stoppedAt(index uint64) cluster.Instance {
	return cluster.Instance{Content: cluster.Data, LogEnd: &cluster.LogEnd{Term: 2, Index: index}}
}

// recovering is a recovery that has stopped the survivors a, at index 100, and b.
func recovering(t *testing.T, b cluster.Instance) scene {
	s := newScene(t, "3.5.36")
	r := s.Local.Record
	r.Pending = &cluster.Request{ID: "r", Kind: cluster.AskRecover, At: s.Now}
	r.Operation = &cluster.Operation{
		ID: 1, Kind: cluster.Recover, Requested: true, Generation: 2, Members: []cluster.Name{"a", "b"}, Freeze: cluster.FreezeAll,
		Source: cluster.Source{Freshest: true}, Stages: stages(cluster.StageOfflineSnapshot, cluster.StageBase),
	}
	s.Peers = s.Peers[:1]
	s.set("a", stoppedAt(100))
	s.set("b", b)
	Observe(s.View)
	return s
}

func TestRecoveryTakesTheLongestLogOrSaysWhyNot(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*cluster.Instance, *cluster.Assignment)
		donor  cluster.Name
		says   string
	}{
		"it crashed long ago": {func(u *cluster.Instance, _ *cluster.Assignment) { u.Crashes = mostFailures }, "b", ""},
		"its log is damaged":  {func(u *cluster.Instance, _ *cluster.Assignment) { u.LogEnd = &cluster.LogEnd{} }, "a", "on b is damaged"},
		"its data is damaged": {func(u *cluster.Instance, _ *cluster.Assignment) { u.Exit.Damaged = true }, "a", "on b is damaged"},
		"it has diverged":     {func(_ *cluster.Instance, a *cluster.Assignment) { a.Diverged, a.ID = true, 2 }, "a", "on b is damaged"},
		"either may be wrong": {func(u *cluster.Instance, _ *cluster.Assignment) { u.Exit.Differs = true }, "b", "data differed"},
	} {
		s := recovering(t, stoppedAt(900))
		s.edit("b", func(u *cluster.Instance) { c.change(u, s.Local.Record.Current.Assignment("b")) })
		r := s.step().Swap
		r.Current.Base = &cluster.Base{}
		answer := conclusion(r, r.Operation, cluster.Done, "")
		if r.OfflineSnapshot.Donor != c.donor || !strings.Contains(answer, c.says) || c.donor == "b" && len(r.Operation.Damaged) > 0 {
			t.Errorf("%s: the donor is %s, and the answer %q", name, r.OfflineSnapshot.Donor, answer)
		}
	}
}

func TestRecoveryFailsRatherThanPassOverASurvivorThatCannotBeRead(t *testing.T) {
	for _, content := range []cluster.Content{cluster.Unreadable, cluster.Data} {
		s := recovering(t, cluster.Instance{Content: content})
		s.wait(longPatience + time.Second)
		r := s.until(func(r *cluster.Record) bool { return !operating(r) || r.OfflineSnapshot != nil })
		if answer, _ := r.Answers.To("r"); answer.Result != cluster.Failed || !strings.Contains(answer.Text, "on b cannot be read") {
			t.Errorf("%s: the answer is %+v", content, answer)
		}
	}
}

func TestMembersThatMayDifferDoNotRegroup(t *testing.T) {
	for _, split := range []bool{false, true} {
		s := recovering(t, stoppedAt(900))
		r := s.Local.Record
		r.Pending, r.Operation.Requested, r.Operation.Kind, r.Current.Split = nil, false, cluster.Regroup, split
		r = s.until(func(r *cluster.Record) bool { return !operating(r) || r.OfflineSnapshot != nil })
		if operating(r) == split {
			t.Errorf("with a split %v, the operation is %+v", split, r.Operation)
		}
	}
}

func TestARestoreWaitsForALeaderWhoseMemberServes(t *testing.T) {
	s := newScene(t, "3.5.36")
	s.Peers[0].Candidate = true
	s.edit("a", func(u *cluster.Instance) { u.Health = cluster.Health{} })
	s.Local.Record.Pending = &cluster.Request{Format: 1, ID: "r", Kind: cluster.AskRestore, Backup: "b", At: s.Now}
	s.says(cluster.CodeOperationWaiting, cluster.Working)
	s.wait(patience)
	if r := s.step().Swap; r.Leader.Name != "" || r.Pending == nil || operating(r) {
		t.Errorf("the record becomes %+v", r)
	}
}

// restoring is a restore that has just ordered every member to stop, since a was not serving.
func restoring(t *testing.T) scene {
	s := newScene(t, "3.5.36")
	r := s.Local.Record
	r.Pending = &cluster.Request{ID: "r", Kind: cluster.AskRestore, Backup: "b", At: s.Now}
	r.Operation = &cluster.Operation{
		ID: 1, Kind: cluster.Restore, Requested: true, Generation: 2, Members: []cluster.Name{"a"}, Source: cluster.Source{Backup: "b"},
		Stages: stages(cluster.StageSwitch, cluster.StageFinish),
	}
	standby := s.Self.Instances.Get(firstDir)
	standby.Setup.Standby, standby.Health.Members = true, nil
	s.Self.Instances.Set("u-g2-t1", standby)
	r.Standby = &cluster.Generation{
		ID: 2, Token: "u-g2-t1", Base: &cluster.Base{}, Assignments: []cluster.Assignment{{Name: "a", Setup: standby.Setup}},
	}
	s.edit("a", func(u *cluster.Instance) { u.Health = cluster.Health{} })
	s.until((*cluster.Record).Frozen)
	for _, name := range []cluster.Name{"a", "b", "c"} {
		s.set(name, cluster.Instance{Content: cluster.Data})
	}
	return s
}

func committed(r *cluster.Record) bool { return r.Current.ID == 2 }

func TestTheLastStateIsSavedFromTheLongestLog(t *testing.T) {
	for _, majority := range []bool{true, false} {
		s := restoring(t)
		if dirs := s.actions(ReadLogEnd); len(dirs) != 1 {
			t.Fatalf("it reads the logs of %v", dirs)
		}
		s.set("b", stoppedAt(900))
		for range 3 {
			s.says(cluster.CodeOperationRunning, cluster.Working)
		}
		if committed(s.Local.Record) {
			t.Fatal("it has not waited for the logs")
		}
		if majority {
			s.set("a", stoppedAt(100))
		}
		s.wait(patience)
		order := s.until(committed).OfflineSnapshot
		s.reportOf("b").Snapshotted = order.Backup
		r := s.until(func(r *cluster.Record) bool { return r.OfflineSnapshot == nil })
		takenFrom := DescribeSnapshot(r, *order).Backup.TakenFrom
		hedged := strings.Contains(conclusion(r, r.Operation, cluster.Done, ""), "perhaps without its last writes")
		if order.Donor != "b" || takenFrom != 2 || r.Previous.Backup != order.Backup ||
			r.Previous.Final != majority || hedged == majority {
			t.Errorf("with a majority %v: %+v leads to %+v", majority, order, r.Previous)
		}
	}
}

func TestAnOpenOrderOutlastsTheNextGeneration(t *testing.T) {
	const old = cluster.Dir("u-g0-t1")
	s := restoring(t)
	s.Local.Record.OfflineSnapshot = &cluster.OfflineSnapshot{Donor: "a", Dir: old, Backup: "old"}
	s.Self.Instances.Set(old, cluster.Instance{Content: cluster.Data})
	s.set("a", stoppedAt(100))
	s.set("b", stoppedAt(900))
	s.set("c", stoppedAt(900))
	r := s.until(committed)
	r.LastVerified = 2
	if saved, deleted := s.actions(OfflineSnapshot), s.actions(Discard); !slices.Equal(saved, []cluster.Dir{old}) || len(deleted) > 0 {
		t.Fatalf("it saves %v, and deletes %v", saved, deleted)
	}
	s.Self.Snapshotted = "old"
	r = s.until(func(r *cluster.Record) bool { return len(r.Unsaved) == 0 })
	if deleted := s.actions(Discard); r.Previous.Backup == "old" ||
		r.OfflineSnapshot == nil || !slices.Equal(deleted, []cluster.Dir{old}) {
		t.Errorf("it deletes %v, with %+v and %+v", deleted, r.Previous, r.OfflineSnapshot)
	}
}

func TestNoOfflineSnapshotIsStoredUnderSettingsThatCannotBeRead(t *testing.T) {
	const old = cluster.Dir("u-g0-t1")
	s := newScene(t, "3.5.36")
	s.Local.Record.LastVerified = 1
	s.Local.Rescue = &cluster.OfflineSnapshot{Donor: "a", Dir: old, Backup: "old"}
	s.Self.Instances.Set(old, cluster.Instance{Content: cluster.Data})
	s.Desired.SettingsProblem = "it is mistyped"
	s.step()
	if actions := Converge(s.View); len(actions) > 0 || !strings.Contains(RescueWarning(s.View), "settings.yaml") {
		t.Fatalf("it does %+v, and says %q", actions, RescueWarning(s.View))
	}
	corrected := cluster.DefaultSettings()
	corrected.AgeRecipients = []cluster.Recipient{"age1"}
	s.Desired.SettingsProblem, s.Desired.Settings = "", &corrected
	r := s.until(func(*cluster.Record) bool { return len(s.actions(OfflineSnapshot)) > 0 })
	if len(r.Goal.Settings.AgeRecipients) == 0 {
		t.Error("it is stored in plain")
	}
}

func TestAMemberThatAStaleListLacksIsRemovedByItsOwnID(t *testing.T) {
	v := steady("3.5.36")
	v.Self.Instances.Find("u-g1-t1").Health.Members = []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}}
	v.Peers[1].Instances.Find("u-g1-t1").Health.ID = 3
	if stage := newPlanner(v).removal("c"); stage.ID != 3 {
		t.Errorf("the stage is %+v", stage)
	}
}
