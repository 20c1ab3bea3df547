package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file says when a commit stands. The store's word is not enough: if it goes back to the frozen record, whose tag
// then lets a second write through, it accepts both the commit and an abort. Each generation takes writes only with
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

// quorumHasSaved reports whether a quorum of a generation's voters has its data, and a record that passes a test.
func (p *planner) quorumHasSaved(g *cluster.Generation, test func(cluster.Edition) bool) bool {
	voters := g.Voters()
	hasSaved := func(name cluster.Name) bool { return test(p.report(name).Saved) && p.holdsDataIn(g, name) }
	return count(voters, hasSaved) >= cluster.Quorum(len(voters))
}

// abortStands reports whether a quorum of the old generation has saved the abort, and so may have taken writes.
func (p *planner) abortStands(abort *cluster.Record) bool {
	return p.quorumHasSaved(abort.Current, func(saved cluster.Edition) bool { return saved == abort.Edition() })
}

// staysFrozenIn returns [cluster.Local.FrozenIn] for an agent that takes a record. The members that a freeze has left
// running vote without their agents, which may yet take the commit. So one abort is not enough to give them a quorum again.
func (p *planner) staysFrozenIn(offered *cluster.Record) int64 {
	if Conflict(offered, p.record) && offered.Current.Assignment(p.Self.Name) != nil {
		return offered.Term - 1 // it gives up the commit, whose side may have had later terms than the abort
	}
	assigned := p.current.Assignment(p.Self.Name)
	if assigned == nil || !offered.Formed() || offered.UID != p.record.UID || offered.Current.Token != p.current.Token {
		return 0
	}
	mayBeCommitted := p.record.Frozen() && p.Local.Abandoned != p.op.ID && offered.Term > p.record.Term
	if mayBeCommitted && (assigned.Stopped || p.Local.MayCommit) {
		return p.record.Term
	}
	return p.Local.FrozenIn
}

// quorumHasLeftFreeze reports whether a quorum has saved the abort that this agent's member waits on, or a record after it.
func (p *planner) quorumHasLeftFreeze() bool {
	return p.quorumHasSaved(p.current, func(saved cluster.Edition) bool {
		return saved.UID == p.record.UID && saved.Committed == p.current.ID && saved.Term > p.Local.FrozenIn
	})
}

// commitStands reports whether its generation may have opened, or the old one cannot have had a quorum since.
func (p *planner) commitStands(abort, commit *cluster.Record) bool {
	voters := abort.Current.Voters()
	return p.mayOpen(commit) || len(voters)-p.holdingCommit(commit, voters) < cluster.Quorum(len(voters))
}

// holdingCommit counts those who have saved a commit. A blank master does not count, since it may have had the abort before.
func (p *planner) holdingCommit(commit *cluster.Record, names []cluster.Name) int {
	return count(names, func(name cluster.Name) bool { return p.hasSaved(name, commit) && p.holdsDataIn(commit.Current, name) })
}

func (p *planner) hasSaved(name cluster.Name, commit *cluster.Record) bool {
	saved := p.report(name).Saved
	return saved.UID == commit.UID && saved.Committed >= commit.Current.ID
}

// opened reports whether the current generation may take clients' writes.
func (p *planner) opened() bool { return p.current.Open || p.mayOpen(p.record) }

// noteOpen is for a generation that has opened after its operation gave way to a request.
func (p *planner) noteOpen() *Step {
	if p.current == nil || p.current.Open || p.op != nil || !p.hasQuorum() || !p.opened() {
		return nil
	}
	return p.swapping(p.noting("generation %d is open to clients", p.current.ID), func(r *cluster.Record) { r.Current.Open = true })
}

// mayOpen reports whether a commit would outlast the store's record: a majority of its members has it, and
// so has one of any quorum of the old generation.
func (p *planner) mayOpen(commit *cluster.Record) bool {
	members := commit.Current.Names(nil)
	return p.holdingCommit(commit, members) >= cluster.Quorum(len(members)) && len(p.mayResumeOld(commit)) == 0
}

// mayResumeOld returns the old generation's voters that have neither saved a commit nor been declared gone, if they are a quorum.
func (p *planner) mayResumeOld(commit *cluster.Record) []cluster.Name {
	old := commit.Previous
	if old == nil {
		return nil
	}
	unaware := where(old.Voters, func(name cluster.Name) bool {
		gone := func(a cluster.Absentee) bool { return a.Name == name && a.Gone && a.Generation >= old.ID }
		return !p.hasSaved(name, commit) && !slices.ContainsFunc(commit.Absentees, gone)
	})
	if len(unaware) < cluster.Quorum(len(old.Voters)) {
		return nil
	}
	return unaware
}

// hasOtherOutcome reports whether a record has the commit of what this agent's has aborted, or the other way round.
func (p *planner) hasOtherOutcome(offered *cluster.Record) bool {
	return Conflict(offered, p.record) || Conflict(p.record, offered)
}

// operatorHasChosen reports whether a record has a request to go back in time that this agent's has not taken.
// That decides between two outcomes if the members that would are lost.
func (p *planner) operatorHasChosen(offered *cluster.Record) bool {
	if offered.Pending == nil {
		return false
	}
	k, _ := kindAskedBy(offered.Pending.Kind)
	return k.data == goesBack && !p.answered(*offered.Pending)
}

// refusesCommit reports whether a record has the commit of an attempt whose abort this agent keeps to.
// No request overrules members that have a quorum: the leader that took it could not see them, and may yet refuse it.
func (p *planner) refusesCommit(offered *cluster.Record) bool {
	return Conflict(p.record, offered) && !p.commitStands(p.record, offered) &&
		(!p.operatorHasChosen(offered) || p.abortStands(p.record) || p.hasQuorum())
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
	hasStoredOutcome := func(r *cluster.Report) bool {
		return r.Saved.UID == stored.UID && r.Saved.Committed == stored.Current.ID
	}
	switch stands := Conflict(mine, stored) && p.abortStands(mine); {
	case stands && p.firstWithOwnRecord():
		return p.putRecordBack()
	case stands:
		return p.follow()
	case !slices.ContainsFunc(p.reports, hasStoredOutcome):
		return p.rebuild() // nobody else would lead
	}
	return undecided(max(mine.Current.ID, stored.Current.ID))
}

// firstWithOwnRecord reports whether this agent comes first among those that have its record and could lead.
// That record's leader does, if it is one of them.
func (p *planner) firstWithOwnRecord() bool {
	hasRecord := func(r *cluster.Report) bool { return r.Candidate && r.Saved == p.record.Edition() }
	if leader := p.report(p.record.Leader.Name); leader.Boot == p.record.Leader.Boot && hasRecord(leader) {
		return leader.Boot == p.Self.Boot
	}
	return p.first(hasRecord)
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
