package backup

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zstd"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Change is a put or a delete of one v3 key, as the journal has it.
type Change struct {
	// Time is when the leader learned of it.
	Time     time.Time
	Revision int64
	Key      string
	Deleted  bool
	// Size is that of the value, in bytes.
	Size int

	encoded []byte
}

// Value returns what was put. It can be called only while the change is being visited.
func (c Change) Value() ([]byte, error) { return base64.StdEncoding.AppendDecode(nil, c.encoded) }

// Changes visits the journal's changes from since up to and including until, oldest first. A zero until is no limit.
// It goes on past holes, damage and restores, and returns a sentence about each thing that it could not show.
func (r *Repo) Changes(ctx context.Context, since, until time.Time, visit func(Change) error) (omitted []string, err error) {
	listed, err := r.segments(ctx, since)
	if err != nil {
		return nil, err
	}
	w := &changeWalk{since: since.UnixMilli(), until: until, visit: visit}
	w.unpacker, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxSegmentBytes))
	defer w.unpacker.Close()
	err = r.fetchInOrder(ctx, w.choose(listed), func(s segment, packed []byte, err error) error {
		if err == nil {
			err = w.read(s, packed)
		}
		if errors.Is(err, ErrUnusable) && !errors.Is(err, errNewer) {
			w.omit("revisions %d to %d cannot be read: %v", s.from.Revision+1, s.to.Revision, err)
			return nil
		}
		return err
	})
	return w.omitted, err
}

// changeWalk is one call of [Repo.Changes].
type changeWalk struct {
	since   int64
	until   time.Time
	visit   func(Change) error
	omitted []string

	// last is the segment that was read last, and revision the latest of its history that has been read.
	last     segment
	revision int64

	// The rest is reused from one segment to the next.
	unpacker    *zstd.Decoder
	plain, line []byte
	values      [][]byte
}

func (w *changeWalk) omit(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(w.omitted, text) {
		w.omitted = append(w.omitted, text)
	}
}

// sameHistory reports whether the revisions in next mean the same as those in s.
func (s segment) sameHistory(next segment) bool {
	return s.Origin == next.Origin && (s.timeline == next.timeline || next.timeline == 0)
}

// choose returns the segments that may have changes in the stretch of time, in order, and notes what they lack.
func (w *changeWalk) choose(listed []segment) (chosen []segment) {
	// They are listed by revision, which disks that were put back use again. So the timelines are first put in order.
	type timeline struct {
		cluster.Origin
		cluster.Timeline
	}
	began := map[timeline]time.Time{}
	for _, s := range slices.Backward(listed) {
		began[timeline{s.Origin, s.timeline}] = s.end
	}
	slices.SortStableFunc(listed, func(a, b segment) int {
		return began[timeline{a.Origin, a.timeline}].Compare(began[timeline{b.Origin, b.timeline}])
	})

	var reached segment
	for i, s := range listed {
		inside := s.end.UnixMilli() >= w.since && (i == 0 || w.until.IsZero() || !reached.end.After(w.until))
		from, to := cluster.FineStamp(reached.end), cluster.FineStamp(s.end)
		switch {
		case !inside || i == 0:
		case s.Origin != reached.Origin:
			w.omit("generation %d began between %s and %s; a restore or a switchover does not show as changes", s.Generation, from, to)
		case s.from.Revision > reached.to.Revision:
			w.omit("the journal lacks revisions %d to %d, between %s and %s", reached.to.Revision+1, s.from.Revision, from, to)
		}
		if inside && s.to.Revision > s.from.Revision {
			chosen = append(chosen, s)
		}
		if inside && s.to.Raft > s.from.Raft {
			w.omit("changes that were made through the v2 API are not shown")
		}
		// The position in the v2 log drops to zero when that API is turned off.
		if !reached.sameHistory(s) || s.to.Revision > reached.to.Revision || s.to.Covers(reached.to) {
			reached = s
		}
	}
	return chosen
}

func (w *changeWalk) read(s segment, packed []byte) (err error) {
	if !w.last.sameHistory(s) {
		w.revision = 0
	}
	w.last = s
	if w.plain, err = w.unpacker.DecodeAll(packed, w.plain[:0]); err != nil {
		return unusable{errors.New("their segment is damaged")}
	}
	header, rest, _ := bytes.Cut(w.plain, []byte("\n"))
	if _, err := parseLine(header, true); err != nil {
		return err
	}
	for line := range bytes.Lines(rest) {
		if err := w.readLine(line); err != nil {
			return err
		}
	}
	return nil
}

// outline is a [change] in which each value has been replaced by its number in the line, counted from one.
type outline struct {
	Seen     int64 `json:"seen"`
	Revision int64 `json:"revision"`
	Ops      []struct {
		Key    []byte `json:"key"`
		Value  int    `json:"value"`
		Delete bool   `json:"delete"`
	} `json:"ops"`
}

func (w *changeWalk) readLine(line []byte) error {
	var c outline
	w.setValuesAside(line)
	if json.Unmarshal(w.line, &c) != nil {
		return unusable{errors.New("their segment holds something other than changes")}
	}
	if c.Revision <= w.revision { // two leaders may have stored it
		return nil
	}
	w.revision = c.Revision
	if c.Seen < w.since || !w.until.IsZero() && c.Seen > w.until.UnixMilli() {
		return nil
	}
	for _, o := range c.Ops {
		one := Change{Time: time.UnixMilli(c.Seen).UTC(), Revision: c.Revision, Key: string(o.Key), Deleted: o.Delete}
		if o.Value > 0 && o.Value <= len(w.values) {
			one.encoded = w.values[o.Value-1]
			one.Size = base64.RawStdEncoding.DecodedLen(len(bytes.TrimRight(one.encoded, "=")))
		}
		if err := w.visit(one); err != nil {
			return err
		}
	}
	return nil
}

// setValuesAside splits a line into w.line and w.values. Values are nearly all of a journal, and a JSON decoder would
// look at each of their bytes. Every string in a line is base64, so none holds a quote.
func (w *changeWalk) setValuesAside(line []byte) {
	const field = `"value":`
	w.line, w.values = w.line[:0], w.values[:0]
	for {
		before, after, found := bytes.Cut(line, []byte(field+`"`))
		w.line = append(w.line, before...)
		if !found {
			return
		}
		var value []byte
		value, line, _ = bytes.Cut(after, []byte(`"`))
		w.values = append(w.values, value)
		w.line = strconv.AppendInt(append(w.line, field...), int64(len(w.values)), 10)
	}
}
