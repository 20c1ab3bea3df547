package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is safety rule 13 for the control files. When an older copy of the record turns up in the store, they may have
// come back with it. They are then doubted: the leader does not follow them until the operator accepts what they would change.

// doubtFor is how long the control files are doubted. A copy of a bucket can put the record back well before them.
const doubtFor = 10 * time.Minute

// noteEdits remembers what the control files are about to change.
func (p *planner) noteEdits(r *cluster.Record, next cluster.Goal) {
	if p.current == nil {
		return
	}
	if next.Members != r.Goal.Members {
		r.Edits.Members = cluster.GoalEdit[int]{At: p.Now, Seq: r.Seq, Was: r.Goal.Members}
	}
	if next.Version != r.Goal.Version {
		r.Edits.Version = cluster.GoalEdit[cluster.Version]{At: p.Now, Seq: r.Seq, Was: r.Goal.Version}
	}
	if !cluster.SameSettings(next.Settings, r.Goal.Settings) {
		r.Edits.Settings = cluster.GoalEdit[cluster.Settings]{At: p.Now, Seq: r.Seq, Was: r.Goal.Settings}
	}
}

// doubtControlFiles stops following them, since an older copy of the record has come back. Files of that copy that
// arrived before it were taken for the operator's edits. So an edit is undone if it has just led to what the copy has.
func (p *planner) doubtControlFiles(r *cluster.Record) {
	r.Goal.Doubted, r.Edits = p.Now, cluster.Edits{}
	old, edits := p.Stored.Record, p.record.Edits
	if old == nil {
		return
	}
	suspect := func(at time.Time, seq int64) bool {
		return p.since(at).Abs() < doubtFor && (old.UID != r.UID || old.Seq < seq)
	}
	if e := edits.Members; suspect(e.At, e.Seq) && e.Was > 0 && old.Goal.Members == r.Goal.Members {
		r.Goal.Members = e.Was
	}
	if e := edits.Version; suspect(e.At, e.Seq) && !e.Was.IsZero() && old.Goal.Version == r.Goal.Version && !p.stayedSince(e.At) {
		r.Goal.Version = e.Was
	}
	if e := edits.Settings; suspect(e.At, e.Seq) && cluster.SameSettings(old.Goal.Settings, r.Goal.Settings) {
		r.Goal.Settings = e.Was
	}
}

// stayedSince reports whether the cluster has been at the desired version since a time. An edit made then has only
// called a change off. It may have been the operator's, and undoing it would begin that change.
func (p *planner) stayedSince(t time.Time) bool {
	moved := func(o cluster.Outcome) bool {
		return (o.Result == cluster.Done || o.To == p.record.Goal.Version) && o.From != o.To && !o.To.IsZero() && !o.Ended.Before(t)
	}
	moving := p.op != nil && p.op.From != p.op.To && p.op.To == p.record.Goal.Version
	return p.atVersion(p.record.Goal.Version) && !moving && !slices.ContainsFunc(p.record.History, moved)
}

// retentionIsNew keeps backups from being deleted under settings that may yet turn out to be from an older copy.
// It holds pruning up by no more than one of its periods.
func (p *planner) retentionIsNew(pruneEvery time.Duration) bool {
	edit := p.record.Edits.Settings
	return p.since(edit.At).Abs() < min(doubtFor, pruneEvery) && edit.Was.Retention != p.record.Goal.Settings.Retention
}

// doubtedChanges lists what the control files would change, while they are not followed.
func (p *planner) doubtedChanges() (changes sentences) {
	now := p.record.Goal
	if now.Doubted.IsZero() || !p.Desired.Read {
		return nil
	}
	now.Doubted = time.Time{}
	then := now.With(p.Desired)
	changes.add(then.Members != now.Members,
		`%s in place of %d ("etcd-pilot set-members %[2]d" keeps that)`, cluster.Members(then.Members), now.Members)
	changes.add(then.Version != now.Version,
		`etcd %s in place of %s ("etcd-pilot set-version %[2]s" keeps that)`, then.Version, now.Version)
	changes.add(!cluster.SameSettings(then.Settings, now.Settings), "other settings (correct control/settings.yaml)")
	return changes
}

func (p *planner) endDoubt() *Step {
	doubted := p.record.Goal.Doubted
	if doubted.IsZero() || !p.Desired.Read || p.since(doubted).Abs() < doubtFor || len(p.doubtedChanges()) > 0 {
		return nil
	}
	return p.swapping(p.noting("the control files count again"), func(r *cluster.Record) { r.Goal.Doubted = time.Time{} })
}

// holdSizeIfDoubted keeps a cluster from being resized while it has the size that the doubted control files ask for.
// The edit that doubtControlFiles has undone may have been the operator's after all.
func (p *planner) holdSizeIfDoubted() *Step {
	switch {
	case p.record.Goal.Doubted.IsZero():
		return nil
	case !p.Desired.Read:
		return say(cluster.CodeReadingStore, p.phase(), "reading the control files")
	case p.Desired.Spec.Members != len(p.current.Assignments):
		return nil
	}
	return p.holdIfDoubted()
}

func (p *planner) holdIfDoubted() *Step {
	changes := p.doubtedChanges()
	if len(changes) == 0 {
		return nil
	}
	return say(cluster.CodeStoreRewound, cluster.Blocked,
		`an older copy of the store came back at %s, so its control files are not followed; they ask for %s: `+
			`if that is wanted, run "etcd-pilot accept"`, cluster.Stamp(p.record.Goal.Doubted), cluster.List(changes))
}
