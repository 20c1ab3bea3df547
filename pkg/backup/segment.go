package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zstd"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const (
	journalPrefix = "pilot/journal/"
	// maxChangeBytes bounds one line of a segment: a transaction, with every key that it deleted.
	maxChangeBytes = 256 << 20
	// maxSegmentBytes bounds what a segment unpacks to.
	maxSegmentBytes = 2 << 30
)

// segment is one object of the journal: the changes after from, up to and including to. Its name
// says all this, so that spans can be worked out from a listing.
type segment struct {
	cluster.Origin
	from, to cluster.Position
	// end is a time at or after its last change.
	end time.Time
	// unchecked is how long before end the journal was last seen to have every change. Paused, if not zero, is how long
	// before end it stopped following: the changes of that pause are dated too late. Both are whole milliseconds.
	unchecked, paused time.Duration
	// logEnd and bytes are zero in the first release's segments.
	logEnd
	bytes int64
	// afterLeases is the anchor's index of the segment before, if that holds only leases. Such a segment ends at the
	// position where it begins, so nothing else would show that it is missing.
	afterLeases uint64

	// damaged is true if it has the wrong size, or has been read and found damaged.
	damaged bool
	// stored is when it was written, by the store's clock.
	stored time.Time
}

const (
	segmentName = "%013d_%d_%d_%d_%d_%d_%s"
	// timelineSuffix follows the UID. The first release, which would join any two histories, therefore takes
	// such a segment for another cluster's: it prunes it by age, and never replays it.
	timelineSuffix = "_%d_%d_%d_%s"
	// extraSuffix follows that, unless all its numbers are zero.
	extraSuffix = "_%d_%d_%d"
)

func (s segment) key() store.Key {
	name := fmt.Sprintf(segmentName, s.end.UnixMilli(), s.Generation, s.from.Revision, s.to.Revision, s.from.Raft, s.to.Raft, s.UID)
	if s.timeline != 0 {
		name += fmt.Sprintf(timelineSuffix, s.timeline, s.bytes, s.anchor.Index, s.anchor.Hash)
	}
	if s.afterLeases != 0 || s.unchecked != 0 || s.paused != 0 {
		name += fmt.Sprintf(extraSuffix, s.afterLeases, s.unchecked.Milliseconds(), s.paused.Milliseconds())
	}
	return store.Key(journalPrefix + name + ".zst")
}

func parseSegment(key store.Key) (s segment, ok bool) {
	var ms int64
	name := strings.TrimSuffix(strings.TrimPrefix(string(key), journalPrefix), ".zst")
	_, err := fmt.Sscanf(name, segmentName, &ms, &s.Generation, &s.from.Revision, &s.to.Revision, &s.from.Raft, &s.to.Raft, &s.UID)
	if uid, suffix, found := strings.Cut(string(s.UID), "_"); found {
		s.UID = cluster.UID(uid)
		_, err = fmt.Sscanf("_"+suffix, timelineSuffix, &s.timeline, &s.bytes, &s.anchor.Index, &s.anchor.Hash)
	}
	if hash, extra, found := strings.Cut(s.anchor.Hash, "_"); found {
		_, err = fmt.Sscanf("_"+extra, extraSuffix, &s.afterLeases, &s.unchecked, &s.paused)
		s.anchor.Hash, s.unchecked, s.paused = hash, s.unchecked*time.Millisecond, s.paused*time.Millisecond
	}
	s.end = time.UnixMilli(ms).UTC()
	return s, err == nil && s.key() == key && s.unchecked >= 0 && s.paused >= 0
}

// through returns the time up to which this segment and those before it have every change.
func (s segment) through() time.Time { return s.end.Add(-s.unchecked) }

// beforeEnd returns how long t is before the segment's end, as its name would have that.
func (s segment) beforeEnd(t time.Time) time.Duration {
	return time.Duration(max(0, s.end.UnixMilli()-t.UnixMilli())) * time.Millisecond
}

// leasesIndex returns what the next segment has as its afterLeases.
func (s segment) leasesIndex() uint64 {
	if s.from != s.to {
		return 0
	}
	return s.anchor.Index
}

// listedSegment is parseSegment, with what else a listing shows.
func listedSegment(o store.Object) (s segment, ok bool) {
	s, ok = parseSegment(o.Key)
	s.damaged, s.stored = o.Size == 0 || s.timeline != 0 && o.Size != s.bytes, o.Modified
	return s, ok
}

// journalBound returns a key that sorts after the segments that ended well before t. The margin allows for
// the clocks of other leaders.
func journalBound(t time.Time) store.Key {
	return store.Key(fmt.Sprintf("%s%013d", journalPrefix, max(0, t.Add(-10*time.Minute).UnixMilli())))
}

// segments lists the segments since t, in the order of their positions.
func (r *Repo) segments(ctx context.Context, t time.Time) ([]segment, error) {
	objects, err := r.store.List(ctx, journalPrefix, journalBound(t), "")
	var segments []segment
	for _, o := range objects {
		if s, ok := listedSegment(o); ok {
			segments = append(segments, s)
		}
	}
	slices.SortStableFunc(segments, func(a, b segment) int {
		return cmp.Or(
			cmp.Compare(a.from.Revision, b.from.Revision),
			cmp.Compare(a.from.Raft, b.from.Raft),
			cmp.Compare(a.anchor.Index, b.anchor.Index))
	})
	return segments, err
}

// change is one line of a segment: a v3 transaction, an entry of the v2 log, or the grant or end of a lease.
type change struct {
	// Format is set on the first line alone, which has nothing else.
	Format int `json:"format,omitempty"`
	// Seen is when the leader learned of it, in Unix milliseconds.
	Seen int64 `json:"seen,omitempty"`
	cluster.Position
	Ops        []op   `json:"ops,omitempty"`
	Entry      []byte `json:"entry,omitempty"`
	Membership bool   `json:"membership,omitempty"`
	Lease      *lease `json:"lease,omitempty"`
}

