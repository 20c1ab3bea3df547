package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// timeIn returns a whole millisecond within a span.
func (tr *trial) timeIn(s cluster.Span) time.Time {
	from := s.From.Add(time.Millisecond - 1).Truncate(time.Millisecond)
	return from.Add(time.Duration(tr.rng.Float64() * float64(max(0, s.To.Sub(from))))).Truncate(time.Millisecond)
}

// restoreTo checks that a restore gives a state of that time, or else is refused with nothing changed.
// It must not be refused for a time that "backup list" offers, nor for one in the required span.
func (tr *trial) restoreTo(t time.Time, required cluster.Span) error {
	before, err := tr.awaitReady()
	if err != nil {
		return err
	}
	listed, err := tr.Run("backup", "list", "--spans", "--json")
	if err != nil {
		return err
	}
	var offered []cluster.Span
	if err := json.Unmarshal([]byte(listed), &offered); err != nil {
		return err
	}
	allowed, began := tr.model.at(t), time.Now()
	tr.tell("restore --to-time %s", cluster.FineStamp(t))
	refusal := tr.command("restore", "--to-time", cluster.FineStamp(t), "--yes")()
	if refusal == nil {
		tr.tally["restores to a time: done"]++
		if len(allowed) == 1 {
			tr.tally["restores to a time: done, with only one state allowed"]++
		}
		return tr.wentBack(began, allowed)
	}
	tr.tell("refused")
	tr.tally["restores to a time: refused"]++
	covers := func(s cluster.Span) bool { return !t.Before(s.From) && !t.After(s.To) }
	switch {
	case slices.ContainsFunc(offered, covers):
		return fmt.Errorf("a time that was offered is refused: %w", refusal)
	case covers(required):
		return fmt.Errorf("a time with nothing wrong in its journal is refused: %w", refusal)
	}
	if err := tr.holdsPresent(); err != nil {
		return fmt.Errorf("%w, after %w", err, refusal)
	}
	after, err := tr.published()
	if err == nil && after.Generation != before.Generation {
		return fmt.Errorf("generation %d became %d, after %w", before.Generation, after.Generation, refusal)
	}
	return err
}

// restoreToRandomTime writes, with a change of leader, a backup or a compaction among the writes. Then it restores
// to a time in this round, or to any in the model, which may be in an earlier generation or in a gap in the journal.
func (tr *trial) restoreToRandomTime() error {
	if err := tr.write(); err != nil {
		return err
	}
	round, mayHaveGap := cluster.Span{From: time.Now()}, false
	for range 4 {
		between := func() error { return nil }
		switch tr.rng.IntN(8) {
		case 0:
			between, mayHaveGap = tr.crashLeader, true
		case 1:
			between, mayHaveGap = tr.compact, true
		case 2:
			tr.tell("backup now")
			between = tr.command("backup", "now")
		}
		if err := tr.writeAround(between); err != nil {
			return err
		}
	}
	round.To = time.Now()
	t, required := tr.timeIn(round), round
	switch tr.rng.IntN(4) {
	case 0:
		t = tr.timeIn(cluster.Span{From: tr.model.since, To: round.To})
	case 1: // At a time when the store had all writes, the model allows only one state.
		t = tr.timeIn(cluster.Span{From: pick(tr.rng, tr.model.states[len(tr.model.states)-12:]).dated})
	}
	if mayHaveGap {
		required = cluster.Span{}
	}
	return tr.restoreTo(t, required)
}

func (tr *trial) crashLeader() error {
	s, err := tr.awaitReady()
	if err != nil {
		return err
	}
	tr.fault("SIGKILL", s.Leader)
	tr.Agent(s.Leader).Kill()
	return tr.Agent(s.Leader).Start()
}

// compact drops all history, as kube-apiserver does with what is five minutes old.
func (tr *trial) compact() error {
	tr.fault("compaction")
	client, err := tr.V3()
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
	allowed := tr.model.states[len(tr.model.states)-1:]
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

// startAndRecover starts the agents, runs the recover that the status then asks for, and returns what that printed.
func (tr *trial) startAndRecover(why cause) (said string, err error) {
	args, err := tr.startWithoutData(why)
	if err != nil {
		return "", err
	}
	tr.tell("%s", strings.Join(args, " "))
	tr.tally["recoveries"]++
	return tr.Run(append(args, "--timeout", patience.String())...)
}

// startWithoutData starts agents whose disks lack acknowledged writes. They must ask for recover, and never be ready.
func (tr *trial) startWithoutData(why cause) (recoverArgs []string, err error) {
	since := time.Now()
	neverReady := tr.watchStatus(func(s cluster.Status) error {
		if s.Phase == cluster.Ready {
			return fmt.Errorf("it was ready at %s without its data: %s", cluster.FineStamp(s.UpdatedAt), s.Reason)
		}
		return nil
	})
	if err = tr.startAll(); err == nil {
		recoverArgs, err = tr.awaitAdviceToRecover(since, why)
	}
	return recoverArgs, cmp.Or(neverReady(), err)
}

// writeAndRestore checks that a cluster which is ready again has a journal that can be used.
func (tr *trial) writeAndRestore() error {
	if err := tr.write(); err != nil {
		return err
	}
	began := time.Now()
	if err := steps(tr.write, tr.write); err != nil {
		return err
	}
	required := cluster.Span{From: began, To: time.Now()}
	return tr.restoreTo(tr.timeIn(required), required)
}
