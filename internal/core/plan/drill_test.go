package plan

import (
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// journaling takes good backups, keeps the journal up with the time, and gives a result for one other kind of job.
func journaling(v *cluster.View, kind cluster.JobKind, result func() cluster.JobResult) func(time.Duration) int {
	return func(d time.Duration) (runs int) {
		for end := v.Now.Add(d); v.Now.Before(end); {
			v.Work.Journal.Origin, v.Work.Journal.Through = cluster.Origin{UID: "u", Generation: 1}, v.Now
			runs += runRoutineJobs(v, 5*time.Second, func(due cluster.JobKind) cluster.JobResult {
				if due == kind {
					return result()
				}
				return succeeding(v)(due)
			})[kind]
		}
		return runs
	}
}

func warnsOf(v *cluster.View, code cluster.Code) bool { return Status(v, Step{}).Problems.Has(code) }

func TestDrillsKeepTheirIntervalAcrossLeaders(t *testing.T) {
	v := steady("3.6.17")
	v.Local.Record.Goal.Settings.DrillInterval = time.Hour
	run := journaling(v, cluster.JobDrill, func() cluster.JobResult { return cluster.JobResult{Drill: &cluster.Drill{Passed: v.Now}} })
	if early, later := run(9*time.Minute), run(21*time.Minute); early != 0 || later != 1 {
		t.Fatalf("%d drills in the first minutes, and then %d", early, later)
	}
	v.Local.Record, v.Work.Drill = newPlanner(v).noteDrill().Swap, cluster.Drill{} // the next leader has only the record
	delete(v.Work.Routine, cluster.JobDrill)
	v.Self.Saved, v.Stored.Edition = v.Local.Record.Edition(), v.Local.Record.Edition()
	for i := range v.Peers {
		v.Peers[i].Saved = v.Self.Saved
	}
	if early, later := run(35*time.Minute), run(10*time.Minute); early != 0 || later != 1 || Status(v, Step{}).LastDrill.Passed.IsZero() {
		t.Fatalf("the next leader ran %d drills within the interval, and then %d", early, later)
	}
}

func TestAFailedDrillWarnsUntilDrillsAreTurnedOff(t *testing.T) {
	v := steady("3.6.17")
	run := journaling(v, cluster.JobDrill, func() cluster.JobResult { return cluster.JobResult{Problem: "the data differs"} })
	if runs := run(time.Hour); runs != 6 || !warnsOf(v, cluster.CodeDrillFailed) {
		t.Fatalf("%d tries in an hour, and the warnings are %v", runs, Status(v, Step{}).Warnings)
	}
	v.Local.Record.Goal.Settings.DrillInterval = cluster.NoDrills
	if runs := run(time.Hour); runs != 0 || warnsOf(v, cluster.CodeDrillFailed) {
		t.Fatalf("turned off, %d drills ran, and the warnings are %v", runs, Status(v, Step{}).Warnings)
	}
}

func TestTheSecondStoreIsListedInFullOnlyWhenItMustBe(t *testing.T) {
	v, full, result := steady("3.6.17"), 0, cluster.JobResult{}
	v.Local.Record.Goal.Settings.CopyTo = "s3://second"
	run := journaling(v, cluster.JobCopy, func() cluster.JobResult {
		if DescribeCopy(*v).JournalSince.IsZero() {
			full++
		}
		return result
	})
	run(time.Minute)
	full = 0
	if runs := run(10 * time.Minute); runs != 10 || full != 0 {
		t.Fatalf("an idle cluster was copied %d times in 10 minutes, %d of them in full", runs, full)
	}
	v.Work.Journal.Revision++
	if runs := run(5 * time.Second); runs != 1 || full != 0 || !Status(v, Step{}).CopiedThrough.Equal(v.Work.Journal.Through) {
		t.Fatalf("a change led to %d copies, %d of them in full", runs, full)
	}
	run(10 * time.Minute)
	if full != 1 {
		t.Fatalf("a backup led to %d copies in full", full)
	}

	result = cluster.JobResult{Problem: "no answer"}
	through := Status(v, Step{}).CopiedThrough
	run(20 * time.Minute)
	s := Status(v, Step{})
	if !s.Problems.Has(cluster.CodeCopyFailed) || !s.CopiedThrough.Equal(through) || !s.LastBackup.Time.After(through) {
		t.Fatalf("with the second store away, the status is %+v", s)
	}
}
