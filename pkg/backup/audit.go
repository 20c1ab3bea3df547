package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
)

// Segments without a timeline were written by a release that, after disks were put back from an older copy,
// waited until etcd reached the old revision again and then carried on. Their names join two histories without
// a gap. So before they are replayed, an audit compares their content with everything else that the store holds.
//
// A contradiction shows that the histories were joined somewhere before it, but not where. The journal is
// then trusted only up to the first place where a join is possible: a pause between two segments.

// minRewindPause is less than it takes to stop the members, replace their disks, and elect a leader.
const minRewindPause = time.Second

// contradiction is the result of an audit that found the journal to disagree with itself or with a backup.
type contradiction struct {
	// trusted is how many links are still known to continue the backup, and until is when they end.
	trusted int
	until   time.Time
	// withBackup is true if the journal disagrees with the very backup that it was to continue.
	withBackup bool
	why        string
}

func (c contradiction) Error() string {
	return fmt.Sprintf("the journal is good only up to %s: after that it was written without timelines, and %s",
		cluster.FineStamp(c.until), c.why)
}

func (contradiction) Is(target error) bool { return target == ErrUnusable }

// needsAudit reports whether a reach relies on anything that has no timeline.
func (r reach) needsAudit() bool {
	return slices.ContainsFunc(r.links, func(s segment) bool { return s.timeline == 0 }) ||
		r.backup.Timeline == 0 && len(r.links) == 0 && r.to.After(r.backup.Time)
}

// witness is a later backup that the journal must lead to.
type witness struct {
	cluster.Backup
	fingerprint
	// disagreement says where the journal first differed from it.
	disagreement string
	// agreesLast is true if the latest change that both have is the same in both.
	agreesLast bool
	v2Compared bool
}

// compare records the result of comparing one change.
func (w *witness) compare(agrees bool, what string, number int64) {
	w.agreesLast = agrees
	if !agrees && w.disagreement == "" {
		w.disagreement = fmt.Sprintf("backup %s disagrees with it at %s %d", w.Name, what, number)
	}
}

// objection returns why the journal cannot be the witness's history, or "". The log of a stopped member may end in
// entries that were never committed, so it objects only if it agrees with the journal again after a difference.
func (w *witness) objection() string {
	if isOffline(w.Name) && !w.agreesLast {
		return ""
	}
	return w.disagreement
}

// auditor follows the journal from a backup. It tracks the state of each key, and stores no v3 value.
type auditor struct {
	// fingerprint starts as the backup's. Its revision and live keys advance with the journal.
	fingerprint
	backup    cluster.Backup
	v2        *etcdv2.Keyspace
	raft      uint64
	witnesses []*witness
	// limit is the first witness after the time that was asked for, if there is one. Changes beyond it are not checked.
	limit *witness
	// seen has every change read so far, to compare segments that overlap.
	seen map[cluster.Position]digest
}

// audit fails with a [contradiction] if the journal that leads from a backup to time t may join two histories.
// It leaves damaged segments for the replay to report.
func (r *Repo) audit(ctx context.Context, from reach, t time.Time, all history) error {
	if !from.needsAudit() {
		return nil
	}
	a, err := r.newAuditor(ctx, from, t, all)
	if err != nil {
		return err
	}
	for _, w := range a.witnesses {
		if w.auth != a.auth && !isOffline(w.Name) && !w.Version.IsV2() {
			return from.trustedUpTo(0, fmt.Sprintf("backup %s has other users, roles or authentication", w.Name))
		}
	}
	firstPause, err := r.auditSegments(ctx, a, from, all)
	if found, ok := errors.AsType[contradiction](err); ok && found.withBackup {
		found.until = from.backup.Time
		return found
	} else if ok {
		return from.trustedUpTo(firstPause, found.why)
	} else if err != nil {
		return err
	}
	for _, w := range a.witnesses {
		a.compareV2(w)
		if why := w.objection(); why != "" {
			return from.trustedUpTo(firstPause, why)
		}
	}
	return nil
}

// trustedUpTo trusts the first n links, and any further ones that have a timeline.
func (r reach) trustedUpTo(n int, why string) contradiction {
	for n < len(r.links) && r.links[n].timeline != 0 {
		n++
	}
	return contradiction{trusted: n, until: r.endBefore(n), why: why}
}

