package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is safety rule 13: disks and control files can come back from an older copy. The floor is the state that the
// store shows the cluster to have reached. Going below it takes the operator's consent.

// floorUnchecked is true until this leader has seen that its members hold all that the store has of their generation.
// It checks again after a loss of quorum, since the others' disks may have been put back meanwhile.
// Until then nothing is stored or pruned, and no member that has data is rebuilt.
func (p *planner) floorUnchecked() bool {
	if p.current == nil {
		return false
	}
	run, lost := p.Work.Routine[cluster.JobFloor], p.Work.QuorumLost
	if !run.Ended.IsZero() && run.Problem == "" && !run.Started.Before(lost) {
		return false
	}
	newest := p.Inventory.Newest
	if !lost.IsZero() {
		newest = cmp.Or(p.Work.LastBackup, newest)
	} else if p.current.Token == cluster.NewToken(p.record.UID, p.current.ID, p.record.Term) {
		return false // this leader made it, and has watched it since
	}
	return !p.Inventory.Read ||
		newest != nil && (newest.UID != p.record.UID || newest.Generation == 0 || newest.Generation >= p.current.ID)
}

// checkingFloor keeps the phase from being "ready" for the moment that the check takes.
func (p *planner) checkingFloor() bool {
	return p.floorUnchecked() && min(p.stuck(), p.since(p.Work.QuorumLost)) < patience
}

// belowFloor reports whether the members may hold less than the store.
func (p *planner) belowFloor() bool { return p.floorUnchecked() || p.rewound() != "" }

// rewound says how the members are known to hold less than the store, or returns "".
func (p *planner) rewound() string {
	if p.current == nil {
		return ""
	}
	return cmp.Or(p.current.Rewound, p.floorFinding())
}

// laterGeneration returns the newest backup if it is of a generation that the record lacks. The record is then an older
// copy, or has been rebuilt from disks that missed that generation's commit.
func (p *planner) laterGeneration() *cluster.Backup {
	if b := p.Work.LastBackup; b != nil && b.UID == p.record.UID && b.Generation > p.record.Edition().Committed {
		return b
	}
	return nil
}

// floorFinding is what the check found, unless the operator has answered it.
func (p *planner) floorFinding() string {
	if p.current == nil || p.Work.FloorNoted {
		return ""
	}
	if b := p.laterGeneration(); b != nil {
		return fmt.Sprintf("they are of generation %d, and the store has a backup of generation %d", p.current.ID, b.Generation)
	}
	return p.Work.Routine[cluster.JobFloor].Rewound
}

func (p *planner) noteRewound() *Step {
	finding, last := p.floorFinding(), p.record.LastGeneration
	if b := p.laterGeneration(); b != nil {
		last = max(last, b.Generation) // or two histories would share one number
	}
	if last == p.record.LastGeneration && (finding == "" || p.current.Rewound != "") {
		return nil
	}
	if p.current == nil {
		return p.swapping(p.noting("the record is from an older copy"), func(r *cluster.Record) { r.LastGeneration = last })
	}
	return p.swapping(p.noting("the members' disks are from an older copy"), func(r *cluster.Record) {
		r.Current.Rewound, r.LastGeneration = p.rewound(), last
	})
}

// wayOnFromStore is the command that goes on from what the store holds. A recovery keeps to the record's generation.
func (p *planner) wayOnFromStore() string {
	if b := p.laterGeneration(); b != nil {
		return "etcd-pilot restore " + string(b.Name)
	}
	return "etcd-pilot recover"
}

func (p *planner) rewoundProblem() string {
	return fmt.Sprintf(`the members' disks are from an older copy (%s), so no backups are taken: `+
		`run "%s" to go on from what the store holds, or "etcd-pilot accept" to give that up`, p.rewound(), p.wayOnFromStore())
}

