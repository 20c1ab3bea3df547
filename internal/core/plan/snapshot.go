package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// stageOfflineSnapshot has the member with the longest log turn it into a backup.
func (p *planner) stageOfflineSnapshot() *Step {
	order := p.record.OfflineSnapshot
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
	case donor.SnapshotDamaged:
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
	donors := []cluster.Name{p.Self.Name}
	if p.op.Source.Freshest {
		donors = where(p.members(), p.holdsData)
		if slices.ContainsFunc(donors, func(name cluster.Name) bool { return p.instance(name).LogEnd == nil }) {
			return p.doing("finding the survivor with the longest log")
		}
		donors = where(donors, func(name cluster.Name) bool {
			return *p.instance(name).LogEnd != cluster.LogEnd{} && p.readable(name) && !slices.Contains(p.op.Damaged, name)
		})
		slices.SortStableFunc(donors, func(a, b cluster.Name) int { return p.instance(b).LogEnd.Compare(*p.instance(a).LogEnd) })
	}
	// To be sure of every write it needs a majority of the logs, since any majority holds every commit.
	if p.op.Source.Freshest && p.kind().data == keepsWrites && len(donors) < cluster.Quorum(len(p.members())) {
		return p.giveUp(cluster.Failed, "too few of the members' logs can be read to be sure of every write")
	}
	if len(donors) == 0 {
		return p.advance(func(r *cluster.Record) { r.Operation.Damaged = where(p.members(), p.holdsData) })
	}
	return p.swapping(p.working(), func(r *cluster.Record) { r.OfflineSnapshot = p.snapshotBy(donors[0]) })
}

// readable reports whether there is no sign of damage in a member's files.
func (p *planner) readable(name cluster.Name) bool {
	u := p.instance(name)
	return !u.Exit.Damaged && u.Crashes < mostFailures && !p.diverged(name)
}

func (p *planner) snapshotBy(donor cluster.Name) *cluster.OfflineSnapshot {
	assigned := *p.current.Assignment(donor)
	return &cluster.OfflineSnapshot{
		Donor: donor, Dir: p.current.Dir(assigned), Generation: p.current.ID, Version: assigned.Version,
		Backup: cluster.NewBackupName(p.Now, 0), At: p.Now, Apart: p.current.Rewound != "",
	}
}

// savingLastState reports whether a reachable member is still taking the offline snapshot that the record orders.
func (p *planner) savingLastState() bool {
	s := p.record.OfflineSnapshot
	return s != nil && p.present(s.Donor) && p.report(s.Donor).Snapshotted != s.Backup
}

// noteSnapshot records what became of the previous generation's last state.
func (p *planner) noteSnapshot() *Step {
	s := p.record.OfflineSnapshot
	if s == nil || s.Generation == p.record.Edition().Committed || !p.present(s.Donor) {
		return nil
	}
	switch donor := p.report(s.Donor); {
	case donor.Snapshotted == s.Backup && donor.SnapshotProblem == "":
		return p.swapping(p.noting("the last state of generation %d is in backup %s", s.Generation, s.Backup), func(r *cluster.Record) {
			r.OfflineSnapshot, r.Previous.Backup, r.Previous.Final = nil, s.Backup, true
		})
	case donor.Snapshotted == s.Backup && donor.SnapshotDamaged:
		step := p.noting("the last state of generation %d is damaged, and stays in data/%s on %s", s.Generation, s.Dir, s.Donor)
		return p.swapping(step, func(r *cluster.Record) { r.OfflineSnapshot = nil })
	case donor.Instances[s.Dir].Content == cluster.Absent:
		step := p.noting("the last state of generation %d has gone from %s", s.Generation, s.Donor)
		return p.swapping(step, func(r *cluster.Record) { r.OfflineSnapshot = nil })
	}
	return nil
}
