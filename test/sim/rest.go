package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// comeToRest waits for the cluster to be as desired. A late read may yet deliver a request that the store has lost since.
func (w *world) comeToRest() {
	s := &w.store
	rested := w.attend(func() bool {
		r := s.record
		return w.aimed == 0 && s.phase == cluster.Ready && r.Formed() && r.Operation == nil && !r.Paused && !r.Rotation.UnderWay() &&
			w.agentOf(r.Leader.Boot) != nil && !w.awaitsAnswer() && w.isAsDesired(r) && !w.storeIsBehind() && w.now.After(w.lateReadsUntil)
	})
	if !rested {
		w.fail("it did not come to rest, and is %s: %s", s.phase, s.reason)
	}
}

// storeIsBehind reports whether an older copy of the record has come back, which the leader has yet to notice.
func (w *world) storeIsBehind() bool {
	stored := w.store.record.Edition()
	return slices.ContainsFunc(w.masters, func(m *master) bool {
		saved := m.local.Record.Edition()
		return m.agent != nil && saved.UID == stored.UID && saved.After(stored)
	})
}

func (w *world) isAsDesired(r *cluster.Record) bool {
	g, right := w.generations[r.Current.Token], 0
	version, _ := r.Current.Versions()
	flags := cmp.Or(w.store.desired.Settings, &r.Goal.Settings).EtcdFlags
	w.each(g, func(m *master, d *directory) {
		if m.agent != nil && w.now.Sub(w.caAdded) > caNoticedWithin && w.takesWrites(m, d) && !d.setup.Standby &&
			d.setup.Version == version && d.trust == m.trust && d.credentials.trusted == m.issued.trusted &&
			(!w.has.certificates || m.cas.Follows == r.Rotation && m.shows(d) == m.issued.signer) && d.flags == flags &&
			d.hasSchemes(m, r.Schemes) &&
			m.agent.node.OwnInstance().Stale == "" &&
			m.routing.Token == r.Current.Token && !m.routing.Divert && !m.routing.Pause {
			right++
		}
	})
	if right >= 3 && version.AtLeast(3, 3) && w.divergenceShows(g) {
		return false // comparing can find it
	}
	if flags != r.Goal.Settings.EtcdFlags {
		return false // the record has yet to follow the settings
	}
	return !w.anyBloated(g) && !g.noSpace && !g.corrupt && w.wanted.Has(version) && g.version == version.MinorOnly() &&
		right == w.size && len(g.members) == right && slices.Equal(g.data, w.promised) && w.surroundingsMatch(r)
}

func (w *world) divergenceShows(g *generation) bool {
	hashes := map[time.Time]bool{}
	w.each(g, func(_ *master, d *directory) {
		if d.votes() {
			hashes[d.diverged] = true
		}
	})
	return len(hashes) > 1
}

// staysAtRest is rule 7: at rest, nothing more happens. It outwaits the planner's patience and replaceAfter together.
func (w *world) staysAtRest() {
	s, promised := &w.store, w.promised
	switch {
	case w.broken != "":
	case w.runUntil(2*replaceAfter, func() bool { return s.record.Operation != nil }):
		w.fail("rule 7: after coming to rest, it began %s", s.record.Operation.Why)
	case !w.isAsDesired(s.record):
		w.fail("rule 7: after coming to rest, it became %s: %s", s.phase, s.reason)
	case !w.runUntil(s.backupPutOffFor(), func() bool { return s.canRestore(promised) }):
		w.fail("writes from minutes ago are in neither a backup nor the journal")
	case !w.runUntil(time.Minute, func() bool { return w.wrongStopVerdict() == "" }):
		w.fail("at rest, can-stop says that %s", w.wrongStopVerdict())
	}
}

// wrongStopVerdict asks "member can-stop" about every agent. At rest it must refuse only the members of fewer than three.
func (w *world) wrongStopVerdict() string {
	for _, m := range w.masters {
		if m.agent == nil {
			continue
		}
		needed := w.size < 3 && w.store.record.Current.Assignment(m.node.Name) != nil
		if verdict := plan.CanStopMaster(*w.store.view, m.node.Name); verdict.CanStop == needed {
			return verdict.Reason
		}
	}
	return ""
}
