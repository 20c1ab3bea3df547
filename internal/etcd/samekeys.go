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
	const (
		namesAtOnce, valuesAtOnce = 10_000, 100
		// edge is both the first key, and the end of a range that has no end.
		edge = "\x00"
	)
	for from := edge; ; {
		names, err := restored.rangeAt(ctx, revision, from, edge, namesAtOnce, clientv3.WithKeysOnly())
		if err != nil {
			return keys, fmt.Errorf("read the restored data: %w", err)
		}
		for some := range slices.Chunk(names, valuesAtOnce) {
			to := string(some[len(some)-1].Key) + edge
			if err := sameRange(ctx, restored, live, revision, from, to, valuesAtOnce+1); err != nil {
				return keys, err
			}
			from, keys = to, keys+int64(len(some))
		}
		if len(names) < namesAtOnce {
			return keys, sameRange(ctx, restored, live, revision, from, edge, 1)
		}
	}
}

func sameRange(ctx context.Context, restored, live *Client, revision int64, from, to string, limit int64) error {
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
	options := append(more, clientv3.WithRange(to), clientv3.WithRev(revision), clientv3.WithLimit(limit), clientv3.WithSerializable())
	reply, err := c.V3.Get(ctx, from, options...)
	if err != nil {
		return nil, err
	}
	return reply.Kvs, nil
}
