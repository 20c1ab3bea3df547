package etcdv3

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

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
