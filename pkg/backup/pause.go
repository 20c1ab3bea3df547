package backup

import (
	"slices"
	"sync"
	"time"
)

// etcd keeps no times, so a change is dated when the journal reads it. That is too late for the changes of a pause:
// the time before a journal starts, after a check that fails, or while the agent's process does not run.
// A pause lasts from one check that finds the journal caught up to the next. If it has changes, no time in it is offered.

const (
	// Until a pause is over, checkAgain takes the place of the interval; or retryCheck does, after a check that failed.
	checkAgain = 200 * time.Millisecond
	retryCheck = time.Second
	// stalledAfter is several times the interval at which the member's log is read.
	stalledAfter = 2 * time.Second
)

// lastChecked returns the latest time at which the cluster is known to have had no change beyond those stored.
func (w *journalWriter) lastChecked(stored []segment) time.Time {
	var times []time.Time
	if w.sealed.Revision >= w.From.Revision && (w.V2Dir == "" || w.sealed.Raft >= w.From.Raft) {
		times = append(times, begun(w.From))
	}
	if r := w.Reached; r.Origin == w.From.Origin && r.Timeline == w.timeline && w.sealed.Covers(r.Position) {
		times = append(times, r.Through)
	}
	for _, s := range stored {
		times = append(times, s.through())
	}
	times = slices.DeleteFunc(times, time.Now().Before) // which a leader with a fast clock has left
	return slices.MaxFunc(append(times, time.UnixMilli(0)), time.Time.Compare)
}

// stallWatch notices that the process has not run for a while. It is safe for concurrent use.
type stallWatch struct {
	mu      sync.Mutex
	last    time.Time
	stalled bool
}

// awake must be called regularly, and before a change is added.
func (s *stallWatch) awake(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now = now.Round(0) // the monotonic clock stands still while a machine is suspended
	s.stalled = s.stalled || !s.last.IsZero() && now.Sub(s.last) > stalledAfter
	s.last = now
}

// take reports whether there has been a stall since the last call.
func (s *stallWatch) take(now time.Time) (stalled bool) {
	s.awake(now)
	s.mu.Lock()
	defer s.mu.Unlock()
	stalled, s.stalled = s.stalled, false
	return stalled
}
