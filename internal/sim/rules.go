package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// ledger is what the checks need to remember.
type ledger struct {
	// promised are the acknowledged writes that the open generation must hold.
	promised []write
	writes   write
	// open is the latest generation to have taken writes, and forgiven the request by which the operator has since gone back in time.
	open     *generation
	forgiven cluster.RequestID
	// proofs are the backups that have passed theirs, and proven the serial of the latest generation with one.
	proofs       []cluster.BackupName
	proven       int
	lost         []lostVote
	unlogged     *directory
	lastWritable time.Time
}

// lostVote is a member whose disk was wiped.
type lostVote struct {
	generation *generation
	id         cluster.MemberID
}

// startOver gives up all that the cluster held, as the operator does by deleting the marker.
func (l *ledger) startOver() { l.promised, l.open = nil, nil }

// checkRules runs after every event.
func (w *world) checkRules() {
	var writable *generation
	for _, m := range w.masters {
		for _, d := range m.disk {
			if !d.up || d.generation == writable || !w.takesWrites(m, d.directory) {
				continue
			}
			if writable != nil {
				w.fail("rule 1: generations %d and %d both take writes", writable.id, d.generation.id)
			}
			writable = d.generation
		}
	}
	switch {
	case writable == nil:
		w.checkRunsWithoutTheStore()
		return
	case !writable.committed:
		w.fail("rule 1: generation %d takes writes, and the store never committed it", writable.id)
	case writable != w.open && writable.opened:
		w.fail("rule 1: generation %d takes writes again, after generation %d", writable.id, w.open.id)
	case writable != w.open:
		if writable.keeps && (len(writable.data) < len(w.promised) || !slices.Equal(writable.data[:len(w.promised)], w.promised)) {
			w.fail("rule 2: generation %d opened with %d of %d acknowledged writes", writable.id, len(writable.data), len(w.promised))
		}
		if w.open != nil && writable.baseRevision <= w.open.revision {
			w.fail("generation %d opened at a revision that had been served", writable.id)
		}
		delete(w.permits, w.forgiven)
		writable.opened, w.forgiven, w.open, w.promised = true, "", writable, slices.Clone(writable.data)
	}
	w.lastWritable = w.now
}

// ample is more time than members need to serve again by themselves.
const ample = 40 * time.Second

// checkRunsWithoutTheStore is rule 5, with its one exception: a commit that may be on its way.
func (w *world) checkRunsWithoutTheStore() {
	if w.store.outages == 0 || len(w.partitions) > 0 || w.now.Sub(w.lastFault) < ample || w.now.Sub(w.lastWritable) < ample || w.open == nil || w.open.scattered || len(w.gone) > 0 || len(w.lost) > 0 {
		return
	}
	for _, m := range w.masters {
		if m.agent == nil || m.diskFaults > 0 || m.local.MayCommit || w.now.Sub(m.pausedUntil) < ample || !m.cannotRun.IsZero() {
			return
		}
	}
	w.fail("rule 5: with every master up and only the store away, no generation takes writes")
}

// accepted checks a record that the store has just taken.
func (w *world) accepted(r, was *cluster.Record) {
	if n := len(r.History); r.Operation == nil && was != nil && was.Operation != nil && n > 0 {
		w.tally[string(r.History[n-1].Kind)+" "+string(r.History[n-1].Result)]++
	}
	if op := r.Attempt(); r.Frozen() && !w.permitted(r) && op.Kind != cluster.Regroup && !slices.Contains(w.proofs, op.Backup) {
		w.fail("rule 6: a freeze was ordered without a verified backup")
	}
	if op := r.Operation; op != nil && !op.To.IsZero() && !op.Requested && !w.wished.Has(op.To) {
		w.fail("rule 7: nobody asked for %s", op.To)
	}
	if r.Current == nil {
		return
	}
	g := w.generations[r.Current.Token]
	if r.Proven == g.id && !g.proven {
		w.fail("rule 6: the record lets older data go, and no backup of generation %d has passed its proof", g.id)
	}
	if !g.committed {
		g.committed = true
		if r.Current.Base == nil && w.open != nil {
			w.fail("rule 3: an empty cluster was formed over generation %d, with %d writes", w.open.id, len(w.promised))
		}
		// Going back in time gives up writes by design, also if a lossless change follows before any client comes.
		if w.permitted(r) {
			w.forgiven = r.Pending.ID
			w.noteRollback(w.permits[w.forgiven])
		}
		g.keeps = w.forgiven == ""
		if g.keeps && len(g.data) < len(w.promised) {
			w.fail("rule 2: generation %d was committed with %d of %d acknowledged writes", g.id, len(g.data), len(w.promised))
		}
	}
}

// mustKeepQuorum is rule 4. A fault of a moment ago is one that nobody could have known of.
func (w *world) mustKeepQuorum(m *master, d *directory, doing string, do func()) {
	g, served := d.generation, w.serves(m, d)
	voters := g.voters()
	do()
	still := false
	w.each(g, func(other *master, peer *directory) { still = still || w.serves(other, peer) })
	if served && !still && voters >= 3 && w.now.Sub(w.lastFault) > 5*time.Second && w.now.Sub(m.pausedUntil) > 5*time.Second {
		w.fail("rule 4: %s on %s left generation %d without a quorum", doing, m.node.Name, g.id)
	}
}

func (w *world) noteProof(b *savedBackup) {
	b.of.proven = true
	w.proofs, w.proven = append(w.proofs, b.Name), max(w.proven, b.of.serial)
}

// mayDiscard is rule 6.
func (w *world) mayDiscard(m *master, d *directory) {
	switch g := d.generation; {
	case !g.opened:
	case g == w.open && g.member(d.id) != nil && w.proven <= g.serial:
		w.fail("rule 6: %s deleted its data of the open generation", m.node.Name)
	case g != w.open && w.proven <= g.serial:
		w.fail("rule 6: %s deleted generation %d before a later one had a backup", m.node.Name, g.id)
	}
}

// client writes through some master's real port, over and over.
func (w *world) client() {
	m := pick(w, w.masters...)
	for _, d := range m.disk {
		if d.up && w.takesWrites(m, d.directory) {
			w.writes++
			w.commit(m, d.directory, w.writes)
			w.promised = append(w.promised, w.writes)
		}
	}
	pause := 2 * time.Second
	if w.store.record.Attempt() != nil {
		pause = 200 * time.Millisecond
	}
	w.after(w.within(pause), w.client)
}
