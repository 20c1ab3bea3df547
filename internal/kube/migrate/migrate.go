// Package migrate moves data that was left on the v2 API into v3 while the cluster serves. It converts Calico's data,
// and copies any other prefix as it is. Every step can be repeated, by any leader.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/livecopy"
)

const callTimeout = 30 * time.Second

// Reader returns the current v2 keyspace, including hidden keys.
type Reader func(context.Context) (*etcdv2.Keyspace, error)

// Member is the leader's own etcd.
type Member struct {
	Client *etcd.Client
	Limits cluster.Limits
	// V2 returns an empty keyspace if the etcd version has none.
	V2 Reader
}

// ErrRefused marks an error that needs the operator, and that a retry will not fix.
var ErrRefused = errors.New("refused")

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

func (m Member) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return m.Client.V3.Get(ctx, key, options...)
}

var errOvertaken = errors.New("another writer changed the key first")

// commit writes in one transaction, if the conditions hold, and returns its revision.
func (m Member) commit(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := m.Client.V3.Txn(ctx).If(conditions...).Then(ops...).Commit()
	if err != nil {
		return 0, fmt.Errorf("write to the v3 keyspace: %w", err)
	} else if !reply.Succeeded {
		return 0, errOvertaken
	}
	return reply.Header.Revision, nil
}

// commitAll writes in as many transactions as it takes, each only while the conditions hold.
func (m Member) commitAll(ctx context.Context, conditions []clientv3.Cmp, ops []clientv3.Op) error {
	for len(ops) > 0 {
		var batch livecopy.Batch
		for len(ops) > 0 && batch.Add(ops[0], m.Limits) {
			ops = ops[1:]
		}
		if _, err := m.commit(ctx, conditions, batch.Ops...); err != nil {
			return err
		}
	}
	return nil
}

// read returns the v3 keys that begin with a prefix.
func (m Member) read(ctx context.Context, prefix string) (map[string]*mvccpb.KeyValue, error) {
	all := map[string]*mvccpb.KeyValue{}
	for from := prefix; ; {
		page, err := m.get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(2000))
		if err != nil {
			return nil, fmt.Errorf("read the v3 keyspace: %w", err)
		}
		for _, kv := range page.Kvs {
			all[string(kv.Key)], from = kv, string(kv.Key)+"\x00"
		}
		if !page.More {
			return all, nil
		}
	}
}

// unchanged is the condition that a key was last written at a revision or, with zero, that it is absent.
func unchanged(key string, revision int64) []clientv3.Cmp {
	return []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", revision)}
}
