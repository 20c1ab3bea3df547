package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var version = cluster.MustVersion

// steady is the leader's view of three healthy members, a to c, in the desired state.
// The simulator covers what takes more than a step.
func steady(at string) *cluster.View {
	now, setup := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), cluster.Setup{Version: version(at)}
	r := &cluster.Record{
		UID: "u", Term: 1, Seq: 1, Leader: cluster.Leader{Name: "a", Boot: "a"}, Nodes: map[cluster.Name]cluster.Node{},
		Current: &cluster.Generation{ID: 1, Token: "u-g1-t1", Open: true}, LastGeneration: 1,
		Goal: cluster.Goal{Members: 3, Version: setup.Version, SpecVersion: setup.Version, Settings: cluster.DefaultSettings()},
	}
	var reports []*cluster.Report
	for _, name := range []cluster.Name{"a", "b", "c"} {
		r.Current.Assignments = append(r.Current.Assignments, cluster.Assignment{Name: name, Setup: setup})
		r.Nodes[name] = cluster.Node{Name: name}
		health := cluster.Health{Serving: true, Version: setup.Version, ClusterVersion: setup.Version.MinorOnly()}
		reports = append(reports, &cluster.Report{
			Node: r.Nodes[name], Boot: cluster.Boot(name), Saved: r.Edition(),
			FreeBytes: 1 << 40, Limits: cluster.DefaultLimits, Downloads: true, Candidate: true,
			Instances: cluster.Instances{{Key: "u-g1-t1", Value: cluster.Instance{Content: cluster.Data, Setup: setup, Up: true, Health: health}}},
		})
	}
	v := &cluster.View{
		Now: now, Self: *reports[0], Peers: reports[1:], Local: cluster.Local{Record: r}, Looked: true,
		Stored: cluster.Stored{Read: true, Edition: r.Edition()}, Desired: cluster.Desired{
			Read: true, Spec: cluster.Spec{Members: 3, Version: setup.Version},
		},
	}
	Observe(v)
	v.Work.Survey, v.Inventory = &cluster.Survey{}, cluster.Inventory{Read: true, Marker: true}
	return v
}

// mentions reports whether a problem with a code has a text in its sentence.
func mentions(problems cluster.Problems, code cluster.Code, text string) bool {
	return slices.ContainsFunc(problems, func(p cluster.Problem) bool { return p.Code == code && strings.Contains(p.Text, text) })
}

func TestPaths(t *testing.T) {
	for change, want := range map[string]string{
		"2.3.8 3.6.17":  "switchover: backup base standby catch-up switch open settle finish",
		"3.3.15 3.3.27": "upgrade: backup 3.3.27",
		"3.1.12 3.4.16": "upgrade: backup 3.2.24 backup 3.3.17 backup 3.4.16",
		"3.5.19 3.7.4":  "upgrade: backup 3.5.36 backup serve-v2 clear-v2 shed-v2 3.6.17 backup 3.7.4",
		"3.7.4 3.5.36":  "downgrade: backup lower 3.6.17 backup lower 3.5.36",
		"3.6.17 3.4.16": "downgrade: backup stop salvage base standby commit open settle finish",
		"3.6.17 2.3.8":  ":",
	} {
		from, to, _ := strings.Cut(change, " ")
		f := Foresee(*steady(from), version(to))
		got := string(f.Kind) + ":"
		for _, step := range f.Steps {
			if step.Stage == cluster.StageRoll {
				got += " " + step.Version.String()
			} else if step.Stage != cluster.StageAgree {
				got += " " + string(step.Stage)
			}
		}
		if got != want || (len(f.Blockers) > 0) != (want == ":") {
			t.Errorf("%s: got %q, blocked by %q; want %q", change, got, f.Blockers, want)
		}
	}
}

