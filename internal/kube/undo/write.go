package undo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// roundPause is how long the garbage collector gets to see one round of writes before the next.
const roundPause = time.Second

// outcome is what became of a write.
type outcome int

const (
	unwritten outcome = iota
	written
	// overtaken is for a key that somebody else created first, and orphaned for what such a key had owned.
	overtaken
	orphaned
)

// carryOut makes the writes in rounds, with a pause after each. order.go explains why.
func (p *plan) carryOut(ctx context.Context) error {
	var rounds [][]*write
	var encrypted []*write
	for _, w := range arrange(p.writes) {
		for len(rounds) <= w.round() {
			rounds = append(rounds, nil)
		}
		rounds[w.round()] = append(rounds[w.round()], w)
		if w.Kind != "" && !w.readable && w.replaces == 0 {
			encrypted = append(encrypted, w)
		}
	}
	if len(encrypted) > 0 && len(rounds) == 1 {
		rounds = append(rounds, nil)
	}
	for i, round := range rounds {
		if i > 0 && !pause.For(ctx, roundPause) {
			return ctx.Err()
		}
		if err := p.writeAll(ctx, round); err != nil {
			return err
		}
		if i == 1 {
			if err := p.writeCollected(ctx, encrypted); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeCollected repeats the writes that the garbage collector has deleted since they were made. An encrypted object
// does not show its owner, so it may have been put back before its owner was.
func (p *plan) writeCollected(ctx context.Context, writes []*write) error {
	live, err := p.liveFields(ctx, keysOf(writes))
	if err != nil {
		return err
	}
	collected := slices.DeleteFunc(writes, func(w *write) bool {
		_, exists := live[w.Key]
		return exists
	})
	for _, w := range collected {
		w.outcome = unwritten
	}
	return p.writeAll(ctx, collected)
}

func keysOf(writes []*write) (keys []string) {
	for _, w := range writes {
		keys = append(keys, w.Key)
	}
	return keys
}

func (p *plan) writeAll(ctx context.Context, writes []*write) error {
	for _, batch := range transactions(writes, p.Limits) {
		err := p.writeTogether(ctx, batch)
		switch {
		case errors.Is(err, rpctypes.ErrNoSpace):
			return refuse(`etcd has no room left: see "etcd-pilot status", and then run the command again, which puts back the rest`)
		case errors.Is(err, rpctypes.ErrRequestTooLarge), errors.Is(err, rpctypes.ErrTooManyOps):
			return refuse("etcd refuses the transaction with %s (%w): raise its max-request-bytes or max-txn-ops, and run the command again",
				batch[0].Object, err)
		case err != nil:
			return fmt.Errorf("write to etcd: %w", err)
		}
	}
	return nil
}

// writeTogether makes one transaction, on the condition that no key has changed since it was read. If one has, it looks
// again, and goes on with what is still to do.
func (p *plan) writeTogether(ctx context.Context, batch []*write) error {
	const mostTries = 20
	for range mostTries {
		batch = stillToDo(batch)
		if len(batch) == 0 {
			return nil
		}
		done, err := p.tryToWrite(ctx, batch)
		if errors.Is(err, rpctypes.ErrLeaseNotFound) { // A lease expired just after it was checked.
			continue
		} else if err != nil || done {
			return err
		}
		if err := p.lookAgain(ctx, batch); err != nil {
			return err
		}
	}
	return fmt.Errorf("others keep changing keys near %s", batch[0].Object)
}

// stillToDo leaves out what is settled, and what would be collected because none of its owners could be put back.
func stillToDo(batch []*write) (rest []*write) {
	for _, w := range batch {
		lost := 0
		for _, owner := range w.after {
			if owner.readable && (owner.outcome == overtaken || owner.outcome == orphaned) {
				lost++
			}
		}
		if w.outcome == unwritten && lost > 0 && lost == len(w.owners) {
			w.outcome = orphaned
		}
		if w.outcome == unwritten {
			rest = append(rest, w)
		}
	}
	return rest
}

func (p *plan) tryToWrite(ctx context.Context, batch []*write) (done bool, err error) {
	var conditions []clientv3.Cmp
	var puts []clientv3.Op
	granted := map[int64]bool{0: true}
	for _, w := range batch {
		value, err := p.past.value(w.oldKey)
		if err == nil && !granted[w.lease] {
			granted[w.lease], err = true, p.grant(ctx, w.lease)
		}
		if err != nil {
			return false, err
		}
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(w.Key), "=", w.replaces))
		puts = append(puts, clientv3.OpPut(w.Key, string(value), clientv3.WithLease(clientv3.LeaseID(w.lease))))
	}
	reply, err := p.commit(ctx, conditions, puts)
	if err != nil || !reply.Succeeded {
		return false, err
	}
	for _, w := range batch {
		w.outcome = written
	}
	return true, nil
}

// grant makes sure that a lease exists. One that has ended gets its old ID and its whole time to live again.
func (p *plan) grant(ctx context.Context, id int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The client's own Grant cannot choose the ID.
	request := &etcdserverpb.LeaseGrantRequest{ID: id, TTL: max(p.past.ttls[id], 1)}
	_, err := clientv3.RetryLeaseClient(p.Etcd).LeaseGrant(ctx, request)
	if err = rpctypes.Error(err); errors.Is(err, rpctypes.ErrLeaseExist) {
		return nil
	}
	return err
}

// lookAgain rereads the keys of a failed transaction, and updates each write to match.
func (p *plan) lookAgain(ctx context.Context, batch []*write) error {
	byKey := map[string]*write{}
	for _, w := range batch {
		w.replaces, byKey[w.Key] = 0, w
	}
	return p.readLive(ctx, keysOf(batch), func(kv *mvccpb.KeyValue) error {
		w := byKey[string(kv.Key)]
		then, err := p.past.value(w.oldKey)
		switch {
		case bytes.Equal(then, kv.Value): // An earlier leader's transaction has been applied late.
			w.outcome = written
		case p.Overwrite:
			w.replaces = kv.ModRevision
		default:
			w.outcome = overtaken
		}
		return err
	})
}
