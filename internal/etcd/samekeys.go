package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ErrDiffers means that two servers do not hold the same keys at one revision.
var ErrDiffers = errors.New("the data differs")

// SameKeys compares the hash of every v3 key of two servers at a revision, and returns how many keys there are.
//
// etcd's own HashKV covers history, so it differs between servers that have compacted differently, and it holds up the
// live server's writes. This asks the live server only for short ranges, whose ends it learns from the restored one.
func SameKeys(ctx context.Context, restored, live *Client, revision int64) (keys int64, err error) {
	return restored.eachRange(ctx, revision, func(from, to string) error { return sameRange(ctx, restored, live, revision, from, to) })
}

// ReadAll reads every v3 key at a revision. It returns how many there are, and the size of their names and values.
func (c *Client) ReadAll(ctx context.Context, revision int64) (keys, size int64, err error) {
	keys, err = c.eachRange(ctx, revision, func(from, to string) error {
		kvs, err := c.rangeAt(ctx, revision, from, to, valuesAtOnce)
		for _, kv := range kvs {
			size += int64(len(kv.Key) + len(kv.Value))
		}
		return err
	})
	return keys, size, err
}

const namesAtOnce, valuesAtOnce = 10_000, 100

// eachRange splits the whole keyspace into ranges that each hold at most valuesAtOnce of a restored server's keys,
// and returns how many keys it has.
func (c *Client) eachRange(ctx context.Context, revision int64, visit func(from, to string) error) (keys int64, err error) {
	const edge = "\x00" // both the first key, and the end of a range that has no end
	for from := edge; ; {
		names, err := c.rangeAt(ctx, revision, from, edge, namesAtOnce, clientv3.WithKeysOnly())
		if err != nil {
			return keys, fmt.Errorf("read the restored data: %w", err)
		}
		for some := range slices.Chunk(names, valuesAtOnce) {
			to := string(some[len(some)-1].Key) + edge
			if err := visit(from, to); err != nil {
				return keys, err
			}
			from, keys = to, keys+int64(len(some))
		}
		if len(names) < namesAtOnce {
			return keys, visit(from, edge)
		}
	}
}

func sameRange(ctx context.Context, restored, live *Client, revision int64, from, to string) error {
	const limit = valuesAtOnce + 1
	ours, err := restored.rangeAt(ctx, revision, from, to, limit)
	if err != nil {
		return fmt.Errorf("read the restored data: %w", err)
	}
	theirs, err := live.rangeAt(ctx, revision, from, to, limit)
	if err != nil {
		return fmt.Errorf("read the live data: %w", err)
	}
	differs := func(kv *mvccpb.KeyValue, how string) error {
		return fmt.Errorf("%w at revision %d: the key %s %s", ErrDiffers, revision, cluster.Quote(string(kv.Key)), how)
	}
	for i := range max(len(ours), len(theirs)) {
		switch {
		case i == len(ours) || i < len(theirs) && bytes.Compare(theirs[i].Key, ours[i].Key) < 0:
			return differs(theirs[i], "is only in the live etcd")
		case i == len(theirs) || !bytes.Equal(ours[i].Key, theirs[i].Key):
			return differs(ours[i], "is only in the restored etcd")
		case hashOf(ours[i]) != hashOf(theirs[i]):
			return differs(ours[i], "has another value, revision or lease")
		}
	}
	return nil
}

func hashOf(kv *mvccpb.KeyValue) [sha256.Size]byte {
	return sha256.Sum256(append(fmt.Appendln(nil, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease), kv.Value...))
}

func (c *Client) rangeAt(
	ctx context.Context, revision int64, from, to string, limit int64, more ...clientv3.OpOption,
) ([]*mvccpb.KeyValue, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := []clientv3.OpOption{clientv3.WithRange(to), clientv3.WithRev(revision), clientv3.WithLimit(limit), clientv3.WithSerializable()}
	reply, err := c.V3.Get(ctx, from, append(options, more...)...)
	if err != nil {
		return nil, err
	}
	return reply.Kvs, nil
}
