package backup

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// A stopped member may be behind the journal, and its log may end in entries that were never committed.
// So the journal replays onto its data only from an anchor that its log holds, and only if each change
// that it has after that anchor is the very one that the journal has.

var errForked = errors.New("the member's last changes are not the journal's")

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
