package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func askToUndelete(v *cluster.View) cluster.Request {
	options := cluster.UndeleteOptions{Scope: cluster.Scope{Namespace: "shop"}, ToTime: v.Now.Add(-time.Hour)}
	return cluster.Request{ID: "one", Kind: cluster.AskUndelete, At: v.Now, Undelete: options}
}

// puttingBack is the view of a leader whose undelete has its backup.
func puttingBack() *cluster.View {
	v := steady("3.5.36")
	v.Desired.Request = askToUndelete(v)
	v.Local.Record = newPlanner(v).takeRequest().Swap
	v.Local.Record.Operation.At = 1
	return v
}

func TestAnUndeleteBeginsAtOnceOrIsRefused(t *testing.T) {
	if r := puttingBack().Local.Record; r.Pending != nil || r.Operation.Requested || !r.Sound() || r.Operation.Undelete.Namespace != "shop" {
		t.Fatalf("the record has %+v and %+v", r.Pending, r.Operation)
	}
	for want, spoil := range map[string]func(*cluster.View){
		"the leader is upgrading": func(v *cluster.View) { v.Local.Record.Operation = &cluster.Operation{Why: "upgrading"} },
		"a restore is under way":  func(v *cluster.View) { v.Local.Record.Pending = &cluster.Request{Kind: cluster.AskRestore} },
		"paused":                  func(v *cluster.View) { v.Local.Record.Paused = true },
		"not serving":             func(v *cluster.View) { v.Self.Instances = nil },
		"only on v3":              func(v *cluster.View) { v.Work.Survey.Keys = 1 },
	} {
		v := steady("3.5.36")
		spoil(v)
		r := v.Local.Record.Clone()
		result, text := newPlanner(v).accept(r, askToUndelete(v))
		if result != cluster.Failed || !strings.Contains(text, want) || r.Operation != nil && r.Operation.Kind == cluster.Undelete {
			t.Errorf("got %q and %q, want a refusal with %q", result, text, want)
		}
	}
}

func TestAnUndeleteIsAnsweredHoweverItEnds(t *testing.T) {
	ended := func(v *cluster.View, failures int, result cluster.JobResult) {
		run := cluster.Run{Ended: v.Now.Add(-time.Minute), Failures: failures, JobResult: result}
		v.Work.Stage = map[cluster.JobKind]cluster.Run{cluster.JobPutBack: run}
	}
	for want, set := range map[string]func(*cluster.View){
		"done: put back":                         func(v *cluster.View) { ended(v, 0, cluster.JobResult{Says: "put back"}) },
		"failed: no room":                        func(v *cluster.View) { ended(v, 1, cluster.JobResult{Problem: "no room", Lasting: true}) },
		"failed: slow":                           func(v *cluster.View) { ended(v, mostAborts, cluster.JobResult{Problem: "slow"}) },
		"failed: a leader of an earlier release": func(v *cluster.View) { v.Local.Record.Operation.Undelete = cluster.UndeleteOptions{} },
		"failed: it waited too long":             func(v *cluster.View) { v.Self.Instances, v.Now = nil, v.Now.Add(time.Minute) },
	} {
		v := puttingBack()
		set(v)
		r := newPlanner(v).carryOn().Swap
		answer, _ := r.Answers.To("one")
		if got := string(answer.Result) + ": " + answer.Text; !strings.HasPrefix(got, want) || r.Operation != nil ||
			r.History[0].Result != answer.Result || r.History[0].Reason != answer.Text {
			t.Errorf("got %q and the history %+v, want %q", got, r.History, want)
		}
	}
	v := puttingBack()
	ended(v, 1, cluster.JobResult{Problem: "slow"})
	if step := newPlanner(v).carryOn(); step.Swap != nil || step.Job == nil {
		t.Errorf("after one failure, the step is %+v", step)
	}
}

func TestAnUndeleteWaitsForItsBackupToBeVerifiedOnlyIfItOverwrites(t *testing.T) {
	for overwrite, want := range map[bool]BackupCheck{false: VerifyLater, true: Verify} {
		v := puttingBack()
		op := v.Local.Record.Operation
		op.At, op.Undelete.Overwrite = 0, overwrite
		if _, got := DescribeBackup(*v, Job{Kind: cluster.JobBackup, Stage: op.Stage()}); got != want {
			t.Errorf("with overwrite %t, the check is %d", overwrite, got)
		}
	}
}