// endBefore returns the time that the journal had reached before link i.
func (r reach) endBefore(i int) time.Time {
	if i == 0 || r.links[i-1].end.Before(r.backup.Time) {
		return r.backup.Time
	}
	return r.links[i-1].end
}

func (r *Repo) newAuditor(ctx context.Context, from reach, t time.Time, all history) (*auditor, error) {
	a := &auditor{backup: from.backup, raft: from.backup.Raft, seen: map[cluster.Position]digest{}}
	s, err := r.Fetch(ctx, from.backup.Name)
	if err != nil {
		return nil, err
	}
	a.v2 = s.seed.V2
	a.fingerprint, err = fingerprintOf(s, 0)
	s.Close()
	if err != nil {
		return nil, err
	}
	for _, b := range all.backups {
		if b.Origin != a.backup.Origin || b.Flaw != "" || !b.Time.After(a.backup.Time) || all.rewinds.separate(a.backup, b.Time) {
			continue
		}
		w := &witness{Backup: b}
		if s, err = r.Fetch(ctx, b.Name); err == nil {
			w.fingerprint, err = fingerprintOf(s, a.revision+1)
			s.Close()
		}
		if errors.Is(err, ErrUnusable) || errors.Is(err, ErrMissing) || errors.Is(err, ErrNoKey) {
			continue
		} else if err != nil {
			return nil, err
		}
		a.witnesses = append(a.witnesses, w)
		a.compareLive(w)
		if !isOffline(b.Name) && !b.Time.Before(t) {
			a.limit = w
			break
		}
	}
	return a, nil
}

// auditSegments reads the links, and then the other segments that overlap them. It returns the first link that
// follows a pause, or 0 if none does.
func (r *Repo) auditSegments(ctx context.Context, a *auditor, from reach, all history) (firstPause int, err error) {
	read := func(s segment, use func(change) error) error {
		packed, err := r.fetchSegment(ctx, s)
		if err != nil {
			return err
		}
		return s.read(packed, use)
	}
	fatal := func(err error) bool {
		_, contradicts := errors.AsType[contradiction](err)
		return contradicts || err != nil && !errors.Is(err, ErrUnusable)
	}
	start, paused := cluster.Position{Revision: a.revision, Raft: a.raft}, false
	for i, link := range from.links {
		if a.limit != nil && a.revision >= a.limit.revision && link.from.Raft >= a.limit.Raft {
			break
		}
		before := cluster.Position{Revision: a.revision, Raft: a.raft}
		first := true
		err := read(link, func(c change) error {
			if first && !before.Covers(c.Position) {
				first = false
				if !paused && link.timeline == 0 && time.UnixMilli(c.Seen).Sub(from.endBefore(i)).Abs() >= minRewindPause {
					firstPause, paused = i, true
				}
			}
			return a.follow(c)
		})
		if fatal(err) {
			return firstPause, err
		} else if err != nil {
			break
		}
	}
	for _, s := range all.rewinds.segmentsFor(a.backup, all.segments) {
		// A stopped member may have a last write of its own at the very revision where a segment ends.
		adjoins := isOffline(a.backup.Name) && len(from.links) > 0 && s.to.Revision == start.Revision && s.from.Revision < start.Revision
		overlaps := s.to.Revision > start.Revision && s.from.Revision < a.revision || s.to.Raft > start.Raft && s.from.Raft < a.raft
		linked := slices.ContainsFunc(from.links, func(link segment) bool { return link.end.Equal(s.end) && link.key() == s.key() })
		if s.Origin != a.backup.Origin || s.timeline != 0 || s.damaged || !overlaps && !adjoins || linked {
			continue
		}
		if err := read(s, a.compareKnown); fatal(err) {
			return firstPause, err
		}
	}
	return firstPause, nil
}

// compareKnown compares a change with what the backup and the segments read so far have at its position.
func (a *auditor) compareKnown(c change) error {
	if c.Lease != nil {
		return nil
	}
	if !containsAll(c.puts(), a.puts[c.Revision]) {
		return contradiction{withBackup: true, why: fmt.Sprintf("backup %s disagrees with it at revision %d", a.backup.Name, c.Revision)}
	}
	if earlier, ok := a.seen[c.Position]; ok && earlier != c.digest() {
		return contradiction{why: fmt.Sprintf("two segments disagree at position %d", max(c.Revision, int64(c.Raft)))}
	}
	return nil
}

