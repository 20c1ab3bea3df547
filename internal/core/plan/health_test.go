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
	lower := cluster.Stage{Kind: cluster.StageLower, Version: version("3.6.17")}
	roll := cluster.Stage{Kind: cluster.StageRoll, Version: version("3.7.5")}
	onC := func(kind cluster.StageKind) cluster.Stage { return cluster.Stage{Kind: kind, Member: "c", ID: 3} }
	asItIs := func(*cluster.View) {}
	for name, c := range map[string]struct {
		stage    cluster.Stage
		prepare  func(*cluster.View)
		stopping []cluster.Name
		limit    time.Duration
	}{
		"lowering the version":    {lower, asItIs, all[2:], patience},
		"between restarts":        {roll, asItIs, all[1:], patience},
		"after a restart":         {roll, func(v *cluster.View) { v.Local.Record.Operation.Rolling = "b" }, all, patience},
		"comparing":               {onC(cluster.StageCompare), asItIs, all, patience},
		"comparing, with c away":  {onC(cluster.StageCompare), func(v *cluster.View) { v.Peers = v.Peers[:1] }, all[1:2], patience},
		"comparing, with c blank": {onC(cluster.StageCompare), func(v *cluster.View) { v.Peers[1].Instances = nil }, all[1:2], patience},
		"removing":                {onC(cluster.StageRemove), asItIs, all[1:2], patience},
		"joining": {onC(cluster.StageJoin), func(v *cluster.View) {
			v.Work.Stage = map[cluster.JobKind]cluster.Run{cluster.JobAdd: {Started: v.Now, Ended: v.Now}}
		}, all, 3 * patience},
	} {
		v := steady("3.7.4")
		v.Local.Record.Operation = &cluster.Operation{Kind: cluster.Downgrade, ID: 1, To: c.stage.Version, Stages: []cluster.Stage{c.stage}}
		Observe(v)
		c.prepare(v)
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

func TestTheMembersGetTheirTimeToAgreeAfterASlowCallToLowerTheVersion(t *testing.T) {
	v := lowering("3.7.0")
	setServing(v, true, 7*patience)
	v.Work.Stage = map[cluster.JobKind]cluster.Run{cluster.JobLower: {Ended: v.Now}}
	if step := newPlanner(v).carryOn(); givesUp(step) {
		t.Errorf("it does not wait: %s", step.Reason)
	}
	if setServing(v, true, 7*patience); !givesUp(newPlanner(v).carryOn()) {
		t.Error("it goes on waiting")
	}
}

func TestARequestToAClusterAtRestWaitsForAMemberThatHasJustGone(t *testing.T) {
	for kind, peersLeft := range map[cluster.RequestKind]int{cluster.AskSwitchover: 1, cluster.AskRestore: 1, cluster.AskRecover: 0} {
		v := steady("3.5.36")
		v.Work.Survey.Keys = 1
		v.Self.Versions, v.Peers[0].Versions = cluster.Versions{version("3.5.36")}, cluster.Versions{version("3.5.36")}
		setServing(v, true, time.Hour)
		v.Local.Record.Pending = &cluster.Request{ID: "new", Kind: kind, At: v.Now}
		v.Peers, v.Self.Instances.Find("u-g1-t1").Health.Serving = v.Peers[:peersLeft], peersLeft > 0
		if setServing(v, true, patience/2); newPlanner(v).startRequested().Swap != nil {
			t.Errorf("a %s does not wait: %s", kind, newPlanner(v).startRequested().Reason)
		}
		if setServing(v, true, patience); newPlanner(v).startRequested().Swap == nil {
			t.Errorf("a %s goes on waiting: %s", kind, newPlanner(v).startRequested().Reason)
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

func TestALeaderDoesNotResignBecauseAnotherMemberServesFirstAfterAnOutage(t *testing.T) {
	v := steady("3.5.36")
	setServing(v, false, 5*patience, "a", "b", "c")
	if setServing(v, true, patience/2, "b"); newPlanner(v).resign() != nil {
		t.Error("it resigns as soon as the quorum is back")
	}
	if setServing(v, true, patience); newPlanner(v).resign() == nil {
		t.Error("it stays, though its member alone does not serve")
	}
}
