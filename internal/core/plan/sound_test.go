package plan

import (
	"math/rand/v2"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// oddView puts any stage of any operation in a record, with each of the record's optional parts or without it.
func oddView(rng *rand.Rand) *cluster.View {
	coin := func() bool { return rng.IntN(2) == 0 }
	mostly := func() bool { return rng.IntN(4) != 0 }
	v := steady([]string{"2.3.8", "3.5.36"}[rng.IntN(2)])
	r, stageKinds := v.Local.Record, sortedKeys(stageTable)
	op := &cluster.Operation{
		ID: 1, Kind: kinds[rng.IntN(len(kinds))].name, Why: "testing", To: r.Goal.Version, Requested: coin(), Soaking: !mostly(),
		Generation: cluster.GenerationID(rng.IntN(3)), At: rng.IntN(2),
		Freeze: []cluster.Freeze{cluster.FreezeNone, cluster.FreezeBare, cluster.FreezeAll}[rng.IntN(3)],
		Source: cluster.Source{Live: !mostly(), Final: !mostly(), Freshest: !mostly()},
	}
	anyName := func() cluster.Name { return []cluster.Name{"", "a", "b", "z"}[rng.IntN(4)] }
	op.Rolling, op.Members = anyName(), [][]cluster.Name{nil, {"a", "b", "c"}, {"a", "z"}, {"b"}}[rng.IntN(4)]
	for range 2 {
		op.Stages = append(op.Stages, cluster.Stage{Kind: stageKinds[rng.IntN(len(stageKinds))], Version: op.To, Member: anyName()})
	}
	r.Operation = op
	if coin() {
		r.Standby = r.Clone().Current
		r.Standby.ID, r.Standby.Token = 2, "u-g2-t1"
		if coin() {
			r.Standby.Base = &cluster.Base{}
		}
	}
	if coin() {
		r.Pending = &cluster.Request{Format: cluster.Format, ID: "r", Kind: kindOf(op.Kind).request}
	}
	if coin() {
		r.Previous = &cluster.Previous{ID: 1}
	}
	if !mostly() {
		r.OfflineSnapshot = &cluster.OfflineSnapshot{Donor: anyName(), Generation: 1}
	}
	if !mostly() {
		r.Nodes = nil
	}
	if !mostly() {
		r.Current = nil
	}

	v.Local.MayCommit = coin() && (op.Stage().Kind == cluster.StageSwitch || op.Stage().Kind == cluster.StageCommit)
	v.Stored.Edition, v.Self.Saved = r.Edition(), r.Edition()
	if coin() {
		v.Work.Held = v.Now
	}
	for _, peer := range v.Peers {
		peer.Saved = r.Edition()
	}
	Observe(v)
	if coin() {
		v.Now = v.Now.Add(2 * patience)
	}
	return v
}

// A record may have been edited by hand, or damaged in the store. What passes as sound must not crash the agents that take it.
func TestNoSoundRecordCrashesThePlanner(t *testing.T) {
	const seeds = 50_000
	sound := 0
	for seed := range uint64(seeds) {
		v := oddView(rand.New(rand.NewPCG(seed, 0)))
		if !v.Local.Record.Sound() {
			continue
		}
		sound++
		Converge(v)
		RoutineJobs(v)
		if step := Next(v); Status(v, step).Reason == "" {
			t.Fatalf("seed %d: a step without a reason", seed)
		}
	}
	if sound < seeds/4 {
		t.Errorf("only %d of %d records were sound, so the planner saw too few", sound, seeds)
	}
}

func TestARecordThatLacksWhatItsStageNeeds(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	r.Operation = &cluster.Operation{ID: 1, Kind: cluster.Switchover, Generation: 2, Stages: stages(cluster.StageSwitch)}
	if r.Sound() {
		t.Error("a switch to no standby generation passes as sound")
	}

	r.Operation = &cluster.Operation{ID: 1, Kind: cluster.MemberRestart, Stages: []cluster.Stage{{Kind: cluster.StageRestart, Member: "z"}}}
	if step := Next(v); step.Code != cluster.CodeOperationStopped || step.Swap == nil || step.Swap.Operation != nil {
		t.Errorf("the restart of a member that is not there goes on: %s", step.Reason)
	}
}
