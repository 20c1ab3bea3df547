package etcdv2

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// Survey counts k's keys and their bytes, given the prefixes that stay on the v2 API.
func (k *Keyspace) Survey(keep cluster.Prefixes) cluster.Survey {
	s := cluster.Survey{Kept: map[string]int{}, Others: map[string]int{}}
	for path, n := range k.all() {
		top, _, _ := strings.Cut(path[1:], "/")
		if n.isDir() || path == cluster.GuardKey && n.value.String() == cluster.GuardValue {
			s.Leftovers = true
		} else if prefix, kept := keep.Match(path); kept {
			s.Kept[prefix]++
		} else {
			size := int64(len(path) + n.value.size)
			s.Keys, s.Bytes = s.Keys+1, s.Bytes+size
			if size > s.LargestBytes {
				s.LargestKey, s.LargestBytes = path, size
			}
			top = "/" + top
			if s.Others[top] > 0 || top == cluster.GuardKey || len(s.Others) < cluster.MaxListedPrefixes {
				s.Others[top]++
			}
		}
	}
	return s
}

// Moves reports whether a switchover copies n into v3. Directories are not keys there.
func Moves(n Node, keep cluster.Prefixes) bool {
	_, kept := keep.Match(n.Path)
	return !n.Dir && !kept && (n.Path != cluster.GuardKey || n.Value != cluster.GuardValue)
}

// LeaseEnd rounds an expiry up, so that a few leases serve many keys. The result is late by at most 1% plus 5 s.
// It is never before ends, and never so soon that the lease could expire while keys are being attached to it.
func LeaseEnd(ends, now time.Time) time.Time {
	left := max(ends.Sub(now), 3*time.Second) + time.Second
	step := time.Second
	for step < time.Minute && step*200 <= left {
		step *= 2
	}
	return now.Add(left).Truncate(step).Add(step)
}

// TTL is the whole seconds from now until end, rounded up.
func TTL(end, now time.Time) int64 { return max(1, int64((end.Sub(now)+time.Second-1)/time.Second)) }

// WriteV3 adds the keys that move to db, with their v2 indexes as revisions, raised by offset.
func (k *Keyspace) WriteV3(db *etcdv3.DB, moves func(Node) bool, offset int64, now time.Time) error {
	var all []*node
	for _, n := range k.all() {
		all = append(all, n)
	}
	slices.SortStableFunc(all, func(a, b *node) int { return cmp.Compare(a.modified, b.modified) })
	granted := map[int64]bool{0: true}
	for _, stored := range all {
		n := stored.export()
		if !moves(n) {
			continue
		}
		kv := etcdv3.KeyValue{
			Key: []byte(n.Path), Value: []byte(n.Value),
			Create: offset + int64(n.Created), Mod: offset + int64(n.Modified), Version: 1,
		}
		if !n.Ends.IsZero() {
			kv.Lease = LeaseEnd(n.Ends, now).Unix()
		}
		if !granted[kv.Lease] {
			granted[kv.Lease] = true
			if err := db.Grant(kv.Lease, TTL(time.Unix(kv.Lease, 0), now)); err != nil {
				return err
			}
		}
		if err := db.Put(kv); err != nil {
			return err
		}
	}
	return nil
}

// Kept returns what stays on the v2 API of a 3.x generation: the kept prefixes, with their
// directories, and a plain key at /registry, so that an apiserver that still speaks etcd2 gets
// errors and not an empty cluster.
func (k *Keyspace) Kept(keep cluster.Prefixes) *Keyspace {
	kept := New()
	for path, n := range k.all() {
		if _, ok := keep.Match(path); ok {
			kept.create(userRoot+path, n.isDir(), []byte(n.value.String()), 0, false)
			copied := kept.find(userRoot + path)
			copied.created, copied.modified, copied.expires = n.created, n.modified, n.expires
		}
	}
	kept.create(userRoot+cluster.GuardKey, false, []byte(cluster.GuardValue), 0, false)
	kept.index = max(kept.index, k.index)
	return kept
}

// Raise moves the index up, for a new generation. Otherwise a client that watches from an index of the old
// generation would wait, with no error, until the new one reached it.
func (k *Keyspace) Raise(index uint64) { k.index = max(k.index, index) }
