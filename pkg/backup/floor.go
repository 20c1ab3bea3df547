package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
)

// ErrRewound means that a member holds less of its generation than the store does, as when its disk is from an older copy.
var ErrRewound = errors.New("rewound")

type rewound struct{ error }

func (rewound) Is(target error) bool { return target == ErrRewound }

// floor is the position that a generation is known to have reached. No member may hold less.
type floor struct {
	cluster.Position
	anchor cluster.Anchor
	at     time.Time
}

// floorOf goes by the generation's newest backup of a serving member, and by the journal after it.
// The data of a stopped member does not count, because it may hold writes that were never committed.
func (r *Repo) floorOf(ctx context.Context, of cluster.Origin) (floor, error) {
	b, err := r.newestServing(ctx, of)
	if err != nil {
		return floor{}, err
	}
	segments, err := r.segments(ctx, b.Time)
	f, timeline := floor{b.Position, b.Anchor, b.Time}, b.Timeline
	for _, s := range segments {
		switch {
		case s.Origin != of:
		case s.timeline > timeline && (b.Timeline != 0 || s.end.After(b.Time)):
			// The backup that began this timeline is damaged or gone.
			f, timeline = floor{s.to, s.anchor, s.end}, s.timeline
		case s.timeline == timeline && timeline != 0:
			if s.anchor.Index >= f.anchor.Index { // the log is read ahead of the changes, so two may share an anchor
				f = floor{f.Max(s.to), s.anchor, s.end}
			}
		case s.timeline == 0 && s.end.After(f.at):
			f = floor{f.Max(s.to), f.anchor, s.end}
		}
	}
	return f, err
}

// newestServing returns a generation's newest sound backup of a serving member, or the zero Backup.
func (r *Repo) newestServing(ctx context.Context, of cluster.Origin) (cluster.Backup, error) {
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return cluster.Backup{}, err
	}
	folders = slices.DeleteFunc(folders, func(f folder) bool {
		return !f.published() || !f.has(pilotFile) || f.flaw(time.Now()) != "" || isOffline(f.name)
	})
	byDate, err := r.lastOf(ctx, of, folders)
	if err != nil {
		return cluster.Backup{}, err
	}
	// A leader whose clock is behind dates its backups before its predecessor's, so the store's own order counts too.
	byStorage := func(a, b folder) int { return a.stored.Compare(b.stored) }
	if slices.IsSortedFunc(folders, byStorage) {
		return byDate, nil
	}
	slices.SortStableFunc(folders, byStorage)
	stored, err := r.lastOf(ctx, of, folders)
	if stored.Timeline > byDate.Timeline || stored.Timeline == byDate.Timeline && !byDate.Covers(stored.Position) {
		return stored, err
	}
	return byDate, err
}

// lastOf returns the last backup of a generation among the last few folders, or the zero Backup.
func (r *Repo) lastOf(ctx context.Context, of cluster.Origin, folders []folder) (cluster.Backup, error) {
	const mostRead = 10
	for _, f := range slices.Backward(folders[max(0, len(folders)-mostRead):]) {
		m, err := r.describe(ctx, f)
		if storeFailed(err) {
			return cluster.Backup{}, err
		}
		if m.Origin == of {
			return m.Backup, nil
		}
	}
	return cluster.Backup{}, nil
}

func (f floor) check(revision int64, dataDir string) error {
	if revision > 0 && revision < f.Revision {
		return rewound{fmt.Errorf("they end at revision %d, and the store holds revision %d, of %s",
			revision, f.Revision, cluster.Stamp(f.at))}
	}
	if f.Raft == 0 {
		return nil
	}
	logEnd, err := etcdv2.ReadLogEnd(dataDir)
	if err == nil && logEnd.Index < f.Raft {
		return rewound{fmt.Errorf("their log ends at index %d, and the store holds index %d, of %s",
			logEnd.Index, f.Raft, cluster.Stamp(f.at))}
	}
	return nil // a log that cannot be read is no evidence of a rewind
}

// CheckStopped fails with [ErrRewound] if a stopped member holds less than the store. Revision is the one
// that the member reaches with its whole log applied.
func (r *Repo) CheckStopped(ctx context.Context, of cluster.Origin, revision int64, dataDir string) error {
	f, err := r.floorOf(ctx, of)
	if err != nil {
		return err
	}
	return f.check(revision, dataDir)
}

// CheckServing fails with [ErrRewound] if a serving member holds less than the store, or if its history differs from
// the store's.
func (r *Repo) CheckServing(ctx context.Context, of cluster.Origin, member *etcd.Client, dataDir string) error {
	f, err := r.floorOf(ctx, of)
	if err != nil {
		return err
	}
	// The quorum read comes after the store was read, so that the member has caught up with all that was stored.
	h := member.Health(ctx)
	if !h.Serving {
		return errNotServing
	}
	if err := f.check(h.Revision, dataDir); err != nil || f.anchor.Index == 0 {
		return err
	}
	tail, err := tailFrom(ctx, member, dataDir, f.anchor)
	switch {
	case err == nil:
		tail.close()
	case errors.Is(err, errOtherHistory):
		return rewound{fmt.Errorf("they lack changes that the store holds, up to %s", cluster.Stamp(f.at))}
	case errors.Is(err, errNotServing):
		return err
	}
	return ctx.Err()
}
