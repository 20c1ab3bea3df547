package plan

import (
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// lowering is the view of a leader that is about to take three members on 3.7 to 3.6.
func lowering(clusterVersion string) *cluster.View {
	v, to := steady("3.7.4"), version("3.6.17")
	v.Local.Record.Goal.Version, v.Timers.Moved = to, v.Now
	v.Local.Record.Operation = &cluster.Operation{
		Kind: cluster.Downgrade, To: to, Started: v.Now,
		Stages: []cluster.Stage{{Kind: cluster.StageLower, Version: to}, {Kind: cluster.StageRoll, Version: to}},
	}
	for _, r := range append(v.Peers, &v.Self) {
		h := &r.Instances.Find("u-g1-t1").Health
		h.ClusterVersion, h.StorageVersion = version(clusterVersion).MinorOnly(), version(clusterVersion).MinorOnly()
	}
	return v
}

func TestADowngradeWaitsToSeeIfAVersionThatItDidNotLowerStaysLow(t *testing.T) {
	if step := newPlanner(lowering("3.6.0")).stageLower(); step.Swap != nil {
		t.Errorf("it went on at once: %s", step.Reason)
	}
	for name, change := range map[string]func(*cluster.View){
		"it has stayed low": func(v *cluster.View) { v.Timers.Moved = v.Now.Add(-patience - time.Second) },
		"it was lowered": func(v *cluster.View) {
			v.Work.Stage = map[cluster.JobKind]cluster.Run{cluster.JobLower: {Ended: v.Now}}
		},
	} {
		v := lowering("3.6.0")
		change(v)
		if step := newPlanner(v).stageLower(); step.Swap == nil || step.Swap.Operation.At != 1 {
			t.Errorf("%s, and it waits: %s", name, step.Reason)
		}
	}
}

func TestAJoinCancelsADowngradeThatHasNotLoweredTheVersionYet(t *testing.T) {
	v := lowering("3.7.0")
	if step := newPlanner(v).cancelDowngrade(); step == nil || step.Job == nil || step.Job.Kind != cluster.JobRaise {
		t.Errorf("the step is %+v", step)
	}
	v.Local.Record.Goal.Version = version("3.7.4")
	if step := newPlanner(v).cancelDowngrade(); step != nil {
		t.Errorf("with no downgrade asked for, the step is %+v", step)
	}
}

func TestAMemberBelowTheClustersVersionGoesOnByOneMinor(t *testing.T) {
	for name, c := range map[string]struct{ others, desired, want string }{
		"to the others' patch":  {"3.4.20", "3.4.30", "3.4.20"},
		"to the desired patch":  {"3.3.15", "3.4.30", "3.4.30"},
		"to a waypoint":         {"3.3.15", "3.6.17", "3.4.16"},
		"past the desired, too": {"3.3.15", "3.3.15", "3.4.16"},
	} {
		v := steady(c.others)
		v.Local.Record.Goal.Version, v.Desired.Key = version(c.desired), version(c.desired)
		b := v.Local.Record.Current.Assignment("b")
		b.Version = version("3.3.15")
		v.Peers[0].Instances.Set("u-g1-t1", cluster.Instance{Content: cluster.Data, Setup: b.Setup, Exit: cluster.Exit{TooOld: true}})
		step := newPlanner(v).followClusterVersion()
		if step == nil || step.Swap.Current.Assignment("b").Version != version(c.want) {
			t.Fatalf("%s: the step is %+v", name, step)
		}
		v.Local.Record = step.Swap
		if again := newPlanner(v).followClusterVersion(); again != nil {
			t.Errorf("%s: before it has tried that version, %s", name, again.Reason)
		}
	}
}
