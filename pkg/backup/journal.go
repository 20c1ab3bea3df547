package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/pause"
)

// ErrBroken means that the journal cannot carry on from where it stands, and needs a full backup to start from.
var ErrBroken = errors.New("the journal cannot carry on")

const (
	// maxUnsentBytes is how much, compressed, may wait in memory for a store that is away.
	maxUnsentBytes = 32 << 20
	// sendAtBytes of changes are sent without waiting for the interval.
	sendAtBytes  = 16 << 20
	readLogEvery = 100 * time.Millisecond
)

// Journal says what to follow.
type Journal struct {
	// From is a backup of the generation, the newer the better.
	From cluster.Backup
	// Fresh starts at From, and gives up on what an earlier journal left undone before it.
	Fresh  bool
	Member *etcd.Client
	// V2Dir is the member's data directory, or empty if it takes no v2 writes.
	V2Dir      string
	Interval   time.Duration
	Recipients []cluster.Recipient
	// Progress hears after each interval how far the journal has come, or why it has not.
	Progress func(cluster.Journal, error)
}

// Follow writes the journal, from wherever an earlier leader left it, until ctx ends or it cannot go on.
func (r *Repo) Follow(ctx context.Context, j Journal) error {
	segments, err := r.segments(ctx, j.From.Time)
	if err != nil {
		return err
	}
	w := &journalWriter{repo: r, Journal: j, full: make(chan struct{}, 1)}
	_, w.sealed = chain(j.From, segments)
	var last cluster.Position
	for _, s := range segments {
		if s.Origin == j.From.Origin {
			last = last.Max(s.to)
		}
	}
	if !j.Fresh && last != (cluster.Position{}) && (j.V2Dir == "" || last.Raft > 0) {
		w.sealed = last
	}
	if j.V2Dir == "" {
		w.sealed.Raft = 0
	}
	w.at = w.sealed
	g, gctx := errgroup.WithContext(ctx)
	if revision := w.sealed.Revision; j.Member.V3 != nil {
		g.Go(func() error { return w.followV3(gctx, revision) })
	}
	if raft := w.sealed.Raft; j.V2Dir != "" {
		g.Go(func() error { return w.followV2(gctx, raft) })
	}
	g.Go(func() error { return w.sendRegularly(gctx) })
	err = g.Wait()
	// What has been read is sent even so: a successor would stamp it with a later time.
	lastCall, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = w.send(lastCall, time.Time{})
	return err
}

type journalWriter struct {
	Journal
	repo *Repo
	full chan struct{}
	// awaited is the revision that the next segment waits for.
	awaited atomic.Int64
	// Only the sender touches these two.
	unsent  []unsent
	v2Index int64

	mu         sync.Mutex // guards the rest
	sealed, at cluster.Position
	lastSeen   time.Time
	open       bytes.Buffer
	packer     *zstd.Encoder  // writes to open; nil while there is no change
	plain      countingWriter // writes to packer
}

type unsent struct {
	segment
	packed []byte
}

func (w *journalWriter) add(c change, seen time.Time) {
	c.Seen = seen.UnixMilli()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.packer == nil {
		w.packer = zstdWriter(&w.open)
		w.plain = countingWriter{Writer: w.packer}
		_ = json.NewEncoder(&w.plain).Encode(change{Format: format})
	}
	_ = json.NewEncoder(&w.plain).Encode(&c)
	w.at = w.at.Max(c.Position)
	if seen.After(w.lastSeen) {
		w.lastSeen = seen
	}
	if w.plain.bytes > sendAtBytes {
		select {
		case w.full <- struct{}{}:
		default:
		}
	}
}

func (w *journalWriter) sendRegularly(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.full:
		case <-time.After(w.Interval):
		}
		through, err := w.caughtUp(ctx)
		if err = cmp.Or(w.send(ctx, through), err); errors.Is(err, ErrBroken) {
			return err
		} else if ctx.Err() == nil {
			w.Progress(cluster.Journal{Origin: w.From.Origin, Position: w.sealed, Through: through}, err)
		}
	}
}

// caughtUp returns a time up to which every change has been added. A quiet watch alone cannot
// tell an idle cluster from a member that is cut off.
func (w *journalWriter) caughtUp(ctx context.Context) (time.Time, error) {
	// A v2 entry is marked as committed by the next one, which comes within half a second.
	const v2Lag = time.Second
	now := time.Now()
	h := w.Member.Health(ctx)
	if !h.Serving {
		return time.Time{}, errors.New("the leader's own member is not serving")
	}
	w.awaited.Store(h.Revision)
	for deadline := now.Add(5 * time.Second); w.position().Revision < h.Revision; {
		if !pause.For(ctx, 20*time.Millisecond) || time.Now().After(deadline) {
			return time.Time{}, errors.New("it is behind etcd")
		}
	}
	if w.V2Dir != "" {
		if w.Member.V3 != nil && h.V2Index != w.v2Index { // etcd3 may make no next entry by itself
			w.v2Index = h.V2Index
			_ = w.Member.Barrier(ctx)
			pause.For(ctx, 2*readLogEvery)
		}
		return now.Add(-v2Lag), nil
	}
	return now, nil
}

func (w *journalWriter) position() cluster.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.at
}

// send closes the open segment, if there is one, and stores all that wait, in order.
func (w *journalWriter) send(ctx context.Context, through time.Time) error {
	w.mu.Lock()
	if w.packer != nil {
		_ = w.packer.Close()
		end := w.lastSeen
		if through.After(end) {
			end = through
		}
		w.unsent = append(w.unsent, unsent{segment{w.From.Origin, w.sealed, w.at, end}, w.open.Bytes()})
		w.sealed, w.open, w.packer, w.plain = w.at, bytes.Buffer{}, nil, countingWriter{}
	}
	w.mu.Unlock()
	for len(w.unsent) > 0 {
		var body bytes.Buffer
		err := encrypt(&body, w.Recipients, func(to io.Writer) error {
			_, err := to.Write(w.unsent[0].packed)
			return err
		})
		if err == nil {
			err = w.repo.store.Put(ctx, w.unsent[0].key(), body.Bytes())
		}
		if err != nil {
			return w.backlog(err)
		}
		w.unsent[0], w.unsent = unsent{}, w.unsent[1:]
	}
	return nil
}

func (w *journalWriter) backlog(cause error) error {
	waiting := 0
	for _, u := range w.unsent {
		waiting += len(u.packed)
	}
	if waiting > maxUnsentBytes {
		return fmt.Errorf("%w: the store was away for more than %s of changes", ErrBroken, cluster.Size(maxUnsentBytes))
	}
	return cause
}
