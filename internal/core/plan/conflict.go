package plan

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file decides between the commit of an attempt and its abort, if the store has accepted both. That happens when
// it goes back to the frozen record, whose tag then lets a second write through. Each generation takes writes only with
// a quorum on its side. So an agent keeps the outcome that it has saved, until it sees that this one cannot stand.

// Conflict reports whether one record has aborted the attempt that another has committed, and not opened yet.
func Conflict(abort, commit *cluster.Record) bool {
	if !abort.Formed() || !commit.Formed() || abort.UID != commit.UID || commit.Current.Open || commit.Previous == nil {
		return false
	}
	id := commit.Current.ID
	return commit.Previous.Token == abort.Current.Token && id <= abort.LastGeneration &&
		(abort.Attempt() == nil || abort.Operation.Generation != id)
}

// abortStands reports whether a quorum of the old generation has saved the abort, and so may have taken writes.
func (p *planner) abortStands(abort *cluster.Record) bool {
	voters := abort.Current.Voters()
	return count(voters, func(name cluster.Name) bool {
		return p.report(name).Saved == abort.Edition() && p.findInstance(abort.Current, name).Content == cluster.Data
	}) >= cluster.Quorum(len(voters))
}

// commitStands reports whether so many have saved the commit that the old generation cannot have had a quorum since.
// A blank master does not count, since it may have had the abort before.
func (p *planner) commitStands(abort, commit *cluster.Record) bool {
	voters := abort.Current.Voters()
	return len(voters)-count(voters, func(name cluster.Name) bool {
		return p.report(name).Saved.Committed == commit.Current.ID && p.findInstance(commit.Current, name).Content == cluster.Data
	}) < cluster.Quorum(len(voters))
}

// operatorHasChosen reports whether a record has taken a request to go back in time that this agent's has not.
// That is the way out if the members that would decide are lost.
func (p *planner) operatorHasChosen(offered *cluster.Record) bool {
	if offered.Pending == nil {
		return false
	}
	k, _ := kindAskedBy(offered.Pending.Kind)
	return k.data == goesBack && !p.answered(*offered.Pending)
}

// refusesCommit reports whether a record has the commit of an attempt whose abort this agent keeps to.
func (p *planner) refusesCommit(offered *cluster.Record) bool {
	return Conflict(p.record, offered) && !p.commitStands(p.record, offered) && !p.operatorHasChosen(offered)
}

// doubtsCommit reports whether a record has the abort of the commit that this agent has saved, which may not stand.
func (p *planner) doubtsCommit(offered *cluster.Record) bool {
	return Conflict(offered, p.record) && !p.commitStands(offered, p.record) && !p.ownInstance().Forwarding
}

func (p *planner) givesUpCommit(offered *cluster.Record) bool {
	return p.doubtsCommit(offered) && (p.abortStands(offered) || p.operatorHasChosen(offered))
}

// settleOutcome is for an agent that has saved one outcome, while the store has the other. It puts an abort that stands
// back in the store, and otherwise waits. For a commit that stands, the store's record is merely an old one.
func (p *planner) settleOutcome() *Step {
	mine, stored := p.record, p.Stored.Record
	hasAbort := func(r *cluster.Report) bool { return r.Candidate && r.Saved == mine.Edition() }
	leader := p.report(mine.Leader.Name)
	stillLeads := leader.Boot == mine.Leader.Boot && hasAbort(leader)
	switch {
	case Conflict(stored, mine):
		return undecided(mine.Current.ID)
	case !p.abortStands(mine):
		return undecided(stored.Current.ID)
	case !p.first(func(r *cluster.Report) bool { return hasAbort(r) && (r == leader || !stillLeads) }):
		return p.follow()
	}
	step := p.claim(say(cluster.CodeSyncingRecord, p.phase(),
		"the store has the commit of generation %d, which was aborted: %s puts the members' record back",
		stored.Current.ID, p.Self.Name), rebuildLeap)
	p.closeRivalsRequests(step.Swap)
	p.doubtControlFiles(step.Swap)
	return step
}

// hasLostCommit reports whether an agent has saved the commit of a generation that this agent's record has given up.
func (p *planner) hasLostCommit(name cluster.Name) bool {
	saved, mine := p.report(name).Saved, p.record.Edition()
	return saved.UID == mine.UID && saved.Committed > mine.Committed && saved.Committed <= p.record.LastGeneration
}

func undecided(generation cluster.GenerationID) *Step {
	return say(cluster.CodeCommitUndecided, cluster.Down,
		"the store went back, and has accepted both the commit of generation %d and its abort, and neither has a quorum "+
			`of the members: bring back those that are away or, if any is lost for good, run "etcd-pilot recover"`, generation)
}
