package undo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	callTimeout = 30 * time.Second
	// txnOps is the most that etcd takes in one transaction, unless it is told otherwise.
	txnOps = 128
)

func (u Undelete) commit(ctx context.Context, conditions []clientv3.Cmp, ops []clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return u.Etcd.Txn(ctx).If(conditions...).Then(ops...).Commit()
}

// readLive visits those of the keys that exist now.
func (u Undelete) readLive(ctx context.Context, keys []string, visit func(*mvccpb.KeyValue) error) error {
	for batch := range slices.Chunk(keys, txnOps/2) {
		gets := make([]clientv3.Op, len(batch))
		for i, key := range batch {
			gets[i] = clientv3.OpGet(key)
		}
		reply, err := u.commit(ctx, nil, gets)
		if err != nil {
			return fmt.Errorf("read from etcd: %w", err)
		}
		for _, answer := range reply.Responses {
			for _, kv := range answer.GetResponseRange().Kvs {
				if err := visit(kv); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// liveFields returns the fields of those of the keys that exist now.
func (u Undelete) liveFields(ctx context.Context, keys []string) (map[string]fields, error) {
	slices.Sort(keys)
	found := map[string]fields{}
	return found, u.readLive(ctx, slices.Compact(keys), func(kv *mvccpb.KeyValue) error {
		found[string(kv.Key)] = readFields(ParseKey(string(kv.Key)).resource, kv.Value)
		return nil
	})
}

// eachLive visits every object of a resource that exists now.
func (u Undelete) eachLive(ctx context.Context, r resource, visit func(Object, fields)) error {
	prefix := r.key("", "")
	for from, more := prefix, true; more; {
		page := clientv3.OpGet(from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(1000))
		reply, err := u.commit(ctx, nil, []clientv3.Op{page})
		if err != nil {
			return fmt.Errorf("read from etcd: %w", err)
		}
		got := reply.Responses[0].GetResponseRange()
		for _, kv := range got.Kvs {
			visit(ParseKey(string(kv.Key)), readFields(r, kv.Value))
			from = string(kv.Key) + "\x00"
		}
		more = got.More
	}
	return nil
}
