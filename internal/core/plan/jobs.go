package plan

import (
	"maps"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func runs(v *cluster.View, j Job) *map[cluster.JobKind]cluster.Run {
	if j.Stage.Kind == "" {
		return &v.Work.Routine
	}
	return &v.Work.Stage
}

// Began notes that a job has been started.
func Began(v *cluster.View, j Job) {
	all := runs(v, j)
	last := (*all)[j.Kind]
	*all = with(*all, j.Kind, cluster.Run{
		Started: v.Now, Failures: last.Failures, LastingFailures: last.LastingFailures, JobResult: cluster.JobResult{Problem: last.Problem},
	})
}

// Wanted reports whether a job is still of use: a stage's job until that stage ends, and a routine one until the term does.
// A drill gives way to an operation.
func Wanted(v *cluster.View, j Job, began cluster.Place) bool {
	return began == v.Timers.Place || j.Stage.Kind == "" && j.Kind != cluster.JobDrill && began.Term == v.Timers.Place.Term
}

// Ended notes the result of a job that is still wanted. The argument then is the view that the job began with.
func Ended(v *cluster.View, j Job, then cluster.View, result cluster.JobResult) {
	all := runs(v, j)
	run := (*all)[j.Kind]
	run.Ended, run.JobResult = v.Now, result
	run.Failures++
	if result.Problem == "" {
		run.Failures, run.LastingFailures = 0, 0
	} else if result.Lasting {
		run.LastingFailures++
	}
	*all = with(*all, j.Kind, run)
	noteBackups(v, j, result)
	if result.Agreed || result.Split || result.Diverged != 0 { // a comparison that was cut short changes nothing
		v.Work.Compared = newPlanner(&then).afterComparison(result)
	}
	last := v.Work.LastBackup
	if j.Kind == cluster.JobBase && result.Lasting && last != nil && last.Name == then.Local.Record.Operation.Source.Backup {
		doubted := *last // no base could be made from it, so it is verified again, and replaced if it fails
		doubted.Verified, v.Work.LastBackup, v.Work.Routine = false, &doubted, maps.Clone(v.Work.Routine)
		delete(v.Work.Routine, cluster.JobVerify)
	}
	if result.Survey != nil && j.Kind != cluster.JobVerify { // verifying surveys a backup, and not the present
		survey := *result.Survey
		survey.HasV3 = survey.HasV3 || v.Work.Survey != nil && v.Work.Survey.HasV3 // only a backup shows users
		v.Work.Survey, v.Work.SurveyOf = &survey, newPlanner(&then).surveyBasis()
		// A survey by the old keepV2 does not answer a request that was made after the file changed.
		if goal := then.Local.Record.Goal; slices.Equal(goal.Settings.KeepV2, goal.With(then.Desired).Settings.KeepV2) {
			v.Work.SurveyFor = then.Desired.Request.ID
		}
	}
	if (j.Kind == cluster.JobCalicoPlan || j.Kind == cluster.JobUndeletePlan || j.Kind == cluster.JobRehearse) && result.Problem == "" {
		v.Work.PlannedFor = then.Desired.Request.ID
	}
	if j.Kind == cluster.JobCopy && result.Problem == "" && !result.Unfinished {
		noteCopy(v, then, result)
	}
	if result.Drill != nil {
		v.Work.Drill = *result.Drill
	}
	if j.Kind == cluster.JobMarker && result.Problem == "" {
		v.Inventory.Marker = true
	}
}

// with returns a changed copy, since views share their maps.
func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	c := map[K]V{key: value}
	for k, v := range m {
		if k != key {
			c[k] = v
		}
	}
	return c
}
