package plan

import (
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// setServing has the named members' probes succeed or fail, and lets time pass.
func setServing(v *cluster.View, serving bool, lasting time.Duration, names ...cluster.Name) {
	for _, name := range names {
		newPlanner(v).report(name).Instances.Find("u-g1-t1").Health.Serving = serving
	}
	Observe(v)
	v.Now = v.Now.Add(lasting)
	Observe(v)
}

func givesUp(step *Step) bool { return step.Code == cluster.CodeOperationStopped }

func TestALongStageStillWaitsForMembersThatHaveJustStoppedServing(t *testing.T) {
	all := []cluster.Name{"a", "b", "c"}
	for name, c := range map[string]struct {
		stage    cluster.Stage
		rolling  cluster.Name
		stopping []cluster.Name
		limit    time.Duration
	}{
		"lowering the version": {cluster.Stage{Kind: cluster.StageLower, Version: version("3.6.17")}, "", all[2:], patience},
		"between restarts":     {cluster.Stage{Kind: cluster.StageRoll, Version: version("3.7.5")}, "", all[1:], patience},
		"after a restart":      {cluster.Stage{Kind: cluster.StageRoll, Version: version("3.7.5")}, "b", all, patience},
		"comparing":            {cluster.Stage{Kind: cluster.StageCompare, Member: "c"}, "", all, patience},
		"joining":              {cluster.Stage{Kind: cluster.StageJoin, Member: "c"}, "", all, 3 * patience},
	} {
		v := steady("3.7.4")
		v.Local.Record.Operation = &cluster.Operation{
			Kind: cluster.Downgrade, ID: 1, To: c.stage.Version, Stages: []cluster.Stage{c.stage}, Rolling: c.rolling,
		}
		setServing(v, true, 5*patience)
		setServing(v, false, c.limit/2, c.stopping...)
		if step := newPlanner(v).carryOn(); step.Swap != nil {
			t.Errorf("%s: it does not wait: %s", name, step.Reason)
		}
		setServing(v, false, c.limit)
		if step := newPlanner(v).carryOn(); !givesUp(step) {
			t.Errorf("%s: it goes on waiting: %s", name, step.Reason)
		}
	}
}

func TestMembersThatKeepFailingInTurnDoNotHoldAStageForGood(t *testing.T) {
	v := lowering("3.7.0")
	Observe(v)
	began, pair := v.Now, [2]cluster.Name{"b", "c"}
	for i := 0; !givesUp(newPlanner(v).carryOn()); i++ {
		if v.Now.Sub(began) > 2*longPatience {
			t.Fatal("it never gives up")
		}
		setServing(v, true, 0, pair[i%2])
		setServing(v, false, patience/2, pair[1-i%2])
	}
	if waited := v.Now.Sub(began); waited < longPatience {
		t.Errorf("it gave up after %s", waited)
	}
}
