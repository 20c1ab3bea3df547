package etcd

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"
)

// If disks were restored from copies of different moments, a member may have committed an entry where raft's leader has
// another. It then refuses every later entry, and logs no error about that. The conflict is inferred from three signs:
// the member follows a leader, its announcement to the cluster keeps timing out, and it writes nothing to disk.

var leaderLine = regexp.MustCompile(`raft\.node: \S+ (elected|changed|lost) leader`)

const (
	// failedAnnouncements in a row span 21 s with etcd's default timeouts. Each would have added an entry to a healthy
	// log.
	failedAnnouncements = 4
	// announceTimeout is the shortest that etcd waits for an announcement. Failures that come faster are not timeouts: a
	// member with much to apply refuses its own announcement without sending it.
	announceTimeout = 5 * time.Second
)

// announcements reads from etcd's log how it fails to announce itself. It is safe for concurrent use.
type announcements struct {
	mu        sync.Mutex
	hasLeader bool
	// failed has the times of the last failures under the present leader. One that comes too fast for a timeout starts it
	// afresh.
	failed []time.Time
}

// saw is given every line that etcd logs, so it rules most of them out before it tries a regular expression.
func (a *announcements) saw(line string, now time.Time) {
	isFailure := strings.Contains(line, "publish error") || strings.Contains(line, "failed to publish local member")
	if !isFailure && !strings.Contains(line, "raft.node: ") {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if change := leaderLine.FindStringSubmatch(line); change != nil {
		a.hasLeader, a.failed = change[1] != "lost", nil
		return
	}
	if !a.hasLeader || !isFailure {
		return
	}
	if n := len(a.failed); n > 0 && now.Sub(a.failed[n-1]) < announceTimeout {
		a.failed = nil
	}
	a.failed = append(a.failed[max(0, len(a.failed)+1-failedAnnouncements):], now)
}

// failingSince returns the first of the last failures, or zero if there are too few.
func (a *announcements) failingSince() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.failed) < failedAnnouncements {
		return time.Time{}
	}
	return a.failed[0]
}

// LogConflicts reports whether the member takes no entries from the leader that it follows.
func (p *Process) LogConflicts() bool {
	since := p.announcements.failingSince()
	return !since.IsZero() && unwrittenSince(p.dataDir, since)
}

// unwrittenSince is false for a member that catches up, by the log or by a snapshot, and for files that cannot be listed.
func unwrittenSince(dataDir string, t time.Time) bool {
	for _, dir := range []string{LogPath(dataDir), filepath.Join(dataDir, "member", "snap")} {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return false
		}
		paths := []string{dir} // which shows a snapshot that came in part, and was removed
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || info.ModTime().After(t) {
				return false
			}
		}
	}
	return true
}
