package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// takeOver is the view of a leader that did not make the generation, and has not checked it against the store's backup.
func takeOver(at string) *cluster.View {
	v := steady(at)
	r := v.Local.Record
	r.Term, r.LastVerified = 2, 1
	land(v, Step{Swap: r})
	backup := &cluster.Backup{Name: "newest", Time: v.Now, Verified: true, Origin: cluster.Origin{UID: "u", Generation: 1}}
	v.Inventory, v.Work.LastBackup = cluster.Inventory{Read: true, Marker: true, Newest: backup}, backup
	v.Work.Survey, v.Work.SurveyOf.Generation = &cluster.Survey{}, 1
	return v
}

// land has the store and every agent take a step's record, if it has one.
func land(v *cluster.View, step Step) Step {
	if r := step.Swap; r != nil {
		v.Local.Record, v.Stored.Record, v.Stored.Edition = r, r, r.Edition()
		for i := range v.Peers {
			v.Peers[i].Saved = r.Edition()
		}
	}
	Observe(v)
	return step
}

func finishFloorCheck(v *cluster.View, result cluster.JobResult) {
	job := Job{Kind: cluster.JobFloor}
	Began(v, job)
	Observe(v)
	Ended(v, job, *v, result)
}

func mustSay(t *testing.T, step Step, code cluster.Code, text string) {
	t.Helper()
	if step.Code != code || !strings.Contains(step.Reason, text) {
		t.Fatalf("got %s: %s\nwant %s, with %q", step.Code, step.Reason, code, text)
	}
}

func TestNoOperationTakesABackupBeforeTheMembersAreChecked(t *testing.T) {
	for _, stage := range []cluster.StageKind{cluster.StageBackup, cluster.StageSave, cluster.StageFinish} {
		for state, want := range map[string]bool{"unlisted": false, "slow": false, "failing": false, "rewound": false, "passed": true} {
			v := takeOver("3.6.17")
			v.Local.Record.Operation = &cluster.Operation{
				ID: 1, Kind: cluster.Upgrade, To: version("3.6.17"), Stages: stages(stage, cluster.StageAgree),
			}
			v.Work.LastBackup.Verified = false // or the finish stage would need no other
			Observe(v)
			switch state {
			case "unlisted":
				v.Inventory, v.Work.LastBackup = cluster.Inventory{}, nil
			case "failing":
				finishFloorCheck(v, cluster.JobResult{Problem: "denied"})
			case "rewound":
				v.Local.Record.Current.Rewound = "old"
			case "passed":
				finishFloorCheck(v, cluster.JobResult{})
			}
			for _, wait := range []time.Duration{0, 15 * time.Second, time.Minute} {
				v.Now = v.Now.Add(wait)
				if step := Next(v); (step.Job != nil && step.Job.Kind == cluster.JobBackup) != want {
					t.Errorf("%s, %s, after %s: %s, with the job %v", stage, state, wait, step.Reason, step.Job)
				}
			}
		}
	}
}

func TestAClusterThatCannotBeCheckedAgainstTheStoreIsNotReady(t *testing.T) {
	v := takeOver("3.6.17")
	finishFloorCheck(v, cluster.JobResult{Problem: "denied"})
	v.Now = v.Now.Add(time.Minute)
	mustSay(t, Next(v), cluster.CodeMemberCheckFailed, "denied")
}

func TestNothingThatKeepsWritesGoesOnFromRewoundDisks(t *testing.T) {
	v := takeOver("3.5.36")
	r := v.Local.Record
	r.Current.Rewound, r.Pending = "old", &cluster.Request{ID: "r", Kind: cluster.AskMoveV2, Prefix: "/old", At: v.Now}
	finishFloorCheck(v, cluster.JobResult{Rewound: "old"})
	mustSay(t, Next(v), cluster.CodeRequestRefused, "older copy")

	r.Pending, r.Operation = nil, &cluster.Operation{
		ID: 1, Kind: cluster.Downgrade, To: r.Goal.Version, Generation: 2, Members: r.Current.Voters(), Stages: stages(cluster.StageStop),
	}
	if step := Next(v); step.Swap == nil || step.Swap.Operation != nil || step.Swap.Current.Rewound == "" {
		t.Errorf("the attempt goes on: %s", step.Reason)
	}
}

func TestAfterALossOfQuorumNoMemberIsRebuiltBeforeANewCheck(t *testing.T) {
	v := steady("3.2.21")
	v.Work.LastBackup = &cluster.Backup{Time: v.Now, Origin: cluster.Origin{UID: "u", Generation: 1}}
	serving, peers := v.Self.Instances.Get("u-g1-t1"), v.Peers
	*v.Self.Instances.Find("u-g1-t1"), v.Peers = cluster.Instance{Content: cluster.Data}, nil
	Observe(v)
	serving.Health.Members = []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}
	*v.Self.Instances.Find("u-g1-t1"), v.Peers, v.Now = serving, peers, v.Now.Add(time.Minute)
	*peers[1].Instances.Find("u-g1-t1") = cluster.Instance{
		Content: cluster.Data, Failures: 3, Exit: cluster.Exit{Damaged: true, Reason: "panic"},
	}
	Observe(v)
	mustSay(t, Next(v), cluster.CodeCheckingMembers, "none is rebuilt")
	if !slices.Contains(RoutineJobs(v), Job{Kind: cluster.JobFloor}) {
		t.Fatal("no check begins")
	}
	finishFloorCheck(v, cluster.JobResult{})
	mustSay(t, Next(v), cluster.CodeOperationRunning, "rebuilding c")
}

