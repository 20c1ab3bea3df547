package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// FetchFreshest returns the furthest state of a generation that a backup and the journal after it really
// replay to. Its Holds says what the store has beyond that, if anything, and why it was left out.
// It never falls back to an earlier generation, which holds what a restore was meant to undo.
// Without a generation, as when the record is lost, it takes the last that the store knows of.
//
// Last, if not empty, names the backup of a surviving member's data, which wins a tie.
func (r *Repo) FetchFreshest(ctx context.Context, of cluster.Origin, last cluster.BackupName) (*State, error) {
	segments, err := r.segments(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	backups, err := r.List(ctx)
	if err != nil {
		return nil, err
	}
	if of.Generation == 0 {
		of = lastGeneration(backups, segments)
	}
	if of.Generation == 0 { // any backups that the store has are another tool's
		return r.Fetch(ctx, cluster.Latest)
	}
	all := newSources(of, last, backups, segments)
	// compared has the survivors that the store's data does not contradict, each with what is to be said of that.
	compared := map[cluster.BackupName]string{}
	for {
		s, from, err := r.fetchBest(ctx, all)
		if errors.Is(err, ErrUnusable) {
			return nil, r.Offer(ctx, "", err)
		} else if err != nil {
			return nil, err
		}
		if remark, done := compared[from.backup.Name]; done || !mayBeForked(s, from) {
			s.Holds += remark
			return s, nil
		}
		switch err := r.compareWithStore(ctx, s, all); {
		case err == nil:
			compared[from.backup.Name] = ""
		case errors.Is(err, errForked):
			all.dropBackup(from.backup, fmt.Errorf("a survivor's changes, in backup %s, differ from those in the store", from.backup.Name))
		case Lasting(err):
			compared[from.backup.Name] = "; it could not be compared with the store's data: " + err.Error()
		default:
			return nil, err
		}
	}
}

// fetchBest replays one source after another, until none that is left can reach further.
func (r *Repo) fetchBest(ctx context.Context, all *sources) (*State, reach, error) {
	for {
		best, ok := all.best()
		if !ok {
			return nil, best, all.exhausted()
		}
		err := r.audit(ctx, best, endOfTime, all.listed)
		if found, ok := errors.AsType[contradiction](err); ok {
			all.distrust(best, found)
			continue
		}
		var s *State
		if err == nil {
			s, err = r.Fetch(ctx, best.backup.Name)
		}
		if errors.Is(err, ErrUnusable) || errors.Is(err, ErrMissing) {
			all.dropBackup(best.backup, err)
			continue
		} else if err != nil {
			return nil, best, err
		}
		err = r.replay(ctx, s, best.links, endOfTime)
		if errors.Is(err, errForked) {
			s.Close()
			all.forked[best.backup.Name] = true
			continue
		}
		if bad, damaged := errors.AsType[segmentError](err); damaged && errors.Is(err, ErrUnusable) {
			all.dropSegment(bad)
			// A stopped member's data may have taken changes from the journal before it was known to
			// match it, and so is fetched again.
			unchecked := best.backup.Ancestor.Timeline != 0
			best = all.reach(best.backup)
			best.at = s.Backup.Position
			if other, _ := all.best(); unchecked || all.compare(other, best) > 0 {
				s.Close() // there may be no room for two
				continue
			}
		} else if err != nil {
			s.Close()
			return nil, best, err
		}
		best.at = s.Backup.Position
		s.Holds += all.leftOut(best)
		if best.lacksLeases {
			s.Holds += "; leases without keys may be missing or have ended, because a segment that held only leases is missing or damaged"
		}
		return s, best, nil
	}
}

var endOfTime = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// lastGeneration returns the highest generation of the cluster that took the newest backup. That backup's own
// generation may be lower, because a generation's last state is saved after the next one has begun.
func lastGeneration(backups []cluster.Backup, segments []segment) (of cluster.Origin) {
	for _, b := range backups {
		if b.UID != "" && (b.Flaw != cluster.FutureDate || of.UID == "") {
			of.UID = b.UID
		}
	}
	for _, b := range backups {
		if b.UID == of.UID {
			of.Generation = max(of.Generation, b.Generation)
		}
	}
	for _, s := range segments {
		if s.UID == of.UID {
			of.Generation = max(of.Generation, s.Generation)
		}
	}
	return of
}

// sources are the backups and segments of one generation that a recovery chooses from.
type sources struct {
	of   cluster.Origin
	last cluster.BackupName
	// listed is all that the store has, and usable is what has not been found damaged yet.
	usable, listed history
	// timelines has each backup's timeline. A backup without one counts as on the newest timeline before it.
	timelines map[cluster.BackupName]cluster.Timeline
	// forked are the backups whose last changes are not the journal's, so that they can be used only alone.
	forked map[cluster.BackupName]bool
	faults []fault
}

// fault says why something that was written at a time cannot be used.
type fault struct {
	at  time.Time
	why string
}

func newSources(of cluster.Origin, last cluster.BackupName, backups []cluster.Backup, segments []segment) *sources {
	all := &sources{
		of: of, last: last,
		timelines: map[cluster.BackupName]cluster.Timeline{}, forked: map[cluster.BackupName]bool{},
	}
	var newest cluster.Timeline
	for _, b := range backups {
		switch {
		case b.Version.IsZero():
			all.faults = append(all.faults, fault{b.Time, fmt.Sprintf("the description of backup %s cannot be read", b.Name)})
			all.listed.backups = append(all.listed.backups, b)
		case b.Origin == of:
			newest = max(newest, b.Timeline)
			all.timelines[b.Name] = cmp.Or(b.Timeline, newest)
			all.listed.backups, all.usable.backups = append(all.listed.backups, b), append(all.usable.backups, b)
		}
	}
	all.timelines[last] = newest
	for _, s := range segments {
		if s.Origin != of {
			continue
		}
		all.listed.segments, all.usable.segments = append(all.listed.segments, s), append(all.usable.segments, s)
		if s.damaged {
			all.faults = append(all.faults, fault{s.end, fmt.Sprintf("segment %s is damaged", s.key())})
		}
	}
	all.listed = newHistory(all.listed.backups, all.listed.segments)
	return all
}

func (all *sources) reach(b cluster.Backup) reach {
	if all.forked[b.Name] {
		return reachOf(b, nil)
	}
	if t := b.Ancestor.Timeline; t != 0 && t == all.timelines[b.Name] {
		if r, beyond := reachFromAncestor(b, all.listed.rewinds.segmentsFor(b, all.usable.segments)); beyond {
			return r
		}
	}
	return reachOf(b, all.listed.rewinds.segmentsFor(b, all.usable.segments))
}

// compare ranks a later timeline, or data from after a rewind, higher whatever its revision: what came before was
// abandoned.
func (all *sources) compare(a, b reach) int {
	return cmp.Or(
		cmp.Compare(all.timelines[a.backup.Name], all.timelines[b.backup.Name]),
		cmp.Compare(all.listed.rewinds.before(all.of, a.backup.Time), all.listed.rewinds.before(all.of, b.backup.Time)),
		cmp.Compare(a.at.Revision, b.at.Revision),
		cmp.Compare(a.at.Raft, b.at.Raft))
}

// best returns the source that reaches furthest by its listing.
// Among equals it prefers the survivor, and then the latest backup.
func (all *sources) best() (best reach, ok bool) {
	for _, b := range all.usable.backups {
		if all.overruled(b) {
			continue
		}
		next := all.reach(b)
		if order := all.compare(next, best); !ok || order > 0 || order == 0 && best.backup.Name != all.last {
			best, ok = next, true
		}
	}
	return best, ok
}

// overruled reports whether a survivor lacks writes that another source has. A member that was cut off while it led
// raft can be ahead by writes that nobody was told of, so its revision says nothing then.
func (all *sources) overruled(b cluster.Backup) bool {
	timeline := all.timelines[b.Name]
	return b.Lacks.Timeline != 0 && b.Lacks.Timeline == timeline && slices.ContainsFunc(all.usable.backups, func(other cluster.Backup) bool {
		return other.Lacks.Timeline == 0 && all.timelines[other.Name] == timeline && all.reach(other).at.Covers(b.Lacks.Position)
	})
}

func (all *sources) dropBackup(bad cluster.Backup, why error) {
	all.usable.backups = slices.DeleteFunc(all.usable.backups, func(b cluster.Backup) bool { return b.Name == bad.Name })
	all.faults = append(all.faults, fault{bad.Time, why.Error()})
}

func (all *sources) dropSegment(bad segmentError) {
	all.usable.segments = slices.DeleteFunc(all.usable.segments, func(s segment) bool { return s.key() == bad.segment.key() })
	all.faults = append(all.faults, fault{bad.segment.end, fmt.Sprintf("segment %s: %v", bad.segment.key(), bad.cause)})
}

// distrust cuts the journal where an audit stopped trusting it.
func (all *sources) distrust(from reach, found contradiction) {
	if found.withBackup || found.trusted == len(from.links) {
		all.forked[from.backup.Name] = true
		all.faults = append(all.faults, fault{from.backup.Time, found.Error()})
		return
	}
	cut := from.links[found.trusted]
	all.usable.segments = slices.DeleteFunc(all.usable.segments, func(s segment) bool { return s.key() == cut.key() })
	all.faults = append(all.faults, fault{cut.end, found.Error()})
}

// reasons lists the faults from a time on.
func (all *sources) reasons(from time.Time) string {
	var whys []string
	for _, f := range all.faults {
		if !f.at.Before(from) {
			whys = append(whys, f.why)
		}
	}
	return cluster.Some(whys)
}

func (all *sources) exhausted() error {
	return unusable{fmt.Errorf(`generation %d has no backup that can be used (%s), `+
		`and an earlier generation may hold what a restore undid: if that will do, name one of its backups to "etcd-pilot restore"`,
		all.of.Generation, cmp.Or(all.reasons(time.Time{}), "none is in the store"))}
}

// leftOut describes the changes that the store has beyond those that were recovered, or returns "".
func (all *sources) leftOut(got reach) string {
	timeline, until := all.timelines[got.backup.Name], time.Time{}
	later := func(t time.Time) {
		if t.After(until) {
			until = t
		}
	}
	for _, s := range all.listed.segments {
		sameHistory := s.timeline == timeline || s.timeline == 0 && s.end.After(got.backup.Time)
		if s.timeline > timeline || sameHistory && !got.at.Covers(s.to) {
			later(s.end)
		}
	}
	for _, b := range all.listed.backups {
		usable := slices.ContainsFunc(all.usable.backups, func(u cluster.Backup) bool { return u.Name == b.Name })
		abandoned := all.listed.rewinds.before(all.of, b.Time) < all.listed.rewinds.before(all.of, got.backup.Time)
		same := all.timelines[b.Name] == timeline && !b.Version.IsZero() && got.at.Revision >= b.Revision &&
			(got.at.Raft >= b.Raft || got.backup.V2Index == b.V2Index)
		if !usable && !same && !abandoned && (b.Time.After(got.to) || all.timelines[b.Name] >= timeline && b.Revision > got.at.Revision) {
			later(b.Time)
		}
	}
	if until.IsZero() {
		return ""
	}
	from := got.backup.Time
	if got.backup.Name == all.last { // a survivor's data is dated when it was saved, not when its member stopped
		from = time.Time{}
	}
	return fmt.Sprintf("; later changes, up to %s, are left out, because %s", cluster.FineStamp(until),
		cmp.Or(all.reasons(from.Truncate(time.Millisecond)), "no unbroken journal leads to them"))
}
