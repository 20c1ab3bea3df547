package etcdv3

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func editSample(t *testing.T) (db *DB, path string) {
	path = filepath.Join(t.TempDir(), "db")
	db, err := Edit(path)
	testenv.Must(t, err)
	testenv.Must(t, db.Put(KeyValue{Key: []byte("key"), Create: 2, Mod: 2, Version: 1}))
	return db, path
}

// A survivor or a backup that is called damaged is given up for an older copy.
func TestAShortageOnTheMachineIsNotDamage(t *testing.T) {
	db, path := editSample(t)
	testenv.Must(t, db.Close())
	var limit unix.Rlimit
	testenv.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	_, err := Read(path, nil)
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	if !errors.Is(err, unix.EMFILE) || errors.Is(err, ErrDamaged) {
		t.Errorf("with no file descriptor left: %v", err)
	}
	// A failed mmap gives a bare errno. Callers know a fault of the machine by the PathError.
	if err, ok := errors.AsType[*fs.PathError](openError(path, unix.ENOMEM)); !ok {
		t.Errorf("with no memory left: %v", err)
	}
	if _, err := Read(path+".missing", nil); !errors.Is(err, ErrDamaged) {
		t.Errorf("with no file: %v", err)
	}
}

// etcd panics on such a key as it starts, so a backup with one must not pass as verified.
func TestAMalformedRevisionIsDamage(t *testing.T) {
	db, path := editSample(t)
	malformed := revisionKey(db.last, false)
	malformed[8] = '^' // in place of the separator, and sorted before the good key
	testenv.Must(t, errors.Join(db.set(keyBucket, malformed, []byte{}), db.Close()))
	if _, err := Read(path, func(KeyValue, bool) {}); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func FuzzDecodeKeyValue(f *testing.F) {
	for _, kv := range []*mvccpb.KeyValue{
		{Key: []byte("deleted")},
		{Key: []byte("k"), Value: []byte("v"), CreateRevision: 2, ModRevision: 1 << 40, Version: 3, Lease: -4},
	} {
		raw, _ := proto.Marshal(kv)
		f.Add(raw)
		f.Add(raw[:len(raw)-1])
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var want mvccpb.KeyValue
		err := proto.Unmarshal(raw, &want)
		kv, ok := decodeKeyValue(raw)
		got := &mvccpb.KeyValue{
			Key: kv.Key, Value: kv.Value, CreateRevision: kv.Create, ModRevision: kv.Mod, Version: kv.Version, Lease: kv.Lease,
		}
		want.ProtoReflect().SetUnknown(nil)
		if ok != (err == nil) || ok && !proto.Equal(got, &want) {
			t.Fatalf("got %v, %t; protobuf reads %v, %v", got, ok, &want, err)
		}
	})
}
