package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file turns the changes that the journal has read into segments, and stores those.

// draft is a segment that is being written.
type draft struct {
	packed bytes.Buffer
	packer *zstd.Encoder  // writes to packed
	plain  countingWriter // writes to packer
}

func newDraft() *draft {
	d := &draft{}
	d.packer = zstdWriter(&d.packed)
	d.plain.Writer = d.packer
	d.add(change{Format: format})
	return d
}

func (d *draft) add(c change) { _ = json.NewEncoder(&d.plain).Encode(&c) }

type unsent struct {
	segment
	body []byte
}

func (w *journalWriter) add(c change, seen time.Time) {
	c.Seen = seen.UnixMilli()
	w.stalls.awake(time.Now())
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == nil {
		w.open = newDraft()
	}
	w.open.add(c)
	w.at = w.at.Max(c.Position)
	if seen.After(w.lastSeen) {
		w.lastSeen = seen
	}
	if w.open.plain.bytes > sendAtBytes {
		select {
		case w.full <- struct{}{}:
		default:
		}
	}
}

// send seals the open segment, if there is one, and stores all that wait, in order.
// Through is zero unless the journal has just been found caught up.
func (w *journalWriter) send(ctx context.Context, through time.Time) error {
	if w.sealErr == nil {
		w.sealErr = w.seal(ctx, through)
	}
	return cmp.Or(w.sealErr, w.storeUnsent(ctx))
}

func (w *journalWriter) storeUnsent(ctx context.Context) error {
	for len(w.unsent) > 0 {
		if err := w.repo.store.Put(ctx, w.unsent[0].key(), w.unsent[0].body); err != nil {
			return w.backlog(err)
		}
		w.lastStored, w.storedAt = w.unsent[0].key(), time.Now()
		w.unsent[0], w.unsent = unsent{}, w.unsent[1:]
	}
	return nil
}

// seal closes the open segment and queues it. It drops the segment if the log shows a change of users, because
// it is not known which of the segment's changes came before that. After an error the journal must end.
func (w *journalWriter) seal(ctx context.Context, through time.Time) (tailErr error) {
	w.mu.Lock()
	d, s := w.open, segment{Origin: w.From.Origin, from: w.sealed, to: w.at, end: w.lastSeen}
	w.open = nil
	w.mu.Unlock()
	if through.After(s.end) {
		s.end = through
	}
	stalled := w.tail != nil && w.stalls.take(time.Now()) // after which more changes may come late, whatever the check said
	w.paused = w.paused || stalled
	pausedSince, paused := w.through, w.paused
	if !through.IsZero() && !stalled {
		w.through, w.paused = through, false
	}
	if w.tail != nil {
		// The log is read after the changes have been set aside, so that the anchor covers them all.
		// If the member does not answer, its whole log is read. The next journal then checks that the end was committed.
		if tailErr = w.tail.catchUp(ctx, s.to.Raft); tailErr != nil {
			if err := w.tail.readThrough(ctx, wholeLog); err != nil {
				return err
			}
		}
		if d == nil && !through.IsZero() && w.tail.hasLeases() {
			d = newDraft()
		}
	}
	if d == nil {
		return tailErr
	}
	if w.tail != nil {
		var leases []change
		s.timeline, s.unchecked = w.timeline, s.beforeEnd(w.through)
		if paused {
			s.paused, w.pauseEnd = s.beforeEnd(pausedSince), s.end
		}
		s.anchor, leases = w.tail.collect()
		s.afterLeases, w.afterLeases = w.afterLeases, s.leasesIndex()
		for _, c := range leases {
			c.Seen = min(c.Seen, s.end.UnixMilli())
			d.add(c)
		}
	}
	_ = d.packer.Close()
	var body bytes.Buffer
	err := encrypt(&body, w.Recipients, func(to io.Writer) error {
		_, err := d.packed.WriteTo(to)
		return err
	})
	if err != nil {
		return err
	}
	s.bytes = int64(body.Len())
	w.unsent, w.sealed = append(w.unsent, unsent{s, body.Bytes()}), s.to
	return tailErr
}

// backlog turns a failure of the store into ErrBroken once too much is waiting to be sent.
func (w *journalWriter) backlog(cause error) error {
	waiting := 0
	for _, u := range w.unsent {
		waiting += len(u.body)
	}
	if waiting > maxUnsentBytes {
		return fmt.Errorf("%w: the store was away for more than %s of changes", ErrBroken, cluster.Size(maxUnsentBytes))
	}
	return cause
}

// finish sends the changes that have been read, because the next journal would give them a later time. The member
// has often just stopped. It is not waited for, since the next journal cannot begin meanwhile.
func (w *journalWriter) finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if w.sealErr == nil {
		briefly, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		w.sealErr = w.seal(briefly, time.Time{})
	}
	_ = w.storeUnsent(ctx)
}
