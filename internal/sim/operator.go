package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// ask is one thing that an operator might do.
func (w *world) ask(version cluster.Version) {
	s := &w.store
	switch choice := w.rng.IntN(10); {
	case w.broken != "":
	case choice == 0 && len(s.backups) > 0:
		w.request(cluster.Request{Kind: cluster.AskRestore, Backup: pick(w, s.backups...).Name})
	case (choice == 2 || choice == 3) && s.record != nil && s.record.Previous != nil:
		w.request(cluster.Request{Kind: cluster.AskRollback, Generation: s.record.Previous.ID})
	case choice == 9 && w.oneIn(3):
		w.request(cluster.Request{Kind: cluster.AskCalicoConvert, Calico: cluster.CalicoOptions{Drain: 2 * time.Second}})
	case choice == 1:
		s.wish.Spec.Members, s.wish.Edition = 1+w.rng.IntN(len(w.masters)), w.newID()
		w.tell("operator", fmt.Sprintf("wishes for %d members", s.wish.Spec.Members))
		if w.oneIn(2) {
			return
		}
		fallthrough
	default:
		if w.oneIn(15) && len(w.masters) > 2 && version.Compare(s.wish.Spec.Version) > 0 && s.wish.Key.IsZero() {
			m := pick(w, w.masters...)
			m.cannotRun = version
			w.tell(m.node.Name, "FAULT: its binary of that version is broken")
		}
		w.wishFor(version)
	}
}

// quorumIsLost reports whether too many disks of the committed generation are gone for it ever to serve again.
func (w *world) quorumIsLost() bool {
	g, voters, whole := w.generations[w.store.record.Current.Token], 0, false
	w.each(g, func(_ *master, d *directory) {
		if d.votes() {
			voters, whole = voters+1, whole || d.held == len(g.data)
		}
	})
	return voters < cluster.Quorum(g.voters()) || !whole || g.scattered
}

// comeToRest has the operator do what the status says, and nothing else.
func (w *world) comeToRest() {
	s := &w.store
	began, acted := w.now, w.now
	rested := w.runUntil(10*time.Minute, func() bool {
		r := s.record
		for i := 0; i < len(w.masters) && w.now.Sub(began) > 10*time.Second; i++ {
			w.masters[i].cannotRun = cluster.Version{}
		}
		if !r.Formed() || r.Pending != nil && s.phase != cluster.Down && s.phase != cluster.Blocked || w.now.Sub(began) < time.Second {
			return false
		}
		if _, answered := r.Answers.To(s.wish.Request.ID); s.wish.Request.ID != "" && !answered {
			return false
		}
		if s.phase == cluster.Ready && r.Operation == nil && w.isAsWished(r) {
			return true
		}
		if w.now.Sub(acted) < 2*time.Second {
			return false
		}
		acted = w.now
		switch {
		case strings.Contains(s.reason, "etcd-pilot recover") && w.quorumIsLost():
			w.request(cluster.Request{Kind: cluster.AskRecover})
			if r.Failed != nil && r.Failed.Request != nil && r.Failed.Request.Kind == cluster.AskRecover {
				w.request(cluster.Request{Kind: cluster.AskRestore, Backup: s.soundBackups()[0].Name}) // the freshest data is not for etcd2
			}
		case s.phase == cluster.Blocked && strings.Contains(s.reason, "etcd-pilot retry"):
			w.request(cluster.Request{Kind: cluster.AskRetry})
		case s.phase == cluster.Blocked && strings.Contains(s.reason, "cannot hold the data"):
			lowest, _ := r.Current.Versions()
			w.wishFor(lowest)
		}
		return false
	})
	if !rested {
		w.fail("it did not come to rest, and is %s: %s", s.phase, s.reason)
	}
}

func (w *world) isAsWished(r *cluster.Record) bool {
	g, right := w.generations[r.Current.Token], 0
	version, _ := r.Current.Versions()
	w.each(g, func(m *master, d *directory) {
		if w.takesWrites(m, d) && !d.setup.Standby && d.setup.Version == version {
			right++
		}
	})
	if right >= 3 && version.AtLeast(3, 3) && len(w.dissenters(g)) > 0 {
		return false // comparing can find it
	}
	return w.wanted.Has(version) && g.version == version.MinorOnly() &&
		right == w.store.wish.Spec.Members && len(g.members) == right && slices.Equal(g.data, w.promised)
}
