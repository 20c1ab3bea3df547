package plan

import (
	"maps"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func runs(v *cluster.View, j Job) *map[cluster.JobKind]cluster.Run {
	if j.Stage.Kind == "" {
		return &v.Work.Upkeep
	}
	return &v.Work.Stage
}

// Began notes that a job has been started.
func Began(v *cluster.View, j Job) {
	all := runs(v, j)
	last := (*all)[j.Kind]
	*all = with(*all, j.Kind, cluster.Run{Started: v.Now, Failures: last.Failures, JobResult: cluster.JobResult{Problem: last.Problem, Split: last.Split}})
}

// Wanted reports whether a job that began at a place is still of use.
func Wanted(v cluster.View, j Job, began cluster.Place) bool {
	return began == v.Timers.Place || j.Stage.Kind == "" && began.Term == v.Timers.Place.Term
}

// Ended notes what a job that is still wanted came back with. Then is the view that it began with.
func Ended(v *cluster.View, j Job, then cluster.View, y cluster.JobResult) {
	all := runs(v, j)
	run := (*all)[j.Kind]
	y.Split = y.Split || run.Split && !y.Agreed && y.Diverged == 0 // a comparison that was cut short clears nothing
	if run.Ended, run.JobResult, run.Failures = v.Now, y, run.Failures+1; y.Problem == "" {
		run.Failures = 0
	}
	*all = with(*all, j.Kind, run)
	noteBackups(v, j, y)
	if last := v.Work.LastBackup; j.Kind == cluster.JobBase && y.Lasting && last != nil && last.Name == then.Local.Record.Operation.Source.Backup {
		doubted := *last // it is proven again, and replaced if it fails
		doubted.Verified, v.Work.LastBackup, v.Work.Upkeep = false, &doubted, maps.Clone(v.Work.Upkeep)
		delete(v.Work.Upkeep, cluster.JobVerify)
	}
	if y.Survey != nil && j.Kind != cluster.JobVerify { // which tells of the past
		survey := *y.Survey
		survey.HasV3 = survey.HasV3 || v.Work.Survey != nil && v.Work.Survey.HasV3 // only a backup shows users
		v.Work.Survey, v.Work.SurveyOf = &survey, newPlanner(&then).surveyBasis()
		if goal := then.Local.Record.Goal; slices.Equal(goal.Settings.KeepV2, goal.With(then.Desired).Settings.KeepV2) { // or the asker meant another keepV2
			v.Work.SurveyFor = then.Desired.Request.ID
		}
	}
	if j.Kind == cluster.JobCalicoPlan && y.Problem == "" {
		v.Work.PlannedFor = then.Desired.Request.ID
	}
	if j.Kind == cluster.JobMarker && y.Problem == "" {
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
