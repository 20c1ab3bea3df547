package backup

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// A stopped member may be behind the journal, and its log may end in entries that were never committed.
// So the journal replays onto its data only from an anchor that its log holds, and only if each change
// that it has after that anchor is the very one that the journal has.

var errForked = errors.New("the member's last changes are not the journal's")

// placeSurvivor notes in a stopped member's manifest how its log stands to the journal and to the newest backup.
func (r *Repo) placeSurvivor(ctx context.Context, o Order, m *manifest) error {
	m.Ancestor, m.Lacks = r.ancestor(ctx, o)
	b, err := r.newestServing(ctx, o.Origin)
	if err != nil {
		return err
	}
	// A backup of an earlier timeline may hold a history that was abandoned, and so proves nothing against a survivor.
	if newest, err := r.logEnd(ctx, o.Origin, time.Time{}); err != nil || newest.timeline > b.Timeline {
		return err
	}
	if own := anchorAt(o.DataDir, b.Anchor.Index); m.Lacks.Timeline == 0 && own.Index != 0 && own != b.Anchor {
		m.Lacks = cluster.Ancestor{Timeline: b.Timeline, Anchor: b.Anchor, Position: b.Position}
	}
	f, err := r.floorOf(ctx, o.Origin)
	m.Behind = anchorAt(o.DataDir, f.anchor.Index) != f.anchor
	return err
}

// anchorAt returns the zero Anchor if the log has no entry at an index, or cannot be read.
func anchorAt(dataDir string, index uint64) (found cluster.Anchor) {
	if index == 0 {
		return found
	}
	log, err := etcdv2.OpenLog(dataDir, index-1)
	if err != nil {
		return found
	}
	defer log.Close()
	_, _ = log.ReadThrough(index, func(e etcdv2.Entry) error {
		if e.Index == index {
			found = anchorOf(e)
		}
		return nil
	})
	return found
}

// ancestor finds the last segment of the newest timeline that a stopped member's log holds.
// On any error it returns none, which means only that the journal is not replayed onto that data.
// If the log has another entry in the place of that segment's, it returns the segment as lacking instead.
func (r *Repo) ancestor(ctx context.Context, o Order) (held, lacking cluster.Ancestor) {
	var none cluster.Ancestor
	end, last, err := etcdv2.OpenLogAtEnd(o.DataDir, wholeLog)
	if err != nil {
		return none, none
	}
	end.Close()
	segments, _ := r.segments(ctx, time.Time{})
	var found segment
	for _, s := range segments {
		if s.Origin == o.Origin && s.timeline != 0 && s.anchor.Index <= last.Index && found.max(s.logEnd) == s.logEnd {
			found = s
		}
	}
	if found.anchor.Index == 0 {
		return none, none
	}
	log, err := etcdv2.OpenLog(o.DataDir, found.anchor.Index-1)
	if err != nil {
		return none, none
	}
	defer log.Close()
	place := cluster.Ancestor{Timeline: found.timeline, Anchor: found.anchor, Position: found.to}
	err = log.ReadAll(func(e etcdv2.Entry) error {
		switch {
		case e.Index == found.anchor.Index && anchorOf(e) != found.anchor:
			lacking = place
			return errForked
		case e.Index > found.anchor.Index && (e.Changes() || e.ChangesAuth()): // the data cannot be checked for such changes
			return errForked
		}
		return nil
	})
	if err != nil {
		return none, lacking
	}
	return place, none
}

// reachFromAncestor returns how far the journal continues a stopped member's data, and whether that is beyond the data.
func reachFromAncestor(b cluster.Backup, segments []segment) (reach, bool) {
	from := b
	from.Timeline, from.Anchor, from.Position = b.Ancestor.Timeline, b.Ancestor.Anchor, b.Ancestor.Position
	r := reachOf(from, segments)
	beyond := r.at.Revision > b.Revision || r.at.Revision == b.Revision && r.at.Raft > from.Raft
	r.backup, r.at = b, r.at.Max(b.Position)
	return r, beyond
}

// mayBeForked reports whether a source is a survivor that has been chosen for its revision alone. A member that was cut
// off while it led raft can be ahead by writes that nobody was told of, with a log that ends too early to show it.
func mayBeForked(s *State, from reach) bool {
	return s.behind && len(from.links) == 0 && s.seed.DB != ""
}

// compareWithStore fails with errForked if a survivor's changes differ from those that the backups of serving members
// and the journal replay to. It closes the survivor, since there may be no room for two.
func (r *Repo) compareWithStore(ctx context.Context, survivor *State, all *sources) error {
	own, err := etcdv3.ReadHistory(survivor.seed.DB)
	survivor.Close()
	if err != nil {
		return err
	}
	served := slices.DeleteFunc(slices.Clone(all.usable.backups), func(b cluster.Backup) bool {
		return isOffline(b.Name) || all.timelines[b.Name] < all.timelines[survivor.Backup.Name]
	})
	s, _, err := r.fetchBest(ctx, newSources(all.of, "", served, all.usable.segments))
	if errors.Is(err, ErrUnusable) { // the survivor is all that there is
		return nil
	} else if err != nil {
		return err
	}
	defer s.Close()
	if s.seed.DB == "" {
		return nil
	}
	stored, err := etcdv3.ReadHistory(s.seed.DB)
	if err == nil && stored.Contradicts(own) {
		return errForked
	}
	return err
}

// check compares a transaction that the data has already with the journal's.
func (p *replayer) check(c change) error {
	if len(c.Ops) == 0 || c.Revision <= p.Backup.Ancestor.Revision || p.db == nil {
		return nil
	}
	changes := make([]etcdv3.Change, len(c.Ops))
	for i, o := range c.Ops {
		changes[i] = etcdv3.Change{KeyValue: o.keyValue(c.Revision), Deleted: o.Delete}
	}
	same, err := p.db.Has(c.Revision, changes)
	if err == nil && !same {
		return errForked
	}
	return err
}
