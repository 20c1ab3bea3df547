package etcdv3

import (
	"errors"
	"fmt"
	"runtime/debug"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
)

// ErrDamaged means that a file or a stream is not a whole v3 database.
var ErrDamaged = errors.New("the v3 data is damaged")

// Contents describe a database.
type Contents struct {
	Revision int64
	// Used is true if it has any key, past or present, or any user.
	Used bool
}

// Read opens the database at path and hands every change in its history to visit, oldest first.
// The bytes last only for the call. With a nil visit it reads no keys.
func Read(path string, visit func(kv KeyValue, deleted bool)) (c Contents, err error) {
	defer surviveDamage(&err)()
	bolt, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return c, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	defer bolt.Close()
	err = bolt.View(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte(keyBucket))
		if keys == nil || tx.Bucket([]byte(metaBucket)) == nil {
			return fmt.Errorf("%w: it is not a database of etcd's", ErrDamaged)
		}
		c.Revision = max(lastRevision(tx).main, 1)
		first, _ := keys.Cursor().First()
		c.Used = first != nil
		if users := tx.Bucket([]byte(usersBucket)); users != nil {
			first, _ := users.Cursor().First()
			c.Used = c.Used || first != nil
		}
		if visit == nil {
			return nil
		}
		return visitKeys(tx, visit)
	})
	return c, err
}

func visitKeys(tx *bbolt.Tx, visit func(kv KeyValue, deleted bool)) error {
	var kv mvccpb.KeyValue
	touched := 0
	return tx.Bucket([]byte(keyBucket)).ForEach(func(rev, raw []byte) error {
		if touched += len(raw); touched > batchBytes { // or the whole file would count as this process's memory
			touched = 0
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
		}
		if len(rev) < revisionBytes || proto.Unmarshal(raw, &kv) != nil {
			return fmt.Errorf("%w: revision %d cannot be read", ErrDamaged, decodeRevision(rev).main)
		}
		visit(KeyValue{kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}, len(rev) > revisionBytes)
		return nil
	})
}

// lastRevision is where a server would start. Compaction may have removed the last change itself.
func lastRevision(tx *bbolt.Tx) revision {
	key, _ := tx.Bucket([]byte(keyBucket)).Cursor().Last()
	last := decodeRevision(key)
	for _, mark := range []string{finishedCompaction, scheduledCompaction} {
		if r := decodeRevision(tx.Bucket([]byte(metaBucket)).Get([]byte(mark))); r.main > last.main {
			last = r
		}
	}
	return last
}

// surviveDamage turns into an error what bbolt does on a page that makes no sense: it panics, or reads outside the file.
func surviveDamage(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if fault := recover(); fault != nil {
			*err = fmt.Errorf("%w: %v", ErrDamaged, fault)
		}
	}
}
