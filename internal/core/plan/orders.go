package plan

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file says what exactly a job or an action is to do, so that no host has to decide it.

// BackupCheck says what a job does with the backup that it has taken.
type BackupCheck int

const (
	// Verify reads it back from the store and opens it.
	Verify BackupCheck = iota
	// Rehearse also tries it as the operation's base, so that what cannot be converted is found before anything stops.
	Rehearse
	// VerifyLater leaves it to the leader's routine work, so that the operation need not wait.
	VerifyLater
)

// DescribeBackup returns the backup that a job is to take, without its name and version.
func DescribeBackup(v cluster.View, j Job) (b cluster.Backup, check BackupCheck) {
	p := newPlanner(&v)
	b.Origin, b.Lineage, b.Mark, b.Why = p.origin(), p.record.Lineage, p.record.Mark, "routine"
	switch last := v.Work.LastBackup; {
	case j.Stage.Kind == cluster.StageFinish:
		b.Why = "after " + p.op.Why
	case j.Stage.Kind != "":
		b.Why, check = "before "+p.op.Why, checkBefore(*p.op)
	case len(v.Work.Asked) > 0:
		b.Why = "asked for"
	case p.op != nil && p.op.Stage().Kind == cluster.StageSettle:
		b.Why = "first of its generation"
	case last != nil && last.Time.Before(v.Work.JournalBroke):
		b.Why = AfterBreak
	}
	return b, check
}

// checkBefore follows safety rule 6. An undelete that overwrites nothing destroys nothing.
func checkBefore(op cluster.Operation) BackupCheck {
	switch {
	case op.Source.Final:
		return Rehearse
	case kindOf(op.Kind).data == putsKeysBack && !op.Undelete.Overwrite:
		return VerifyLater
	}
	return Verify
}

// SnapshotOrder says how a stopped member's data becomes a backup.
type SnapshotOrder struct {
	Backup cluster.Backup
	// CheckFloor refuses data that lacks something that the store holds of its generation.
	CheckFloor bool
	// Continued is true if the journal may go on from this data.
	Continued bool
}

// DescribeSnapshot returns the order for an offline snapshot.
func DescribeSnapshot(r *cluster.Record, s cluster.OfflineSnapshot) SnapshotOrder {
	order := SnapshotOrder{Backup: cluster.Backup{Name: s.Backup, Version: s.Version, Time: s.At.UTC(), Mark: r.Mark}}
	if s.Apart {
		order.Backup.Why = fmt.Sprintf("what %s held of generation %d, apart from its history", s.Donor, s.Generation)
		return order
	}
	order.Backup.Origin, order.Backup.TakenFrom = cluster.Origin{UID: r.UID, Generation: s.Generation}, s.Member
	order.Backup.Lineage, order.Backup.Why = r.Lineage, fmt.Sprintf("the last state of generation %d", s.Generation)
	if op := r.Attempt(); op != nil {
		// A regroup has nobody's consent to lose anything, and so must not go on from old disks.
		order.CheckFloor = op.Source.Freshest && !GoesBack(op.Kind)
		order.Continued = op.Source.Freshest && GoesBack(op.Kind)
	}
	return order
}

// BaseKind says where a new generation's first state comes from.
type BaseKind string

// The kinds.
const (
	// FromLive is the leader's own member, whose log is followed from then on.
	FromLive BaseKind = "live"
	// FromFreshest is whichever backup and journal replay furthest, the named backup among them.
	FromFreshest BaseKind = "freshest"
	// FromTime is the state at the time that the operation names.
	FromTime BaseKind = "time"
	// FromBackup is the named backup. FromChoice is one that the operator chose, who can be offered others.
	FromBackup BaseKind = "backup"
	FromChoice BaseKind = "choice"
)

// BaseSource returns where an operation's base comes from, and the backup that this involves.
func BaseSource(op *cluster.Operation) (BaseKind, cluster.BackupName) {
	switch {
	case op.Source.Live:
		return FromLive, ""
	case op.Source.Freshest && GoesBack(op.Kind): // a regroup may lose nothing, and so takes only the longest log
		return FromFreshest, op.Backup
	case !op.Source.Time.IsZero():
		return FromTime, ""
	case ChoosesBackup(op.Kind):
		return FromChoice, op.Source.Backup
	}
	return FromBackup, cmp.Or(op.Source.Backup, op.Backup)
}

// BaseIsSpent reports whether no generation will be bootstrapped from a base any more, while no operation is under way.
func BaseIsSpent(r *cluster.Record, token cluster.Token) bool {
	id, ours := cluster.Dir(token).Generation(r.UID)
	return !ours || id <= r.LastGeneration
}

// KnownAgents returns where the agents gossip that are on record or reachable.
func KnownAgents(v cluster.View) []netip.AddrPort {
	agents := []netip.AddrPort{v.Self.At(v.Self.Gossip)}
	for _, node := range v.Local.Record.Nodes {
		agents = append(agents, node.At(node.Gossip))
	}
	for _, peer := range v.Peers {
		agents = append(agents, peer.At(peer.Gossip))
	}
	return agents
}

// Hash is one member's answer in a comparison.
type Hash struct {
	Member cluster.MemberID
	// Sum covers its history from Compacted up to Revision.
	Sum                 uint32
	Compacted, Revision int64
	// Behind is true for a member that has caught up with raft, and yet has not reached the revision.
	Behind bool
}

// Judge says what the hashes of the members in a view show: that they agree, or what a majority of the voters holds.
// In the second case, those at the indexes in differing must hand raft's leadership to the member sound, since
// a member that joins is sent the data of raft's leader.
func Judge(v cluster.View, all []Hash) (result cluster.JobResult, differing []int, sound cluster.MemberID) {
	_, majority := Compared(v)
	agreeing := 0
	for _, h := range all {
		var other []int
		for i, o := range all {
			switch {
			case !h.Behind && !o.Behind && (h.Compacted != o.Compacted || h.Revision != o.Revision):
				return result, nil, 0 // a compaction came between, and there is a next time
			case h.Sum != o.Sum || h.Behind != o.Behind:
				other = append(other, i)
			}
		}
		if same := len(all) - len(other); same > agreeing && !h.Behind {
			agreeing, differing, sound = same, other, h.Member
		}
	}
	switch {
	case agreeing == 0 || len(all) < majority:
	case len(differing) == 0:
		result.Agreed = true
	case agreeing < majority:
		result.Split = true
		result.Problem = `their hashes differ, and no majority has the same: compare "etcdctl endpoint hashkv" on each`
	default:
		result.Diverged = all[differing[0]].Member
		return result, differing, sound
	}
	return result, nil, 0
}

// CompactTo returns the revision up to which a compaction removes history.
func CompactTo(v cluster.View) int64 {
	p := newPlanner(&v)
	return max(1, p.health(v.Self.Name).Revision-p.record.Goal.Settings.KeepRevisions)
}
