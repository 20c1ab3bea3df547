package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestWithoutASurveyARestoreKeepsEtcd2Mode(t *testing.T) {
	for api, want := range map[cluster.API]cluster.Move{"": cluster.MoveNone, cluster.V2: cluster.MoveNone, cluster.V3: cluster.MoveIfInV2} {
		v := steady("3.3.15")
		v.Work.Survey = nil
		if api != "" {
			v.Local.Record.Current.Base = &cluster.Base{API: api}
		}
		got := newPlanner(v).proposeRestore(cluster.Request{Kind: cluster.AskRestore, Backup: "b"}).Operation.Source.Move
		if got != want {
			t.Errorf("with a base in %q: got %q, want %q", api, got, want)
		}
	}
}

func TestAnOldBackupSaysNothingOfTodaysKeyspace(t *testing.T) {
	v := steady("3.3.15")
	v.Work.Survey.Keys = 7
	Ended(v, Job{Kind: cluster.JobVerify}, *v, cluster.JobResult{Survey: &cluster.Survey{}})
	if v.Work.Survey.Keys != 7 {
		t.Errorf("the survey is now %+v", v.Work.Survey)
	}
}

func TestAConversionThatIsOvertakenHasFailed(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	v.Peers, v.Self.Instances = nil, nil
	r.Pending = &cluster.Request{ID: "first", Kind: cluster.AskCalicoConvert}
	r.Operation = &cluster.Operation{Requested: true, Stages: stages(cluster.StageConvert)}
	newPlanner(v).accept(r, cluster.Request{ID: "second", Kind: cluster.AskRecover, At: v.Now})
	if answer, _ := r.Answers.To("first"); answer.Result != cluster.Failed || r.Pending.ID != "second" {
		t.Errorf("the answer is %+v, and %+v is pending", answer, r.Pending)
	}
}

func TestARetryIsANewRequestThatARefusalDoesNotForget(t *testing.T) {
	v := steady("3.5.36")
	r, retry := v.Local.Record, cluster.Request{ID: "retry", Kind: cluster.AskRetry, At: v.Now}
	r.Paused, r.Failed = true, &cluster.Failure{Request: &cluster.Request{Kind: cluster.AskSwitchover, At: v.Now.Add(-24 * time.Hour)}}
	if result, _ := newPlanner(v).accept(r, retry); result != cluster.Failed || r.Failed == nil {
		t.Fatalf("while paused: %q, %+v", result, r.Failed)
	}
	r.Paused = false
	newPlanner(v).accept(r, retry)
	if r.Failed != nil || r.Pending.Kind != cluster.AskSwitchover || !r.Pending.At.Equal(v.Now) {
		t.Errorf("%+v is pending, and %+v has failed", r.Pending, r.Failed)
	}
}

func TestNoRestoreBeginsBeforeAnAdoptionIsOnRecord(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Current, v.Self.Adopted = nil, &cluster.Adopted{}
	result, text := newPlanner(v).accept(v.Local.Record, cluster.Request{Kind: cluster.AskRestore, At: v.Now})
	if result != cluster.Failed || !strings.Contains(text, "being adopted") {
		t.Errorf("got %q, %q", result, text)
	}
}

func TestASurveyByTheOldKeepV2AnswersNoRequest(t *testing.T) {
	v := steady("2.3.8")
	v.Desired.Request.ID, v.Desired.Settings = "asked", &cluster.Settings{}
	Ended(v, Job{Kind: cluster.JobSurvey}, *v, cluster.JobResult{Survey: &cluster.Survey{}})
	if v.Work.SurveyFor != "" {
		t.Error("plan would go by it")
	}
}

func TestARestoreDoesNotClaimToHaveSavedWhatItCouldNotRead(t *testing.T) {
	r := &cluster.Record{Current: &cluster.Generation{Base: &cluster.Base{}}, Previous: &cluster.Previous{Backup: "old"}}
	got := conclusion(r, &cluster.Operation{Generation: 2}, cluster.Done, "")
	if !strings.Contains(got, "could not be read, and its last backup is old") {
		t.Error(got)
	}
}

