package etcdv3

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

// ErrDamaged means that a file or a stream is not a whole v3 database.
var ErrDamaged = errors.New("the v3 data is damaged")

// Contents describe a database.
type Contents struct {
	Revision int64
	// Compacted is the last revision that may have lost changes to compaction.
	Compacted int64
	// Used is true if it has any key, past or present, or any user.
	Used bool
}

// Read opens the database at path and calls visit with every change in its history, oldest first.
// The slices are valid only during the call. Of a delete, it gives the key and the revision. With a nil visit it reads no keys.
func Read(path string, visit func(kv KeyValue, deleted bool)) (c Contents, err error) {
	defer surviveDamage(&err)()
	bolt, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return c, openError(path, err)
	}
	defer bolt.Close()
	err = bolt.View(func(tx *bbolt.Tx) error {
		keys := tx.Bucket(keyBucket)
		if keys == nil || tx.Bucket(metaBucket) == nil {
			return fmt.Errorf("%w: it is not a database of etcd's", ErrDamaged)
		}
		c.Revision, c.Compacted = max(lastRevision(tx).Main, 1), compactionMark(tx).Main
		first, _ := keys.Cursor().First()
		c.Used = first != nil
		if users := tx.Bucket(usersBucket); users != nil {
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

// machineFaults are the reasons not to open a file that say nothing about its content.
var machineFaults = []unix.Errno{unix.ENOMEM, unix.EMFILE, unix.ENFILE, unix.ENOLCK, unix.EAGAIN, unix.EACCES, unix.EPERM}

// openError tells a damaged file from a machine that is short of something. Damaged data is given up for an older
// copy, whereas any other failure is retried.
func openError(path string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok && slices.Contains(machineFaults, errno) {
		return &fs.PathError{Op: "open", Path: path, Err: errno}
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func visitKeys(tx *bbolt.Tx, visit func(kv KeyValue, deleted bool)) error {
	touched := 0
	return tx.Bucket(keyBucket).ForEach(func(key, raw []byte) error {
		touched += len(raw)
		if touched > batchBytes { // unless they are released, all the file's pages count as this process's memory
			touched = 0
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED)
		}
		rev := revisionOf(key)
		kv, ok := decodeKeyValue(raw)
		if !ok {
			return fmt.Errorf("%w: revision %d cannot be read", ErrDamaged, rev.Main)
		}
		kv.Mod = cmp.Or(kv.Mod, rev.Main)
		visit(kv, mvcc.IsTombstone(key))
		return nil
	})
}

// decodeKeyValue reads an mvccpb.KeyValue in place. proto.Unmarshal would copy every value in the database.
func decodeKeyValue(raw []byte) (kv KeyValue, ok bool) {
	texts := [...]*[]byte{1: &kv.Key, 5: &kv.Value, 6: nil}
	numbers := [...]*int64{2: &kv.Create, 3: &kv.Mod, 4: &kv.Version, 6: &kv.Lease}
	for len(raw) > 0 {
		field, kind, length := protowire.ConsumeField(raw)
		if length < 0 || field > protowire.MaxValidNumber {
			return kv, false
		}
		_, _, tagLength := protowire.ConsumeTag(raw)
		switch value := raw[tagLength:length]; {
		case int(field) >= len(texts):
		case kind == protowire.BytesType && texts[field] != nil:
			*texts[field], _ = protowire.ConsumeBytes(value)
		case kind == protowire.VarintType && numbers[field] != nil:
			number, _ := protowire.ConsumeVarint(value)
			*numbers[field] = int64(number)
		}
		raw = raw[length:]
	}
	return kv, true
}

// lastRevision is the revision that a server would start at. Compaction may have removed the last change itself.
func lastRevision(tx *bbolt.Tx) mvcc.Revision {
	key, _ := tx.Bucket(keyBucket).Cursor().Last()
	last := revisionOf(key)
	if mark := compactionMark(tx); mark.Main > last.Main {
		return mark
	}
	return last
}

// compactionMark counts a compaction that has only begun, too.
func compactionMark(tx *bbolt.Tx) (last mvcc.Revision) {
	for _, mark := range [][]byte{schema.FinishedCompactKeyName, schema.ScheduledCompactKeyName} {
		if r := revisionOf(tx.Bucket(metaBucket).Get(mark)); r.Main > last.Main {
			last = r
		}
	}
	return last
}

// surviveDamage returns a function to defer, which turns a panic into [ErrDamaged]. On a damaged page, bbolt and
// etcd's decoders panic, or read outside the file.
func surviveDamage(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if fault := recover(); fault != nil {
			*err = fmt.Errorf("%w: %v", ErrDamaged, fault)
		}
	}
}
