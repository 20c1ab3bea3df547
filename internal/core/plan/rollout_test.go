package plan

import (
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const ownDir = "u-g1-t1"

func reportsOf(v *cluster.View) []*cluster.Report {
	return []*cluster.Report{&v.Self, &v.Peers[0], &v.Peers[1]}
}

// listMembers makes a steady view one of today's agents, whose members know each other.
func listMembers(v *cluster.View) {
	for _, r := range reportsOf(v) {
		u := r.Instances[ownDir]
		u.Health.Members = []cluster.Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}
		r.Forwards, r.Versions, r.Instances[ownDir] = true, cluster.Versions{u.Setup.Version}, u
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
			if u, want := r.Instances[ownDir], step.Swap.Current.Assignment(r.Name).Setup; u.Setup != want {
				u.Setup = want
				r.Instances[ownDir], restarts = u, append(restarts, v.Now.Sub(began))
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
	u := v.Self.Instances[ownDir]
	u.Failures = 1
	v.Self.Instances[ownDir] = u
	restarts, step := play(v, 120)
	if flags := v.Local.Record.Current.Assignment("a").Flags; len(restarts) != 1 || flags != "" || step.Code != cluster.CodeEtcdFlagsFailed {
		t.Fatalf("after the restarts at %v, it has the flags %q: %s", restarts, flags, step.Reason)
	}
}

func TestFlagsAreHeldAfterTheFirstMember(t *testing.T) {
	v := withNewFlags(cluster.Rollout{HoldAfterFirst: true})
	if restarts, step := play(v, 60); len(restarts) != 1 || step.Code != cluster.CodeRolloutHeld || step.Phase != cluster.Blocked {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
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
		u := r.Instances[ownDir]
		u.Health.NoSpace, u.Health.DBBytes, u.Health.DBInUse = true, r.Limits.QuotaBytes, r.Limits.QuotaBytes
		r.Instances[ownDir] = u
	}
	if restarts, step := play(v, 8); len(restarts) != 3 {
		t.Fatalf("after the restarts at %v: %s", restarts, step.Reason)
	}
}
