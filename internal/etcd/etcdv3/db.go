// Package etcdv3 reads and writes etcd's v3 database file while no server has it open.
//
// A file that it has written holds nothing that names a version, a member or a cluster. That is
// what lets the data of any etcd from 3.1 to 3.7 boot on any other.
package etcdv3

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

var (
	keyBucket   = schema.Key.Name()
	leaseBucket = schema.Lease.Name()
	metaBucket  = schema.Meta.Name()
	usersBucket = schema.AuthUsers.Name()
)

const (
	// batchBytes bounds memory: bbolt holds a transaction's data twice until it commits.
	batchBytes = 4 << 20
	// entryOverhead is about what bbolt keeps in memory for an entry besides its bytes.
	entryOverhead = 128
)

// KeyValue is one key as of its last change.
type KeyValue struct {
	Key, Value                  []byte
	Create, Mod, Version, Lease int64
}

// DB is a database file being written. It is not safe for concurrent use.
type DB struct {
	bolt    *bbolt.DB
	tx      *bbolt.Tx // nil between batches
	batched int
	last    mvcc.Revision
}

// Edit opens the database at path, or starts an empty one. It removes the member list, the alarms and the versions,
// which tie the data to the cluster that it came from.
func Edit(path string) (db *DB, err error) {
	defer surviveDamage(&err)()
	bolt, err := bbolt.Open(path, 0o600, &bbolt.Options{
		NoSync:     true, // this is a scratch file; the data directory that is made from it is synced
		NoGrowSync: true,
		// A large mapping costs only address space, and avoids remapping, which copies the open batch.
		InitialMmapSize: 1 << 30,
		FreelistType:    bbolt.FreelistMapType,
	})
	if err != nil {
		return nil, fmt.Errorf("open a v3 database: %w", err)
	}
	db = &DB{bolt: bolt}
	err = bolt.Update(func(tx *bbolt.Tx) error {
		for _, b := range []backend.Bucket{schema.Cluster, schema.Members, schema.MembersRemoved, schema.Alarm} {
			_ = tx.DeleteBucket(b.Name()) // it may not be there
		}
		for _, b := range []backend.Bucket{schema.Key, schema.Lease, schema.Meta, schema.Auth, schema.AuthUsers, schema.AuthRoles} {
			if _, err := tx.CreateBucketIfNotExists(b.Name()); err != nil {
				return err
			}
		}
		db.last = lastRevision(tx)
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Delete(schema.MetaStorageVersionName), meta.Delete(schema.MetaConfStateName))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open a v3 database: %w", err), bolt.Close())
	}
	return db, nil
}

// Revision returns the revision of the last change.
func (db *DB) Revision() int64 { return max(db.last.Main, 1) }

// Put adds a key, and does not retain its slices. Mod may repeat, as it does in a transaction, but must not decrease.
func (db *DB) Put(kv KeyValue) error {
	return db.change(kv.Mod, false, &mvccpb.KeyValue{
		Key: kv.Key, Value: kv.Value,
		CreateRevision: kv.Create, ModRevision: kv.Mod, Version: kv.Version, Lease: kv.Lease,
	})
}

// Delete records that key was deleted at revision mod.
func (db *DB) Delete(key []byte, mod int64) error {
	return db.change(mod, true, &mvccpb.KeyValue{Key: key})
}

func (db *DB) change(mod int64, deleted bool, kv *mvccpb.KeyValue) error {
	if len(kv.Key) == 0 {
		return errors.New("a v3 key cannot be empty")
	}
	raw, err := proto.Marshal(kv)
	if err != nil {
		return err
	}
	return db.record(mod, deleted, raw)
}

// record takes ownership of raw.
func (db *DB) record(mod int64, deleted bool, raw []byte) error {
	switch {
	case mod < max(db.last.Main, 1):
		return fmt.Errorf("revision %d cannot follow revision %d in a v3 database", mod, db.last.Main)
	case mod == db.last.Main:
		db.last.Sub++
	default:
		db.last = mvcc.Revision{Main: mod}
	}
	return db.set(keyBucket, revisionKey(db.last, deleted), raw)
}

// Grant adds a lease, before or after its keys, or lengthens it. Its time starts when a server has booted.
func (db *DB) Grant(id, ttlSeconds int64) error {
	if id == 0 || ttlSeconds <= 0 {
		return fmt.Errorf("lease %x of %d s needs an ID and a time to live", id, ttlSeconds)
	}
	if err := db.begin(); err != nil {
		return err
	}
	key, old := binary.BigEndian.AppendUint64(nil, uint64(id)), &leasepb.Lease{}
	_ = proto.Unmarshal(db.tx.Bucket(leaseBucket).Get(key), old)
	raw, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: max(ttlSeconds, old.TTL)})
	if err != nil {
		return err
	}
	return db.set(leaseBucket, key, raw)
}

