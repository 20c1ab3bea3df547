package plan

import (
	"fmt"
	"reflect"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is safety rule 13: disks and control files can come back from an older copy.

// floorUnchecked is true until this leader has seen that its members hold all that the store has of their generation.
// Until then nothing is stored or pruned, and no operation of the leader's own begins.
func (p *planner) floorUnchecked() bool {
	newest, run := p.Inventory.Newest, p.Work.Upkeep[cluster.JobFloor]
	mayHaveBackups := newest != nil && (newest.UID != p.record.UID || newest.Generation == 0 || newest.Generation >= p.record.Edition().Committed)
	madeByThisLeader := p.current != nil && p.current.Token == cluster.NewToken(p.record.UID, p.current.ID, p.record.Term)
	return p.current != nil && mayHaveBackups && !madeByThisLeader && (run.Ended.IsZero() || run.Problem != "")
}

// checkingFloor keeps "ready" back for the moment that this takes.
func (p *planner) checkingFloor() bool { return p.floorUnchecked() && p.stuck() < patience }

// belowFloor reports whether the members may hold less than the store.
func (p *planner) belowFloor() bool {
	return p.floorUnchecked() || p.current != nil && (p.current.Rewound != "" || p.floorFinding() != "")
}

// floorFinding is what the check found, unless the operator has answered it.
func (p *planner) floorFinding() string {
	run := p.Work.Upkeep[cluster.JobFloor]
	if p.current == nil || p.Work.FloorNoted {
		return ""
	}
	return run.Rewound
}

func (p *planner) noteRewound() *Step {
	finding := p.floorFinding()
	if finding == "" || p.current.Rewound != "" {
		return nil
	}
	return p.swapping(p.noting("the members' disks are from an older copy"), func(r *cluster.Record) { r.Current.Rewound = finding })
}

func (p *planner) rewoundProblem() string {
	return fmt.Sprintf(`the members' disks are from an older copy (%s), so no backups are taken: `+
		`run "etcd-pilot recover" to go on from what the store holds, or "etcd-pilot accept" to give that up`, p.current.Rewound)
}

func (p *planner) holdIfRewound() *Step {
	switch {
	case p.current.Rewound != "":
		return say(cluster.CodeDisksRewound, cluster.Blocked, "%s", p.rewoundProblem())
	case p.checkingFloor() && p.troubles(p.current) == "":
		return say(cluster.CodeCheckingMembers, cluster.Working, "checking that the members hold all that the store does")
	}
	return nil
}

// doubtFor covers a copy of a bucket that puts the record back before the control files.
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
	if !reflect.DeepEqual(next.Settings, r.Goal.Settings) {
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
	if e := edits.Version; suspect(e.At, e.Seq) && !e.Was.IsZero() && old.Goal.Version == r.Goal.Version {
		r.Goal.Version = e.Was
	}
	if e := edits.Settings; suspect(e.At, e.Seq) && reflect.DeepEqual(old.Goal.Settings, r.Goal.Settings) {
		r.Goal.Settings = e.Was
	}
}

// retentionIsNew keeps backups from being deleted under settings that may yet turn out to be from an older copy.
// It holds pruning up by no more than one of its periods.
func (p *planner) retentionIsNew(pruneEvery time.Duration) bool {
	edit := p.record.Edits.Settings
	return p.since(edit.At).Abs() < min(doubtFor, pruneEvery) && edit.Was.Retention != p.record.Goal.Settings.Retention
}

// doubtedChanges lists what the control files would change, while they are not followed.
func (p *planner) doubtedChanges() (changes warnings) {
	now := p.record.Goal
	if now.Doubted.IsZero() || !p.Desired.Read {
		return nil
	}
	now.Doubted = time.Time{}
	then := now.With(p.Desired)
	changes.add(then.Members != now.Members, `%s in place of %d ("etcd-pilot set-members %[2]d" keeps that)`, cluster.Members(then.Members), now.Members)
	changes.add(then.Version != now.Version, `etcd %s in place of %s ("etcd-pilot set-version %[2]s" keeps that)`, then.Version, now.Version)
	changes.add(!reflect.DeepEqual(then.Settings, now.Settings), "other settings (correct control/settings.yaml)")
	return changes
}

func (p *planner) endDoubt() *Step {
	doubted := p.record.Goal.Doubted
	if doubted.IsZero() || !p.Desired.Read || p.since(doubted).Abs() < doubtFor || len(p.doubtedChanges()) > 0 {
		return nil
	}
	return p.swapping(p.noting("the control files count again"), func(r *cluster.Record) { r.Goal.Doubted = time.Time{} })
}

func (p *planner) holdIfDoubted() *Step {
	changes := p.doubtedChanges()
	if len(changes) == 0 {
		return nil
	}
	return say(cluster.CodeStoreRewound, cluster.Blocked, `an older copy of the store came back at %s, so its control files are not followed; they ask for %s: `+
		`if that is wanted, run "etcd-pilot accept"`, cluster.Stamp(p.record.Goal.Doubted), cluster.List(changes))
}

// acceptThePast is the operator's word, and returns what came of it.
func (p *planner) acceptThePast(r *cluster.Record) string {
	var accepted warnings
	accepted.add(!r.Goal.Doubted.IsZero(), "the control files are followed again")
	r.Goal.Doubted = time.Time{}
	if r.Current != nil && r.Current.Rewound != "" && p.hasQuorum() {
		accepted.add(true, "the cluster goes on from the members' data")
		r.Current.Rewound = ""
	}
	if len(accepted) == 0 {
		return "there is nothing to accept"
	}
	return cluster.List(accepted)
}

// backedUpSince reports whether a cluster has run in this store after a time. With the record go the answers that it
// held, and then this is all that shows a request to be an old one.
func (p *planner) backedUpSince(t time.Time) bool {
	newest := p.Inventory.Newest
	return newest != nil && newest.UID != "" && newest.Time.After(t) && !newest.Time.After(p.Now)
}
