package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// segment is what the name of a journal segment says: it has the revisions after from, up to and including to.
type segment struct {
	key      store.Key
	from, to int64
	// end is no earlier than its last change. Every change up to through is in this segment or an earlier one.
	end, through time.Time
}

func parseSegment(key store.Key) (segment, bool) {
	s := segment{key: key}
	var end, generation int64
	_, err := fmt.Sscanf(string(key), "pilot/journal/%d_%d_%d_%d_", &end, &generation, &s.from, &s.to)
	var unchecked int64
	if fields := strings.Split(string(key), "_"); len(fields) == 14 {
		unchecked, _ = strconv.ParseInt(fields[12], 10, 64)
	}
	s.end, s.through = time.UnixMilli(end), time.UnixMilli(end-unchecked)
	return s, err == nil
}

// damageSegment corrupts a segment in the middle of the journal, and then restores to a time or loses quorum.
func (tr *trial) damageSegment() error {
	if err := tr.write(); err != nil {
		return err
	}
	began := time.Now()
	if err := steps(tr.write, tr.write, tr.write, tr.write, tr.holdsPresent); err != nil {
		return err
	}
	keys, err := tr.bucket.keys()
	if err != nil {
		return err
	}
	var segments []segment
	for _, key := range keys {
		if s, ok := parseSegment(key); ok && s.end.After(began) && s.to > s.from {
			segments = append(segments, s)
		}
	}
	if len(segments) < 3 {
		return fmt.Errorf("four batches of writes gave only %d segments", len(segments))
	}
	i := 1 + tr.rng.IntN(len(segments)-2)
	if err := tr.corrupt(segments[i], segments[i-1]); err != nil {
		return err
	}
	whole := cluster.Span{From: began, To: segments[i-1].through}
	switch tr.rng.IntN(4) {
	case 0:
		err = tr.recoverPast(whole, 0)
	case 1:
		err = tr.recoverPast(whole, 1)
	default:
		err = tr.restoreTo(tr.timeIn(cluster.Span{From: began, To: segments[len(segments)-1].end}), whole)
	}
	if err != nil {
		return err
	}
	// Later rounds must be able to restore to their own times, even if this one left damage in the running journal.
	return tr.command("backup", "now")()
}

func (tr *trial) corrupt(s, other segment) error {
	body, err := tr.bucket.get(s.key)
	if err != nil {
		return err
	}
	switch place := tr.rng.Float64(); tr.rng.IntN(4) {
	case 0:
		tr.fault("segment deleted")
		return tr.bucket.store.Delete(context.Background(), s.key)
	case 1:
		tr.fault("segment truncated")
		body = body[:int(place*float64(len(body)))]
	case 2:
		tr.fault("segment with a flipped byte")
		body[int(place*float64(len(body)))] ^= 0xff
	default:
		tr.fault("segment with another's content")
		if body, err = tr.bucket.get(other.key); err != nil {
			return err
		}
	}
	return tr.bucket.put(s.key, body)
}

// recoverPast wipes all members but some survivors, and recovers with a journal that is intact only for a span. A
// survivor has every write. Without one, recover must reach the end of that span, and say if it left the rest out.
func (tr *trial) recoverPast(whole cluster.Span, survivors int) error {
	members, err := tr.members()
	if err != nil {
		return err
	}
	tr.rng.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	present, began := tr.model.now(), time.Now()
	allowed := tr.model.onlyNow()
	if survivors == 0 {
		allowed = tr.model.from(whole.To)
	}
	tr.Close()
	tr.fault(fmt.Sprintf("disks wiped, with %d left", survivors))
	for _, a := range members[survivors:] {
		err = errors.Join(err, a.Wipe())
	}
	if err != nil {
		return err
	}
	said, err := tr.startAndRecover(wipedDisks)
	if err != nil {
		return err
	}
	if err := tr.wentBack(began, allowed); err != nil {
		return fmt.Errorf("%w, after recover said: %s", err, said)
	}
	if !maps.Equal(tr.model.now(), present) && !strings.Contains(said, "left out") {
		return fmt.Errorf("recover gave up writes that the store shows, and said only: %s", said)
	}
	return nil
}
