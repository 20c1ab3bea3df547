package etcdv3

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// foreignFiles returns one database of 300 keys, as a snapshot and as a member's file.
func foreignFiles(t testing.TB) (snapshot, database []byte) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := Edit(path)
	for i := int64(2); err == nil && i < 302; i++ {
		err = db.Put(KeyValue{Key: fmt.Append(nil, "/key/", i), Value: bytes.Repeat([]byte("v"), 100), Create: i, Mod: i, Version: 1})
	}
	var stream bytes.Buffer
	if err := cmp.Or(err, db.Close(), WriteSnapshot(&stream, path)); err != nil {
		t.Fatal(err)
	}
	if database, err = os.ReadFile(path); err != nil {
		t.Fatal(err)
	}
	return stream.Bytes(), database
}

func received(t *testing.T, file []byte) (Foreign, error) {
	return Receive(filepath.Join(t.TempDir(), "db"), bytes.NewReader(file), func(int64) error { return nil })
}

func TestReceiveTakesSnapshotsAndDatabases(t *testing.T) {
	snapshot, database := foreignFiles(t)
	grown := append(bytes.Clone(database), make([]byte, 1<<20)...)
	for name, file := range map[string][]byte{"snapshot": snapshot, "database": database, "database with room to grow": grown} {
		if found, err := received(t, file); err != nil || found.Revision != 301 || !found.Used || found.Hashed != (name == "snapshot") {
			t.Errorf("%s: got %+v, %v", name, found, err)
		}
	}
}

func TestReceiveRefusesDamage(t *testing.T) {
	snapshot, _ := foreignFiles(t)
	const page = 4096
	pages := len(snapshot) / page
	flipped, swapped := bytes.Clone(snapshot), bytes.Clone(snapshot[:pages*page])
	flipped[bytes.Index(flipped, []byte("vvvv"))] = 'w'
	first, last := bytes.Index(swapped, []byte("/key/2"))/page, bytes.Index(swapped, []byte("/key/301"))/page
	copy(swapped[first*page+8:(first+1)*page], swapped[last*page+8:]) // a page that was reused while the file was being copied
	for name, file := range map[string][]byte{
		"empty": nil, "text": bytes.Repeat([]byte("no snapshot\n"), 100), "a changed value": flipped, "a reused page": swapped,
		"cut in a page": snapshot[:len(snapshot)/2+1], "cut between pages": snapshot[:pages/2*page],
		"cut in the hash": snapshot[:len(snapshot)-1],
	} {
		if _, err := received(t, file); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// FuzzReceive overwrites a few bytes near the start of a page, where bbolt keeps its structure. There is no hash to notice that.
func FuzzReceive(f *testing.F) {
	snapshot, _ := foreignFiles(f)
	rng := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		f.Add(uint8(rng.Uint32()), uint8(rng.IntN(48)), []byte{byte(rng.Uint32())})
	}
	f.Fuzz(func(t *testing.T, page, offset uint8, patch []byte) {
		file := bytes.Clone(snapshot[:len(snapshot)/4096*4096])
		copy(file[int(page)*4096%len(file)+int(offset):], patch)
		if _, err := received(t, file); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}
