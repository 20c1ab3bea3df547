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
