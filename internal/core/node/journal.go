package node

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// RunJournal follows this agent's own member, and stores its changes. It tells of each segment with
// [JournalAdvanced], and ends in [JournalEnded] when it is cancelled or cannot go on.
type RunJournal struct {
	ID, Process ID
	plan.Journaling
	// From is the backup to go on from. Fresh says that the segments in the store cannot be continued.
	From          cluster.Backup
	Fresh         bool
	Reached       cluster.Journal
	AgeRecipients []cluster.Recipient
}

// JournalAdvanced says how far the journal has Reached, or why its last segment was not stored.
type JournalAdvanced struct {
	Reached cluster.Journal
	Problem string
}

// JournalEnded has no Problem if it was cancelled. A Broken journal needs a full backup to start again from.
type JournalEnded struct {
	Problem string
	Broken  bool
}

type journalState struct {
	// running is zero unless the journal runs. How and term are those of the last run.
	running   ID
	how       plan.Journaling
	term      int64
	cancelled bool
	ended     time.Time
}

// keepJournal runs the journal as the planner wants it, and starts it again if it ends.
func (n *Node) keepJournal() {
	v, j := &n.view, &n.leader.journal
	want, on := plan.Journal(v)
	switch {
	case j.running != 0 && !j.cancelled && (!on || want != j.how):
		j.cancelled = true
		n.emit(Cancel{ID: j.running})
	case j.running != 0:
	case !on:
		v.Work.JournalProblem = ""
	case n.currentInstance().running() != 0 && (want != j.how || v.Now.Sub(j.ended) >= time.Second):
		*j = journalState{running: n.newID(), how: want, term: n.term()}
		n.emit(RunJournal{
			ID: j.running, Process: n.currentInstance().running(), Journaling: want,
			From: *v.Work.LastBackup, Fresh: v.Work.Journal.Through.Before(want.Broke), Reached: v.Work.Journal,
			AgeRecipients: n.record().Goal.Settings.AgeRecipients,
		})
	}
}

func (e JournalAdvanced) apply(n *Node) {
	work := &n.view.Work
	update(n, &work.JournalProblem, e.Problem)
	if e.Problem == "" && n.leader.journal.term == n.term() {
		n.news = n.news || work.Journal.Origin != e.Reached.Origin || work.Journal.Timeline != e.Reached.Timeline
		work.Journal = e.Reached
	}
}

func (e JournalEnded) apply(n *Node) {
	work, j := &n.view.Work, &n.leader.journal
	j.running, j.ended, n.news = 0, n.view.Now, true
	if e.Broken {
		work.JournalBroke, work.BrokeBecause = n.view.Now, e.Problem
	} else if e.Problem != "" && n.currentInstance().Health.Serving {
		work.JournalProblem = e.Problem
	}
}
