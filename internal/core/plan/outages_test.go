package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// outagesAfter lets time pass, and stores the record that the next step writes.
func outagesAfter(v *cluster.View, d time.Duration) cluster.Outages {
	v.Now = v.Now.Add(d)
	Observe(v)
	if step := Next(v); step.Swap != nil {
		v.Local.Record, v.Stored.Edition = step.Swap, step.Swap.Edition()
	}
	return v.Local.Record.Outages
}

func TestAnOutageIsNotedOnceAndFromItsStart(t *testing.T) {
	v := steady("3.5.36")
	began, peers := v.Now, v.Peers
	v.Peers = peers[:1]
	if got := outagesAfter(v, time.Second); len(got) != 0 {
		t.Fatalf("a second's absence gave %+v", got)
	}
	v.Stored.Problem = "away"
	if got := outagesAfter(v, time.Minute); len(got) != 0 {
		t.Fatalf("without the store it tried to write %+v", got)
	}
	v.Stored.Problem = ""
	outagesAfter(v, time.Minute)
	v.Peers = peers
	got := outagesAfter(v, time.Minute)
	want := cluster.Outage{
		Code: cluster.CodeMemberDown, Member: "c", Why: "c was down: its agent is unreachable", Started: began, Ended: v.Now,
	}
	if !slices.Equal(got, cluster.Outages{want}) {
		t.Fatalf("got %+v", got)
	}
}

func TestAMemberThatKeepsCrashingPushesOutNoOtherOutage(t *testing.T) {
	ended := time.Unix(1, 0)
	outages := cluster.Outages{{Code: cluster.CodeNoQuorum, Ended: ended}}
	for range 100 {
		outages = outages.With(cluster.Outage{Code: cluster.CodeMemberDown, Member: "c", Ended: ended})
	}
	if len(outages) != 20 || outages[0].Code != cluster.CodeNoQuorum {
		t.Fatalf("got %+v", outages)
	}
}

func TestAnOperationThatStaysWithoutQuorumIsCritical(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Operation = &cluster.Operation{Kind: cluster.Restart, Stages: stages(cluster.StageSettle)}
	loseQuorum(v)
	for after, want := range map[time.Duration]bool{10 * time.Second: false, time.Minute: true} {
		later := *v
		later.Now = v.Now.Add(after)
		if s := Status(&later, *newPlanner(&later).working()); s.Problems.Has(cluster.CodeNoQuorum) != want {
			t.Errorf("after %s: %+v", after, s.Problems)
		}
	}
}

func TestFiguresAreNoNews(t *testing.T) {
	v := steady("3.5.36")
	everyMember(func(h *cluster.Health) { h.DBBytes, h.RaftIndex = 1<<20, 10 })(v)
	before, health := NewsOf(v, new(Status(v, Next(v)))), *newPlanner(v).health("a")
	everyMember(func(h *cluster.Health) { h.DBBytes, h.RaftIndex, h.Behind, h.SyncMicros = 2<<20, 500, 3, 8000 })(v)
	s := Status(v, Next(v))
	if m := s.Members[0]; !NewsOf(v, &s).Equal(before) || !health.SameState(*newPlanner(v).health("a")) || *m.Lag != 3 || m.DiskSyncMs != 8 {
		t.Fatalf("figures count as a change, or are missing: %+v", m)
	}
	stuck := v.Peers[1].Instances.Get("u-g1-t1")
	stuck.Health.Serving, stuck.Health.RaftIndex = false, 100
	v.Peers[1].Instances.Set("u-g1-t1", stuck)
	if lag := *Status(v, Next(v)).Members[2].Lag; lag != 400 {
		t.Fatalf("a member that does not keep up has the lag %d", lag)
	}
}

func TestOnlyAFreshEditOfTheSpecIsWarnedOf(t *testing.T) {
	v := steady("3.6.17")
	warned := func() bool {
		if step := newPlanner(v).noteDesired(); step != nil {
			v.Local.Record = step.Swap
		}
		return slices.ContainsFunc(newPlanner(v).desiredWarnings(v.Local.Record.Goal), func(p cluster.Problem) bool {
			return p.Code == cluster.CodeSpecVersionIgnored && strings.Contains(p.Text, "set-version 3.5.36")
		})
	}
	v.Desired.Key = version("3.7.4")
	afterSetVersion := warned()
	v.Desired.Spec.Version = version("3.5.36")
	afterEdit := warned()
	v.Now = v.Now.Add(time.Hour)
	if later := warned(); afterSetVersion || !afterEdit || later {
		t.Fatalf("after set-version: %v; after an edit: %v; an hour later: %v", afterSetVersion, afterEdit, later)
	}
}
