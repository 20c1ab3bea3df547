package plan

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// CopyOrder says how to bring the second store up to date.
type CopyOrder struct {
	To string
	// JournalSince, if not zero, says that only the journal from that time on can be new.
	JournalSince time.Time
	// Spec is for a cluster that is recovered in the second store.
	Spec cluster.Spec
	// Prune is true if the first store has been pruned since the second was.
	Prune bool
}

// DescribeCopy returns the order for the copy job.
func DescribeCopy(v cluster.View) CopyOrder {
	p := newPlanner(&v)
	now, last := p.toCopy(), v.Work.Copied
	order := CopyOrder{
		To: now.To, Spec: cluster.Spec{Members: p.record.Goal.Members, Version: v.Work.LastBackup.Version},
		Prune: !now.Pruned.Equal(last.Pruned),
	}
	if now.CopyBasis == last.CopyBasis && !order.Prune {
		order.JournalSince = last.Through
	}
	return order
}

// toCopy describes what the first store holds now.
func (p *planner) toCopy() cluster.Copied {
	last, journal := p.Work.LastBackup, p.Work.Journal
	c := cluster.Copied{
		CopyBasis: cluster.CopyBasis{To: p.record.Goal.Settings.CopyTo, Backup: last.Name, Flaw: last.Flaw, Desired: p.Desired.Edition},
		Through:   last.Time, Pruned: p.Work.Copied.Pruned,
	}
	if p.journalIsAhead() {
		c.Position, c.Through = journal.Position, journal.Through
	}
	mayPrune := p.mayPrune() && !p.retentionIsNew(p.pruneEvery())
	if run := p.Work.Routine[cluster.JobPrune]; !run.Ended.IsZero() && run.Problem == "" && mayPrune {
		c.Pruned = run.Ended
	}
	return c
}

// copyDue reports whether the first store has more than the second. It is also true once a minute, since a journal
// segment with only leases does not move the position.
func (p *planner) copyDue() bool {
	if p.record.Goal.Settings.CopyTo == "" || !p.hasOwnBackup() || !p.settingsInForce() || !p.record.Goal.Doubted.IsZero() {
		return false
	}
	now, last, run := p.toCopy(), p.Work.Copied, p.Work.Routine[cluster.JobCopy]
	return now.CopyBasis != last.CopyBasis || now.Position != last.Position || !now.Pruned.Equal(last.Pruned) ||
		run.Problem != "" || run.Unfinished || p.since(run.Started) >= time.Minute
}

// noteCopy notes a copy that left nothing out. The argument then is the view that it began with.
func noteCopy(v *cluster.View, then cluster.View, result cluster.JobResult) {
	copied := newPlanner(&then).toCopy()
	copied.PruneProblem = result.PruneProblem
	if last := then.Work.Copied; last.To == copied.To && last.Pruned.Equal(copied.Pruned) {
		copied.PruneProblem = last.PruneProblem
	}
	v.Work.Copied = copied
}

// copiedThrough is zero unless the second store that the settings name has been brought up to date.
func (p *planner) copiedThrough() time.Time {
	if p.Work.Copied.To != p.record.Goal.Settings.CopyTo {
		return time.Time{}
	}
	return p.Work.Copied.Through.UTC()
}
