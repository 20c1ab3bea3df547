package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// stageOfflineSnapshot has the member with the longest log turn it into a backup.
func (p *planner) stageOfflineSnapshot() *Step {
	order := p.record.OfflineSnapshot
	if p.record.SettingsUnknown {
		return p.giveUp(cluster.Aborted, "%s", settingsNotFollowed)
	}
	if order == nil || order.Generation != p.record.Edition().Committed {
		return p.orderSnapshot()
	}
	switch donor := p.report(order.Donor); {
	case !p.present(order.Donor):
		return p.giveUp(cluster.Aborted, "%s is unreachable", order.Donor)
	case donor.Snapshotted != order.Backup:
		return p.working()
	case donor.SnapshotProblem != "" && donor.SnapshotTransient:
		return p.giveUp(cluster.Aborted, "%s", donor.SnapshotProblem)
	case donor.SnapshotProblem != "" && (p.op.Source.Lossless() || donor.SnapshotRewound):
		return p.giveUp(cluster.Failed, "%s", donor.SnapshotProblem)
	case donor.SnapshotDamaged, donor.SnapshotProblem != "" && p.instance(order.Donor).Crashes >= mostFailures:
		return p.swapping(p.doing("going on without the data on %s: %s", order.Donor, donor.SnapshotProblem), func(r *cluster.Record) {
			r.OfflineSnapshot, r.Operation.Damaged = nil, append(slices.Clone(r.Operation.Damaged), order.Donor)
		})
	case donor.SnapshotProblem != "":
		// Going on without it would throw away the freshest data unasked.
		return p.giveUp(cluster.Failed, `the data on %s cannot be saved (%s): fix that, or use "etcd-pilot restore"`,
			order.Donor, donor.SnapshotProblem)
	}
	return p.advance(func(r *cluster.Record) { r.OfflineSnapshot, r.Operation.Backup = nil, order.Backup })
}

func (p *planner) orderSnapshot() *Step {
	if !p.op.Source.Freshest {
		return p.swapping(p.working(), func(r *cluster.Record) { setSnapshotOrder(r, p.snapshotBy(p.Self.Name)) })
	}
	unreadable := where(p.members(), func(name cluster.Name) bool { return p.instance(name).Content == cluster.Unreadable })
	donors, unread, consented := p.donors(), p.unreadLogs(), p.kind().data == goesBack
	// Going on without a member that may be whole would throw away the freshest data unasked.
	const wayOut = `correct that and ask again, or stop the agent there to go on without its data`
	switch {
	case consented && len(unreadable) > 0:
		return p.giveUp(cluster.Failed, "the data directory on %s cannot be read: %s", cluster.List(unreadable), wayOut)
	case len(unread) > 0 && p.stuck() > longPatience:
		return p.giveUp(cluster.Failed, "the log on %s cannot be read, and the agent's own log says why: %s",
			cluster.List(unread), wayOut)
	case len(unread) > 0 && p.stuck() > patience:
		return p.doing("finding the survivor with the longest log: waiting for %s", cluster.List(unread))
	case len(unread) > 0:
		return p.doing("finding the survivor with the longest log")
	case !consented && !p.holdEveryCommit(donors):
		return p.giveUp(cluster.Failed, "too few of the members' logs can be read to be sure of every write")
	case !consented && p.mayDiffer():
		return p.giveUp(cluster.Failed, "the members' data may differ, and this would copy one member's to all")
	}
	noteDoubts := func(r *cluster.Record) {
		r.Operation.Damaged = where(p.members(), func(name cluster.Name) bool {
			return p.holdsData(name) && !slices.Contains(donors, name)
		})
		if len(donors) > 0 && p.mayDiffer() {
			r.Operation.Says = fmt.Sprintf("the members' data differed, and no majority showed that %s had it right: check it", donors[0])
		}
	}
	if len(donors) == 0 {
		return p.advance(noteDoubts)
	}
	return p.swapping(p.working(), func(r *cluster.Record) {
		noteDoubts(r)
		setSnapshotOrder(r, p.snapshotBy(donors[0]))
	})
}

// mayDiffer is [planner.undecided] for members that have stopped, and so also goes by their exit messages.
func (p *planner) mayDiffer() bool {
	if slices.ContainsFunc(p.members(), p.diverged) {
		return p.split() // otherwise it is known which one the messages were about
	}
	return p.undecided() || slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.instance(name).Exit.Differs })
}

// unreadLogs returns the members with data that have yet to report where their log ends.
func (p *planner) unreadLogs() []cluster.Name {
	return where(p.members(), func(name cluster.Name) bool { return p.holdsData(name) && p.instance(name).LogEnd == nil })
}

// donors returns the members whose data may be saved, the longest log first. Those whose log has not been read come last.
func (p *planner) donors() []cluster.Name {
	names := where(p.members(), func(name cluster.Name) bool {
		end := p.instance(name).LogEnd
		return p.holdsData(name) && p.readable(name) && (end == nil || *end != cluster.LogEnd{}) && !slices.Contains(p.op.Damaged, name)
	})
	end := func(name cluster.Name) cluster.LogEnd { return *cmp.Or(p.instance(name).LogEnd, &cluster.LogEnd{}) }
	slices.SortStableFunc(names, func(a, b cluster.Name) int { return end(b).Compare(end(a)) })
	return names
}

