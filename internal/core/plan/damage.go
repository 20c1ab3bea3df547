package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is safety rule 8: a member is rebuilt only from data on which a majority agrees.

// comparisonGoodFor is how long after a comparison a rebuild may rely on it.
const comparisonGoodFor = 30 * time.Second

const corruptAlarm = "etcd refuses writes, because it has raised a CORRUPT alarm"

func (p *planner) comparison() cluster.Run { return p.Work.Upkeep[cluster.JobCompare] }

func (p *planner) diverged(name cluster.Name) bool {
	id := p.comparison().Diverged
	return id != 0 && p.health(name).ID == id
}

func (p *planner) corruptAlarm() bool {
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).Corrupt })
}

func (p *planner) denied() bool {
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).Denied })
}

// dataInDoubt reports whether the members are known not to hold all that they should.
func (p *planner) dataInDoubt() bool {
	return p.corruptAlarm() || p.comparison().Split || slices.ContainsFunc(p.members(), p.diverged) || p.current.Rewound != ""
}

// Compared returns the members to compare, and how many of them make a majority of the voters.
func Compared(v cluster.View) (names []cluster.Name, majority int) {
	p := newPlanner(&v)
	return where(p.current.Voters(), p.serves), cluster.Quorum(len(p.current.Voters()))
}

// comparable is false before 3.3, which has no hashes, and between two minors, whose hashes may differ.
func (p *planner) comparable() bool {
	lowest, highest := p.current.Versions()
	names, _ := Compared(*p.View)
	return lowest.AtLeast(3, 3) && lowest.SameMinor(highest) && len(names) > 1
}

// awaitComparison returns nil once a fresh comparison has shown what the majority holds, or none can be made. Why begins its sentence.
func (p *planner) awaitComparison(why string) *Step {
	run := p.comparison()
	running := !run.Started.IsZero() && run.Ended.IsZero()
	fresh := !running && !run.Started.Before(p.Timers.Moved) && p.since(run.Ended) < comparisonGoodFor
	if !p.comparable() || fresh && (run.Agreed || run.Diverged != 0) {
		return nil
	}
	step := say(cluster.CodeComparingData, cluster.Degraded, "%s: comparing the members' data first", why)
	switch {
	case run.Split:
		if step := p.hearTheOthers(); step != nil {
			return step
		}
		names, _ := Compared(*p.View)
		step = say(cluster.CodeNoMajorityData, cluster.Blocked, `%s hold different data, and no majority shows which is right, so none is rebuilt from another: `+
			`bring back any member that is down, or run "etcd-pilot restore"`, cluster.List(names))
	case run.Problem != "":
		step.Reason += ", which failed: " + run.Problem
	}
	if !running && p.since(run.Ended) >= max(time.Second, Backoff(run.Failures, time.Second, 5*time.Minute)) {
		step.Job = &Job{Kind: cluster.JobCompare}
	}
	return step
}

// hearTheOthers starts a member that will not run beside different data, when those that do run cannot agree without it.
func (p *planner) hearTheOthers() *Step {
	for _, assigned := range p.current.Assignments {
		if p.instance(assigned.Name).Exit.Differs && !assigned.Unchecked {
			step := say(cluster.CodeComparingData, cluster.Degraded, "the members hold different data: starting %s without its corruption check, to find the majority", assigned.Name)
			return p.swapping(step, func(r *cluster.Record) { r.Current.Assignment(assigned.Name).Unchecked = true })
		}
	}
	return nil
}

// settleDoubtfulData follows up a CORRUPT alarm, and a comparison without a majority. A member that differs is left to repair.
func (p *planner) settleDoubtfulData() *Step {
	unchecked := p.current.Names(func(s cluster.Assignment) bool { return s.Unchecked })
	why := "the members' data may differ"
	switch {
	case slices.ContainsFunc(p.members(), p.diverged):
		return nil
	case p.corruptAlarm() && (!p.comparable() || p.denied()):
		return say(cluster.CodeCorruptAlarm, cluster.Blocked, `%s, and the members cannot be compared: run "etcd-pilot restore", or "etcdctl alarm disarm" if the data is sound`, corruptAlarm)
	case p.corruptAlarm():
		why = corruptAlarm
	case !p.comparison().Split && len(unchecked) == 0:
		return nil
	}
	if step := p.awaitComparison(why); step != nil {
		return step
	}
	switch run := p.Work.Upkeep[cluster.JobClearCorrupt]; {
	case len(unchecked) > 0:
		return p.swapping(p.noting("the members agree again"), func(r *cluster.Record) {
			for _, name := range unchecked {
				r.Current.Assignment(name).Unchecked = false
			}
		})
	case p.corruptAlarm():
		step := say(cluster.CodeCorruptAlarm, cluster.Degraded, "%s; the members hold the same data now, so it is being cleared", corruptAlarm)
		if p.since(run.Started) > patience/2 {
			step.Job = &Job{Kind: cluster.JobClearCorrupt}
		}
		return step
	}
	return nil
}

// Revision returns one that a majority of the members has reported, and that all of them should reach.
func Revision(v cluster.View) int64 {
	p := newPlanner(&v)
	names, majority := Compared(v)
	var revisions []int64
	for _, name := range names {
		revisions = append(revisions, p.health(name).Revision)
	}
	slices.Sort(revisions)
	if len(revisions) < majority {
		return 0
	}
	return revisions[len(revisions)-majority]
}
