package plan

import (
	"cmp"
	"maps"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	// quietBeforeDrill keeps a drill's load away from a cluster that has just changed its leader, or run an operation.
	quietBeforeDrill = 10 * time.Minute
	// recentForDrill is well within the five minutes of history that kube-apiserver keeps.
	recentForDrill = 2 * time.Minute
)

// DrillTime returns the time that a drill restores: the latest that can be restored to.
func DrillTime(v cluster.View) time.Time { return newPlanner(&v).latestStored() }

// drillInterval is negative if there are no drills.
func (p *planner) drillInterval() time.Duration {
	return cmp.Or(p.record.Goal.Settings.DrillInterval, cluster.DefaultDrillInterval)
}

// drillDue needs the data to be in the v3 keyspace, since only that can be read as of an earlier revision.
func (p *planner) drillDue() bool {
	every := p.drillInterval()
	if every < 0 || p.stuck() < min(every, quietBeforeDrill) || p.since(p.lastDrill().Passed).Abs() < every {
		return false
	}
	return p.op == nil && p.record.Pending == nil && p.hasOwnBackup() && !p.belowFloor() && p.api() == cluster.V3 &&
		p.canDecrypt(p.Self.Name) && p.troubles(p.current) == "" && p.since(p.latestStored()).Abs() < recentForDrill
}

// lastDrill returns the last that passed, or the zero Drill.
func (p *planner) lastDrill() cluster.Drill { return cmp.Or(p.Work.Drill, p.record.Drill) }

// noteDrill puts a drill on record, so that the next leader knows when another is due.
func (p *planner) noteDrill() *Step {
	last := p.lastDrill()
	if p.op != nil || last.Passed.Equal(p.record.Drill.Passed) {
		return nil
	}
	step := p.noting("a trial restore to %s gave the same data as the live cluster", cluster.FineStamp(last.RestoredTo))
	return p.swapping(step, func(r *cluster.Record) { r.Drill = last })
}

// forgetDrillUnderWay is for when an operation begins, which cancels the drill. Its result will not be noted.
func forgetDrillUnderWay(v *cluster.View) {
	if run, begun := v.Work.Routine[cluster.JobDrill]; begun && run.Ended.IsZero() {
		v.Work.Routine = maps.Clone(v.Work.Routine)
		delete(v.Work.Routine, cluster.JobDrill)
	}
}