// holdEveryCommit reports whether the logs of a majority have been read among some members.
// The longest then has every write.
func (p *planner) holdEveryCommit(names []cluster.Name) bool {
	read := where(names, func(name cluster.Name) bool { return p.instance(name).LogEnd != nil })
	return len(read) >= cluster.Quorum(len(p.members()))
}

// readable reports whether there is no sign of damage in a member's files. Crashes are no reason, since it may have
// served since, and the snapshot reads all of the data.
func (p *planner) readable(name cluster.Name) bool {
	return !p.instance(name).Exit.Damaged && !p.diverged(name)
}

// awaitLogEnds gives the members a moment to say who has the last state, if the freeze has not made that the leader.
// A longer wait would add to the write gap, for writes that the operator has given up.
func (p *planner) awaitLogEnds() *Step {
	if p.op.Source.Freshest || len(p.unreadLogs()) == 0 || p.since(p.Work.Held) > patience/2 {
		return nil
	}
	return p.doing("finding the member with the longest log")
}

// lastStateOrder returns the order to save the generation that a commit ends, or nil if no member can.
func (p *planner) lastStateOrder() *cluster.OfflineSnapshot {
	donors := p.donors()
	switch {
	case p.op.Freeze == cluster.FreezeBare && slices.Contains(donors, p.Self.Name):
		return p.snapshotBy(p.Self.Name)
	case len(donors) == 0:
		return nil
	case p.op.Freeze == cluster.FreezeBare:
		// Those that stayed in the bare quorum have every write too.
		stayed := where(donors, func(name cluster.Name) bool { return !p.current.Assignment(name).Stopped })
		if len(stayed) > 0 {
			return p.snapshotBy(stayed[0])
		}
	}
	order := p.snapshotBy(donors[0])
	order.Partial = !p.holdEveryCommit(donors)
	return order
}

func (p *planner) snapshotBy(donor cluster.Name) *cluster.OfflineSnapshot {
	assigned := *p.current.Assignment(donor)
	return &cluster.OfflineSnapshot{
		Donor: donor, Member: assigned.ID, Dir: p.current.Dir(assigned), Generation: p.current.ID, Version: assigned.Version,
		Backup: cluster.NewBackupName(p.Now, 0), At: p.Now, Apart: p.current.Rewound != "",
	}
}

// setSnapshotOrder gives an order, which may be nil, and keeps any that is still open for an earlier generation.
func setSnapshotOrder(r *cluster.Record, order *cluster.OfflineSnapshot) {
	const mostUnsaved = 10
	if open := r.OfflineSnapshot; open != nil && open.Generation != r.Edition().Committed {
		r.Unsaved = append(slices.Clone(r.Unsaved[max(0, len(r.Unsaved)+1-mostUnsaved):]), *open)
	}
	r.OfflineSnapshot = order
}

// snapshotOrders returns all that are open, the latest first.
func (p *planner) snapshotOrders() []cluster.OfflineSnapshot {
	if p.record.OfflineSnapshot == nil {
		return p.record.Unsaved
	}
	return append([]cluster.OfflineSnapshot{*p.record.OfflineSnapshot}, p.record.Unsaved...)
}

// savingLastState reports whether a reachable member is still taking the offline snapshot that the record orders.
func (p *planner) savingLastState() bool {
	s := p.record.OfflineSnapshot
	return s != nil && p.present(s.Donor) && p.report(s.Donor).Snapshotted != s.Backup && !p.record.SettingsUnknown
}

// noteSnapshot closes an order for a generation that has ended, once its donor has done what it can.
func (p *planner) noteSnapshot() *Step {
	for _, s := range p.snapshotOrders() {
		if s.Generation == p.record.Edition().Committed || !p.present(s.Donor) {
			continue
		}
		var step *Step
		donor := p.report(s.Donor)
		saved := donor.Snapshotted == s.Backup && donor.SnapshotProblem == ""
		switch {
		case saved && s.Partial:
			step = p.noting("what %s held of generation %d is in backup %s", s.Donor, s.Generation, s.Backup)
		case saved:
			step = p.noting("the last state of generation %d is in backup %s", s.Generation, s.Backup)
		case donor.Snapshotted == s.Backup && donor.SnapshotDamaged:
			step = p.noting("the last state of generation %d is damaged, and stays in data/%s on %s", s.Generation, s.Dir, s.Donor)
		case donor.Instances.Get(s.Dir).Content == cluster.Absent:
			step = p.noting("the last state of generation %d has gone from %s", s.Generation, s.Donor)
		default:
			continue
		}
		return p.swapping(step, func(r *cluster.Record) {
			closed := func(o cluster.OfflineSnapshot) bool { return o.Generation == s.Generation }
			r.Unsaved = slices.DeleteFunc(slices.Clone(r.Unsaved), closed)
			if r.OfflineSnapshot != nil && closed(*r.OfflineSnapshot) {
				r.OfflineSnapshot = nil
			}
			if saved && r.Previous != nil && r.Previous.ID == s.Generation {
				r.Previous.Backup, r.Previous.Final, r.Previous.Partial = s.Backup, !s.Partial, s.Partial
			}
		})
	}
	return nil
}
