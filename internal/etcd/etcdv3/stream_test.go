package etcdv3

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"
)

// However a stream is cut into writes, it passes only if it is a database of the size that it states, and its hash.
func FuzzCopySnapshot(f *testing.F) {
	const pageBytes, pages = 512, 2
	db := make([]byte, pageBytes*pages)
	binary.LittleEndian.PutUint32(db[16:], 0xED0CDAED)
	binary.LittleEndian.PutUint32(db[24:], pageBytes)
	binary.LittleEndian.PutUint64(db[56:], pages)
	sum := sha256.Sum256(db)
	good := slices.Concat(db, sum[:])
	for _, piece := range []uint16{0, headerBytes - 2, headerBytes - 1, pageBytes*pages - 1, 5000} {
		tooLong, wrongHash := slices.Concat(good, []byte{0}), slices.Concat(db, make([]byte, sha256.Size))
		for _, stream := range [][]byte{good, db, good[:len(good)-1], tooLong, wrongHash, nil} {
			f.Add(stream, piece)
		}
	}
	f.Fuzz(func(t *testing.T, stream []byte, piece uint16) {
		var copied bytes.Buffer
		var stated int64
		hash, err := CopySnapshot(&copied, func(w io.Writer) error {
			for p := range slices.Chunk(stream, int(piece)+1) {
				if _, err := w.Write(p); err != nil {
					return err
				}
			}
			return nil
		}, func(size int64) error { stated = size; return nil })
		sum := sha256.Sum256(copied.Bytes())
		exact := int64(copied.Len()) == stated && bytes.Equal(hash, sum[:]) && bytes.Equal(append(copied.Bytes(), hash...), stream)
		switch {
		case err != nil && (!errors.Is(err, ErrDamaged) || bytes.Equal(stream, good)):
			t.Fatalf("refused: %v", err)
		case err == nil && !exact:
			t.Fatalf("passed %d bytes of a stream of %d that stated %d", copied.Len(), len(stream), stated)
		}
	})
}