// lease is the grant of a lease or, without a TTL, its revocation or expiry.
type lease struct {
	ID  int64 `json:"id"`
	TTL int64 `json:"ttl,omitempty"`
}

// op is a put or a delete within a transaction.
type op struct {
	Key     []byte `json:"key"`
	Value   []byte `json:"value,omitempty"`
	Delete  bool   `json:"delete,omitempty"`
	Create  int64  `json:"create,omitempty"`
	Version int64  `json:"version,omitempty"`
	Lease   int64  `json:"lease,omitempty"`
	TTL     int64  `json:"ttl,omitempty"`
}

// fetchSegment returns a segment decrypted but still compressed, so that several fit in memory at once.
func (r *Repo) fetchSegment(ctx context.Context, s segment) (packed []byte, err error) {
	err = r.download(ctx, s.key(), "", func(plain io.Reader) error {
		whole := bytes.NewBuffer(make([]byte, 0, min(max(s.bytes, 0), maxUnsentBytes)+bytes.MinRead))
		_, err := whole.ReadFrom(io.LimitReader(plain, maxUnsentBytes+maxChangeBytes))
		packed = whole.Bytes()
		return err
	})
	return packed, err
}

// fetchInOrder downloads many segments at once, since most of the time for each is the wait for the store.
func (r *Repo) fetchInOrder(ctx context.Context, segments []segment, use func(segment, []byte, error) error) error {
	const mostAhead, mostBytesAhead = 48, 16 << 20
	type fetched struct {
		packed []byte
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	var ahead []chan fetched
	defer func() {
		cancel()
		for _, waiting := range ahead {
			<-waiting
		}
	}()
	var bytesAhead int64
	size := func(s segment) int64 { return cmp.Or(s.bytes, mostBytesAhead/8) } // the first release's names have none
	for i, s := range segments {
		for _, next := range segments[i+len(ahead):] {
			if len(ahead) == mostAhead || len(ahead) > 0 && bytesAhead+size(next) > mostBytesAhead {
				break
			}
			answer := make(chan fetched, 1)
			ahead, bytesAhead = append(ahead, answer), bytesAhead+size(next)
			go func() {
				packed, err := r.fetchSegment(ctx, next)
				answer <- fetched{packed, err}
			}()
		}
		got := <-ahead[0]
		ahead, bytesAhead = ahead[1:], bytesAhead-size(s)
		if err := use(s, got.packed, cmp.Or(ctx.Err(), got.err)); err != nil {
			return err
		}
	}
	return nil
}

// checkSegment checks a segment's format line and its checksum, and keeps none of it in memory.
func (r *Repo) checkSegment(ctx context.Context, s segment) error {
	return r.download(ctx, s.key(), "", func(plain io.Reader) error {
		unpacked := zstdReader(plain)
		defer unpacked.Close()
		lines := bufio.NewReader(unpacked)
		header, _ := lines.ReadSlice('\n')
		if _, err := parseLine(header, true); err != nil {
			return err
		}
		return checkWhole(lines)
	})
}

func checkWhole(unpacked io.Reader) error {
	if n, err := io.Copy(io.Discard, io.LimitReader(unpacked, maxSegmentBytes)); err != nil || n == 0 || n == maxSegmentBytes {
		return unusable{errors.New("it is damaged")}
	}
	return nil
}

// read is readSegment, and also fails if the content does not lead from and to the positions in the segment's name.
func (s segment) read(packed []byte, use func(change) error) error {
	misnamed := unusable{errors.New("it does not hold the changes that its name says")}
	at := s.from
	err := readSegment(packed, func(c change) error {
		if c.Lease == nil && (at.Covers(c.Position) || !s.to.Covers(c.Position)) {
			return misnamed
		}
		at = at.Max(c.Position)
		return use(c)
	})
	if err == nil && at != s.to {
		return misnamed
	}
	return err
}

// parseLine refuses a field that it does not know, because a change that is half understood would be replayed wrongly.
func parseLine(line []byte, first bool) (c change, err error) {
	err = json.Unmarshal(line, &c, json.RejectUnknownMembers(true))
	if err != nil { // a later format may have any other fields
		var head struct {
			Format int `json:"format"`
		}
		_ = json.Unmarshal(line, &head)
		c.Format = head.Format
	}
	if c.Format > format {
		return c, newer("it", c.Format)
	}
	if err != nil || first != (c.Format > 0) {
		return c, unusable{errors.New("it holds something other than changes")}
	}
	return c, nil
}

// unpackers are reused, since a decoder's buffers are larger than most segments.
var unpackers = sync.Pool{New: func() any { return zstdReader(nil) }}

// readSegment checks the whole of a segment before it hands out any change.
func readSegment(packed []byte, use func(change) error) error {
	unpacked, _ := unpackers.Get().(*zstd.Decoder)
	defer unpackers.Put(unpacked)
	_ = unpacked.Reset(bytes.NewReader(packed))
	if err := checkWhole(unpacked); err != nil {
		return err
	}
	_ = unpacked.Reset(bytes.NewReader(packed))
	lines := bufio.NewScanner(unpacked)
	lines.Buffer(nil, maxChangeBytes)
	for first := true; lines.Scan(); first = false {
		c, err := parseLine(lines.Bytes(), first)
		if err == nil && !first {
			err = use(c)
		}
		if err != nil {
			return err
		}
	}
	if lines.Err() != nil {
		return unusable{lines.Err()}
	}
	return nil
}
