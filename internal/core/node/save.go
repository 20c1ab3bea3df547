package node

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Save makes the local state durable. It ends in [Saved], and until then the node does nothing else:
// whatever it does next, such as stopping etcd or sending a commit, may rest on the state surviving a crash.
type Save struct{ Local cluster.Local }

// Saved ends a [Save]. After a problem the disk has the old state or the new one, and the node goes on with the old.
type Saved struct{ Problem string }

// saveAgainAfter is the pause after a record could not be saved.
const saveAgainAfter = 100 * time.Millisecond

type saver struct {
	// saving is nil unless a Save is under way. The events that come meanwhile are held.
	saving *cluster.Local
	held   []Event
	// forStep is true if the planner's step asked for it, and from is the peer whose record it has, if any.
	forStep bool
	from    *Gossip
	failed  time.Time
}

func (n *Node) save(next *cluster.Local, forStep bool, from *Gossip) {
	s := &n.saver
	s.saving, s.forStep, s.from = next, forStep, from
	n.emit(Save{Local: *next})
}

// learn begins to save the newest record on offer, or a release from a freeze, and reports whether it has.
func (n *Node) learn() bool {
	if n.view.Now.Sub(n.saver.failed) < saveAgainAfter {
		return false
	}
	if p := n.currentInstance().process; p != nil && p.unprobed && !p.stopping {
		return false // a member that serves must refuse some records: safety rule 12
	}
	if next := plan.Learn(&n.view, n.store.record); next != nil {
		n.save(next, false, nil)
		return true
	}
	mine := n.record().Edition()
	for _, peer := range n.peers.latest {
		theirs := peer.Record.Edition()
		if theirs.UID == "" || theirs.UID == mine.UID && !theirs.After(mine) && !plan.Conflict(peer.Record, n.record()) {
			continue
		}
		if next := plan.Learn(&n.view, peer.Record); next != nil {
			n.save(next, false, peer)
			return true
		}
	}
	return false
}

func (e Saved) apply(n *Node) {
	s, saved := &n.saver, e.Problem == ""
	n.warn(cluster.CodeStateUnsaved, e.Problem)
	if saved {
		n.view.Local = *s.saving
		n.lookAround()
	} else {
		s.failed = n.view.Now
	}
	s.saving = nil
	switch {
	case s.forStep:
		n.takeSavedStep(saved)
		n.finishTurn()
	case saved && s.from != nil && n.record() == s.from.Record:
		n.learnedFrom(s.from)
		n.news = true
	default:
		n.news = true
	}
}

// learnedFrom takes a peer's word for what the store holds. Knowing the tag saves a new leader two trips to the store.
func (n *Node) learnedFrom(peer *Gossip) {
	stored, r := n.view.Stored.Edition, peer.Record
	if peer.Tag == "" || stored.UID != r.UID || !r.Edition().After(stored) {
		n.store.readingRecord.hurried = true
		return
	}
	n.sawStored(r, peer.Tag)
	n.store.readIsStale = true
}
