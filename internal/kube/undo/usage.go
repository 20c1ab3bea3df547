package undo

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// Usage is what the keyspace holds at Until, and what has happened to it from Since.
type Usage struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	Total Share     `json:"total"`
	// Each list has the largest first. Groups has a share for each kind in each namespace.
	Kinds      []Share `json:"kinds"`
	Namespaces []Share `json:"namespaces"`
	Groups     []Share `json:"groups"`
	// Omitted says which writes could not be counted.
	Omitted []string `json:"omitted,omitempty"`
}

// Share is the part of a kind, of a namespace, or of both. Keys that are not Kubernetes' have a directory for their kind.
type Share struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Bytes are those of keys and values, without the old revisions that etcd keeps until it compacts.
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
	// KeysGrown and BytesGrown are negative for what has shrunk.
	KeysGrown  int64 `json:"keysGrown"`
	BytesGrown int64 `json:"bytesGrown"`
	// Writes are puts and deletes. Each adds its bytes to etcd's database until the next compaction.
	Writes          int64   `json:"writes"`
	WritesPerSecond float64 `json:"writesPerSecond"`
	BytesWritten    int64   `json:"bytesWritten"`
}

type shareKey struct{ kind, namespace string }

// shares adds up by kind and namespace.
type shares map[shareKey]Share

func (all shares) add(key shareKey, more Share) {
	s := all[key]
	s.Kind, s.Namespace = key.kind, key.namespace
	s.Keys, s.Bytes = s.Keys+more.Keys, s.Bytes+more.Bytes
	s.KeysGrown, s.BytesGrown = s.KeysGrown+more.KeysGrown, s.BytesGrown+more.BytesGrown
	s.Writes, s.BytesWritten = s.Writes+more.Writes, s.BytesWritten+more.BytesWritten
	all[key] = s
}

func (all shares) addKey(key string, more Share) {
	o := ParseKey(key)
	all.add(shareKey{o.group(), o.Namespace}, more)
}

// by merges the shares that merge gives the same key, and lists them with the largest first.
func (all shares) by(period time.Duration, merge func(shareKey) shareKey) []Share {
	merged, list := shares{}, []Share{}
	for key, s := range all {
		merged.add(merge(key), s)
	}
	for _, s := range merged {
		if period > 0 {
			s.WritesPerSecond = float64(s.Writes) / period.Seconds()
		}
		list = append(list, s)
	}
	slices.SortFunc(list, func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace))
	})
	return list
}

// Usage measures the latest data in the store, and its growth from since. The period is cut short to what the store has
// of the latest generation, because what a restore or a switchover has changed is not growth.
func (h History) Usage(ctx context.Context, since time.Time) (u Usage, err error) {
	spans, err := h.spans(ctx)
	if err != nil {
		return u, err
	}
	last := spans[len(spans)-1]
	u.Since, u.Until = last.To, last.To
	for _, span := range slices.Backward(spans) {
		if span.To.Before(since) || span.Origin != last.Origin {
			break
		}
		u.Since = slices.MaxFunc([]time.Time{since, span.From}, time.Time.Compare)
	}
	all := shares{}
	size := func(kv etcdv3.KeyValue) int64 { return int64(len(kv.Key) + len(kv.Value)) }
	sizes, err := summarise(ctx, h, u.Until, cluster.Scope{}, size)
	if err != nil {
		return u, err
	}
	for key, bytes := range sizes {
		all.addKey(key, Share{Keys: 1, Bytes: bytes, KeysGrown: 1, BytesGrown: bytes})
	}
	if sizes, err = summarise(ctx, h, u.Since, cluster.Scope{}, size); err != nil {
		return u, err
	}
	for key, bytes := range sizes {
		all.addKey(key, Share{KeysGrown: -1, BytesGrown: -bytes})
	}
	u.Omitted, err = h.Repo.Changes(ctx, u.Since.Add(time.Millisecond), u.Until, func(c backup.Change) error {
		all.addKey(c.Key, Share{Writes: 1, BytesWritten: int64(len(c.Key) + c.Size)})
		return nil
	})
	period := u.Until.Sub(u.Since)
	u.Groups = all.by(period, func(k shareKey) shareKey { return k })
	u.Kinds = all.by(period, func(k shareKey) shareKey { return shareKey{kind: k.kind} })
	u.Namespaces = all.by(period, func(k shareKey) shareKey { return shareKey{namespace: k.namespace} })
	for _, total := range all.by(period, func(shareKey) shareKey { return shareKey{} }) {
		u.Total = total
	}
	return u, err
}
