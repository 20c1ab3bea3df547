package backup

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// rewinds are the backups that hold less than the store already had of their generation when they
// were begun, oldest first. Each shows that the members' disks were put back from an older copy.
//
// They matter for data without a timeline, which only revision numbers would otherwise join: such a
// segment continues a backup only if no rewind lies between the two.
type rewinds []cluster.Backup

// findRewinds needs only listings. The backups must be sorted by time.
func findRewinds(backups []cluster.Backup, segments []segment) (found rewinds) {
	segments = slices.DeleteFunc(slices.Clone(segments), func(s segment) bool { return s.timeline != 0 })
	previous := map[cluster.Origin]cluster.Backup{}
	for _, b := range backups {
		if b.Flaw != "" || isOffline(b.Name) {
			continue
		}
		ahead := func(p cluster.Position) bool {
			return b.Revision > 0 && p.Revision > b.Revision || b.Raft > 0 && p.Raft > b.Raft
		}
		// The store's clock must agree, so that a leader whose clock is behind does not look like a rewind.
		earlierAndAhead := func(s segment) bool {
			return s.Origin == b.Origin && ahead(s.to) && s.end.Before(begun(b)) && s.stored.Before(begun(b).Add(cluster.ClockSlack))
		}
		last := previous[b.Origin]
		if slices.ContainsFunc(segments, earlierAndAhead) || last.Timeline == 0 && ahead(last.Position) && last.Time.Before(begun(b)) {
			found = append(found, b)
		}
		previous[b.Origin] = b
	}
	return found
}

// begun returns a time before b's position was read from the member.
func begun(b cluster.Backup) time.Time {
	at, _ := b.Name.Time()
	return at
}

// before counts the rewinds of a generation up to a time. Two times with the same count have no rewind between them.
func (rs rewinds) before(of cluster.Origin, t time.Time) (n int) {
	for _, b := range rs {
		if b.Origin == of && !begun(b).After(t) {
			n++
		}
	}
	return n
}

// separate reports whether a rewind lies between a backup and a time.
func (rs rewinds) separate(b cluster.Backup, t time.Time) bool {
	return rs.before(b.Origin, b.Time) != rs.before(b.Origin, t)
}

// segmentsFor leaves out the segments without a timeline that a rewind separates from b.
func (rs rewinds) segmentsFor(b cluster.Backup, segments []segment) []segment {
	if len(rs) == 0 {
		return segments
	}
	return slices.DeleteFunc(slices.Clone(segments), func(s segment) bool { return s.timeline == 0 && rs.separate(b, s.end) })
}
