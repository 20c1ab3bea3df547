package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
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
	// end is a time at or after its last change, and before any later one.
	end time.Time
}

const segmentName = "%013d_%d_%d_%d_%d_%d_%s"

func (s segment) key() store.Key {
	return store.Key(journalPrefix + fmt.Sprintf(segmentName, s.end.UnixMilli(), s.Generation, s.from.Revision, s.to.Revision, s.from.Raft, s.to.Raft, s.UID) + ".zst")
}

func parseSegment(key store.Key) (s segment, ok bool) {
	var ms int64
	name := strings.TrimSuffix(strings.TrimPrefix(string(key), journalPrefix), ".zst")
	_, err := fmt.Sscanf(name, segmentName, &ms, &s.Generation, &s.from.Revision, &s.to.Revision, &s.from.Raft, &s.to.Raft, &s.UID)
	s.end = time.UnixMilli(ms).UTC()
	return s, err == nil && s.key() == key
}

// journalBound sorts after the segments that ended well before t, even by another leader's clock.
func journalBound(t time.Time) store.Key {
	return store.Key(fmt.Sprintf("%s%013d", journalPrefix, max(0, t.Add(-10*time.Minute).UnixMilli())))
}

// segments lists those since t, in the order of their positions.
func (r *Repo) segments(ctx context.Context, t time.Time) ([]segment, error) {
	objects, err := r.store.List(ctx, journalPrefix, journalBound(t), "")
	var segments []segment
	for _, o := range objects {
		if s, ok := parseSegment(o.Key); ok {
			segments = append(segments, s)
		}
	}
	slices.SortStableFunc(segments, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.from.Revision, b.from.Revision), cmp.Compare(a.from.Raft, b.from.Raft))
	})
	return segments, err
}

// chain returns the segments that carry on from a backup without a hole, and where they lead.
// Two leaders may have written the same changes; one that adds nothing is left out.
func chain(b cluster.Backup, segments []segment) (links []segment, at cluster.Position) {
	at = b.Position
	for _, s := range segments {
		if s.Origin == b.Origin && at.Covers(s.from) && !at.Covers(s.to) {
			links, at = append(links, s), at.Max(s.to)
		}
	}
	return links, at
}

// change is one line of a segment: a v3 transaction, or an entry of the v2 log.
type change struct {
	// Format is set on the first line alone, which has nothing else.
	Format int `json:"format,omitempty"`
	// Seen is when the leader learned of it, in Unix milliseconds.
	Seen int64 `json:"seen,omitempty"`
	cluster.Position
	Ops        []op   `json:"ops,omitempty"`
	Entry      []byte `json:"entry,omitempty"`
	Membership bool   `json:"membership,omitempty"`
}

type op struct {
	Key     []byte `json:"key"`
	Value   []byte `json:"value,omitempty"`
	Delete  bool   `json:"delete,omitempty"`
	Create  int64  `json:"create,omitempty"`
	Version int64  `json:"version,omitempty"`
	Lease   int64  `json:"lease,omitempty"`
	TTL     int64  `json:"ttl,omitempty"`
}

// fetchSegment returns a segment as it is compressed, which is small enough to fetch several ahead.
func (r *Repo) fetchSegment(ctx context.Context, s segment) (packed []byte, err error) {
	err = r.download(ctx, s.key(), "", func(plain io.Reader) error {
		packed, err = io.ReadAll(io.LimitReader(plain, maxUnsentBytes+maxChangeBytes))
		return err
	})
	return packed, err
}

// readSegment checks the whole of a segment before it hands out any change.
func readSegment(packed []byte, use func(change) error) error {
	unpacked := zstdReader(bytes.NewReader(packed))
	defer unpacked.Close()
	if n, err := io.Copy(io.Discard, io.LimitReader(unpacked, maxSegmentBytes)); err != nil || n == 0 || n == maxSegmentBytes {
		return unusable{errors.New("it is damaged")}
	}
	_ = unpacked.Reset(bytes.NewReader(packed))
	lines := bufio.NewScanner(unpacked)
	lines.Buffer(nil, maxChangeBytes)
	for first := true; lines.Scan(); first = false {
		var c change
		switch err := json.Unmarshal(lines.Bytes(), &c); {
		case c.Format > format:
			return newer("it", c.Format)
		case err != nil || first != (c.Format > 0):
			return unusable{errors.New("it holds something other than changes")}
		case !first:
			if err := use(c); err != nil {
				return err
			}
		}
	}
	if lines.Err() != nil {
		return unusable{lines.Err()}
	}
	return nil
}
