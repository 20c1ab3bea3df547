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

func (p *planner) comparison() cluster.Run { return p.Work.Routine[cluster.JobCompare] }

// compared returns what this leader's comparisons have shown of the current generation.
func (p *planner) compared() cluster.Comparison {
	if p.current == nil || p.Work.Compared.Of != p.current.ID {
		return cluster.Comparison{}
	}
	return p.Work.Compared
}

// afterComparison adds the result of a comparison that began with this view.
func (p *planner) afterComparison(result cluster.JobResult) cluster.Comparison {
	c := cluster.Comparison{
		Of: p.current.ID, Members: p.servingVoters(), Split: result.Split, Diverged: slices.Clone(p.compared().Diverged),
	}
	for _, name := range c.Members {
		found := cluster.Divergence{Name: name, Dir: p.current.Dir(*p.current.Assignment(name)), ID: result.Diverged}
		if found.ID != 0 && p.health(name).ID == found.ID && !slices.Contains(c.Diverged, found) {
			c.Diverged = append(c.Diverged, found)
		}
	}
	return c
}

// tookPart reports whether all of some members were in the last comparison that had a result.
func (p *planner) tookPart(names []cluster.Name) bool {
	members := p.compared().Members
	return !slices.ContainsFunc(names, func(name cluster.Name) bool { return !slices.Contains(members, name) })
}

// divergedID returns the ID of a member that has been found to differ from a majority, and otherwise zero.
func (p *planner) divergedID(name cluster.Name) cluster.MemberID {
	assigned := p.current.Assignment(name)
	if assigned == nil {
		return 0
	}
	if assigned.Diverged {
		return assigned.ID
	}
	for _, found := range p.compared().Diverged {
		if found.Name == name && found.Dir == p.current.Dir(*assigned) {
			return found.ID
		}
	}
	return 0
}

func (p *planner) diverged(name cluster.Name) bool { return p.divergedID(name) != 0 }

// awaitsRebuild reports whether a member that has been found to differ is there to be rebuilt.
func (p *planner) awaitsRebuild(name cluster.Name) bool { return p.diverged(name) && p.present(name) }

// split reports whether the members have been seen to differ with no majority, and not all been compared since.
func (p *planner) split() bool {
	return p.compared().Split || p.current.Split && len(p.current.Voters()) > 1 && !p.tookPart(p.current.Voters())
}

func (p *planner) unchecked() []cluster.Name {
	return p.current.Names(func(s cluster.Assignment) bool { return s.Unchecked })
}

// noteComparison puts a finding on record, where it outlasts this leader.
func (p *planner) noteComparison() *Step {
	if p.current == nil {
		return nil
	}
	for _, assigned := range p.current.Assignments {
		if id := p.divergedID(assigned.Name); id != 0 && !assigned.Diverged {
			return p.swapping(p.noting("the data on %s differs from the majority's", assigned.Name), func(r *cluster.Record) {
				found := r.Current.Assignment(assigned.Name)
				found.Diverged, found.ID = true, id
			})
		}
	}
	if p.split() == p.current.Split {
		return nil
	}
	step := p.noting("a majority of the members holds the same data again")
	if p.split() {
		step = p.noting("the members hold different data")
	}
	return p.swapping(step, func(r *cluster.Record) { r.Current.Split = p.split() })
}

func (p *planner) corruptAlarm() bool {
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).Corrupt })
}

func (p *planner) denied() bool {
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).Denied })
}

// undecided reports whether the members are known to differ, but not which of them is right.
func (p *planner) undecided() bool { return p.split() || len(p.unchecked()) > 0 }

func (p *planner) membersDisagree() bool {
	return p.corruptAlarm() || p.undecided() || slices.ContainsFunc(p.members(), p.diverged)
}

// dataInDoubt reports whether the members are known not to hold all that they should.
func (p *planner) dataInDoubt() bool { return p.membersDisagree() || p.current.Rewound != "" }

func (p *planner) servingVoters() []cluster.Name { return where(p.current.Voters(), p.serves) }

// Compared returns the members to compare, and how many of them make a majority of the voters.
func Compared(v cluster.View) (names []cluster.Name, majority int) {
	p := newPlanner(&v)
	return p.servingVoters(), cluster.Quorum(len(p.current.Voters()))
}

// acrossMinors reports whether the members that serve are on two minors, whose hashes may differ for the same data.
func (p *planner) acrossMinors() bool {
	names := p.servingVoters()
	return slices.ContainsFunc(names, func(name cluster.Name) bool {
		return !p.instance(name).Setup.Version.SameMinor(p.instance(names[0]).Setup.Version)
	})
}

// comparable is false before 3.3, which has no hashes, and between two minors.
func (p *planner) comparable() bool {
	names := p.servingVoters()
	return len(names) > 1 && p.instance(names[0]).Setup.Version.AtLeast(3, 3) && !p.acrossMinors()
}

func noMajority(names []cluster.Name) *Step {
	return say(cluster.CodeNoMajorityData, cluster.Blocked, `%s hold different data, and no majority shows which is right, `+
		`so none is rebuilt from another: bring back any member that is down, or run "etcd-pilot restore"`, cluster.List(names))
}