func TestEveryBlockerComesAtOnce(t *testing.T) {
	v := steady("2.3.8")
	v.Peers[0].Downloads, v.Peers[1].FreeBytes, v.Self.Unready = false, 0, "a port is taken"
	v.Work.Survey = &cluster.Survey{Keys: 1, LargestKey: "/big", LargestBytes: 2 << 20, Kept: map[string]int{"/calico": 1}}
	got := newPlanner(v).propose(version("3.6.17"), false).Blockers
	for code, naming := range map[cluster.Code]string{
		cluster.CodeEtcdMissing: "b has", cluster.CodeDiskSpaceLow: "c needs 320 MiB", cluster.CodeMasterUnready: "a port is taken",
		cluster.CodeDataTooLarge: `"/big"`, cluster.CodeV2KeysKept: "/calico",
	} {
		if !mentions(got, code, naming) {
			t.Errorf("no %s with %q in %+v", code, naming, got)
		}
	}
	if planned := Foresee(*v, version("3.6.17")).Blockers; !slices.Equal(planned, got.Texts()) {
		t.Errorf("plan shows %q", planned)
	}
}

func TestWhichVersionRules(t *testing.T) {
	goal := cluster.Goal{}
	for _, c := range []struct{ key, spec, want string }{
		{"", "3.4.1", "3.4.1"}, {"3.5.1", "3.4.1", "3.5.1"}, {"3.5.1", "3.4.2", "3.5.1"},
		{"", "3.4.2", "3.5.1"}, // deleting the key changes nothing by itself
		{"", "", "3.5.1"}, {"", "3.4.2", "3.5.1"}, {"", "3.6.1", "3.6.1"},
	} {
		var desired cluster.Desired
		_, _ = desired.Key.UnmarshalText([]byte(c.key)), desired.Spec.Version.UnmarshalText([]byte(c.spec))
		desired.Spec.Members = min(len(c.spec), 3)
		goal = goal.With(desired)
		if goal.Version.String() != c.want {
			t.Fatalf("after %+v the goal is %s", c, goal.Version)
		}
	}
}

func TestACANearItsEndIsAWarning(t *testing.T) {
	v := steady("3.5.36")
	for days, want := range map[int]int{365: 0, 20: 1} {
		v.Peers[0].CAExpiry = v.Now.AddDate(0, 0, days)
		if got := Status(v, Next(v)).Problems; len(got) != want || want > 0 && !mentions(got, cluster.CodeCAExpiring, "2030-01-21") {
			t.Errorf("%d days before: %q", days, got)
		}
	}
}

func TestDeniedPruningBacksOff(t *testing.T) {
	v := steady("3.6.17")
	v.Work.LastBackup = &cluster.Backup{Origin: cluster.Origin{UID: "u", Generation: 1}, Verified: true}
	tries, prune := 0, Job{Kind: cluster.JobPrune}
	for range 24 * 60 {
		v.Now = v.Now.Add(time.Minute)
		if slices.Contains(RoutineJobs(v), prune) {
			tries++
			Began(v, prune)
			Ended(v, prune, *v, cluster.JobResult{Problem: "access denied"})
		}
	}
	if problems := Status(v, Next(v)).Problems; tries != 5 || !mentions(problems, cluster.CodePruneFailed, "access denied") {
		t.Fatalf("%d tries in a day; %q", tries, problems)
	}
}

func TestMuchUnusedSpaceIsFreedWithRaftsLeaderLast(t *testing.T) {
	v := steady("3.6.17")
	for _, r := range append(v.Peers, &v.Self) {
		u := r.Instances.Get("u-g1-t1")
		u.Health.DBBytes, u.Health.DBInUse, u.Health.RaftLeader = 1<<30, 100<<20, r.Name == "b"
		r.Instances.Set("u-g1-t1", u)
	}
	var order string
	for _, stage := range Next(v).Swap.Operation.Stages {
		order += string(stage.Member)
	}
	if order != "acb" {
		t.Fatalf("the order is %s", order)
	}
}

func TestARestartAbandonsOnlyWhatCannotHaveBeenCommitted(t *testing.T) {
	v := steady("2.3.8")
	frozen := v.Local.Record.Clone()
	frozen.Seq, frozen.Operation = 2, &cluster.Operation{ID: 2, Generation: 2, Freeze: cluster.FreezeBare}
	v.Local = *Learn(v, frozen)
	if Wake(v.Local).Abandoned != 2 {
		t.Error("a restart must end the attempt")
	}
	v.Local.MayCommit = true
	if Wake(v.Local).Abandoned != 0 {
		t.Error("it was abandoned with its commit on the way")
	}
	committed := frozen.Clone()
	committed.Seq, committed.Current.ID = 3, 2
	if Wake(*Learn(v, committed)).Abandoned != 0 {
		t.Error("it was abandoned after its commit")
	}
}

