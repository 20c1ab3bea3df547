package etcdv3

import (
	"fmt"
	"hash/fnv"
	"slices"
)

// History sums up the changes in a database, so that it can be compared with another after its file has gone.
type History struct {
	Contents
	changes []changeSum
}

type changeSum struct {
	revision int64
	sum      uint64
}

// ReadHistory reads the database at path.
func ReadHistory(path string) (h History, err error) {
	sum := fnv.New64a()
	h.Contents, err = Read(path, func(kv KeyValue, deleted bool) {
		sum.Reset()
		fmt.Fprintln(sum, deleted, kv.Create, kv.Version, kv.Lease, len(kv.Key))
		sum.Write(kv.Key)
		sum.Write(kv.Value)
		h.changes = append(h.changes, changeSum{kv.Mod, sum.Sum64()})
	})
	return h, err
}

// Contradicts reports whether two databases have different changes at a revision that both hold whole.
func (h History) Contradicts(other History) bool {
	after, through := max(h.Compacted, other.Compacted), min(h.Revision, other.Revision)
	return !slices.Equal(h.between(after, through), other.between(after, through))
}

func (h History) between(after, through int64) []changeSum {
	return slices.DeleteFunc(slices.Clone(h.changes), func(c changeSum) bool { return c.revision <= after || c.revision > through })
}