// Revoke removes leases, except those that still have a key: without its lease a key would never expire.
func (db *DB) Revoke(ids map[int64]bool) (err error) {
	defer surviveDamage(&err)()
	if len(ids) == 0 {
		return nil
	}
	// visitKeys releases the pages that it has read, so the transaction must be no larger than the file.
	if err := cmp.Or(db.commit(), db.begin()); err != nil {
		return err
	}
	attached := map[string]int64{}
	err = visitKeys(db.tx, func(kv KeyValue, deleted bool) {
		if !deleted && ids[kv.Lease] {
			attached[string(kv.Key)] = kv.Lease
		} else {
			delete(attached, string(kv.Key))
		}
	})
	unused := maps.Clone(ids)
	for _, id := range attached {
		delete(unused, id)
	}
	for id := range unused {
		err = cmp.Or(err, db.tx.Bucket(leaseBucket).Delete(binary.BigEndian.AppendUint64(nil, uint64(id))))
	}
	return err
}

// Change is a put or a delete.
type Change struct {
	KeyValue
	Deleted bool
}

// Has reports whether a revision consists of exactly these changes. One that compaction has thinned out does not.
func (db *DB) Has(mod int64, changes []Change) (has bool, err error) {
	defer surviveDamage(&err)()
	if err := db.begin(); err != nil {
		return false, err
	}
	keys := db.tx.Bucket(keyBucket)
	for i, c := range changes {
		var kv mvccpb.KeyValue
		raw := keys.Get(revisionKey(mvcc.Revision{Main: mod, Sub: int64(i)}, c.Deleted))
		if err := proto.Unmarshal(raw, &kv); err != nil {
			return false, fmt.Errorf("%w: revision %d cannot be read", ErrDamaged, mod)
		}
		same := bytes.Equal(kv.Value, c.Value) && kv.CreateRevision == c.Create && kv.Version == c.Version && kv.Lease == c.Lease
		if !bytes.Equal(kv.Key, c.Key) || !same && !c.Deleted {
			return false, nil
		}
	}
	next, _ := keys.Cursor().Seek(revisionKey(mvcc.Revision{Main: mod, Sub: int64(len(changes))}, false))
	return revisionOf(next).Main != mod, nil
}

// Seal sets the revision that a server starts at, and marks everything before it compacted.
func (db *DB) Seal(rev int64) error {
	if rev < max(db.last.Main, 1) {
		return fmt.Errorf("cannot seal a v3 database at revision %d: it has reached %d", rev, db.last.Main)
	}
	db.last = mvcc.Revision{Main: rev}
	mark := revisionKey(db.last, false)
	if err := db.set(metaBucket, schema.ScheduledCompactKeyName, mark); err != nil {
		return err
	}
	return db.set(metaBucket, schema.FinishedCompactKeyName, mark)
}

// Close writes what is left. Calling it again does nothing.
func (db *DB) Close() error {
	if db.bolt == nil {
		return nil
	}
	err := errors.Join(db.commit(), db.bolt.Close())
	db.bolt = nil
	return err
}

func (db *DB) begin() (err error) {
	if db.bolt == nil {
		return os.ErrClosed
	}
	if db.tx == nil {
		db.tx, err = db.bolt.Begin(true)
	}
	return err
}

// set takes ownership of value.
func (db *DB) set(bucket, key, value []byte) error {
	if err := db.begin(); err != nil {
		return err
	}
	b := db.tx.Bucket(bucket)
	b.FillPercent = 1 // revisions only grow, so room left in a page would never be used
	if err := b.Put(key, value); err != nil {
		return fmt.Errorf("write a v3 database: %w", err)
	}
	db.batched += len(key) + len(value) + entryOverhead
	if db.batched < batchBytes {
		return nil
	}
	return db.commit()
}

func (db *DB) commit() error {
	tx := db.tx
	if tx == nil {
		return nil
	}
	db.tx, db.batched = nil, 0
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("write a v3 database: %w", err)
	}
	return nil
}

// revisionKey is the key of a change in the key bucket.
func revisionKey(rev mvcc.Revision, deleted bool) []byte {
	key := mvcc.RevToBytes(rev, mvcc.NewRevBytes())
	if deleted {
		key = append(key, 't') // the mark of a tombstone, which package mvcc gives no way to set
	}
	return key
}

// revisionOf returns the zero revision for a key that is absent. It panics on a malformed one: see [surviveDamage].
func revisionOf(key []byte) mvcc.Revision {
	if key == nil {
		return mvcc.Revision{}
	}
	return mvcc.BytesToRev(key)
}

// CopyMembership copies the member list and the position in the raft log into the database at path, from another
// database that holds no keys. It does not sync.
func CopyMembership(path, from string) (err error) {
	defer surviveDamage(&err)()
	small, err := bbolt.Open(from, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer small.Close()
	large, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, FreelistType: bbolt.FreelistMapType})
	if err != nil {
		return err
	}
	err = small.View(func(source *bbolt.Tx) error {
		return large.Update(func(tx *bbolt.Tx) error {
			return source.ForEach(func(name []byte, b *bbolt.Bucket) error {
				into, err := tx.CreateBucketIfNotExists(name)
				if err != nil {
					return err
				}
				return b.ForEach(into.Put)
			})
		})
	})
	return errors.Join(err, large.Close())
}
