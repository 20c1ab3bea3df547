package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// segment is one of the journal's. With the segments before it, it leads from a backup to data.
type segment struct {
	from *savedBackup
	data []write
	// through is when the member had no later write, by the leader's clock.
	through time.Time
}

// replayable returns the segments whose backup is still there and sound.
func (s *store) replayable() []segment {
	return slices.DeleteFunc(slices.Clone(s.journal), func(g segment) bool { return g.from.damaged || !slices.Contains(s.backups, g.from) })
}

// replay returns the state at the end of a segment, in the shape of a backup.
func (g segment) replay() *savedBackup {
	b := *g.from
	b.data, b.Revision = g.data, b.Revision+int64(len(g.data)-len(b.data))
	return &b
}

func (a *agent) runJournal(e node.RunJournal) {
	w := a.world
	if a.journal != 0 {
		w.fail("%s runs two journals at once", a.master.node.Name)
	}
	w.tell(a.master.node.Name, "· journal")
	a.journal = e.ID
	due := w.now
	var follow func()
	follow = func() {
		if ended, is := a.journalEnd(e); is {
			a.journal = 0
			a.answer(50*time.Millisecond, ended)
			return
		}
		if !w.now.Before(due) {
			due = w.now.Add(e.Interval)
			a.deliver(a.storeSegment(e))
		}
		w.schedule(time.Second, event{agent: a, do: follow})
	}
	w.schedule(w.within(time.Second), event{agent: a, do: follow})
}

func (a *agent) journalEnd(e node.RunJournal) (ended node.JournalEnded, is bool) {
	switch d := a.process(e.Process); {
	case a.journal != e.ID:
		return ended, true
	case d == nil:
		return node.JournalEnded{Problem: noEtcd.Problem}, true
	case a.world.store.flaky && a.world.oneIn(40):
		a.world.tally["journals that broke"]++
		return node.JournalEnded{Problem: "the member has compacted what was still to be stored", Broken: true}, true
	}
	return ended, false
}

func (a *agent) storeSegment(e node.RunJournal) node.JournalAdvanced {
	w, s, d := a.world, &a.world.store, a.process(e.Process)
	switch {
	case !w.serves(a.master, d):
		return node.JournalAdvanced{Problem: noEtcd.Problem}
	case !w.storeAnswers(a.master) || a.fails():
		return node.JournalAdvanced{Problem: noStore.Problem}
	case d.generation.isCopy && !w.originalsCutOff:
		w.fail("rule 12: a copy of %s wrote to the journal", a.master.node.Name)
	}
	g := d.generation
	d.held = len(g.data)
	// A segment goes on from the newest sound backup that has the same history, as timelines ensure.
	for _, b := range slices.Backward(s.backups) {
		if (b.of == g || b.of.copyOf == g) && !b.ofStopped && !b.damaged && holds(g.data, b.data) {
			s.journal = append(s.journal, segment{from: b, data: slices.Clip(g.data), through: a.now()})
			break
		}
	}
	return node.JournalAdvanced{Reached: cluster.Journal{Origin: e.From.Origin, Position: cluster.Position{Revision: g.revision},
		Through: a.now()}}
}

// stateAt returns the state at a time that the journal has a segment for, or nil.
func (s *store) stateAt(t time.Time) *savedBackup {
	for _, g := range s.replayable() {
		if g.through.Equal(t) {
			return g.replay()
		}
	}
	return nil
}

// prune keeps what retention keeps in full, the newest backup before that which is not known to be bad,
// rescued data, and whatever the planner protects. A stopped member's data ages from when it was stored.
func (a *agent) prune(j *node.RunJob) {
	w, s, r := a.world, &a.world.store, j.View.Local.Record
	protected, from := plan.Protected(j.View), j.View.Now.Add(-r.Goal.Settings.Retention.All)
	var start *savedBackup
	for _, b := range s.backups {
		if b.Time.Before(from) && !b.condemned && !b.ofStopped {
			start = b
		}
	}
	before := len(s.backups)
	s.backups = slices.DeleteFunc(s.backups, func(b *savedBackup) bool {
		kept := cluster.IsRescued(b.Name) || cluster.IsLastState(b.Name) && !b.stored.Before(from)
		return b.Time.Before(from) && b != start && !kept && !slices.Contains(protected, b.Name)
	})
	w.tally["backups pruned"] += before - len(s.backups)
	for token := range s.bases {
		if plan.BaseIsSpent(r, token) {
			delete(s.bases, token)
		}
	}
}

// canRestore reports whether the store has some state with all of these writes.
func (s *store) canRestore(writes []write) bool {
	return slices.ContainsFunc(s.soundBackups(), func(b *savedBackup) bool { return holds(b.data, writes) }) ||
		slices.ContainsFunc(s.replayable(), func(g segment) bool { return holds(g.data, writes) })
}
