package undo

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// Difference is how the keyspace of one time differs from that of another. Each list is in order of key.
type Difference struct {
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Added   []Object  `json:"added"`
	Changed []Object  `json:"changed"`
	Deleted []Object  `json:"deleted"`
}

// Diff compares the values at two times, so it holds across restores and holes in the journal.
// A zero to is the latest time that the store has.
func (h History) Diff(ctx context.Context, from, to time.Time, scope cluster.Scope) (Difference, error) {
	if to.IsZero() {
		spans, err := h.spans(ctx)
		if err != nil {
			return Difference{}, err
		}
		to = spans[len(spans)-1].To
	}
	seed := maphash.MakeSeed()
	hash := func(kv etcdv3.KeyValue) uint64 { return maphash.Bytes(seed, kv.Value) }
	before, err := summarise(ctx, h, from, scope, hash)
	if err != nil {
		return Difference{}, err
	}
	after, err := summarise(ctx, h, to, scope, hash)
	if err != nil {
		return Difference{}, err
	}
	d := Difference{From: from, To: to, Added: []Object{}, Changed: []Object{}, Deleted: []Object{}}
	for key, now := range after {
		if then, existed := before[key]; !existed {
			d.Added = append(d.Added, ParseKey(key))
		} else if then != now {
			d.Changed = append(d.Changed, ParseKey(key))
		}
		delete(before, key)
	}
	for key := range before {
		d.Deleted = append(d.Deleted, ParseKey(key))
	}
	for _, list := range [][]Object{d.Added, d.Changed, d.Deleted} {
		slices.SortFunc(list, func(a, b Object) int { return cmp.Compare(a.Key, b.Key) })
	}
	return d, nil
}
