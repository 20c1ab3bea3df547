package etcdv3

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Foreign describes a database that another program wrote.
type Foreign struct {
	Contents
	// Version is that of the cluster, whose patch etcd always gives as 0. It is zero if the database names none.
	Version cluster.Version
	// Hashed is true for a snapshot, which ends in its hash, and false for a copy of a member's own file.
	Hashed bool
}

// Receive writes a snapshot, or a copy of a member's database, to a new file at path, and checks all of it.
// It calls admit now and then with a number of bytes that it is about to write.
func Receive(path string, from io.Reader, admit func(size int64) error) (found Foreign, err error) {
	if err := receive(path, from, admit); err != nil {
		return found, err
	}
	if found.Hashed, err = cutHash(path); err != nil {
		return found, err
	}
	if found.Version, err = checkPages(path); err != nil {
		return found, err
	}
	found.Contents, err = Read(path, func(KeyValue, bool) {})
	return found, err
}

func receive(path string, from io.Reader, admit func(size int64) error) error {
	const piece = 16 << 20
	head := make([]byte, headerBytes)
	if _, err := io.ReadFull(from, head); err == io.EOF || err == io.ErrUnexpectedEOF {
		return fmt.Errorf("%w: it is too short to be an etcd snapshot", ErrDamaged)
	} else if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := (&splitter{db: f, admit: admit, head: head}).begin(); err != nil {
		return err
	}
	// A member's file is longer than its first page says, because it grows ahead of its content.
	for total := 0; total < maxBytes; total += piece {
		_, err := io.CopyN(f, from, piece)
		if err == io.EOF { //nolint:errorlint // a wrapped one is a failure of the source
			return f.Close()
		}
		if err = cmp.Or(err, admit(piece)); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: it is over the limit of 128 GiB", ErrDamaged)
}

// cutHash checks and removes the hash at the end of a snapshot. A database itself is a whole number of pages.
func cutHash(path string) (hashed bool, err error) {
	const smallestPage = 512
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size()%smallestPage == 0 {
		return false, err
	}
	if info.Size()%smallestPage != sha256.Size {
		return false, errCutShort
	}
	size, sum := info.Size()-sha256.Size, sha256.New()
	if _, err := io.CopyN(sum, f, size); err != nil {
		return false, err
	}
	hash, err := io.ReadAll(f)
	if err != nil {
		return false, err
	}
	if !bytes.Equal(hash, sum.Sum(nil)) {
		return false, errWrongHash
	}
	return true, os.Truncate(path, size)
}

// checkPages finds what a hash cannot: damage from before the hash was made, or in a file that was copied while in use.
func checkPages(path string) (version cluster.Version, err error) {
	defer surviveDamage(&err)()
	f, err := os.Open(path)
	if err != nil {
		return version, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return version, err
	}
	bolt, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return version, openError(path, err)
	}
	defer bolt.Close()
	err = bolt.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return errCutShort
		}
		if err := walkPages(f, int64(bolt.Info().PageSize), tx.Size(), uint64(tx.ID())); err != nil {
			return err
		}
		var first error
		for fault := range tx.Check() {
			first = cmp.Or(first, fault)
		}
		if first != nil {
			return fmt.Errorf("%w: %.200s", ErrDamaged, cluster.Plain(first.Error()))
		}
		if b := tx.Bucket(schema.Cluster.Name()); b != nil {
			version, _ = cluster.ParseVersion(string(b.Get(schema.ClusterClusterVersionKeyName)))
		}
		return nil
	})
	return version, err
}
