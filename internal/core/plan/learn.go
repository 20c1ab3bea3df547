package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Wake returns the local state that a starting agent works from. A restart ends its attempt for
// good, unless the commit may be on its way.
func Wake(saved cluster.Local) cluster.Local {
	if !saved.MayCommit {
		saved.Abandoned = max(saved.Abandoned, saved.Attempt)
	}
	return saved
}

// Learn returns the local state that follows from a record that the store has accepted, which
// may be nil, and from what the peers have abandoned. It returns nil if nothing changes.
func Learn(v *cluster.View, offered *cluster.Record) *cluster.Local {
	next := v.Local
	if offered != nil && (offered.Edition() != next.Record.Edition() || forked(offered, next.Record, v.Stored)) {
		next = newPlanner(v).consider(offered)
	}
	if next.FrozenIn != 0 && next.Record == v.Local.Record && newPlanner(v).quorumHasLeftFreeze() {
		next.FrozenIn = 0
	}
	if s := next.Rescue; s != nil && next.Rescued.IsZero() && v.Self.Snapshotted == s.Backup && v.Self.SnapshotProblem == "" {
		next.Rescued = v.Now
	}
	if attempt := next.Record.Attempt(); attempt != nil {
		if next.Record.Leader.Boot == v.Self.Boot {
			next.Attempt = attempt.ID
		}
		if slices.ContainsFunc(v.Peers, func(r *cluster.Report) bool { return r.Saved.UID == next.Record.UID && r.Abandoned == attempt.ID }) {
			next.Abandoned = attempt.ID
		}
	}
	if next == v.Local {
		return nil
	}
	return new(next)
}

// forked reports whether the store has another record of the same edition as this agent's. That happens if the store goes
// back by one write whose success the leader had not saved, so that it writes that edition again.
func forked(offered, mine *cluster.Record, stored cluster.Stored) bool {
	return mine != nil && offered == stored.Record && offered.Edition() == mine.Edition() && offered.Write != mine.Write
}

// consider returns the local state with a record taken, refused or passed over.
func (p *planner) consider(offered *cluster.Record) cluster.Local {
	next, mine := p.Local, p.record.Edition()
	switch {
	case forked(offered, p.record, p.Stored), p.strayedFrom(offered), p.givesWayTo(offered), p.givesUpCommit(offered):
	case p.refusesCommit(offered):
		return next
	case p.leftTooSoon(offered):
		if next.Rescue != nil && next.Rescue.Dir.Token() == offered.Current.Token { // that generation has not ended after all
			next.Rescue, next.Rescued, next.Returns = nil, time.Time{}, next.Returns+1
		}
	case !p.succeeds(offered) && (!supersedes(offered.Edition(), mine, p.Stored) || adoptedAnother(&p.Self, offered.Edition())):
		return next
	case p.givesPlaceAway(offered):
		next.Contested = true
		return next
	}
	if rescue := p.rescueFor(offered); rescue != nil {
		next.Rescue, next.Rescued = rescue, time.Time{}
	}
	if mine.UID != offered.UID {
		next.Attempt, next.Abandoned = 0, 0
	}
	if mine.UID != offered.UID && mine.UID != "" && mine.Committed == 0 {
		next.Void = mine.UID
	}
	next.FrozenIn = p.staysFrozenIn(offered)
	// Whatever this record says, the one that a commit would have replaced is gone.
	next.Record, next.MayCommit, next.Contested = offered, false, false
	if attempt := offered.Attempt(); attempt == nil || attempt.ID != next.Attempt {
		next.Attempt = 0 // or a restart would report as abandoned what may have been committed
	}
	return next
}

// strayedFrom reports whether a record is the store's, while this agent has another cluster's and nothing to go with it:
// no data, and no member in reach. It took that one while the store held it for a time, and is still as good as blank.
func (p *planner) strayedFrom(offered *cluster.Record) bool {
	hasData := func(u cluster.Entry[cluster.Dir, cluster.Instance]) bool { return u.Value.Content != cluster.Absent }
	return offered == p.Stored.Record && foreign(p.Stored.Edition, p.record.Edition()) && p.Self.Adopted == nil &&
		!slices.ContainsFunc(p.Self.Instances, hasData) && !p.hasMemberInReach(p.record) && p.hasMemberInReach(offered)
}

// leftTooSoon reports whether a record is the store's, and of the cluster that this agent gave up for one that replaced
// it. An agent that starts may take that one's record before it hears that its fellow members refuse it. It goes back
// only to members that serve with a quorum, so that it never revives a cluster that has ended.
func (p *planner) leftTooSoon(offered *cluster.Record) bool {
	if offered != p.Stored.Record || !foreign(p.Stored.Edition, p.record.Edition()) || !p.record.Replaced(offered.UID) {
		return false
	}
	serves := func(r *cluster.Report) bool {
		assigned := offered.Current.Assignment(r.Name)
		return assigned != nil && r.Saved.UID == offered.UID && r.Instances.Get(offered.Current.Dir(*assigned)).Health.Serving
	}
	return p.ownInstance().Content == cluster.Absent && !p.hasMemberInReach(p.record) && slices.ContainsFunc(p.Peers, serves)
}

func supersedes(offered, mine cluster.Edition, stored cluster.Stored) bool {
	switch {
	case offered.UID == mine.UID:
		return offered.After(mine)
	case mine.Committed > 0:
		return false
	default:
		// An agent without a cluster takes the store's; failing that, that of members who have lost their record.
		return offered.UID == stored.Edition.UID || offered.Committed > 0 && stored.Read && stored.Edition.Committed == 0
	}
}
