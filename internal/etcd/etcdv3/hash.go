package etcdv3

import (
	"encoding/binary"
	"hash/crc32"
	"hash/maphash"
)

// Hash is a checksum of a database's keys as they were at Compacted, and of every change from there up to Revision.
// Members with the same data have the same one, however far each has got with removing what is compacted.
type Hash struct {
	Sum                 uint32
	Compacted, Revision int64
}

// HashAt hashes the database at path up to a revision, or up to its last compaction if that is later.
func HashAt(path string, revision int64) (h Hash, err error) {
	contents, err := Read(path, nil)
	if err != nil {
		return h, err
	}
	h.Compacted, h.Revision = contents.Compacted, max(revision, contents.Compacted)
	table := crc32.MakeTable(crc32.Castagnoli)
	// The sums of the changes are added, so that one can be taken out again when a later one is found to replace it.
	latest, seed := map[uint64]uint32{}, maphash.MakeSeed()
	var numbers []byte
	_, err = Read(path, func(kv KeyValue, deleted bool) {
		numbers = numbers[:0]
		for _, n := range []int64{int64(len(kv.Key)), kv.Create, kv.Mod, kv.Version, kv.Lease} {
			numbers = binary.AppendVarint(numbers, n)
		}
		sum := crc32.Update(crc32.Update(crc32.Checksum(numbers, table), table, kv.Key), table, kv.Value)
		switch {
		case kv.Mod > h.Revision:
		case kv.Mod > h.Compacted:
			h.Sum += sum
		default:
			if deleted {
				sum = 0
			}
			key := maphash.Bytes(seed, kv.Key)
			h.Sum += sum - latest[key]
			latest[key] = sum
		}
	})
	h.Revision = min(h.Revision, contents.Revision)
	return h, err
}
