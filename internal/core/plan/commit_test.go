package plan

import (
	"slices"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// disputed is a's view of an attempt with both outcomes. Each letter of sides is what a member has saved: the Abort,
// the Commit, or the commit on a Blank disk. A dash is a member that is away.
func disputed(sides string) (v *cluster.View, abort, commit *cluster.Record) {
	v = steady("3.5.36")
	abort, commit = v.Local.Record.Clone(), v.Local.Record.Clone()
	abort.Term, abort.LastGeneration, commit.LastGeneration = 2, 2, 2
	commit.Previous = &cluster.Previous{ID: 1, Token: abort.Current.Token}
	commit.Current.ID, commit.Current.Token, commit.Current.Open = 2, "u-g2-t1", false
	reports := append([]*cluster.Report{&v.Self}, v.Peers...)
	v.Peers, v.Local.Record = nil, abort
	if sides[0] != 'A' {
		v.Local.Record = commit
	}
	for i, r := range reports {
		r.Saved = commit.Edition()
		switch sides[i] {
		case 'A':
			r.Saved = abort.Edition()
		case 'B':
			r.Instances = nil
		case 'C':
			r.Instances.Set("u-g2-t1", cluster.Instance{Content: cluster.Data})
		}
		if i > 0 && sides[i] != '-' {
			v.Peers = append(v.Peers, r)
		}
	}
	return v, abort, commit
}

func TestAnAgentKeepsItsOutcomeUntilThatCannotStand(t *testing.T) {
	for sides, want := range map[string]bool{
		"A--": false, "AAC": false, "AC-": false, "ACB": false, "ACC": true,
		"C--": false, "CCA": false, "CA-": false, "CAB": false, "CAA": true, "BAA": true,
	} {
		v, abort, other := disputed(sides)
		if sides[0] != 'A' {
			other = abort
		}
		if next := Learn(v, other); (next != nil && next.Record == other) != want {
			t.Errorf("%s: that it changes sides should be %t", sides, want)
		}
	}
}

func TestAnOpenGenerationOrTheOperatorSettlesTheOutcome(t *testing.T) {
	recovery := &cluster.Request{ID: "new", Kind: cluster.AskRecover}
	v, _, commit := disputed("AC-")
	setServing(v, false, 0, "a", "b")
	commit.Current.Open = true
	if Learn(v, commit) == nil {
		t.Error("it refused a generation that has opened")
	}
	commit.Current.Open, commit.Pending = false, recovery
	if next := Learn(v, commit); next == nil || next.Rescue == nil || next.Rescue.Dir != "u-g1-t1" {
		t.Errorf("after a recovery on the side of the commit, it has %+v", next)
	}
	v.Local.Record.Answers = cluster.Answers{{ID: recovery.ID}}
	if Learn(v, commit) != nil {
		t.Error("it took the request behind the commit for a new one")
	}
	v, abort, _ := disputed("CA-")
	abort.Pending = recovery
	if next := Learn(v, abort); next == nil || next.Rescue == nil || next.Rescue.Dir != "u-g2-t1" {
		t.Errorf("after a recovery on the side of the abort, it has %+v", next)
	}
	v.Local.Record.Answers = cluster.Answers{{ID: recovery.ID}}
	if Learn(v, abort) != nil {
		t.Error("it took the request behind the abort for a new one")
	}
}

func TestNoRequestOverrulesMembersThatHaveAQuorum(t *testing.T) {
	for sides, serving := range map[string]bool{"AA-": false, "A--": true} {
		v, _, commit := disputed(sides)
		setServing(v, serving, 0, newPlanner(v).names()...)
		commit.Pending = &cluster.Request{ID: "new", Kind: cluster.AskRecover}
		if next := Learn(v, commit); next != nil {
			t.Errorf("%s: it goes on to %+v", sides, next.Record.Edition())
		}
	}
}

// frozenUnder is a's view when b has stopped it for a freeze, and the abort that a later leader writes.
func frozenUnder() (v *cluster.View, abort *cluster.Record) {
	v, abort, _ = disputed("AAA")
	frozen := abort.Clone()
	frozen.Term, frozen.Leader = 1, cluster.Leader{Name: "b", Boot: "b"}
	frozen.Operation = &cluster.Operation{ID: 1, Generation: 2, Freeze: cluster.FreezeBare, Stages: stages(cluster.StageSwitch)}
	frozen.Current.Assignment("a").Stopped = true
	v.Local.Record, v.Peers[0].Saved, v.Peers[1].Saved = frozen, frozen.Edition(), frozen.Edition()
	v.Self.Instances.Find("u-g1-t1").Up = false
	return v, abort
}

// startsAfterLearning has an agent save all that it learns from a record and its peers, and reports whether it starts etcd.
func startsAfterLearning(v *cluster.View, offered *cluster.Record) bool {
	Observe(v)
	for next := Learn(v, offered); next != nil; next = Learn(v, offered) {
		v.Local = Wake(*next)
		Observe(v)
	}
	return slices.ContainsFunc(Converge(v), func(c Action) bool { return c.Kind == Start })
}

func TestAFrozenMemberStartsOnlyOnceAQuorumHasSavedTheAbort(t *testing.T) {
	v, abort := frozenUnder()
	if startsAfterLearning(v, abort) {
		t.Error("it starts while the others may yet take the commit")
	}
	later := abort.Clone()
	later.Term++
	v.Peers[0].Saved, v.Peers[0].Instances = abort.Edition(), nil
	if startsAfterLearning(v, later) {
		t.Error("it starts under the next leader, on the word of a blank master")
	}
	mustSay(t, *newPlanner(v).down(), cluster.CodeNoQuorum, "until a quorum of the agents has saved the end of the freeze")
	v.Peers[1].Saved = abort.Edition()
	if !startsAfterLearning(v, later) {
		t.Error("it stays stopped, and a quorum has saved the abort")
	}
	if v.Peers = nil; !startsAfterLearning(v, later) {
		t.Error("it forgets that when the others go away")
	}
}

func TestAMemberThatGivesUpTheCommitStartsOnlyOnceAQuorumHasSavedTheAbort(t *testing.T) {
	for sides, want := range map[string]bool{"C--": false, "CA-": true} {
		v, abort, commit := disputed(sides)
		commit.Term, abort.Pending = 5, &cluster.Request{ID: "new", Kind: cluster.AskRecover}
		v.Self.Instances.Find("u-g1-t1").Up = false
		if got := startsAfterLearning(v, abort); got != want || v.Local.Record != abort {
			t.Errorf("%s: it has %+v, and that it starts is %t", sides, v.Local.Record.Edition(), got)
		}
	}
}

func TestACommitThatWasSentIsNeverReportedAsAbandoned(t *testing.T) {
	v, next := frozenUnder()
	v.Local.Attempt, v.Local.MayCommit = 1, true
	next.LastGeneration, next.Operation = 3, &cluster.Operation{ID: 5, Generation: 3, Stages: stages(cluster.StageBase)}
	next.Leader.Boot = "c"
	if restarted := Wake(*Learn(v, next)); restarted.Abandoned != 0 {
		t.Errorf("after the record of another leader's attempt, it has abandoned %d", restarted.Abandoned)
	}
}

func TestAFrozenMemberStartsAtOnceIfNoCommitWasSent(t *testing.T) {
	for name, change := range map[string]func(*cluster.View, *cluster.Record){
		"the leader has abandoned the attempt": func(v *cluster.View, _ *cluster.Record) { v.Local.Abandoned = 1 },
		"the leader has aborted it itself":     func(_ *cluster.View, abort *cluster.Record) { abort.Term, abort.Seq = 1, 2 },
	} {
		v, abort := frozenUnder()
		if change(v, abort); !startsAfterLearning(v, abort) {
			t.Errorf("%s, and the member stays stopped", name)
		}
	}
}

func TestAGenerationThatOpensAfterItsOperationIsNotedAsOpen(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Current.Open = false
	if r := Next(v).Swap; r == nil || r.InWriteGap() {
		t.Errorf("the record becomes %+v", r)
	}
}

func TestAGenerationOpensOnlyWhenNoQuorumOfTheOldCanMissItsCommit(t *testing.T) {
	for name, c := range map[string]struct {
		sides     string
		oldVoters []cluster.Name
		gone      cluster.Name
		want      bool
	}{
		"the same members":          {"CC-", []cluster.Name{"a", "b", "c"}, "", true},
		"one holder is blank":       {"CB-", []cluster.Name{"a", "b", "c"}, "", false},
		"b has the place of d":      {"CC-", []cluster.Name{"a", "c", "d"}, "", false},
		"and d was declared gone":   {"CC-", []cluster.Name{"a", "c", "d"}, "d", true},
		"or c has the commit too":   {"CCC", []cluster.Name{"a", "c", "d"}, "", true},
		"from an earlier release's": {"CC-", nil, "", true},
	} {
		v, _, commit := disputed(c.sides)
		commit.Previous.Voters, commit.Absentees = c.oldVoters, []cluster.Absentee{{Name: c.gone, Generation: 1, Gone: true}}
		if got := newPlanner(v).opened(); got != c.want {
			t.Errorf("%s: opened is %t", name, got)
		}
	}
}

func TestAGenerationThatStaysClosedNamesTheMastersThatItWaitsFor(t *testing.T) {
	v, _, commit := disputed("CC-")
	commit.Previous.Voters = []cluster.Name{"a", "c", "d"}
	commit.Operation = &cluster.Operation{
		Kind: cluster.Restore, Generation: 2, Stages: stages(cluster.StageOpen, cluster.StageSettle),
	}
	for _, r := range []*cluster.Report{&v.Self, v.Peers[0]} {
		standby := cluster.Instance{Content: cluster.Data, Up: true, Health: cluster.Health{Serving: true}}
		standby.Setup.Standby = true
		r.Instances.Set("u-g2-t1", standby)
	}
	v.Now = v.Now.Add(2 * patience)
	mustSay(t, *newPlanner(v).stageOpen(), cluster.CodeCommitUndecided, "c and d have not saved its commit")

	v.Peers = append(v.Peers, &cluster.Report{Node: cluster.Node{Name: "d"}, Boot: "d", Saved: commit.Edition()})
	if step := newPlanner(v).stageOpen(); step.Swap == nil || !step.Swap.Current.Open {
		t.Errorf("with an agent on a blank d, the step is %+v", step)
	}
}

func TestOnlyAnAbortThatStandsIsPutBack(t *testing.T) {
	step := func(sides string) Step {
		v, abort, commit := disputed(sides)
		if v.Stored.Record = commit; sides[0] != 'A' {
			v.Stored.Record = abort
		}
		v.Stored.Edition = v.Stored.Record.Edition()
		v.Self.Instances.Find("u-g1-t1").Health.Revision = 7
		return Next(v)
	}
	for _, sides := range []string{"A--", "C--"} {
		mustSay(t, step(sides), cluster.CodeRecordLost, "recover --gone b,c")
	}
	for _, sides := range []string{"AAC", "AA-"} {
		s := step(sides)
		mustSay(t, s, cluster.CodeSyncingRecord, "generation 2, which was aborted")
		if s.Swap.Edition().Committed != 1 || s.Swap.Goal.Doubted.IsZero() || s.Swap.Mark != 7 {
			t.Errorf("%s: the record becomes %+v", sides, s.Swap)
		}
	}
	if v, _, _ := disputed("AC-"); newPlanner(v).down().Code != cluster.CodeCommitUndecided {
		t.Errorf("a leader without quorum says that %s", newPlanner(v).down().Reason)
	}
	for _, sides := range []string{"AC-", "CA-"} {
		mustSay(t, step(sides), cluster.CodeCommitUndecided, "both the commit of generation 2 and its abort")
	}
}