func TestARecoveryDoesNotPassOverALaterGeneration(t *testing.T) {
	v := takeOver("3.5.36")
	v.Peers, *v.Self.Instances.Find("u-g1-t1"), v.Work.LastBackup.Generation = nil, cluster.Instance{Content: cluster.Data}, 3
	v.Local.Record.Pending = &cluster.Request{ID: "r", Kind: cluster.AskRecover, At: v.Now, Gone: []cluster.Name{"b", "c"}}
	v.Self.Versions, v.Now = cluster.Versions{version("3.5.36")}, v.Now.Add(time.Minute)
	land(v, Next(v))
	mustSay(t, land(v, Next(v)), cluster.CodeRequestRefused, "etcd-pilot restore newest")
	if last := v.Local.Record.LastGeneration; last != 3 {
		t.Errorf("the next generation would follow %d", last)
	}
}

func TestARecordFromBeforeTheClusterFormedUsesNoGenerationAgain(t *testing.T) {
	v := takeOver("3.5.36")
	v.Local.Record.Current, v.Local.Record.LastGeneration, v.Work.LastBackup.Generation = nil, 0, 3
	v.Stored.Edition = v.Local.Record.Edition()
	r := Next(v).Swap
	if r == nil || r.LastGeneration != 3 {
		t.Fatalf("got the record %+v", r)
	}
	v.Local.Record, r.Pending, r.Operation = r, &cluster.Request{Gone: []cluster.Name{"b"}}, &cluster.Operation{Requested: true}
	newPlanner(v).noteAbsentees(r)
	if len(r.Absentees) != 1 || r.Absentees[0].Generation != 3 {
		t.Errorf("b would not know that its generation has ended: %+v", r.Absentees)
	}
}

func TestGoneCountsForARebuildWhenTheCommandReadAnOldRecord(t *testing.T) {
	v := steady("3.5.36")
	v.Peers, v.Local.Record.Current.ID = nil, 2
	v.Desired.Request = cluster.Request{ID: "r", Kind: cluster.AskRecover, At: v.Now, Generation: 1, Gone: []cluster.Name{"b", "c"}}
	mustSay(t, Next(v), cluster.CodeSyncingRecord, "rebuilds it")
}

func TestAnAcceptAnswersOneFinding(t *testing.T) {
	v := takeOver("3.5.36")
	r := v.Local.Record
	r.Current.Rewound, r.Goal.Doubted = "old", v.Now
	newPlanner(v).acceptOlderCopy(r)
	if r.Current.Rewound != "" || r.Goal.Doubted.IsZero() {
		t.Fatalf("after one accept: rewound %q, doubted at %s", r.Current.Rewound, r.Goal.Doubted)
	}
	newPlanner(v).acceptOlderCopy(r)
	if !r.Goal.Doubted.IsZero() {
		t.Error("the second accept does not follow the control files")
	}
}

func TestOnlyTheEditsOfAnOlderCopyAreUndone(t *testing.T) {
	for _, copyHasThem := range []bool{true, false} {
		v := takeOver("3.5.36")
		finishFloorCheck(v, cluster.JobResult{})
		before, old := v.Local.Record.Goal, v.Local.Record.Clone()
		settings := cluster.DefaultSettings()
		settings.Retention = cluster.Retention{All: time.Second}
		v.Desired.Spec.Members, v.Desired.Key, v.Desired.Settings = 1, version("3.4.16"), &settings
		land(v, Next(v))
		if slices.Contains(RoutineJobs(v), Job{Kind: cluster.JobPrune}) {
			t.Error("backups are pruned at once by a new retention")
		}
		want := v.Local.Record.Goal
		if copyHasThem {
			old.Goal, want = want, before
		}
		v.Stored.Record, v.Stored.Edition = old, old.Edition()
		got := Next(v).Swap.Goal
		if got.Doubted.IsZero() || got.Members != want.Members || got.Version != want.Version ||
			got.Settings.Retention != want.Settings.Retention {
			t.Errorf("got %+v\nwant %+v, in doubt", got, want)
		}
	}
}

func TestAnEditIsUndoneAlsoInTheLastStageOfTheChangeThatItBegan(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	r.Edits.Version = cluster.GoalEdit[cluster.Version]{At: v.Now, Seq: r.Seq + 1, Was: version("3.6.17")}
	v.Stored.Record = r.Clone()
	r.Operation = &cluster.Operation{
		Kind: cluster.Downgrade, From: version("3.6.17"), To: version("3.5.36"), Stages: stages(cluster.StageAgree),
	}
	rebuilt := r.Clone()
	newPlanner(v).doubtControlFiles(rebuilt)
	if rebuilt.Goal.Version != version("3.6.17") {
		t.Errorf("the goal is %s", rebuilt.Goal.Version)
	}
}