func (p *planner) holdIfRewound() *Step {
	// A member that crashes may be the only one whose disk was not put back.
	mayBeAhead := func(name cluster.Name) bool { return p.holdsData(name) && p.broken(name) }
	switch {
	case p.current.Rewound != "":
		return say(cluster.CodeDisksRewound, cluster.Blocked, "%s", p.rewoundProblem())
	case p.checkingFloor() && p.troubles(p.current) == "":
		return say(cluster.CodeCheckingMembers, cluster.Working, "checking that the members hold all that the store does")
	case p.floorUnchecked() && !p.denied() && slices.ContainsFunc(p.members(), mayBeAhead):
		return say(cluster.CodeCheckingMembers, cluster.Degraded, "%s; none is rebuilt until %s", p.summary(), p.floorWait())
	}
	return nil
}

// reportUncheckedFloor keeps a cluster from being ready while its backups wait for a check that does not end.
func (p *planner) reportUncheckedFloor() *Step {
	if !p.floorUnchecked() || !p.Inventory.Read || p.denied() || p.troubles(p.current) != "" {
		return nil
	}
	return say(cluster.CodeMemberCheckFailed, cluster.Degraded, "%s; no backups are taken until %s", p.summary(), p.floorWait())
}

func (p *planner) floorWait() string {
	text := "the members have been checked against the store"
	if !p.Inventory.Read {
		return text + ", which has not been listed"
	}
	if problem := p.Work.Routine[cluster.JobFloor].Problem; problem != "" {
		return text + ", which failed: " + problem
	}
	return text
}

// awaitFloor returns nil once an operation may back up a serving member. A backup of disks from an older copy would be
// the newest of its generation, and so hide the loss from every later check.
func (p *planner) awaitFloor() *Step {
	_, begun := p.Work.Stage[cluster.JobBackup]
	failing := !p.Inventory.Read || p.Work.Routine[cluster.JobFloor].Problem != ""
	switch {
	case begun:
		return nil
	case p.rewound() != "":
		return p.giveUp(cluster.Aborted, "%s", p.rewoundProblem())
	case !p.floorUnchecked() || !p.serves(p.Self.Name):
		return nil // without a member that serves, no backup begins
	case failing && p.stuck() > 3*patience:
		return p.giveUp(cluster.Aborted, "it takes no backup until %s", p.floorWait())
	}
	return p.working()
}

// skipsBackup is for a backup that an operation can do without. It waits a while for the check, and then goes on.
func (p *planner) skipsBackup() bool {
	_, begun := p.Work.Stage[cluster.JobBackup]
	return !begun && (p.rewound() != "" || p.floorUnchecked() && p.stuck() > 2*patience)
}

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

// holdSizeIfDoubted keeps the size that the control files ask for, where the cluster has it already. An edit that was
// undone may have been the operator's after all.
func (p *planner) holdSizeIfDoubted() *Step {
	if asked := p.Desired.Spec.Members; p.Desired.Read && asked != len(p.current.Assignments) || p.record.Goal.Doubted.IsZero() {
		return nil
	} else if !p.Desired.Read {
		return say(cluster.CodeReadingStore, p.phase(), "reading the control files")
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

// acceptOlderCopy carries out "etcd-pilot accept", and returns the answer. It answers only the one finding that the status
// shows, and the disks come first there.
func (p *planner) acceptOlderCopy(r *cluster.Record) string {
	switch rewound := r.Current != nil && r.Current.Rewound != ""; {
	case rewound && (p.hasQuorum() || p.laterGeneration() != nil):
		r.Current.Rewound = ""
		return "the cluster goes on from the members' data"
	case rewound || r.Goal.Doubted.IsZero():
		return "there is nothing to accept"
	}
	r.Goal.Doubted = time.Time{}
	return "the control files are followed again"
}

// mayHaveBeenCarriedOut is for a request whose answer may have been lost with a record, and that has no generation to
// be compared with the present one. Only the time shows that it is an old one.
func (p *planner) mayHaveBeenCarriedOut(request cluster.Request) bool {
	since := func(t time.Time) bool { return t.After(request.At) && !t.After(p.Now) }
	if p.current == nil {
		newest := p.Inventory.Newest
		return newest != nil && newest.UID != "" && since(newest.Time)
	}
	return request.Generation == 0 && slices.ContainsFunc(p.record.History, func(o cluster.Outcome) bool {
		return GoesBack(o.Kind) && o.Result == cluster.Done && since(o.Started)
	})
}
