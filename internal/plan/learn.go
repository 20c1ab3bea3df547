package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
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
func Learn(v cluster.View, offered *cluster.Record) *cluster.Local {
	next := v.Local
	if mine := next.Record.Edition(); offered != nil && supersedes(offered.Edition(), mine, v.Stored) && !alien(v.Self, offered.Edition()) {
		if mine.UID != "" && mine.UID != offered.UID {
			next.Void, next.Attempt, next.Abandoned = mine.UID, 0, 0
		}
		// Whatever this record says, the one that a commit would have replaced is gone.
		if next.Record, next.MayCommit = offered, false; offered.Attempt() == nil {
			next.Attempt = 0 // or a restart would report as abandoned what may have been committed
		}
	}
	if attempt := next.Record.Attempt(); attempt != nil {
		if next.Record.Leader.Boot == v.Self.Boot {
			next.Attempt = attempt.ID
		}
		if slices.ContainsFunc(v.Peers, func(r cluster.Report) bool { return r.Saved.UID == next.Record.UID && r.Abandoned == attempt.ID }) {
			next.Abandoned = attempt.ID
		}
	}
	if next == v.Local {
		return nil
	}
	return &next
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
