package backup

import (
	"context"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// history is what a listing of the store shows.
type history struct {
	// backups are sorted by time, and segments by position.
	backups  []cluster.Backup
	segments []segment
	rewinds  rewinds
}

func newHistory(backups []cluster.Backup, segments []segment) history {
	backups = slices.Clone(backups)
	slices.SortStableFunc(backups, func(a, b cluster.Backup) int { return a.Time.Compare(b.Time) })
	return history{backups, segments, findRewinds(backups, segments)}
}

// continuable keeps the backups that the journal may continue: those that are part of a cluster's history, and have no flaw.
func continuable(backups []cluster.Backup) []cluster.Backup {
	return slices.DeleteFunc(backups, func(b cluster.Backup) bool { return b.UID == "" || b.Flaw != "" })
}

// listHistory lists the journal, and the backups that it may continue.
func (r *Repo) listHistory(ctx context.Context) (history, error) {
	segments, err := r.segments(ctx, time.Time{})
	if err != nil {
		return history{}, err
	}
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return history{}, err
	}
	// Backups from before the journal cover only single moments, and there may be thousands of them to read.
	oldest, since := time.Now(), time.Time{}
	for _, s := range segments {
		if s.end.Before(oldest) {
			oldest = s.end
		}
	}
	for _, f := range folders {
		if f.good() && !f.has(divergedFile) && !isOffline(f.name) && f.time.Before(oldest.Add(-24*time.Hour)) {
			since = f.time
		}
	}
	backups, err := r.since(ctx, since)
	return newHistory(continuable(backups), segments), err
}

// listHistoryFor is listHistory from the second last backup that was begun before t. The last may have ended after t.
func (r *Repo) listHistoryFor(ctx context.Context, t time.Time) (history, error) {
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return history{}, err
	}
	folders = slices.DeleteFunc(folders, func(f folder) bool { return !f.good() })
	later, _ := slices.BinarySearchFunc(folders, t, func(f folder, t time.Time) int { return f.time.Compare(t) })
	folders = folders[max(0, later-2):]
	if len(folders) == 0 {
		return history{}, nil
	}
	segments, err := r.segments(ctx, folders[0].time)
	if err != nil {
		return history{}, err
	}
	backups, err := r.describeAll(ctx, folders)
	return newHistory(continuable(backups), segments), err
}

// reach is a backup, and how far the journal continues it.
type reach struct {
	backup cluster.Backup
	links  []segment
	at     cluster.Position
	// to is the last time that can be restored to.
	to time.Time
	// capped is true if the links go on after to, but the state at a given later time is not known.
	capped bool
	// lacksLeases is true if that is because a segment with changes of leases is missing or damaged.
	lacksLeases bool
}

// spans returns the times that can be restored to: the backup's own, and all up to r.to that lie in no pause.
func (r reach) spans() []cluster.Span {
	spans := []cluster.Span{{From: r.backup.Time, To: r.to, Origin: r.backup.Origin}}
	for _, s := range r.links {
		if s.paused == 0 {
			continue
		}
		began := slices.MaxFunc([]time.Time{s.end.Add(-s.paused), r.backup.Time}, time.Time.Compare)
		resumed := s.end.Add(time.Millisecond)
		var kept []cluster.Span
		for _, span := range spans {
			if began.Before(span.To) && resumed.After(span.From) {
				kept = append(kept, cluster.Span{From: span.From, To: began, Origin: span.Origin})
				span.From = resumed
			}
			kept = append(kept, span)
		}
		spans = slices.DeleteFunc(kept, func(s cluster.Span) bool { return s.To.Before(s.From) })
	}
	return spans
}

func (r reach) covers(t time.Time) bool {
	return slices.ContainsFunc(r.spans(), func(s cluster.Span) bool {
		return !t.Before(s.From.Truncate(time.Millisecond)) && !t.Truncate(time.Millisecond).After(s.To)
	})
}

func (r *reach) extend(t time.Time) {
	if t.After(r.to) && !r.capped {
		r.to = t
	}
}

func reachOf(b cluster.Backup, segments []segment) reach {
	r, now := reach{backup: b, to: b.Time}, time.Now()
	r.links, r.at = chain(b, segments)
	lost := firstLostLeases(b, r.links, segments)
	for _, s := range r.links {
		if inFuture(s.end, s.stored, now) || lost != 0 && (s.timeline == 0 || s.anchor.Index >= lost) {
			r.capped = true
		}
		r.extend(s.through())
	}
	r.capped, r.lacksLeases = r.capped || lost != 0, lost != 0
	return r
}

// firstLostLeases returns the raft index of the first segment after b that held only changes of leases, and is missing
// or damaged; or 0. The links have no gap there, because such a segment ends at the position where it begins.
func firstLostLeases(b cluster.Backup, links, segments []segment) (index uint64) {
	reached := b.Anchor.Index
	for _, s := range links {
		if s.afterLeases > reached {
			index = s.afterLeases
			break
		}
		reached = max(reached, s.anchor.Index)
	}
	for _, s := range segments {
		lost := s.damaged && s.Origin == b.Origin && s.timeline == b.Timeline && s.leasesIndex() > b.Anchor.Index
		if lost && (index == 0 || s.anchor.Index < index) {
			index = s.anchor.Index
		}
	}
	return index
}

// chain returns the segments that continue a backup without a gap, and the position that they lead to.
// Two leaders may have written the same changes; a segment that adds nothing is left out.
func chain(b cluster.Backup, segments []segment) (links []segment, at cluster.Position) {
	at = b.Position
	index, end := b.Anchor.Index, b.Time
	link := func(follows func(segment) bool) {
		for _, s := range segments {
			adds := !at.Covers(s.to) || s.anchor.Index > index // it may hold only leases
			if s.Origin == b.Origin && !s.damaged && follows(s) && at.Covers(s.from) && adds {
				links = append(links, s)
				at, index, end = at.Max(s.to), max(index, s.anchor.Index), s.end
			}
		}
	}
	link(func(s segment) bool { return s.timeline == b.Timeline })
	if b.Timeline != 0 { // a leader of the first release may have taken over
		link(func(s segment) bool { return s.timeline == 0 && s.end.After(end) })
	}
	return links, at
}

// reaches returns one reach for each backup. Live is the progress of the running journal, which also covers
// the time without changes since its last segment.
func (h history) reaches(live cluster.Journal) []reach {
	reaches := make([]reach, len(h.backups))
	for i, b := range h.backups {
		r := reachOf(b, h.rewinds.segmentsFor(b, h.segments))
		for _, later := range h.backups[i+1:] {
			// A later backup that holds nothing new shows that nothing happened in between. One that
			// holds less shows nothing: it is of a member that was behind, or of older disks.
			nothingNew := r.at.Revision == later.Revision && (r.at.Raft >= later.Raft || later.V2Index == b.V2Index)
			if later.Origin == b.Origin && later.Timeline == b.Timeline && nothingNew && !h.rewinds.separate(b, later.Time) {
				r.extend(later.Time)
			}
		}
		sameTimeline := live.Timeline == b.Timeline || live.Timeline == 0
		if live.Origin == b.Origin && sameTimeline && r.at.Covers(live.Position) && !h.rewinds.separate(b, live.Through) {
			r.extend(live.Through)
		}
		reaches[i] = r
	}
	return reaches
}
