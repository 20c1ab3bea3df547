package etcdv3

import (
	"fmt"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"
)

// Leases returns the time to live, in seconds, that each lease in the database at path was granted.
func Leases(path string) (ttls map[int64]int64, err error) {
	defer surviveDamage(&err)()
	bolt, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, openError(path, err)
	}
	defer bolt.Close()
	ttls = map[int64]int64{}
	return ttls, bolt.View(func(tx *bbolt.Tx) error {
		leases := tx.Bucket(leaseBucket)
		if leases == nil {
			return nil
		}
		return leases.ForEach(func(_, raw []byte) error {
			var l leasepb.Lease
			if proto.Unmarshal(raw, &l) != nil {
				return fmt.Errorf("%w: a lease cannot be read", ErrDamaged)
			}
			ttls[l.ID] = l.TTL
			return nil
		})
	})
}