func TestTheAPIServerIsSetOnlyByWhatIsOnRecord(t *testing.T) {
	const none = cluster.Backend("")
	from2, from3 := &cluster.Previous{Version: version("2.3.8")}, &cluster.Previous{Version: version("3.3.15"), API: cluster.V3}
	rolledBack := &cluster.Previous{Version: version("3.3.15"), API: cluster.V3, RolledBack: true}
	fromEtcd2Mode := &cluster.Previous{Version: version("3.3.15"), API: cluster.V2}
	inV2, inV3 := &cluster.Base{API: cluster.V2}, &cluster.Base{API: cluster.V3}
	for name, c := range map[string]struct {
		at, release string
		base        *cluster.Base
		previous    *cluster.Previous
		now, want   cluster.Backend
	}{
		"after a switchover":                {"3.3.15", "1.11.0", inV3, from2, cluster.Etcd2, cluster.Etcd3},
		"the same, with no flag":            {"3.3.15", "1.11.0", inV3, from2, none, cluster.Etcd3},
		"after a rollback":                  {"2.3.8", "1.11.0", inV2, rolledBack, cluster.Etcd3, cluster.Etcd2},
		"after a rollback to etcd2 mode":    {"3.3.15", "1.11.0", inV2, rolledBack, cluster.Etcd3, cluster.Etcd2},
		"recovered, with a stale v2":        {"3.3.15", "1.11.0", inV2, from3, cluster.Etcd3, none},
		"after a restore, with no flag":     {"3.6.17", "1.34.0", inV3, from3, none, none},
		"with a default of etcd2":           {"3.6.17", "1.5.0", inV3, from3, none, cluster.Etcd3},
		"adopted, perhaps in etcd2 mode":    {"3.3.15", "1.11.0", nil, nil, cluster.Etcd2, none},
		"restored, with a stale v2 as well": {"3.3.15", "1.11.0", inV2, fromEtcd2Mode, cluster.Etcd3, none},
	} {
		v := steady(c.at)
		v.Local.Record.Current.Base, v.Local.Record.Previous = c.base, c.previous
		if got := Backend(*v, cluster.APIServer{Backend: c.now, Release: version(c.release)}); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestV2KeysUnderAnyPathMayBeAnAPIServers(t *testing.T) {
	for keys, want := range map[int]bool{0: true, 1: false} {
		v := steady("3.3.15")
		v.Self.APIServer, v.Work.Survey = &cluster.APIServer{}, &cluster.Survey{
			Keys: keys, HasV3: true, Others: map[string]int{"/kubernetes.io": keys},
		}
		if swap := Next(v).Swap; (swap != nil && swap.Current.InV3) != want {
			t.Errorf("with %d keys in v2, the record becomes %+v", keys, swap)
		}
	}
}

func TestAMemberListWithoutItsOwnMemberIsNotAdopted(t *testing.T) {
	v := steady("2.3.8")
	v.Local.Record.Current, v.Self.Adopted = nil, &cluster.Adopted{Token: "old"}
	v.Self.Instances.Set("old", cluster.Instance{
		Up: true, Health: cluster.Health{Serving: true, Members: []cluster.Member{{ID: 1}, {ID: 2, Name: "b"}}},
	})
	if step := newPlanner(v).adopt(); step.Swap != nil {
		t.Errorf("the record becomes %+v", step.Swap.Current)
	}
}

func TestASpareThatLeadsAnAdoptionWithNoMemberInReachNamesTheWayOut(t *testing.T) {
	v := steady("2.3.8")
	v.Self.Name, v.Self.Instances, v.Peers, v.Work.LastBackup = "spare", nil, nil, &cluster.Backup{}
	v.Local.Record.Current.Assignment("c").Unmanaged = true
	mustSay(t, *newPlanner(v).awaitAdoption(), cluster.CodeAdoptionIncomplete, "once a serves")
	v.Now = v.Now.Add(2 * patience)
	mustSay(t, *newPlanner(v).awaitAdoption(), cluster.CodeNoQuorum, "recover --gone a,b,c")
}

func TestAPIServersInThePlan(t *testing.T) {
	v := steady("2.3.8")
	v.Self.APIServer, v.Peers[0].APIServer = &cluster.APIServer{Release: version("1.5.8")}, &cluster.APIServer{Problem: "it is not a pod"}
	f := Foresee(*v, version("3.5.36"))
	if got := newPlanner(v).propose(version("3.5.36"), false).Blockers; !mentions(got, cluster.CodeAPIServerManifest, "on b") {
		t.Errorf("the blockers are %+v", got)
	}
	for _, want := range []string{"it is not a pod", "Kubernetes 1.5.8 on a", "c has no --apiserver-manifest"} {
		if got := fmt.Sprint(f.Blockers, f.Notes); !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}

func TestRollbackIsOfferedOnlyWhereItLeadsToEtcd2(t *testing.T) {
	for before, want := range map[string]bool{"2.3.8": true, "3.5.36": false} {
		v := steady("3.6.17")
		v.Local.Record.Previous = &cluster.Previous{Version: version(before)}
		if got := Foresee(*v, version("2.3.8")).Blockers[0]; strings.Contains(got, "rollback") != want {
			t.Errorf("after %s: %s", before, got)
		}
	}
}

func TestAStandbyIsBootstrappedOnceAndStartsTogether(t *testing.T) {
	for _, c := range []struct {
		stage        cluster.StageKind
		own, another cluster.Content
		want         string
	}{
		{cluster.StageStandby, cluster.Absent, cluster.Absent, string(Bootstrap)},
		{cluster.StageStandby, cluster.Data, cluster.Absent, ""},
		{cluster.StageStandby, cluster.Data, cluster.Data, string(Start)},
		{cluster.StageSwitch, cluster.Absent, cluster.Data, ""}, // its disk was wiped after the copy
	} {
		v := steady("2.3.8")
		r, setup := v.Local.Record, cluster.Setup{Version: version("3.6.17"), Standby: true}
		r.Operation = &cluster.Operation{ID: 2, Generation: 2, Stages: stages(c.stage)}
		r.Standby = &cluster.Generation{
			ID: 2, Token: "u-g2-t1", Assignments: []cluster.Assignment{{Name: "a", Setup: setup}, {Name: "b", Setup: setup}},
		}
		v.Self.Instances.Set("u-g2-t1", cluster.Instance{Content: c.own})
		v.Peers[0].Instances.Set("u-g2-t1", cluster.Instance{Content: c.another})
		got := ""
		for _, action := range Converge(v) {
			got += string(action.Kind)
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAnAbortedDowngradeLeavesNoOrderBehind(t *testing.T) {
	v := steady("3.7.4")
	r := v.Local.Record
	r.Operation = &cluster.Operation{
		Kind: cluster.Downgrade, Stages: stages(cluster.StageRoll), Rolling: "b", Before: r.Current.Assignment("b").Setup,
	}
	r.Current.Assignment("b").Version = version("3.6.17")
	if got := newPlanner(v).giveUp(cluster.Aborted, "a member left").Swap.Current.Assignment("b").Version; got != version("3.7.4") {
		t.Errorf("b is still to run %s", got)
	}
}

func TestAnOfflineSnapshotThatTheStoreFailedIsTriedAgain(t *testing.T) {
	for transient, want := range map[bool]cluster.Result{true: cluster.Aborted, false: cluster.Failed} {
		v := steady("3.2.21")
		r := v.Local.Record
		r.Operation = &cluster.Operation{Generation: 2, Stages: stages(cluster.StageOfflineSnapshot), Source: cluster.Source{Final: true}}
		r.OfflineSnapshot = &cluster.OfflineSnapshot{Donor: "a", Generation: 1, Backup: "last"}
		v.Self.Snapshotted, v.Self.SnapshotProblem, v.Self.SnapshotTransient = "last", "HTTP 503", transient
		if got := newPlanner(v).stageOfflineSnapshot().Swap.History[0].Result; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
