package plan

import (
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const ownDir = "u-g1-t1"

func reportsOf(v *cluster.View) []*cluster.Report {
	return []*cluster.Report{&v.Self, v.Peers[0], v.Peers[1]}
}

// listMembers makes a steady view one of today's agents, whose members know each other.
func listMembers(v *cluster.View) {
	for _, r := range reportsOf(v) {
		u := r.Instances.Get(ownDir)
		u.Health.Members = []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}
		r.Forwards, r.Versions, *r.Instances.Find(ownDir) = true, cluster.Versions{u.Setup.Version}, u
	}
}

// play takes the leader's steps, a second apart, with members that do as they are told at once. It returns when each
// was restarted, and the last step.
func play(v *cluster.View, seconds int) (restarts []time.Duration, step Step) {
	for began := v.Now; v.Now.Sub(began) < time.Duration(seconds)*time.Second; v.Now = v.Now.Add(time.Second) {
		Observe(v)
		if step = Next(v); step.Swap == nil {
			continue
		}
		v.Local.Record, v.Stored.Edition = step.Swap, step.Swap.Edition()
		for _, r := range reportsOf(v) {
			if u, want := r.Instances.Get(ownDir), step.Swap.Current.Assignment(r.Name).Setup; u.Setup != want {
				u.Setup = want
				*r.Instances.Find(ownDir), restarts = u, append(restarts, v.Now.Sub(began))
			}
		}
	}
	return restarts, step
}

func withNewFlags(rollout cluster.Rollout) *cluster.View {
	v, settings := steady("3.6.17"), cluster.DefaultSettings()
	listMembers(v)
	settings.EtcdFlags, settings.Rollout = "max-txn-ops=256\n", rollout
	v.Desired.Settings = &settings
	return v
}

func TestEachMemberButTheLastIsSoaked(t *testing.T) {
	restarts, _ := play(withNewFlags(cluster.Rollout{Soak: time.Minute}), 140)
	if len(restarts) != 3 || restarts[1]-restarts[0] < time.Minute || restarts[2]-restarts[1] < time.Minute {
		t.Fatalf("the restarts were at %v", restarts)
	}
}

func TestASoakBeginsAgainWithANewLeader(t *testing.T) {
	v := withNewFlags(cluster.Rollout{Soak: time.Minute})
	play(v, 50)
	v.Local.Record.Term++
	v.Stored.Edition = v.Local.Record.Edition()
	if restarts, _ := play(v, 70); len(restarts) != 1 || restarts[0] < time.Minute {
		t.Fatalf("the restarts were at %v", restarts)
	}
}

func TestAMemberThatCrashesInItsSoakGetsItsOldFlags(t *testing.T) {
	v := withNewFlags(cluster.Rollout{Soak: time.Minute})
	play(v, 30)
	u := v.Self.Instances.Get(ownDir)
	u.Failures = 1
	v.Self.Instances.Set(ownDir, u)
	restarts, step := play(v, 120)
	if flags := v.Local.Record.Current.Assignment("a").Flags; len(restarts) != 1 || flags != "" || step.Code != cluster.CodeEtcdFlagsFailed {
		t.Fatalf("after the restarts at %v, it has the flags %q: %s", restarts, flags, step.Reason)
	}
}

func TestAMemberThatFailsWithFlagsOfAnAbortedRollGetsTheOthers(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		v := withNewFlags(cluster.Rollout{})
		land(v, Next(v))
		flags := v.Local.Record.Goal.Settings.EtcdFlags
		v.Local.Record.Operation, v.Local.Record.Current.Assignment("b").Flags = nil, flags
		u := v.Peers[0].Instances.Get(ownDir)
		u.Up, u.Health, u.Failures, u.Exit = false, cluster.Health{}, mostFailures, cluster.Exit{Damaged: damaged}
		v.Peers[0].Instances.Set(ownDir, u)
		r := Next(v).Swap
		if reverted := r != nil && r.FailedFlags != nil && r.Current.Assignment("b").Flags == ""; flags == "" || reverted == damaged {
			t.Errorf("with the flags %q and damaged data %t, the next record is %+v", flags, damaged, r)
		}
	}
}

