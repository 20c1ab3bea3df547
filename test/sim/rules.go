package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ledger is what the checks need to remember.
type ledger struct {
	// promised are the acknowledged writes that the open generation must hold.
	promised []write
	writes   write
	// open is the latest generation to have taken writes, and forgiven the request by which the operator has since gone back in time.
	open     *generation
	forgiven cluster.RequestID
	// verifiedBackups have passed verification, and verified is the serial of the latest generation with one.
	verifiedBackups []cluster.BackupName
	verified        int
	lost            []lostVote
	unlogged        *directory
	lastWritable    time.Time
	// released is when the store last ended a freeze.
	released time.Time
	// returned are the masters that last came back after they were declared gone.
	returned []*master
	// uid is that of the cluster that committed last.
	uid cluster.UID
}

// lostVote is a member whose disk was wiped.
type lostVote struct {
	generation *generation
	id         cluster.MemberID
}

// startOver gives up all that the cluster held, as the operator does by deleting the marker.
func (l *ledger) startOver() { l.promised, l.open = nil, nil }

// checkRules runs after every event that may have changed etcd or the store.
func (w *world) checkRules() {
	var writable *generation
	for _, m := range w.masters {
		for _, d := range m.disk {
			outlives := d.generation.outlived && slices.Contains(w.returned, m)
			if !d.up || d.generation == writable || outlives || m.isCopy || !w.takesWrites(m, d.directory) {
				continue
			}
			if writable != nil {
				w.fail("rule 1: generations %d and %d both take writes", writable.id, d.generation.id)
			}
			writable = d.generation
		}
	}
	if writable != nil && !writable.committed && writable.lateCommit != nil {
		w.checkCommit(writable.lateCommit, writable)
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
		if writable.keeps && !holds(writable.data, w.promised) {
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

// checkRunsWithoutTheStore is rule 5: a quorum of sound members that can reach each other serves. The one exception
// is a freeze whose leader may have sent the commit, or is not there to say that it has not.
func (w *world) checkRunsWithoutTheStore() {
	g := w.open
	if w.now.Sub(w.lastFault) < ample || w.now.Sub(w.lastWritable) < ample || w.now.Sub(w.released) < ample || g == nil ||
		!slices.ContainsFunc(w.masters, func(m *master) bool { return !w.storeAnswers(m) }) {
		return
	}
	w.tally["moments without writes that were held to rule 5"]++
	if last := w.store.past[len(w.store.past)-1]; last.Formed() {
		g = w.generations[last.Current.Token]
	}
	for _, m := range w.masters {
		able, whole := 0, false
		w.each(g, func(other *master, d *directory) {
			if w.etcdReaches(m, other) && w.couldServe(other, d) {
				able, whole = able+1, whole || d.held == len(g.data)
			}
		})
		if able >= cluster.Quorum(g.voters()) && whole && !g.scattered {
			w.fail("rule 5: with a quorum of sound members together and only the store away, no generation takes writes")
		}
	}
}

func (w *world) couldServe(m *master, d *directory) bool {
	refusedByEtcd := d.unreadable || w.initialCheck && len(w.divergedMembers(d.generation)) > 0 || !m.cannotRun.IsZero() ||
		m.local.Record.Formed() && slices.ContainsFunc(m.local.Record.Current.Assignments, func(a cluster.Assignment) bool {
			return a.Name == m.node.Name && a.Flags == badFlags
		})
	if m.agent == nil || m.diskFaults > 0 || w.now.Sub(m.pausedUntil) < ample || !d.votes() || refusedByEtcd {
		return false
	}
	r := m.local.Record
	if !slices.ContainsFunc(w.masters, func(m *master) bool { return m.agent != nil && m.local.Record.Formed() }) {
		return false // a first generation whose commit only the store knows of
	}
	tellsOfCommit := func(other *master) bool {
		known := other.local.Record
		return other.agent != nil && known.Formed() && w.generations[known.Current.Token] == d.generation && w.gossipReaches(other, m)
	}
	if !d.generation.opened && r.Attempt() != nil && r.Formed() && !slices.ContainsFunc(w.masters, tellsOfCommit) {
		return false // the commit has been sent, and this member cannot hear of it
	}
	if !r.Frozen() || m.local.Abandoned == r.Operation.ID {
		return true
	}
	leader := w.master(r.Leader.Name)
	canRelease := leader.agent != nil && leader.diskFaults == 0 && w.now.Sub(leader.pausedUntil) >= ample && w.gossipReaches(leader, m)
	return canRelease && !leader.local.MayCommit && leader.local.Record != nil && leader.local.Attempt+leader.local.Abandoned > 0
}

// accepted checks a record that the store has just taken.
func (w *world) accepted(r, was *cluster.Record) {
	if n := len(r.History); r.Operation == nil && was != nil && was.Operation != nil && n > 0 {
		w.tally[string(r.History[n-1].Kind)+" "+string(r.History[n-1].Result)]++
	}
	if was.Frozen() && !r.Frozen() {
		w.released = w.now
	}
	if op := r.Attempt(); r.Frozen() && !w.permitted(r) && op.Kind != cluster.Regroup && !slices.Contains(w.verifiedBackups, op.Backup) {
		w.fail("rule 6: a freeze was ordered without a verified backup")
	}
	if op := r.Operation; op != nil && !op.To.IsZero() && !op.Requested && !w.requested.Has(op.To) {
		w.fail("rule 7: nobody asked for %s", op.To)
	}
	leader := w.agentOf(r.Leader.Boot)
	elsewhere := leader != nil && leader.master.isCopy
	if elsewhere && r.UID == w.uid && !w.originalsCutOff {
		w.fail("rule 12: a copy of %s took the lead from a leader that was publishing", r.Leader.Name)
	}
	if r.Current == nil {
		return
	}
	g := w.generations[r.Current.Token]
	if r.UID != w.uid && (elsewhere && w.originalsCutOff || g.ofSecondCluster) {
		g.ofSecondCluster = true
		return // nothing can keep a second cluster from forming then; startSecondCluster checks that the first is unharmed
	}
	w.checkRotation(r, was)
	if r.Current.Token == adoptedToken {
		w.uid = r.UID
	}
	if r.LastVerified == g.id && !g.verified {
		w.fail("rule 6: the record lets older data go, and no backup of generation %d has passed verification", g.id)
	}
	switch {
	case g.committed || g.lateCommit != nil:
	case was.Attempt() != nil && was.Operation.Generation == g.id && w.storeHadAborted(was):
		w.tally["commits that landed after their abort"]++
		g.lateCommit = r // nothing can keep it from landing, so it is checked if the members obey it
	default:
		w.checkCommit(r, g)
	}
}

func (w *world) checkCommit(r *cluster.Record, g *generation) {
	g.committed, w.uid = true, r.UID
	if slices.ContainsFunc(w.store.backups, func(b *savedBackup) bool { return b.UID == r.UID && b.Generation >= g.id }) {
		w.fail("rule 13: generation %d was committed, and the store has a backup with that number or a later one", g.id)
	}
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

// mustKeepQuorum is rule 4. Only a fault that began or healed after the others were asked is an excuse.
// A crash has healed when that master's etcd runs again.
func (w *world) mustKeepQuorum(m *master, d *directory, doing string, asked time.Time, do func()) {
	g, served := d.generation, w.serves(m, d)
	voters := g.voters()
	do()
	still := false
	w.each(g, func(other *master, peer *directory) { still = still || w.serves(other, peer) })
	if served && !still && voters >= 3 && !w.lastFault.After(asked) && !w.restarted.After(asked) {
		w.fail("rule 4: %s on %s left generation %d without a quorum", doing, m.node.Name, g.id)
	}
}

// mustHaveSaved is the order that rules 1 and 2 rest on: an agent stops etcd for a record, or sends a commit,
// only once it would know of that after a crash.
func (a *agent) mustHaveSaved(doing string) {
	known, saved := a.view.Local, a.master.local
	if known.Record.Edition().After(saved.Record.Edition()) && known.Record.UID == saved.Record.Edition().UID ||
		known.MayCommit && !saved.MayCommit && known.Record == saved.Record {
		a.world.fail("%s %s before it had saved its state", a.master.node.Name, doing)
	}
}

func (w *world) agentOf(boot cluster.Boot) *agent {
	for _, m := range w.masters {
		if m.agent != nil && m.agent.view.Self.Boot == boot {
			return m.agent
		}
	}
	return nil
}

func (w *world) noteVerified(b *savedBackup) {
	b.of.verified = true
	if b.of.copyOf != nil { // no client reaches a copy, so its data is a state that the original had
		b.of.copyOf.verified = true
	}
	if !b.of.committed {
		return // it is of a second cluster, and stands for nothing of this one's
	}
	w.verifiedBackups, w.verified = append(w.verifiedBackups, b.Name), max(w.verified, b.of.serial)
}

// mayDiscard is rule 6.
func (w *world) mayDiscard(m *master, d *directory) {
	switch g := d.generation; {
	case !g.opened:
	case g == w.open && g.member(d.id) != nil && w.verified <= g.serial:
		w.fail("rule 6: %s deleted its data of the open generation", m.node.Name)
	case g != w.open && w.verified <= g.serial:
		w.fail("rule 6: %s deleted generation %d before a later one had a backup", m.node.Name, g.id)
	}
}

// client writes through some master's real port, over and over.
func (w *world) client() {
	m := pick(w, w.masters...)
	for _, d := range m.disk {
		if !d.up || m.isCopy || !w.takesWrites(m, d.directory) {
			continue
		}
		w.writes++
		w.commit(m, d.directory, w.writes)
		if !d.generation.outlived {
			w.promised = append(w.promised, w.writes)
		}
	}
	wait := 2 * time.Second
	if w.store.record.Attempt() != nil {
		wait = 200 * time.Millisecond
	}
	w.after(w.within(wait), w.client)
}