func TestASwitchoverStopsNothingOnceItsBackupShowsNothingToMove(t *testing.T) {
	v := steady("3.3.15")
	r := v.Local.Record
	v.Self.Versions, r.Pending = cluster.Versions{version("3.3.15")}, &cluster.Request{ID: "asked", Kind: cluster.AskSwitchover}
	op := newPlanner(v).propose(version("3.3.15"), true).Operation
	op.Generation, r.Operation = 2, &op
	v.Work.Stage = map[cluster.JobKind]cluster.Run{
		cluster.JobBackup: {Ended: v.Now, JobResult: cluster.JobResult{Backup: &cluster.Backup{}}},
	}
	if answer, _ := newPlanner(v).stageBackup().Swap.Answers.To("asked"); answer.Text != nothingToMove {
		t.Errorf("the answer is %+v", answer)
	}
}

func TestConsentBelongsToOneMomentAndOneGeneration(t *testing.T) {
	now := steady("3.5.36").Now
	for want, request := range map[string]cluster.Request{
		"too long ago":              {Kind: cluster.AskRestore, At: now.Add(-2 * time.Hour)},
		"check the clocks":          {Kind: cluster.AskRestore, At: now.Add(2 * time.Hour)},
		"was asked of generation 7": {Kind: cluster.AskRecover, At: now, Generation: 7, Gone: []cluster.Name{"b"}},
		"is no operation":           {Kind: cluster.AskPause, At: now},
	} {
		v := steady("3.5.36")
		v.Local.Record.Pending = &request
		step := Next(v)
		refused := step.Code == cluster.CodeRequestRefused && strings.Contains(step.Reason, want)
		if !refused || step.Swap == nil || step.Swap.Pending != nil || step.Swap.Operation != nil {
			t.Errorf("%+v: got %s", request, step.Reason)
		}
	}
}

func TestARecordThatIsNotUnderstoodIsNotActedOn(t *testing.T) {
	for want, change := range map[string]func(*cluster.Record){
		`the operation "rehearse"`: func(r *cluster.Record) {
			r.Operation = &cluster.Operation{Kind: "rehearse", Stages: stages(cluster.StageSwitch)}
		},
		`the member state "witness"`: func(r *cluster.Record) { r.Current.Assignments[1].State = "witness" },
	} {
		v := steady("3.5.36")
		change(v.Local.Record)
		step := Next(v)
		if step.Phase != cluster.Blocked || step.Code != cluster.CodeAgentOutdated ||
			!strings.Contains(step.Reason, want) || step.Swap != nil {
			t.Errorf("got %s: %s", step.Phase, step.Reason)
		}
	}
}

func TestALeaderThatIsOnlySlowKeepsTheLead(t *testing.T) {
	v := steady("3.5.36")
	v.Self, v.Peers = *v.Peers[0], v.Peers[1:]
	Observe(v)
	if step := Next(v); step.Swap != nil {
		t.Errorf("with the leader's process there: %s", step.Reason)
	}
	v.LeaderGone = "a"
	if step := Next(v); step.Swap == nil || step.Swap.Leader.Name != "b" {
		t.Errorf("with it gone: %s", step.Reason)
	}
}

func TestAnAgentThatHasJustStartedWaitsToHearTheLeader(t *testing.T) {
	v := steady("3.5.36")
	v.Self, v.Peers, v.Timers = *v.Peers[0], v.Peers[1:], cluster.Timers{}
	Observe(v)
	if step := Next(v); step.Swap != nil {
		t.Errorf("in a formed cluster: %s", step.Reason)
	}
	v.Local.Record.Current, v.Local.Record.Nodes = nil, nil
	if at, dials := SilentLeader(v); dials {
		t.Errorf("with no address in the record, it looks for the leader at %s", at)
	}
}
