package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// timeIn returns a whole millisecond within a span.
func (l *life) timeIn(s cluster.Span) time.Time {
	from := s.From.Add(time.Millisecond - 1).Truncate(time.Millisecond)
	return from.Add(time.Duration(l.rng.Float64() * float64(max(0, s.To.Sub(from))))).Truncate(time.Millisecond)
}

// restoreTo checks that a restore gives a state of that time, or else is refused with nothing changed.
// It may not be refused for a time that "backup list" offers, nor for one in the span that is owed.
func (l *life) restoreTo(t time.Time, owed cluster.Span) error {
	before, err := l.awaitReady()
	if err != nil {
		return err
	}
	listed, err := l.Run("backup", "list", "--spans", "--json")
	if err != nil {
		return err
	}
	var offered []cluster.Span
	if err := json.Unmarshal([]byte(listed), &offered); err != nil {
		return err
	}
	allowed, began := l.model.at(t), time.Now()
	l.tell("restore --to-time %s", cluster.FineStamp(t))
	refusal := l.command("restore", "--to-time", cluster.FineStamp(t), "--yes")()
	if refusal == nil {
		l.tally["restores to a time: done"]++
		if len(allowed) == 1 {
			l.tally["restores to a time: done, with only one state allowed"]++
		}
		return l.wentBack(began, allowed)
	}
	l.tell("refused")
	l.tally["restores to a time: refused"]++
	covers := func(s cluster.Span) bool { return !t.Before(s.From) && !t.After(s.To) }
	switch {
	case slices.ContainsFunc(offered, covers):
		return fmt.Errorf("a time that was offered is refused: %w", refusal)
	case covers(owed):
		return fmt.Errorf("a time with nothing wrong in its journal is refused: %w", refusal)
	}
	if err := l.holdsPresent(); err != nil {
		return fmt.Errorf("%w, after %w", err, refusal)
	}
	after, err := l.published()
	if err == nil && after.Generation != before.Generation {
		return fmt.Errorf("generation %d became %d, after %w", before.Generation, after.Generation, refusal)
	}
	return err
}

// restoreToRandomTime writes, with a change of leader, a backup or a compaction among the writes. Then it restores
// to a time in this round, or to any in the model, which may lie in an earlier generation or in a hole.
func (l *life) restoreToRandomTime() error {
	if err := l.write(); err != nil {
		return err
	}
	round, mayHaveHole := cluster.Span{From: time.Now()}, false
	for range 4 {
		between := func() error { return nil }
		switch l.rng.IntN(8) {
		case 0:
			between, mayHaveHole = l.crashLeader, true
		case 1:
			between, mayHaveHole = l.compact, true
		case 2:
			l.tell("backup now")
			between = l.command("backup", "now")
		}
		if err := l.writeAround(between); err != nil {
			return err
		}
	}
	round.To = time.Now()
	t, owed := l.timeIn(round), round
	switch l.rng.IntN(4) {
	case 0:
		t = l.timeIn(cluster.Span{From: l.model.since, To: round.To})
	case 1: // just when the store had all that was written, the model allows only that
		t = l.timeIn(cluster.Span{From: pick(l.rng, l.model.states[len(l.model.states)-12:]).dated})
	}
	if mayHaveHole {
		owed = cluster.Span{}
	}
	return l.restoreTo(t, owed)
}

func (l *life) crashLeader() error {
	s, err := l.awaitReady()
	if err != nil {
		return err
	}
	l.fault("SIGKILL", s.Leader)
	l.Agent(s.Leader).Kill()
	return l.Agent(s.Leader).Start()
}

// compact drops all history, as kube-apiserver does with what is five minutes old.
func (l *life) compact() error {
	l.fault("compaction")
	client, err := l.V3()
	if err != nil {
		return err
	}
	defer client.Close()
	return eventually(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		reply, err := client.Get(ctx, guardKey)
		if err == nil {
			_, err = client.Compact(ctx, reply.Header.Revision)
		}
		if errors.Is(err, rpctypes.ErrCompacted) { // by an earlier try
			return nil
		}
		return err
	})
}

