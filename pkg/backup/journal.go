package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// ErrBroken means that the journal cannot continue from its position, and needs a new full backup to start from.
var ErrBroken = errors.New("the journal cannot carry on")

var errNotServing = errors.New("the leader's own member is not serving")

const (
	// maxUnsentBytes bounds the compressed segments that wait in memory while the store is unavailable.
	maxUnsentBytes = 32 << 20
	// sendAtBytes is the size of changes at which a segment is sent without waiting for the interval.
	sendAtBytes  = 16 << 20
	readLogEvery = 100 * time.Millisecond
	// readLeasesEvery is the precision of the times at which leases begin and end.
	readLeasesEvery = 250 * time.Millisecond
)

// Journal configures [Repo.Follow].
type Journal struct {
	// From is a backup of the generation, the newer the better.
	From cluster.Backup
	// Fresh makes the journal start at From, and not where an earlier journal stopped before it.
	Fresh bool
	// Reached is the last progress of an earlier journal, if that is known. It shows when the pause before this one began.
	Reached cluster.Journal
	Member  *etcd.Client
	// DataDir is the member's data directory. Without it the segments have no timeline: nothing shows
	// that they continue From, and they miss changes of users, and leases that have no keys.
	DataDir string
	// V2Dir is that directory too, or empty if the member takes no v2 writes.
	V2Dir      string
	Interval   time.Duration
	Recipients []cluster.Recipient
	// Progress is called after each interval with how far the journal has come, or why it has not advanced.
	Progress func(cluster.Journal, error)
}

// Follow writes the journal, from wherever an earlier leader left it, until ctx ends or it cannot go on.
func (r *Repo) Follow(ctx context.Context, j Journal) error {
	err := r.follow(ctx, j)
	return cmp.Or(ctx.Err(), err)
}

