package backup

import (
	"fmt"
	"hash/maphash"
	"runtime/debug"

	"go.etcd.io/bbolt"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// digest stands for a key, a value or a change. It is comparable only within one process.
type digest uint64

var digestSeed = maphash.MakeSeed()

func digestOf(b []byte) digest { return digest(maphash.Bytes(digestSeed, b)) }

func digestOfPut(kv etcdv3.KeyValue) digest {
	type put struct {
		key, value             digest
		create, version, lease int64
	}
	return digest(maphash.Comparable(digestSeed, put{digestOf(kv.Key), digestOf(kv.Value), kv.Create, kv.Version, kv.Lease}))
}

// keyState is the part of a v3 key that etcd derives from the key's history.
type keyState struct{ create, mod, version int64 }

// v2Key is a v2 key as of its last change.
type v2Key struct {
	value    digest
	modified uint64
}

// fingerprint summarises a backup's data, so that it can be compared with the journal in little memory.
type fingerprint struct {
	revision int64
	// live has the v3 keys that exist.
	live map[digest]keyState
	// puts has, by revision, the puts that compaction has not removed.
	puts map[int64][]digest
	// auth covers the users, the roles, and whether authentication is on.
	auth digest

	v2Index uint64
	v2Keys  map[digest]v2Key
}

// fingerprintOf records only the puts from revision since on.
func fingerprintOf(s *State, since int64) (fingerprint, error) {
	f := fingerprint{revision: s.contents.Revision, live: map[digest]keyState{}, puts: map[int64][]digest{}}
	if s.seed.V2 != nil {
		f.v2Index, f.v2Keys = s.seed.V2.Index(), v2KeysOf(s.seed.V2)
	}
	if s.seed.DB == "" {
		return f, nil
	}
	_, err := etcdv3.Read(s.seed.DB, func(kv etcdv3.KeyValue, deleted bool) {
		if deleted {
			delete(f.live, digestOf(kv.Key))
			return
		}
		f.live[digestOf(kv.Key)] = keyState{kv.Create, kv.Mod, kv.Version}
		if kv.Mod >= since {
			f.puts[kv.Mod] = append(f.puts[kv.Mod], digestOfPut(kv))
		}
	})
	if err == nil {
		f.auth, err = digestOfAuth(s.seed.DB)
	}
	return f, err
}

func v2KeysOf(k *etcdv2.Keyspace) map[digest]v2Key {
	keys := map[digest]v2Key{}
	for n := range k.Nodes() {
		if !n.Dir {
			keys[digestOf([]byte(n.Path))] = v2Key{digestOf([]byte(n.Value)), n.Modified}
		}
	}
	return keys
}

func digestOfAuth(path string) (_ digest, err error) {
	// On a damaged page, bbolt panics or reads outside the file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = unusable{fmt.Errorf("its users cannot be read: %v", fault)}
		}
	}()
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	var all []byte
	err = db.View(func(tx *bbolt.Tx) error {
		if b := tx.Bucket([]byte("auth")); b != nil && string(b.Get([]byte("authEnabled"))) == "\x01" {
			all = append(all, "enabled"...)
		}
		for _, name := range []string{"authUsers", "authRoles"} {
			if b := tx.Bucket([]byte(name)); b != nil {
				entries := b.Cursor()
				for k, v := entries.First(); k != nil; k, v = entries.Next() {
					all = fmt.Appendf(all, "%s %q %q\n", name, k, v)
				}
			}
		}
		return nil
	})
	return digestOf(all), err
}