// damageSegment spoils a segment in the middle of the journal, and then restores to a time or loses quorum.
func (l *life) damageSegment() error {
	if err := l.write(); err != nil {
		return err
	}
	began := time.Now()
	if err := steps(l.write, l.write, l.write, l.write, l.holdsPresent); err != nil {
		return err
	}
	keys, err := l.bucket.keys()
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
	i := 1 + l.rng.IntN(len(segments)-2)
	if err := l.spoil(segments[i], segments[i-1]); err != nil {
		return err
	}
	whole := cluster.Span{From: began, To: segments[i-1].end}
	switch l.rng.IntN(4) {
	case 0:
		err = l.recoverPast(whole, 0)
	case 1:
		err = l.recoverPast(whole, 1)
	default:
		err = l.restoreTo(l.timeIn(cluster.Span{From: began, To: segments[len(segments)-1].end}), whole)
	}
	if err != nil {
		return err
	}
	// Later rounds are owed their own times, even if this one left the damage in the running journal.
	return l.command("backup", "now")()
}

func (l *life) spoil(s, other segment) error {
	body, err := l.bucket.get(s.key)
	if err != nil {
		return err
	}
	switch place := l.rng.Float64(); l.rng.IntN(4) {
	case 0:
		l.fault("segment deleted")
		return l.bucket.store.Delete(context.Background(), s.key)
	case 1:
		l.fault("segment truncated")
		body = body[:int(place*float64(len(body)))]
	case 2:
		l.fault("segment with a flipped byte")
		body[int(place*float64(len(body)))] ^= 0xff
	default:
		l.fault("segment with another's content")
		if body, err = l.bucket.get(other.key); err != nil {
			return err
		}
	}
	return l.bucket.put(s.key, body)
}

// recoverPast wipes all members but some survivors, and recovers with a journal that is whole only for a span.
// A survivor has every write. Without one, it must get to the end of that span, and say if it left the rest out.
func (l *life) recoverPast(whole cluster.Span, survivors int) error {
	members, err := l.members()
	if err != nil {
		return err
	}
	l.rng.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	present, began := l.model.now(), time.Now()
	allowed := l.model.states[len(l.model.states)-1:]
	if survivors == 0 {
		allowed = l.model.from(whole.To)
	}
	l.Close()
	l.fault(fmt.Sprintf("disks wiped, with %d left", survivors))
	for _, a := range members[survivors:] {
		err = errors.Join(err, a.Wipe())
	}
	if err != nil {
		return err
	}
	said, err := l.startAndRecover(wipedDisks)
	if err != nil {
		return err
	}
	if err := l.wentBack(began, allowed); err != nil {
		return fmt.Errorf("%w, after recover said: %s", err, said)
	}
	if !maps.Equal(l.model.now(), present) && !strings.Contains(said, "left out") {
		return fmt.Errorf("recover gave up writes that the store shows, and said only: %s", said)
	}
	return nil
}

// startAndRecover starts the agents, runs the recover that the status then asks for, and returns what that printed.
func (l *life) startAndRecover(why *regexp.Regexp) (said string, err error) {
	args, err := l.startWithoutData(why)
	if err != nil {
		return "", err
	}
	l.tell("%s", strings.Join(args, " "))
	l.tally["recoveries"]++
	return l.Run(append(args, "--timeout", patience.String())...)
}

// startWithoutData starts agents whose disks lack acknowledged writes. They must ask for recover, and never be ready.
func (l *life) startWithoutData(why *regexp.Regexp) (recoverArgs []string, err error) {
	since := time.Now()
	neverReady := l.watchStatus(func(s cluster.Status) error {
		if s.Phase == cluster.Ready {
			return fmt.Errorf("it was ready at %s without its data: %s", cluster.FineStamp(s.UpdatedAt), s.Reason)
		}
		return nil
	})
	if err = l.startAll(); err == nil {
		recoverArgs, err = l.awaitAdviceToRecover(since, why)
	}
	return recoverArgs, cmp.Or(neverReady(), err)
}

// writeAndRestore checks that a cluster which is ready again has a journal that can be used.
func (l *life) writeAndRestore() error {
	if err := l.write(); err != nil {
		return err
	}
	began := time.Now()
	if err := steps(l.write, l.write); err != nil {
		return err
	}
	owed := cluster.Span{From: began, To: time.Now()}
	return l.restoreTo(l.timeIn(owed), owed)
}