func (r *Repo) follow(ctx context.Context, j Journal) error {
	w := &journalWriter{repo: r, Journal: j, full: make(chan struct{}, 1), paused: true}
	// A member that has just started serves within moments. To give up now would lengthen the pause.
	for deadline := time.Now().Add(5 * time.Second); !j.Member.Health(ctx).Serving && time.Now().Before(deadline); {
		if !pause.For(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
	anchors, err := w.resume(ctx)
	if err != nil {
		return err
	}
	if j.DataDir != "" {
		if w.tail, err = tailFrom(ctx, j.Member, j.DataDir, anchors...); err != nil {
			return err
		}
		defer w.tail.close()
	}
	g, gctx := errgroup.WithContext(ctx)
	if revision := w.sealed.Revision; j.Member.V3 != nil {
		g.Go(func() error { return w.followV3(gctx, revision) })
	}
	if raft := w.sealed.Raft; j.V2Dir != "" {
		g.Go(func() error { return w.followV2(gctx, raft) })
	}
	if w.tail != nil && j.Member.V3 != nil {
		g.Go(func() error { return w.followLeases(gctx) })
	}
	g.Go(func() error { return w.sendRegularly(gctx) })
	err = g.Wait()
	w.finish(context.WithoutCancel(ctx))
	// A break explains the first error better, such as that of a watch that was refused once authentication was on.
	if errors.Is(w.sealErr, ErrBroken) {
		return w.sealErr
	}
	return err
}

// resume finds the position to continue from, and the anchors that the member's log must hold for that.
func (w *journalWriter) resume(ctx context.Context) ([]cluster.Anchor, error) {
	if w.DataDir != "" {
		named, _ := w.From.Name.Time()
		newest, err := w.repo.logEnd(ctx, w.From.Origin, named)
		if err != nil {
			return nil, err
		} else if newest.timeline > w.From.Timeline {
			return nil, fmt.Errorf("%w: backup %s is not on the newest timeline", ErrBroken, w.From.Name)
		}
		w.timeline = w.From.Timeline
	}
	segments, err := w.repo.segments(ctx, w.From.Time)
	if err != nil {
		return nil, err
	}
	segments = slices.DeleteFunc(segments, func(s segment) bool {
		return s.Origin != w.From.Origin || s.timeline != w.timeline || s.damaged
	})
	from := w.From
	from.Timeline = w.timeline
	stored, _ := chain(from, segments)
	w.sealed = from.Position
	var last cluster.Position
	for _, s := range segments {
		last = last.Max(s.to)
	}
	if !w.Fresh && last != (cluster.Position{}) && (w.V2Dir == "" || last.Raft > 0) {
		w.sealed, stored = last, segments
	}
	var furthest logEnd
	for _, s := range stored {
		w.sealed, furthest = w.sealed.Max(s.to), furthest.max(s.logEnd)
		if s.logEnd == furthest {
			w.afterLeases = s.leasesIndex()
		}
	}
	if w.V2Dir == "" {
		w.sealed.Raft = 0
	}
	w.at, w.through = w.sealed, w.lastChecked(stored)
	// What lies before the backup's anchor matters only if the journal has not got that far.
	switch {
	case furthest.anchor.Index == 0:
		return []cluster.Anchor{from.Anchor}, nil
	case furthest.anchor.Index >= from.Anchor.Index:
		return []cluster.Anchor{furthest.anchor}, nil
	}
	return []cluster.Anchor{furthest.anchor, from.Anchor}, nil
}

// followLeases reads the log often, because an entry's time is the time at which it is read.
func (w *journalWriter) followLeases(ctx context.Context) error {
	for pause.For(ctx, readLeasesEvery) {
		w.stalls.awake(time.Now())
		if err := w.tail.readThrough(ctx, 0); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// journalWriter collects changes into segments, and stores those.
type journalWriter struct {
	// lastStored is the last segment that it has stored, at storedAt.
	lastStored store.Key
	storedAt   time.Time

	Journal
	repo *Repo
	full chan struct{}
	// tail is nil, and timeline zero, without a DataDir.
	tail     *logTail
	timeline cluster.Timeline
	// awaited is the revision that the next segment waits for.
	awaited atomic.Int64
	// v2Reads counts how often the v2 log has been read to its end.
	v2Reads atomic.Int64
	stalls  stallWatch

	// Only the sender touches this group. Once sealErr is set, no further segment can be sealed.
	sealErr     error
	unsent      []unsent
	v2Index     int64
	afterLeases uint64
	// through is the time of the last check that found the journal caught up. It is paused until the next such
	// check. PauseEnd is the end of the last segment with changes from a pause.
	through, pauseEnd time.Time
	paused            bool

	mu         sync.Mutex // guards the rest
	sealed, at cluster.Position
	lastSeen   time.Time
	open       *draft // nil while there is no change
}

func (w *journalWriter) sendRegularly(ctx context.Context) error {
	for wait := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.full:
		case <-time.After(wait):
		}
		if err := w.checkLastStored(ctx); err != nil {
			return err
		}
		through, err := w.caughtUp(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		checkFailed := err != nil
		w.paused = w.paused || checkFailed
		err = cmp.Or(w.send(ctx, through), err)
		if errors.Is(err, ErrBroken) || w.sealErr != nil {
			return err
		}
		// A time within a pause cannot be restored to, so it is no progress.
		following := !w.paused && through.Sub(w.pauseEnd) >= time.Millisecond
		switch {
		case following:
			wait = w.Interval
		case checkFailed:
			wait = min(w.Interval, retryCheck)
		default:
			wait = min(w.Interval, checkAgain)
		}
		if ctx.Err() == nil && (following || err != nil) {
			w.Progress(cluster.Journal{Origin: w.From.Origin, Timeline: w.timeline, Position: w.sealed, Through: through}, err)
		}
	}
}

// checkLastStored notices that the store was put back from an older copy, after which further segments would
// follow a gap. It does not check a segment older than an hour, which pruning may have removed.
func (w *journalWriter) checkLastStored(ctx context.Context) error {
	if time.Since(w.storedAt) > time.Hour {
		return nil
	}
	if _, _, err := w.repo.store.Get(ctx, w.lastStored, 0); errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: the store has lost its last segment", ErrBroken)
	}
	return nil
}

// caughtUp returns a time up to which every change has been added. A quiet watch alone cannot
// tell an idle cluster from a member that is cut off.
func (w *journalWriter) caughtUp(ctx context.Context) (time.Time, error) {
	// A v2 entry is marked as committed by the next one, which comes within half a second.
	const v2Lag = time.Second
	now := time.Now()
	h := w.Member.Health(ctx)
	if !h.Serving {
		return time.Time{}, errNotServing
	}
	w.awaited.Store(h.Revision)
	if w.V2Dir != "" && w.Member.V3 != nil && h.V2Index != w.v2Index { // etcd3 may never write that next entry by itself
		w.v2Index = h.V2Index
		_ = w.Member.Barrier(ctx)
	}
	reads := w.v2Reads.Load() + 2 // one read may have begun before the member answered
	behind := func() bool { return w.position().Revision < h.Revision || w.V2Dir != "" && w.v2Reads.Load() < reads }
	for deadline := now.Add(5 * time.Second); behind(); {
		if !pause.For(ctx, 20*time.Millisecond) || time.Now().After(deadline) {
			return time.Time{}, errors.New("it is behind etcd")
		}
	}
	if w.V2Dir != "" {
		return now.Add(-v2Lag), nil
	}
	return now, nil
}

func (w *journalWriter) position() cluster.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.at
}
