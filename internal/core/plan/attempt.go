package plan

import (
	"cmp"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The stages in this file and in freeze.go make a new generation: prepare it beside the old, verify it, commit once.

// guardAttempt ends an attempt that must not go on, whatever its stage, or sends again a commit that may be on its way.
func (p *planner) guardAttempt() *Step {
	if p.record.Attempt() == nil {
		return nil
	}
	frozen := p.record.Frozen()
	gone := where(p.op.Members, func(name cluster.Name) bool {
		return !p.present(name) && p.since(cmp.Or(p.Timers.LastSeen.Get(name), p.Timers.Moved)) > patience/2
	})
	ahead := where(p.op.Members, p.hasLostCommit)
	switch {
	case p.Local.MayCommit:
		// An unchanged record is no answer, since that write may still land. Only a write that is accepted is.
		return p.sendCommit()
	case p.Local.Abandoned == p.op.ID:
		return p.giveUp(cmp.Or(p.Work.Verdict.Result, cluster.Aborted), "%s", cmp.Or(p.Work.Verdict.Reason, "its leader gave it up"))
	case frozen && cmp.Or(p.Work.SwapProblem, p.Stored.Problem) != "":
		return p.giveUp(cluster.Aborted, "%s", cmp.Or(p.Work.SwapProblem, p.Stored.Problem))
	case p.rewound() != "" && p.kind().data == keepsWrites: // its commit would give up the writes that the members lack
		return p.giveUp(cluster.Aborted, "%s", p.rewoundProblem())
	case len(gone) > 0:
		return p.giveUp(cluster.Aborted, "%s unreachable", verb(gone, "is", "are"))
	case len(ahead) > 0 && p.stuck() > patience:
		return p.giveUp(cluster.Aborted, "%s saved the commit of an earlier try, which the store has lost", verb(ahead, "has", "have"))
	case !frozen && !p.op.Requested && p.kind().forDesiredVersion() && p.record.Goal.Version != p.op.To:
		return p.giveUp(cluster.Aborted, "the desired version changed to %s", p.record.Goal.Version)
	case p.stuck() > 2*longPatience:
		return p.giveUp(cluster.Aborted, "it made no progress for %s", 2*longPatience)
	}
	return nil
}

func (p *planner) stageBackup() *Step {
	// An operation that goes back in time must work even if the present cannot be backed up.
	optional := p.op.Requested && !p.op.Source.Lossless()
	if p.op.Generation == 0 && p.record.Goal.Version != p.op.To { // between two hops is a safe place to change course
		step := p.doing("stopping here, since the desired version changed to %s", p.record.Goal.Version)
		return p.swapping(step, func(r *cluster.Record) {
			r.Operation.To, _ = r.Current.Versions()
			p.end(r, cluster.Done, "the desired version changed on the way")
		})
	}
	if optional && p.skipsBackup() {
		return p.advance(nil) // the present is saved after the commit, where it is no part of the floor
	}
	if step := p.awaitFloor(); step != nil {
		return step
	}
	if optional && p.diverged(p.Self.Name) {
		return p.advance(nil) // the store refuses a backup of this member; another's data is saved after the commit
	}
	if _, begun := p.Work.Stage[cluster.JobBackup]; !begun && !p.serves(p.Self.Name) {
		if optional {
			return p.advance(nil) // the present cannot be read now; its data directories stay
		}
		return p.awaitHealth()
	}
	run := p.Work.Stage[cluster.JobBackup]
	if optional && !run.Ended.IsZero() && (run.Damaged || run.Problem != "" && !p.serves(p.Self.Name)) {
		return p.advance(nil) // the damage may be why a restore was asked for, and the files stay
	}
	if step := p.once(cluster.JobBackup, p.working()); step != nil {
		return step
	}
	// The backup has shown exactly what the v2 keyspace holds. Preflight went by an older survey, so it is repeated.
	if !optional {
		fresh := p.propose(p.op.To, p.op.Requested)
		if len(fresh.Blockers) > 0 {
			return p.giveUp(cluster.Aborted, "%s", fresh.Blockers[0].Text)
		}
		if p.op.Source.Move == cluster.MoveAll && p.op.Requested && p.survey().Keys == 0 {
			return p.giveUp(cluster.Failed, nothingToMove)
		}
		if p.op.At == 0 && (fresh.Operation.Kind != p.op.Kind || fresh.Operation.Source != p.op.Source) {
			return p.giveUp(cluster.Aborted, "the backup shows that the data needs another way")
		}
		if p.op.Generation == 0 && p.authOn() &&
			(fresh.Operation.Source.Final || !sameNextHop(fresh.Operation.Stages, p.op.Stages[p.op.At:])) {
			return p.giveUp(cluster.Aborted, "authentication is on, which needs another way")
		}
	}
	return p.advance(func(r *cluster.Record) {
		r.Operation.Backup = run.Backup.Name
		if s := run.Survey; s != nil && r.Attempt() == nil {
			r.Current.ServesV2 = s.Keys > 0 || len(s.Kept) > 0
		}
	})
}

func sameNextHop(a, b []cluster.Stage) bool { return a[0].Version.SameMinor(b[0].Version) }

func (p *planner) stageBase() *Step {
	if step := p.once(cluster.JobBase, p.working()); step != nil {
		return step
	}
	base := p.Work.Stage[cluster.JobBase].Base
	for _, name := range p.op.Members {
		if !p.present(name) { // its assignment is made from its report
			return p.doing("waiting for %s", name)
		}
		if problem := p.roomProblem(name, 2*base.Bytes); problem != "" {
			return p.giveUp(cluster.Failed, "%s", problem)
		}
	}
	return p.advance(func(r *cluster.Record) {
		r.Mark = base.Revision
		p.assignStandby(r, base)
	})
}

// assignStandby assigns the new generation. Without a base it is a first one, whose data directories are made
// now, and which starts on the real ports once it is committed.
func (p *planner) assignStandby(r *cluster.Record, base *cluster.Base) {
	g := &cluster.Generation{
		ID: r.Operation.Generation, Token: NewToken(r), Began: r.Operation.To, Base: base, ServesV2: base != nil && base.ServesV2,
	}
	r.Schemes = cmp.Or(r.Schemes, p.Self.Schemes)
	for _, name := range r.Operation.Members {
		if old := r.Current.Assignment(name); old != nil && !p.accountedFor(name) {
			old.LastAt = cmp.Or(old.LastAt, r.Nodes[name].Address)
		}
		r.Nodes[name] = p.report(name).Node
		assigned := cluster.Assignment{Name: name, Setup: cluster.Setup{Version: r.Operation.To, Standby: base != nil}}
		assigned.Flags, assigned.TLS = p.flagsForNewMember(), r.TLS.ForMember()
		assigned.V2 = steadyV2(g, assigned.Setup)
		assigned.Stopped = base == nil || slices.Contains(r.Operation.Stages[r.Operation.At:], cluster.Stage{Kind: cluster.StageStop})
		assigned.PeerURL = r.Nodes[name].URL(r.Schemes.PeerScheme(assigned.Setup), r.Nodes[name].Ports(assigned.Standby).Peer)
		g.Assignments = append(g.Assignments, assigned)
	}
	r.Standby = g
}

// onStandbyPorts reports whether the current generation has not yet settled, and so is in a new one's way.
func (p *planner) onStandbyPorts() bool {
	return len(p.current.Names(func(s cluster.Assignment) bool {
		return s.Standby || p.instance(s.Name).Up && p.instance(s.Name).Setup.Standby
	})) > 0
}

// stageStandby starts the new generation on the standby ports, so that a version that cannot
// start fails before clients notice.
func (p *planner) stageStandby() *Step {
	for _, name := range p.op.Members {
		switch u := p.instanceIn(p.standby, name); {
		case u.Failures >= mostFailures:
			return p.giveUp(cluster.Failed, "etcd %s does not start on %s: %s", p.op.To, name, u.Exit.Reason)
		case u.Health.Denied:
			return p.giveUp(cluster.Failed, "%s", deniedProblem)
		case p.op.Source.Final && u.Content == cluster.Absent && u.Exit.Reason != "" && p.cutOff(name) && p.stuck() > patience:
			// The old generation has stopped already, and must not wait for the store: safety rule 5.
			return p.giveUp(cluster.Aborted, "%s cannot reach the store or the other agents", name)
		}
	}
	return p.orAdvance(p.awaitStandby())
}

// cutOff reports whether an agent says that it lacks the store, or a majority of the others.
func (p *planner) cutOff(name cluster.Name) bool { return p.present(name) && !p.report(name).Candidate }

// awaitStandby returns nil when the new generation has been seen to work on every member.
func (p *planner) awaitStandby() *Step {
	unverified := where(p.op.Members, func(name cluster.Name) bool {
		u := p.instanceIn(p.standby, name)
		if p.standby.Base == nil {
			return u.Content != cluster.Data
		}
		return p.troubleIn(p.standby, name) != "" || max(u.Health.Revision, u.Health.V2Index) < p.standby.Base.Revision
	})
	switch {
	case len(unverified) == 0:
		return nil
	case p.op.Stage().Kind == cluster.StageStandby && p.stuck() > patience && p.standby.Base != nil:
		return p.doing("waiting for the new generation on %s", cmp.Or(p.troubles(p.standby), cluster.List(unverified)))
	case p.op.Stage().Kind == cluster.StageStandby:
		return p.working()
	case p.stuck() > patience || p.record.Frozen():
		return p.giveUp(cluster.Aborted, "the new generation is no longer healthy on %s", cluster.List(unverified))
	}
	return p.doing("waiting for the new generation on %s", cluster.List(unverified))
}

func (p *planner) stageCatchUp() *Step {
	return p.orAdvance(p.once(cluster.JobCatchUp, p.working()))
}

// startOnceMarked lets a first generation start only when the store has its marker. Were the record lost
// before that, nothing would keep other masters from forming a second cluster beside one that has taken writes.
func (p *planner) startOnceMarked() *Step {
	waiting := p.current.Names(func(s cluster.Assignment) bool { return s.Stopped })
	switch {
	case len(waiting) == 0 || p.record.Attempt() != nil:
		return nil
	case !p.Inventory.Marker:
		return say(cluster.CodeOperationRunning, cluster.Forming, "noting in the store that a cluster was created here")
	}
	return p.swapping(say(cluster.CodeOperationRunning, cluster.Forming, "starting the members"), func(r *cluster.Record) {
		setStopped(r.Current, false)
	})
}

// stageOpen cannot be skipped or given up: the commit stands, and only the members can act on it.
func (p *planner) stageOpen() *Step {
	open := where(p.members(), func(name cluster.Name) bool {
		u := p.instance(name)
		return p.serves(name) && (u.Forwarding || !u.Setup.Standby)
	})
	switch {
	case len(open) >= cluster.Quorum(len(p.members())):
		return p.advance(func(r *cluster.Record) {
			r.Current.Open = true
			if !p.Work.Held.IsZero() {
				r.Operation.WriteGapMs = max(1, p.since(p.Work.Held).Milliseconds())
			}
		})
	case p.stuck() > patience && !p.hasQuorum():
		return p.down()
	case p.stuck() > patience && p.opened():
		return p.advance(func(r *cluster.Record) { r.Current.Open = true })
	case p.stuck() > patience && len(p.mayResumeOld(p.record)) > 0:
		return say(cluster.CodeCommitUndecided, cluster.Down, "%s: generation %d stays closed to clients, since %s have not saved "+
			"its commit, and are a quorum of the old one: start their agents; or make sure that they are off, "+
			"and start blank masters with their names",
			p.op.Why, p.current.ID, cluster.List(p.mayResumeOld(p.record)))
	}
	return p.working()
}

// stageFinish backs up the new generation, unless its first backup is verified, and the journal has what came after.
// It never fails: that generation serves whether or not it has a backup yet.
func (p *planner) stageFinish() *Step {
	_, begun := p.Work.Stage[cluster.JobBackup]
	backedUp := p.hasOwnBackup() && p.Work.LastBackup.Verified && p.Work.LastBackup.Flaw == ""
	switch {
	case !begun && backedUp && p.record.Goal.Settings.JournalInterval > 0:
	case !begun && (!p.serves(p.Self.Name) || p.belowFloor()):
		if p.stuck() < patience {
			return p.working()
		}
	default:
		if _, step := p.job(cluster.JobBackup, p.working()); step != nil {
			return step
		}
	}
	if p.savingLastState() && p.stuck() < longPatience {
		return p.doing("saving the old generation's last state")
	}
	return p.advance(func(r *cluster.Record) {
		if b := p.Work.Stage[cluster.JobBackup].Backup; backedUp || b != nil && b.Verified {
			r.LastVerified = r.Current.ID
		}
	})
}
