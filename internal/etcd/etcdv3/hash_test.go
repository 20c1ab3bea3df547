package etcdv3

import (
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAHashDependsOnTheDataAndNotOnHowFarCompactionHasGot(t *testing.T) {
	const compactedAt, hashedAt = 5, 7
	put := func(key, value string, mod int64) KeyValue {
		return KeyValue{Key: []byte(key), Value: []byte(value), Create: 2, Mod: mod, Version: 1}
	}
	deletion := KeyValue{Key: []byte("gone"), Mod: 5}
	hash := func(changes ...KeyValue) Hash {
		path := filepath.Join(t.TempDir(), "db")
		db, err := Edit(path)
		testenv.Must(t, err)
		for _, kv := range changes {
			if kv.Value == nil {
				testenv.Must(t, db.Delete(kv.Key, kv.Mod))
			} else {
				testenv.Must(t, db.Put(kv))
			}
		}
		testenv.Must(t, db.set(metaBucket, schema.ScheduledCompactKeyName, revisionKey(mvcc.Revision{Main: compactedAt}, false)))
		testenv.Must(t, db.Close())
		h, err := HashAt(path, hashedAt)
		testenv.Must(t, err)
		return h
	}
	kept, past, last := put("a", "2", 3), put("a", "3", 6), put("a", "4", 7)
	want := hash(kept, past, last)
	if want.Compacted != compactedAt || want.Revision != hashedAt {
		t.Fatalf("the hash is %+v", want)
	}
	for name, c := range map[string]struct {
		got  Hash
		same bool
	}{
		"compaction not begun":      {hash(put("a", "1", 2), kept, put("gone", "1", 4), deletion, past, last), true},
		"a later write":             {hash(kept, past, last, put("a", "5", 8)), true},
		"a later deletion":          {hash(kept, past, last, KeyValue{Key: []byte("a"), Mod: 8}), true},
		"one more deletion":         {hash(kept, past, KeyValue{Key: []byte("b"), Mod: 6}, last), false},
		"another compacted value":   {hash(put("a", "?", 3), past, last), false},
		"another value in the past": {hash(kept, put("a", "?", 6), last), false},
		"a deletion missed":         {hash(kept, put("gone", "1", 4), past, last), false},
		"behind":                    {hash(kept, past), false},
	} {
		if (c.got == want) != c.same {
			t.Errorf("with %s, the hash is %+v, beside %+v", name, c.got, want)
		}
	}
}
