package main

import (
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestProgressPrintsEachStepOnceUnderItsOwnNumber(t *testing.T) {
	var out strings.Builder
	p, now := newProgress(&out, cluster.Version{}), time.Unix(0, 0)
	p.now = func() time.Time { return now }
	op := cluster.Operation{ID: 7, Why: "changing", Started: now, Stages: []cluster.Stage{
		{Kind: cluster.StageBackup}, {Kind: cluster.StageBase}, {Kind: cluster.StageSettle}, {Kind: cluster.StageFinish},
	}}
	p.show(cluster.Status{Phase: cluster.Working, Reason: "changing: starting"})
	for _, s := range []struct {
		at     int
		reason string
		lasts  time.Duration
	}{
		{0, "taking a backup and checking it", time.Minute}, {0, "building the new generation's data", time.Minute},
		{2, "restarting a", 0}, {2, "waiting for a", time.Minute}, {2, "restarting a", 0}, {2, "waiting for a", time.Minute},
	} {
		for range 2 {
			seen := op
			seen.At = s.at
			p.running(&seen)
			p.show(cluster.Status{Phase: cluster.Working, Reason: "changing: " + s.reason})
			now = now.Add(s.lasts)
		}
	}
	p.running(nil)
	p.show(cluster.Status{Phase: cluster.Ready, LastOperation: &cluster.Outcome{Started: op.Started, Stages: make([]cluster.StageKind, 4)}})
	want := `[1/4] changing: taking a backup and checking it
[2/4] changing: building the new generation's data
[3/4] changing: restarting one member at a time in its final place
      waiting for a
[4/4] changing: making sure that the new generation is backed up
`
	if out.String() != want {
		t.Fatalf("got:\n%s", &out)
	}
}
