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

const (
	// maxBytes bounds a database. etcd's makers advise 8 GiB at most.
	maxBytes = 128 << 30
	// The first headerBytes of a database say how large it is.
	headerBytes = 80
)

var (
	errCutShort  = fmt.Errorf("%w: the snapshot is cut short", ErrDamaged)
	errWrongHash = fmt.Errorf("%w: the snapshot does not match its own hash", ErrDamaged)
)

// CopySnapshot takes the stream that snapshot writes, which is a database followed by its hash. It copies the database
// to w, checks the hash, and returns it. Before it copies anything, it calls admit with the size that the database
// states in its first page. A stream of any other length is damaged.
func CopySnapshot(w io.Writer, snapshot func(io.Writer) error, admit func(size int64) error) (hash []byte, err error) {
	sum := sha256.New()
	s := &splitter{db: io.MultiWriter(sum, w), admit: admit}
	switch err := snapshot(s); {
	case errors.Is(err, io.ErrUnexpectedEOF), err == nil && len(s.hash) < sha256.Size:
		return nil, errCutShort
	case err != nil:
		return nil, err
	case !bytes.Equal(s.hash, sum.Sum(nil)):
		return nil, errWrongHash
	}
	return s.hash, nil
}

// splitter separates a stream into the database and the hash as it is written, without buffering.
type splitter struct {
	db    io.Writer
	admit func(size int64) error
	// head is held back until it is whole. After it, left bytes of the database are still to come.
	head, hash []byte
	left       int64
}

func (s *splitter) Write(p []byte) (int, error) {
	whole := len(p)
	if n := min(len(p), headerBytes-len(s.head)); n > 0 {
		s.head, p = append(s.head, p[:n]...), p[n:]
		if len(s.head) < headerBytes {
			return whole, nil
		}
		if err := s.begin(); err != nil {
			return 0, err
		}
	}
	n := min(int64(len(p)), s.left)
	if _, err := s.db.Write(p[:n]); err != nil {
		return 0, err
	}
	s.left, p = s.left-n, p[n:]
	if len(s.hash)+len(p) > sha256.Size {
		return 0, errWrongHash
	}
	s.hash = append(s.hash, p...)
	return whole, nil
}

// begin reads the size from bbolt's first meta page, whose type bbolt does not export.
func (s *splitter) begin() error {
	const magic = 0xED0CDAED
	pageBytes, pages := uint64(binary.LittleEndian.Uint32(s.head[24:])), binary.LittleEndian.Uint64(s.head[56:])
	if binary.LittleEndian.Uint32(s.head[16:]) != magic || pageBytes < 512 || pages < 2 || pages > maxBytes/pageBytes {
		return fmt.Errorf("%w: it is not an etcd snapshot of at most 128 GiB", ErrDamaged)
	}
	size := int64(pages * pageBytes)
	if err := s.admit(size); err != nil {
		return err
	}
	s.left = size - headerBytes
	_, err := s.db.Write(s.head)
	return err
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
