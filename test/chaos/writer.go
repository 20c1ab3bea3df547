package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

const (
	// guardKey names the state. Each transaction tests and sets it, so that one with no answer can be sent
	// again and still takes effect only once, and so that a lost write fails the next.
	guardKey = modelPrefix + "state"
	// The other keys are so few that most puts overwrite, and most deletes find something.
	groups, keysPerGroup = 6, 8
)

// transaction is some puts and deletes, and the data before and after them.
type transaction struct {
	ops           []clientv3.Op
	before, after rig.Data
}

// newTransaction keeps each operation to a group of its own, since etcd refuses those that overlap.
func newTransaction(rng *rand.Rand, before rig.Data, name string) transaction {
	t := transaction{before: before, after: maps.Clone(before)}
	put := func(key, value string) { t.ops, t.after[key] = append(t.ops, clientv3.OpPut(key, value)), value }
	put(guardKey, name)
	for i, g := range rng.Perm(groups)[:1+rng.IntN(4)] {
		group := fmt.Sprintf("%s%d/", modelPrefix, g)
		key := fmt.Sprint(group, rng.IntN(keysPerGroup))
		switch choice := rng.IntN(12); {
		case i > 0 && choice == 0:
			t.ops = append(t.ops, clientv3.OpDelete(group, clientv3.WithPrefix()))
			maps.DeleteFunc(t.after, func(key, _ string) bool { return strings.HasPrefix(key, group) })
		case i > 0 && choice < 5:
			t.ops = append(t.ops, clientv3.OpDelete(key))
			delete(t.after, key)
		default:
			put(key, fmt.Sprintf("value %s of %s%s", name, key, strings.Repeat(".", rng.IntN(200))))
		}
	}
	return t
}

// commit sends the transaction until it gets an answer, and returns its revision.
func (t transaction) commit(client *clientv3.Client) (revision int64, err error) {
	guard := clientv3.Compare(clientv3.Version(guardKey), "=", 0)
	if name, ok := t.before[guardKey]; ok {
		guard = clientv3.Compare(clientv3.Value(guardKey), "=", name)
	}
	var reply *clientv3.TxnResponse
	err = eventually(func() (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		reply, err = client.Txn(ctx).If(guard).Then(t.ops...).Else(clientv3.OpGet(guardKey)).Commit()
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("write: %w", err)
	}
	if reply.Succeeded {
		return reply.Header.Revision, nil
	}
	found := reply.Responses[0].GetResponseRange().Kvs
	if len(found) == 0 || string(found[0].Value) != t.after[guardKey] {
		return 0, fmt.Errorf("a write after state %q found %v", t.before[guardKey], found)
	}
	return found[0].ModRevision, nil // an earlier try took effect
}

// write commits a few transactions, and returns once the store has them.
func (tr *trial) write() error { return tr.writeAround(func() error { return nil }) }

// writeAround is write, with something done between two of the transactions.
func (tr *trial) writeAround(between func() error) error {
	earlier, err := tr.bucket.keys()
	if err != nil {
		return err
	}
	client, err := tr.V3()
	if err != nil {
		return err
	}
	defer client.Close()
	var revision int64
	first, count := len(tr.model.states), 3+tr.rng.IntN(5)
	for i := range count {
		if i == count/2 {
			if err := between(); err != nil {
				return err
			}
		}
		time.Sleep(time.Duration(tr.rng.IntN(40)) * time.Millisecond) // so that some times fall between two writes
		t, sent := newTransaction(tr.rng, tr.model.now(), fmt.Sprint(len(tr.model.states))), time.Now()
		if revision, err = t.commit(client); err != nil {
			return err
		}
		tr.model.add(t.after, sent, time.Now())
		tr.tally["transactions in the model"]++
	}
	err = eventually(func() error { return tr.bucket.checkStored(revision, earlier) })
	tr.model.stored(first, time.Now())
	return err
}
