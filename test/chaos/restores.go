package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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