// follow checks the next change of the chain, and advances past it.
func (a *auditor) follow(c change) error {
	if err := a.compareKnown(c); err != nil || c.Lease != nil {
		return err
	}
	a.seen[c.Position] = c.digest()
	if len(c.Ops) == 0 {
		return a.followV2(c)
	}
	if c.Revision <= a.revision || a.limit != nil && c.Revision > a.limit.revision {
		return nil
	}
	if c.Revision != a.revision+1 {
		return unusable{fmt.Errorf("it does not follow revision %d", a.revision)}
	}
	for _, o := range c.Ops {
		if problem := a.followOp(o, c.Revision); problem != "" {
			return contradiction{why: fmt.Sprintf("revision %d %s", c.Revision, problem)}
		}
	}
	a.revision = c.Revision
	for _, w := range a.witnesses {
		// Compaction only removes changes, so the journal must have every put that a later backup still has.
		if kept := w.puts[c.Revision]; len(kept) > 0 {
			w.compare(containsAll(c.puts(), kept), "revision", c.Revision)
		}
		a.compareLive(w)
	}
	return nil
}

// followOp returns what is wrong with a put or a delete, given the state of its key, or "".
func (a *auditor) followOp(o op, revision int64) string {
	key := digestOf(o.Key)
	old, exists := a.live[key]
	if o.Delete {
		if !exists {
			return "deletes a key that does not exist"
		}
		delete(a.live, key)
		return ""
	}
	if !exists {
		old.create = revision
	}
	if o.Create != old.create || o.Version != old.version+1 {
		return "puts a key whose create revision or version does not follow from the changes before"
	}
	a.live[key] = keyState{o.Create, revision, o.Version}
	return ""
}

// compareLive compares all v3 keys if the journal is at exactly the witness's revision.
func (a *auditor) compareLive(w *witness) {
	if a.revision == w.revision && !isOffline(w.Name) {
		w.compare(maps.Equal(a.live, w.live), "revision", a.revision)
	}
}

func (a *auditor) followV2(c change) error {
	if c.Raft <= a.raft || a.v2 == nil || a.limit != nil && c.Raft > a.limit.Raft {
		return nil
	}
	for _, w := range a.witnesses {
		if c.Raft > w.Raft {
			a.compareV2(w)
		}
	}
	a.raft = c.Raft
	if err := a.v2.Apply(etcdv2.Entry{Data: c.Entry, Membership: c.Membership}); err != nil {
		return unusable{err}
	}
	return nil
}

// compareV2 is called when the journal is about to pass the witness, or has ended. Every key that the witness
// last changed within the journal's range must be the same in both.
func (a *auditor) compareV2(w *witness) {
	if w.v2Compared || a.v2 == nil || w.v2Keys == nil {
		return
	}
	w.v2Compared = true
	index, keys := a.v2.Index(), v2KeysOf(a.v2)
	var changed []digest
	for key, k := range w.v2Keys {
		if k.modified > a.v2Index && k.modified <= index {
			changed = append(changed, key)
		}
	}
	slices.SortFunc(changed, func(x, y digest) int { return int(w.v2Keys[x].modified - w.v2Keys[y].modified) })
	for _, key := range changed {
		w.compare(keys[key] == w.v2Keys[key], "v2 index", int64(w.v2Keys[key].modified))
	}
	// Only etcd2's index is exact. The journal leaves out expiries after its last change, so it may be behind, but
	// never ahead.
	if w.Version.IsV2() && !isOffline(w.Name) && index >= w.v2Index {
		w.compare(index == w.v2Index && maps.Equal(keys, w.v2Keys), "v2 index", int64(w.v2Index))
	}
}

func (c change) puts() (puts []digest) {
	for _, o := range c.Ops {
		if !o.Delete {
			puts = append(puts, digestOfPut(o.keyValue(c.Revision)))
		}
	}
	return puts
}

// digest leaves out the time and the leases' TTLs, in which two leaders' copies of one change may differ.
func (c change) digest() digest {
	all := slices.Clone(c.Entry)
	for _, o := range c.Ops {
		if o.Delete {
			all = fmt.Appendf(all, "-%x", digestOf(o.Key))
		} else {
			all = fmt.Appendf(all, "+%x", digestOfPut(o.keyValue(c.Revision)))
		}
	}
	return digestOf(all)
}

func containsAll(set, subset []digest) bool {
	return !slices.ContainsFunc(subset, func(d digest) bool { return !slices.Contains(set, d) })
}
