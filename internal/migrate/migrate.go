// Package migrate takes what was left on the v2 API into v3 while the cluster serves: Calico's data,
// converted, or any prefix as it is. Every step can be repeated, by whichever leader.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcdv2"
)

const callTimeout = 30 * time.Second

// Reader returns a v2 keyspace as of now, hidden keys and all.
type Reader func(context.Context) (*etcdv2.Keyspace, error)

// Member is the leader's own etcd.
type Member struct {
	Client *etcd.Client
	// V2 gives an empty keyspace where the version has none.
	V2 Reader
}

// ErrRefused marks what needs a person, and will not pass by being tried again.
var ErrRefused = errors.New("refused")

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

func (m Member) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return m.Client.V3.Get(ctx, key, options...)
}

var errOvertaken = errors.New("another writer came between")

// commit writes in transactions that every version takes, each only while the conditions hold.
func (m Member) commit(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) error {
	const mostOps, mostBytes = 100, 512 << 10
	for len(ops) > 0 {
		n, size := 1, len(ops[0].ValueBytes())
		for ; n < min(len(ops), mostOps) && size+len(ops[n].ValueBytes()) < mostBytes; n++ {
			size += len(ops[n].ValueBytes())
		}
		bounded, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := m.Client.V3.Txn(bounded).If(conditions...).Then(ops[:n]...).Commit()
		if cancel(); err != nil {
			return fmt.Errorf("write to the v3 keyspace: %w", err)
		} else if !reply.Succeeded {
			return errOvertaken
		}
		ops = ops[n:]
	}
	return nil
}

// read returns the v3 keys that begin with a prefix.
func (m Member) read(ctx context.Context, prefix string) (map[string]string, error) {
	all := map[string]string{}
	for from := prefix; ; {
		page, err := m.get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix)), clientv3.WithLimit(2000))
		if err != nil {
			return nil, fmt.Errorf("read the v3 keyspace: %w", err)
		}
		for _, kv := range page.Kvs {
			all[string(kv.Key)], from = string(kv.Value), string(kv.Key)+"\x00"
		}
		if !page.More {
			return all, nil
		}
	}
}