// awaitComparison returns nil once a fresh comparison has shown what the majority holds, or none can be made.
// Why is the start of its sentence.
func (p *planner) awaitComparison(why string) *Step {
	run := p.comparison()
	running := !run.Started.IsZero() && run.Ended.IsZero()
	fresh := !running && !run.Started.Before(p.Timers.Moved) && p.since(run.Ended) < comparisonGoodFor && p.tookPart(p.servingVoters())
	if !p.comparable() || fresh && (run.Agreed || run.Diverged != 0) {
		return nil
	}
	// Without the members that etcd's own check keeps from starting, there may be no majority to find.
	if p.compared().Split || len(p.servingVoters()) < cluster.Quorum(len(p.current.Voters())) {
		if step := p.startUnchecked(); step != nil {
			return step
		}
	}
	step := say(cluster.CodeComparingData, cluster.Degraded, "%s: comparing the members' data first", why)
	switch {
	case p.compared().Split:
		step = noMajority(p.servingVoters())
	case run.Problem != "":
		step.Reason += ", which failed: " + run.Problem
	}
	if !running && p.since(run.Ended) >= max(time.Second, Backoff(run.Failures, time.Second, 5*time.Minute)) {
		step.Job = &Job{Kind: cluster.JobCompare}
	}
	return step
}

// awaitSoundSource returns nil once a member may be replaced by one that gets its data from the others.
// If those cannot be compared, there must be nothing known against them.
func (p *planner) awaitSoundSource(old cluster.Name, why string) *Step {
	others := without(p.current.Voters(), old)
	doubted := p.split() || len(without(p.unchecked(), old)) > 0 || slices.ContainsFunc(others, p.diverged)
	if !p.comparable() && doubted && !p.diverged(old) {
		return noMajority(p.current.Voters())
	}
	return p.awaitComparison(why)
}

// resizeMustWait keeps a change of size from spreading damage, or from removing the majority that shows it.
func (p *planner) resizeMustWait() bool {
	return slices.ContainsFunc(p.members(), p.awaitsRebuild) || p.membersDisagree() && !p.comparable()
}

// checkAgreement keeps one member's data from becoming a new generation's while it may be the wrong one.
func (p *planner) checkAgreement(o *proposal) {
	if !o.Operation.Source.Lossless() || !p.membersDisagree() {
		return
	}
	first := "bring every member up on one version"
	if lowest, highest := p.current.Versions(); lowest != highest {
		first += ` with "etcd-pilot set-version ` + highest.String() + `"`
	}
	o.block(cluster.CodeMemberDiverged, `the members' data may differ, and this would copy one member's to all: `+
		first+`, so that they are compared and repaired, or run "etcd-pilot restore"`)
}

// compareBeforeCopy has the members compared before an operation copies one's database to all, since no comparison
// could find damage afterwards. It returns nil once that is done. If they differ, checkAgreement blocks the operation.
func (p *planner) compareBeforeCopy(op cluster.Operation) *Step {
	if !op.Source.Final {
		return nil
	}
	step := p.awaitComparison(op.Why)
	switch {
	case step == nil:
	case op.Requested && p.since(p.record.Pending.At) > longPatience: // a request holds up repairs
		return p.refusePending("the members' data could not be compared")
	case p.comparison().Problem == "":
		step.Phase = cluster.Working
	}
	return step
}

// startUnchecked starts a member that will not run beside different data, when those that do run cannot agree without it.
func (p *planner) startUnchecked() *Step {
	for _, assigned := range p.current.Assignments {
		if p.instance(assigned.Name).Exit.Differs && !assigned.Unchecked {
			step := say(cluster.CodeComparingData, cluster.Degraded,
				"the members hold different data: starting %s without its corruption check, to find the majority", assigned.Name)
			return p.swapping(step, func(r *cluster.Record) { r.Current.Assignment(assigned.Name).Unchecked = true })
		}
	}
	return nil
}

// settleDoubtfulData follows up a CORRUPT alarm, and a comparison without a majority.
// A member that differs is left to repair.
func (p *planner) settleDoubtfulData() *Step {
	unchecked, voters := p.unchecked(), p.current.Voters()
	why := "the members' data may differ"
	switch {
	case len(voters) == 1 && p.diverged(voters[0]):
		return say(cluster.CodeNoMajorityData, cluster.Blocked, `the data on %s differed from that of members that have gone, and `+
			`no majority shows which is right now: run "etcd-pilot restore"`, voters[0])
	case slices.ContainsFunc(voters, p.awaitsRebuild):
		return nil
	case p.corruptAlarm() && (!p.comparable() || p.denied()):
		return say(cluster.CodeCorruptAlarm, cluster.Blocked,
			`%s, and the members cannot be compared: run "etcd-pilot restore", or "etcdctl alarm disarm" if the data is sound`, corruptAlarm)
	case p.corruptAlarm():
		why = corruptAlarm
	case p.acrossMinors():
		return p.startUnchecked() // which lets the change of version finish, and then they can be compared
	case len(unchecked) > 0, p.compared().Split:
	case !p.split() || p.tookPart(p.servingVoters()): // or it takes a member that is away to settle it
		return nil
	}
	if step := p.awaitComparison(why); step != nil {
		return step
	}
	switch run := p.Work.Routine[cluster.JobClearCorrupt]; {
	case len(unchecked) > 0:
		return p.swapping(p.noting("the members agree again"), func(r *cluster.Record) {
			for _, name := range unchecked {
				r.Current.Assignment(name).Unchecked = false
			}
		})
	case p.corruptAlarm():
		step := say(cluster.CodeCorruptAlarm, cluster.Degraded,
			"%s; the members hold the same data now, so it is being cleared", corruptAlarm)
		if p.since(run.Started) > patience/2 {
			step.Job = &Job{Kind: cluster.JobClearCorrupt}
		}
		return step
	}
	return nil
}

// Revision returns a revision that a majority of the members has reported, and that all of them should reach.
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

// HashingStalls reports whether a member's database is so large that its clients would notice it hashing that.
func HashingStalls(v cluster.View) bool {
	p := newPlanner(&v)
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).DBBytes > 128<<20 })
}
