package plan

import (
	"cmp"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// stageSwitch spans the whole write gap of a switchover or a restore.
func (p *planner) stageSwitch() *Step {
	if p.Work.Held.IsZero() {
		if step := p.awaitStandby(); step != nil {
			return step
		}
	}
	if step := p.freeze(); step != nil {
		return step
	}
	if p.op.Source.Live {
		if step := p.once(cluster.JobTail, p.doing("copying the last writes")); step != nil {
			return step
		}
	}
	return p.commit()
}

// stageStop ends the old generation before the new one has started.
func (p *planner) stageStop() *Step {
	return cmp.Or(p.freeze(), p.advance(func(r *cluster.Record) {
		setStopped(r.Current, true)
		setStopped(r.Standby, false)
	}))
}

// setStopped orders every member of a generation to stop, or lets them all run. The generation may be nil.
func setStopped(g *cluster.Generation, stopped bool) {
	for _, name := range g.Names(nil) {
		g.Assignment(name).Stopped = stopped
	}
}

// freeze returns nil once the old generation can commit nothing more: safety rule 1. With a
// bare quorum, the leader's own log then holds everything that it did commit: safety rule 2.
func (p *planner) freeze() *Step {
	switch {
	case p.current == nil:
		return nil
	case p.op.Freeze == cluster.FreezeNone:
		return p.orderFreeze()
	case p.op.Freeze == cluster.FreezeAll:
		return p.awaitAllStopped()
	}
	ordered := p.current.Names(func(s cluster.Assignment) bool { return s.Stopped })
	own := p.instance(p.Self.Name)
	if p.Work.Held.IsZero() {
		if running := where(ordered, not(p.stopped)); len(running) > 0 {
			return p.awaitStop(running)
		}
		if step := p.once(cluster.JobQuorumRead, p.doing("reading through the bare quorum")); step != nil {
			return step
		}
		if !own.Up {
			return p.giveUp(cluster.Aborted, "the leader's own etcd went down")
		}
		step := p.doing("stopping %s, the last vote of the old generation", p.Self.Name)
		step.Hold = true
		return step
	}
	switch {
	case own.Up:
		return p.doing("stopping %s, the last vote of the old generation", p.Self.Name)
	case len(p.current.Assignments) == 1 && p.op.Source.Lossless() && !own.Exit.Graceful:
		return p.giveUp(cluster.Aborted, "the only member did not exit in order, and may not have logged its last write")
	}
	return nil
}

// stopped reports whether a member has saved the order to stop, and carried it out.
func (p *planner) stopped(name cluster.Name) bool {
	r := p.report(name)
	for dir, u := range r.Instances.All() {
		if u.Up && dir.Token() == p.current.Token {
			return false
		}
	}
	return p.accountedFor(name) && r.Saved == p.record.Edition() && r.Abandoned != p.op.ID
}

func (p *planner) awaitStop(running []cluster.Name) *Step {
	if p.stuck() > patience {
		return p.giveUp(cluster.Aborted, "%s did not report a stop", cluster.List(running))
	}
	return p.doing("waiting for %s to stop", cluster.List(running))
}

func (p *planner) orderFreeze() *Step {
	allHealthy := p.troubles(p.current) == "" && len(p.unknownMembers()) == 0 && p.current.Assignment(p.Self.Name) != nil
	if !allHealthy && p.op.Source.Lossless() {
		return p.awaitHealth()
	}
	freeze, stop := cluster.FreezeAll, p.members()
	step := p.doing("stopping %s", cluster.List(stop))
	if allHealthy {
		// Raft's leader stays, or the rest would spend the time before the gap on an election.
		others := p.followersFirst(without(stop, p.Self.Name))
		freeze, stop = cluster.FreezeBare, others[:len(stop)-cluster.Quorum(len(stop))]
		step = p.doing("leaving the old generation a bare quorum")
	}
	return p.swapping(step, func(r *cluster.Record) {
		r.Operation.Freeze = freeze
		for i, assigned := range r.Current.Assignments {
			r.Current.Assignments[i].ID = cmp.Or(assigned.ID, p.health(assigned.Name).ID)
		}
		for _, name := range stop {
			r.Current.Assignment(name).Stopped = true
		}
	})
}

func (p *planner) awaitAllStopped() *Step {
	if p.Work.Held.IsZero() {
		step := p.doing("stopping the old generation")
		step.Hold = true // the record has stopped the leader's member already, so this only starts timing the write gap
		return step
	}
	running := where(p.members(), func(name cluster.Name) bool { return !p.stopped(name) && !p.declaredGone(name) })
	if len(running) >= cluster.Quorum(len(p.current.Voters())) ||
		p.op.Source.Freshest && slices.ContainsFunc(running, p.accountedFor) {
		return p.awaitStop(running)
	}
	return p.awaitLogEnds()
}

func (p *planner) declaredGone(name cluster.Name) bool {
	return p.record.Pending != nil && slices.Contains(p.record.Pending.Gone, name) && !p.accountedFor(name)
}

// commit makes the standby generation the current one, in a single write of the record.
func (p *planner) commit() *Step {
	if p.kind().data == startsEmpty {
		if _, obstacle := p.obstacleToForming(); obstacle != "" {
			return p.giveUp(cluster.Aborted, "%s", obstacle)
		}
	}
	return cmp.Or(p.awaitStandby(), p.sendCommit())
}

// sendCommit notes on disk, before it sends it, that the commit may be on its way.
func (p *planner) sendCommit() *Step {
	step := p.advance(func(r *cluster.Record) {
		p.noteAbsentees(r)
		if r.Current != nil {
			p.retire(r)
		} else if p.op.Requested {
			inheritLineage(r, p.Inventory.Newest)
		}
		r.Current, r.Standby, r.Failed, r.Adopting = r.Standby, nil, nil, ""
		setStopped(r.Current, p.kind().data == startsEmpty) // a first generation waits until the marker is stored
		if p.kind().toPrevious {
			r.Goal.Overruled, r.Goal.Version = r.Goal.Version, r.Operation.To
			if p.Desired.Key != r.Goal.Overruled || p.Desired.Key == r.Goal.Version {
				r.Goal.Overruled = cluster.Version{}
			}
		}
		forgetUnassigned(r)
	})
	step.Reason = p.doing("committing generation %d", p.op.Generation).Reason
	if !p.Local.MayCommit {
		noted := p.Local
		noted.MayCommit, step.Save = true, &noted
	}
	return step
}

// inheritLineage has a record's first generation take the place of the newest backup's cluster, and of those before it.
// That backup is of this very cluster if the record is an older copy, from before it had formed.
func inheritLineage(r *cluster.Record, newest *cluster.Backup) {
	switch {
	case newest == nil:
	case newest.UID == r.UID:
		r.Lineage = newest.Lineage
	default:
		r.Replaces, r.Lineage = newest.UID, newest.Lineage.With(newest.UID)
	}
}

// retire makes the current generation the previous one, and has its last state saved if that is still to do.
func (p *planner) retire(r *cluster.Record) {
	version, _ := p.current.Versions()
	saved := p.op.Source.Final || p.op.Source.Freshest
	r.Previous = &cluster.Previous{
		ID: p.current.ID, Token: p.current.Token, Version: version, API: p.api(), Ended: p.Now, Backup: p.op.Backup, Final: saved,
	}
	r.Previous.RolledBack, r.Previous.Voters = p.kind().toPrevious, p.current.Voters()
	if b := p.Work.LastBackup; r.Previous.Backup == "" && b != nil && b.Generation == p.current.ID && b.UID == r.UID {
		r.Previous.Backup, r.Previous.Final = b.Name, false
	}
	if saved {
		setSnapshotOrder(r, nil)
	} else {
		setSnapshotOrder(r, p.lastStateOrder())
	}
}
