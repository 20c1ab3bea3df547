package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is safety rule 13 for disks, which can come back from an older copy. The floor is the state that the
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

// skipsBackup reports whether to leave out an optional backup: the disks are from an older copy, or their check takes too long.
func (p *planner) skipsBackup() bool {
	_, begun := p.Work.Stage[cluster.JobBackup]
	return !begun && (p.rewound() != "" || p.floorUnchecked() && p.stuck() > 2*patience)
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