func TestAnUndoneEditResizesNothingUntilTheOperatorAnswers(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Goal.Members, v.Local.Record.Goal.Doubted = 1, v.Now
	own := v.Self.Instances.Get("u-g1-t1")
	own.Health.Members = []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}
	v.Self.Instances.Set("u-g1-t1", own)
	mustSay(t, Next(v), cluster.CodeStoreRewound, "3 members in place of 1")
}

func TestARequestIsNotRepeatedAfterItsRecordWasLost(t *testing.T) {
	blank, rebuilt := takeOver("3.5.36"), takeOver("3.5.36")
	blank.Local.Record.Current = nil
	rebuilt.Local.Record.History = []cluster.Outcome{{Kind: cluster.Restore, Result: cluster.Done, Started: rebuilt.Now}}
	for _, v := range []*cluster.View{blank, rebuilt} {
		for age, lapses := range map[time.Duration]bool{time.Minute: true, 0: false} {
			request := cluster.Request{Kind: cluster.AskRecover, At: v.Now.Add(-age)}
			if why := newPlanner(v).lapsed(request); (why != "") != lapses {
				t.Errorf("%s before the last backup or restore: %q", age, why)
			}
		}
	}
}

func TestNoClusterFormsFromASpecThatHasGone(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Current, v.Inventory.Marker, v.Desired.Spec = nil, false, cluster.Spec{}
	land(v, Step{Swap: v.Local.Record})
	mustSay(t, Next(v), cluster.CodeSpecMissing, "init")
}

func TestTheStoreDecidesBetweenTwoRecordsOfOneEdition(t *testing.T) {
	v := steady("3.5.36")
	other := v.Local.Record.Clone()
	other.Write = "another"
	if Learn(v, other) != nil {
		t.Error("a peer's copy was taken")
	}
	v.Stored.Record = other
	if next := Learn(v, other); next == nil || next.Record != other {
		t.Error("the store's was not taken")
	}
}

func TestWithNothingLeftTheStatusDoesNotAdviseARecovery(t *testing.T) {
	v := steady("3.5.36")
	v.Self.Instances, v.Peers[0].Instances, v.Peers[1].Instances = nil, nil, nil
	mustSay(t, Next(v), cluster.CodeNothingToRecover, "to start empty")
}

func TestAFirstGenerationKeepsTheLineageOfTheNewestBackup(t *testing.T) {
	for backupOf, replaced := range map[cluster.UID][]cluster.UID{"own": {"first"}, "second": {"first", "second"}} {
		r := &cluster.Record{UID: "own"}
		inheritLineage(r, &cluster.Backup{Origin: cluster.Origin{UID: backupOf}, Lineage: cluster.Lineage("").With("first")})
		got := slices.DeleteFunc([]cluster.UID{"first", "second", "own"}, func(uid cluster.UID) bool { return !r.Replaced(uid) })
		if !slices.Equal(got, replaced) {
			t.Errorf("with a backup of %s, it has replaced %v", backupOf, got)
		}
	}
}

func TestTheAdviceToRestoreFirstSetsAVersionThatCanHoldTheBackup(t *testing.T) {
	for desired, advice := range map[string]string{"2.3.8": `run "etcd-pilot set-version 3.2.21 `, "3.1.12": `run "etcd-pilot restore last"`} {
		v := steady(desired)
		v.Local.Record.Current, v.Inventory.Newest = nil, &cluster.Backup{Name: "last", Version: version("3.2.21")}
		if code, text := newPlanner(v).obstacleToForming(); code != cluster.CodeEarlierBackups || !strings.Contains(text, advice) {
			t.Errorf("with %s desired, it says %s: %s", desired, code, text)
		}
	}
}

func TestARebuiltRecordHasTheRevisionThatTheMembersHaveReached(t *testing.T) {
	v := steady("3.5.36")
	v.Stored.Edition = cluster.Edition{}
	v.Peers[0].Instances.Find("u-g1-t1").Health.Revision = 7
	if r := Next(v).Swap; r == nil || r.Mark != 7 {
		t.Errorf("the record is %+v", r)
	}
}

func TestARequestOnAnOlderRecordIsNotCarriedOutAgain(t *testing.T) {
	v := steady("3.5.36")
	v.Work.LastBackup = &cluster.Backup{Origin: cluster.Origin{UID: "u", Generation: 2}, Time: v.Now.Add(-time.Minute)}
	for age, lapses := range map[time.Duration]bool{2 * time.Minute: true, time.Second: false} {
		request := cluster.Request{ID: "old", Kind: cluster.AskRestore, Generation: 1, At: v.Now.Add(-age)}
		if why := newPlanner(v).lapsed(request); (why != "") != lapses {
			t.Errorf("a restore from %s ago: %q", age, why)
		}
	}
}
