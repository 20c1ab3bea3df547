package plan

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file decides between the commit of an attempt and its abort, if the store has accepted both. That happens when
// it goes back to the frozen record, whose tag then lets a second write through. Each generation takes writes only with
// a quorum on its side. So an agent keeps the outcome that it has saved, until it sees that this one cannot stand.

// conflict reports whether one record has aborted the attempt that another has committed, and not opened yet.
func conflict(abort, commit *cluster.Record) bool {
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

// asksToGoBack reports whether a record has the operator's word to give up writes. That is the way out if the members
// that would decide are lost.
func asksToGoBack(r *cluster.Record) bool {
	if r.Pending == nil {
		return false
	}
	k, _ := kindAskedBy(r.Pending.Kind)
	return k.data == goesBack
}

// refusesCommit reports whether a record has the commit of an attempt whose abort this agent keeps to.
func (p *planner) refusesCommit(offered *cluster.Record) bool {
	if !conflict(p.record, offered) || p.commitStands(p.record, offered) {
		return false
	}
	return !asksToGoBack(offered) || p.answered(*offered.Pending) // the request behind the commit itself is no new word
}

// doubtsCommit reports whether a record has the abort of the commit that this agent has saved, which may not stand.
func (p *planner) doubtsCommit(offered *cluster.Record) bool {
	return conflict(offered, p.record) && !p.commitStands(offered, p.record) && !p.ownInstance().Forwarding
}

func (p *planner) givesUpCommit(offered *cluster.Record) bool {
	return p.doubtsCommit(offered) && (p.abortStands(offered) || asksToGoBack(offered))
}

// settleOutcome is for an agent that has saved one outcome, while the store has the other. It puts an abort that stands
// back in the store, and otherwise waits. For a commit that stands, the store's record is merely an old one.
func (p *planner) settleOutcome() *Step {
	mine, stored := p.record, p.Stored.Record
	hasAbort := func(r *cluster.Report) bool { return r.Candidate && r.Saved == mine.Edition() }
	leader := p.report(mine.Leader.Name)
	stillLeads := leader.Boot == mine.Leader.Boot && hasAbort(leader)
	switch {
	case conflict(stored, mine):
		return undecided(mine)
	case !p.abortStands(mine):
		return undecided(stored)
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

func undecided(commit *cluster.Record) *Step {
	return say(cluster.CodeCommitUndecided, cluster.Down,
		"the store went back, and has accepted both the commit of generation %d and its abort; too few agents are reachable "+
			`to show which stands: start the others or, if they are lost, run "etcd-pilot recover"`, commit.Current.ID)
}
