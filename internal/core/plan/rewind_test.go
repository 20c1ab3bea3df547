package plan

import (
	"net/netip"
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

func TestAnUnfinishedAdoptionGivesWayToAnotherRecordOfTheSameMembers(t *testing.T) {
	for _, finished := range []bool{false, true} {
		v := steady("3.5.36")
		mine := v.Local.Record
		mine.Adopted, mine.Current.Assignment("c").Unmanaged = 7, !finished
		other := mine.Clone()
		other.UID, other.Current.Assignment("b").Unmanaged = "other", true
		v.Stored.Record, v.Stored.Edition = other, other.Edition()
		next := Learn(v, other)
		if taken := next != nil && next.Record == other && next.Rescue == nil; taken == finished || StoreIsForeign(v) == finished {
			t.Errorf("with a finished adoption %t, it learns %+v; the store is foreign: %t", finished, next, StoreIsForeign(v))
		}
	}
}

func TestAnAdoptionDoesNotGiveWayToTheRecordOfAnEarlierOne(t *testing.T) {
	for what, change := range map[string]func(*cluster.Generation){
		"fewer members":   func(g *cluster.Generation) { g.Assignments = g.Assignments[1:] },
		"another version": func(g *cluster.Generation) { g.Assignment("a").Version = version("3.4.16") },
	} {
		v := steady("3.5.36")
		earlier := v.Local.Record.Clone()
		earlier.UID, v.Local.Record.Current.Assignment("c").Unmanaged = "earlier", true
		change(earlier.Current)
		if next := Learn(v, earlier); next != nil {
			t.Errorf("it takes a record with %s", what)
		}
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

func TestALeaderGoesPastARefusedRecordThatAPeerHasTaken(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Contested, v.Peers[0].Saved.Term = true, 2
	if r := Next(v).Swap; r == nil || !r.Edition().After(v.Peers[0].Saved) {
		t.Errorf("got the record %+v", r)
	}
}

func TestAMemberWhoseReportLagsAtTheCommitIsNoAbsentee(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	r.Operation = &cluster.Operation{ID: 1, Generation: 2, Freeze: cluster.FreezeAll, Stages: stages(cluster.StageCommit)}
	r.Standby, r.Seq = &cluster.Generation{ID: 2, Token: "u-g2-t1", Assignments: r.Current.Assignments}, 2
	data := cluster.Instance{Content: cluster.Data}
	both := cluster.Instances{{Key: "u-g1-t1", Value: data}, {Key: "u-g2-t1", Value: data}}
	v.Self.Instances, v.Peers[0].Instances = both, both
	newPlanner(v).noteAbsentees(r)
	if len(r.Absentees) != 1 || r.Absentees[0].Name != "c" {
		t.Errorf("got %+v, want only c, which runs on", r.Absentees)
	}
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

func TestASpareDoesNotBringInTheRecordOfAnotherSetOfMasters(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Store = "bucket"
	other := v.Local.Record.Clone()
	other.UID, other.Replaces, other.Current.Token, other.Leader = "other", "u", "other-g1-t1", cluster.Leader{Name: "b", Boot: "far"}
	other.Nodes["b"] = cluster.Node{Name: "b", Address: netip.MustParseAddr("192.0.2.1")}

	spare := *v
	spare.Self.Name, spare.Self.Instances, spare.Stored.Edition = "d", nil, other.Edition()
	if next := Learn(&spare, other); next == nil || next.Record == other {
		t.Error("a spare took it from the store")
	}
	*v.Self.Instances.Find("u-g1-t1"), v.Peers = cluster.Instance{Content: cluster.Data}, nil
	if Learn(v, other) != nil {
		t.Error("a member that is down took it from a spare")
	}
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

func TestAServingMemberTakesNoRecordFromItsNamesakes(t *testing.T) {
	for what, change := range map[string]func(*cluster.Record){
		"leader":  func(r *cluster.Record) { r.Leader.Machine = "copy" },
		"machine": func(r *cluster.Record) { r.Nodes["a"] = cluster.Node{Name: "a", Machine: "copy"} },
		"address": func(r *cluster.Record) {
			r.Nodes["a"] = cluster.Node{Name: "a", Address: netip.MustParseAddr("192.0.2.1")}
		},
		"": func(*cluster.Record) {},
	} {
		v := steady("3.5.36")
		v.Self.Machine, v.Peers[0].Machine = "first", "second"
		v.Local.Record.Nodes["a"], v.Local.Record.Nodes["b"] = v.Self.Node, v.Peers[0].Node
		offered := v.Local.Record.Clone()
		offered.Term, offered.Leader = 2, cluster.Leader{Name: "b", Boot: "unreachable", Machine: "second"}
		offered.Current.Assignments[0].Joined = 19
		change(offered)
		if next := Learn(v, offered); next.Contested != (what != "") || (next.Record == offered) != (what == "") {
			t.Errorf("with another %q: contested is %t, at term %d", what, next.Contested, next.Record.Term)
		}
	}
}

func TestOnlyAnAgentOnTheSameMachineLeadsAtOnceAfterARestart(t *testing.T) {
	for machine, leads := range map[cluster.Machine]bool{"first": true, "": true, "rebooted": false} {
		v := steady("3.5.36")
		v.Local.Record.Nodes["a"] = cluster.Node{Name: "a", Machine: "first"}
		v.Self.Boot, v.Self.Machine, v.Peers, v.LeaderGone = "again", machine, nil, "a"
		if step := Next(v); (step.Swap != nil) != leads {
			t.Errorf("on %q: %s", machine, step.Reason)
		}
		v.Stored.Silent = cluster.SilentAfter + time.Second
		mustSay(t, Next(v), cluster.CodeElecting, "takes the lead")
	}
}

func TestABlankMasterLeavesAnotherClustersRecordForTheStores(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*cluster.View)
		follows bool
	}{
		"blank":                                 {func(*cluster.View) {}, true},
		"blank, with the record of a successor": {func(v *cluster.View) { v.Local.Record.Replaces = "u" }, true},
		"with data": {func(v *cluster.View) {
			*v.Self.Instances.Find("other-g1-t1") = cluster.Instance{Content: cluster.Data}
		}, false},
		"no member of the store's in reach": {func(v *cluster.View) { v.Peers = nil }, false},
		"a member of its own in reach": {func(v *cluster.View) {
			v.Peers[0].Instances = cluster.Instances{{Key: "other-g1-t1", Value: cluster.Instance{Content: cluster.Data}}}
		}, false},
	} {
		v := steady("3.5.36")
		stored, other := v.Local.Record, v.Local.Record.Clone()
		other.UID, other.Current.Token = "other", "other-g1-t1"
		v.Local.Record, v.Stored.Record = other, stored
		v.Self.Name, v.Self.Instances = "d", cluster.Instances{{Key: "other-g1-t1", Value: cluster.Instance{Content: cluster.Absent}}}
		c.change(v)
		if next := Learn(v, stored); (next != nil && next.Record == stored) != c.follows {
			t.Errorf("%s: the next state is %+v", name, next)
		}
	}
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

func TestMembersWithALeaderRefuseAnotherClustersRecordWhileNoneServes(t *testing.T) {
	for leader, refuses := range map[cluster.Boot]bool{"a": true, "lost": false} {
		v := steady("3.5.36")
		v.Local.Record.Store, v.Local.Record.Leader.Boot = "bucket", leader
		other := v.Local.Record.Clone()
		other.UID, other.Replaces, other.Current.Token, other.Leader = "other", "u", "other-g1-t1", cluster.Leader{Name: "b", Boot: "far"}
		other.Nodes["b"] = cluster.Node{Name: "b", Address: netip.MustParseAddr("192.0.2.1")}
		v.Stored.Edition = other.Edition()
		for _, r := range append(v.Peers, &v.Self) {
			*r.Instances.Find("u-g1-t1") = cluster.Instance{Content: cluster.Data}
		}
		if next := Learn(v, other); next == nil || next.Contested != refuses || (next.Record == other) == refuses {
			t.Errorf("with leader %s, the next state is %+v", leader, next)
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

func TestNoClusterFormsWhileAMasterThatBeganToAdoptIsAway(t *testing.T) {
	adopter := steady("3.5.36")
	adopter.Local.Record, adopter.Peers, adopter.Stored.Edition = nil, nil, cluster.Edition{}
	adopter.Self.Adopted = &cluster.Adopted{Token: "old"}
	v := steady("3.5.36")
	v.Inventory.Marker, v.Self.Instances, v.Peers = false, nil, nil
	land(v, Next(adopter))
	mustSay(t, *newPlanner(v).form(), cluster.CodeEarlierData, "a had begun to adopt a cluster")
}

func TestARebuiltRecordHasTheRevisionThatTheMembersHaveReached(t *testing.T) {
	v := steady("3.5.36")
	v.Stored.Edition = cluster.Edition{}
	v.Peers[0].Instances.Find("u-g1-t1").Health.Revision = 7
	if r := Next(v).Swap; r == nil || r.Mark != 7 {
		t.Errorf("the record is %+v", r)
	}
}

func TestALeaderOutbidsALaterRecordOfItsOwnTerm(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Contested = true
	v.Peers[0].Saved.Seq++
	if r := Next(v).Swap; !r.Edition().After(v.Peers[0].Saved) || r.Term == v.Local.Record.Term {
		t.Errorf("the record is %+v", r)
	}
}
