package etcdv3

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/bbolt"
)

// maxBytes bounds a database. etcd's makers advise 8 GiB at most.
const maxBytes = 128 << 30

// CopySnapshot copies the database in a snapshot stream to w, and returns the hash that follows it,
// once that is seen to be right. Before it copies anything it tells admit the size, which a
// database states in its first page; a stream of any other length is damaged.
func CopySnapshot(w io.Writer, r io.Reader, admit func(size int64) error) (hash []byte, err error) {
	const magic, headerBytes = 0xED0CDAED, 80
	cutShort := func(err error) error {
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%w: the snapshot is cut short", ErrDamaged)
		}
		return err
	}
	head := make([]byte, headerBytes)
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, cutShort(err)
	}
	pageBytes, pages := uint64(binary.LittleEndian.Uint32(head[24:])), binary.LittleEndian.Uint64(head[56:])
	if binary.LittleEndian.Uint32(head[16:]) != magic || pageBytes < 512 || pages < 2 || pages > maxBytes/pageBytes {
		return nil, fmt.Errorf("%w: it is not an etcd snapshot of at most 128 GiB", ErrDamaged)
	}
	size := int64(pages * pageBytes)
	if err := admit(size); err != nil {
		return nil, err
	}
	sum := sha256.New()
	body := io.LimitReader(io.MultiReader(bytes.NewReader(head), r), size)
	if _, err := io.CopyBuffer(io.MultiWriter(sum, w), body, make([]byte, 256<<10)); err != nil {
		return nil, cutShort(err)
	}
	switch hash, err = io.ReadAll(io.LimitReader(r, sha256.Size+1)); {
	case err != nil:
		return nil, cutShort(err)
	case len(hash) < sha256.Size:
		return nil, cutShort(io.EOF)
	case !bytes.Equal(hash, sum.Sum(nil)):
		return nil, fmt.Errorf("%w: the snapshot does not match its own hash", ErrDamaged)
	}
	return hash, nil
}

// WriteSnapshot writes the database at path as the stream that a server would send.
func WriteSnapshot(w io.Writer, path string) (err error) {
	defer surviveDamage(&err)()
	bolt, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer bolt.Close()
	return bolt.View(func(tx *bbolt.Tx) error {
		sum := sha256.New()
		if _, err := tx.WriteTo(io.MultiWriter(sum, w)); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}