func TestFlagsAreHeldAfterTheFirstMember(t *testing.T) {
	v := withNewFlags(cluster.Rollout{HoldAfterFirst: true})
	if restarts, step := play(v, 60); len(restarts) != 1 || step.Code != cluster.CodeRolloutHeld || step.Phase != cluster.Blocked {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
	if o := v.Local.Record.History[0]; o.Result != cluster.Aborted || ResultText(o.Result, o.Reason) != "held" {
		t.Errorf("the history has %+v", o)
	}
	v.Desired.Request = cluster.Request{ID: "go", Kind: cluster.AskResume, At: v.Now}
	if restarts, step := play(v, 10); len(restarts) != 2 {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
}

func TestAChangeStartsInItsWindowAndOutlastsIt(t *testing.T) {
	v := withNewFlags(cluster.Rollout{Window: "00:01-00:02 UTC", Soak: time.Minute})
	if restarts, step := play(v, 60); len(restarts) != 0 || step.Code != cluster.CodeRolloutWindow {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
	if restarts, step := play(v, 140); len(restarts) != 3 {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
}

func TestAFullQuotaIsRaisedAtOnce(t *testing.T) {
	v := withNewFlags(cluster.Rollout{Window: "12:00-13:00 UTC", Soak: time.Hour, HoldAfterFirst: true})
	for _, r := range reportsOf(v) {
		u := r.Instances.Get(ownDir)
		u.Health.NoSpace, u.Health.DBBytes, u.Health.DBInUse = true, r.Limits.QuotaBytes, r.Limits.QuotaBytes
		r.Instances.Set(ownDir, u)
	}
	if restarts, step := play(v, 8); len(restarts) != 3 {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
}

// upgrading is in the roll of an upgrade, which has yet to restart a member.
func upgrading(rollout cluster.Rollout) *cluster.View {
	v, to := withNewFlags(rollout), version("3.6.18")
	r := v.Local.Record
	v.Desired.Key, v.Desired.Settings.EtcdFlags = to, ""
	r.Goal = r.Goal.With(v.Desired)
	r.Operation = &cluster.Operation{ID: 1, Kind: cluster.Upgrade, To: to, Stages: at(to, cluster.StageRoll)}
	for _, report := range reportsOf(v) {
		u := report.Instances.Get(ownDir)
		u.Health.Version = to // which also does for the patch before
		report.Versions, *report.Instances.Find(ownDir) = append(report.Versions, to), u
	}
	return v
}

func TestASoakGivesWay(t *testing.T) {
	ask := func(r cluster.Request) func(*cluster.View) {
		return func(v *cluster.View) {
			r.ID, r.At = "one", v.Now
			v.Desired.Request = r
		}
	}
	for what, happen := range map[string]func(*cluster.View){
		"the old version": func(v *cluster.View) { v.Desired.Key = version("3.6.17") },
		"a restore":       ask(cluster.Request{Kind: cluster.AskRestore, Backup: "b"}),
		"an undelete":     ask(cluster.Request{Kind: cluster.AskUndelete}),
		"a full quota": func(v *cluster.View) {
			u := v.Self.Instances.Get(ownDir)
			u.Health.NoSpace = true
			v.Self.Instances.Set(ownDir, u)
		},
	} {
		v := upgrading(cluster.Rollout{Soak: time.Hour})
		before, _ := play(v, 10)
		happen(v)
		after, step := play(v, 3)
		if history := v.Local.Record.History; len(before) != 1 || len(after) > 0 || len(history) == 0 || history[0].Result != cluster.Aborted {
			t.Errorf("with %s, after the restarts at %v and %v: %s", what, before, after, step.Reason)
		}
	}
}

func TestAHoldOutlastsPausesAndIsNotSpreadByARebuild(t *testing.T) {
	v := withNewFlags(cluster.Rollout{HoldAfterFirst: true})
	restarts, step := play(v, 3) // up to the first restart
	for i, kind := range []cluster.RequestKind{cluster.AskPause, cluster.AskResume, cluster.AskPause, cluster.AskResume} {
		v.Desired.Request = cluster.Request{ID: cluster.RequestID(rune('a' + i)), Kind: kind, At: v.Now}
		var more []time.Duration
		more, step = play(v, 10)
		restarts = append(restarts, more...)
	}
	if len(restarts) != 1 || step.Code != cluster.CodeRolloutHeld {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
	if flags := newPlanner(v).flagsForNewMember(); flags != "" {
		t.Fatalf("a new member would get %q", flags)
	}
}
