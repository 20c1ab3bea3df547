package etcdv2

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// snapshot is an open raft snapshot file whose checksum is right. The zero one is "none yet".
type snapshot struct {
	file        *os.File
	size        int64
	store       *io.SectionReader // the v2 store, as JSON
	metadata    []byte
	index, term uint64
}

func snapDir(dataDir string) string { return filepath.Join(dataDir, "member", "snap") }

func snapshotName(term, index uint64) string { return fmt.Sprintf("%016x-%016x.snap", term, index) }

// newestSnapshot passes over a file that is damaged or still being written, as etcd does.
func newestSnapshot(dataDir string) (snapshot, error) {
	entries, err := os.ReadDir(snapDir(dataDir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return snapshot{}, err
	}
	for _, entry := range slices.Backward(entries) {
		if filepath.Ext(entry.Name()) != ".snap" {
			continue
		}
		f, err := os.Open(filepath.Join(snapDir(dataDir), entry.Name()))
		if err != nil {
			return snapshot{}, err
		}
		if s, ok := readSnapshot(f); ok {
			return s, nil
		}
		_ = f.Close()
	}
	return snapshot{}, nil
}

func (s snapshot) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// readSnapshot takes apart {1: crc, 2: {1: store, 2: metadata}} without holding the store in memory.
func readSnapshot(f *os.File) (snapshot, bool) {
	const maxMetadata = 1 << 20
	info, err := f.Stat()
	if err != nil {
		return snapshot{}, false
	}
	s := snapshot{file: f, size: info.Size()}
	head := make([]byte, 64)
	n, _ := f.ReadAt(head, 0)
	at, ok := 0, true
	field := func(tag byte) int64 {
		if ok = ok && at < n && head[at] == tag; !ok {
			return 0
		}
		value, width := binary.Uvarint(head[at+1 : n])
		ok, at = width > 0 && value < 1<<48, at+1+width
		return int64(value)
	}
	crc, bodyBytes := field(1<<3), field(2<<3|2)
	bodyAt := int64(at)
	storeBytes := field(1<<3 | 2)
	restAt := int64(at) + storeBytes
	if !ok || bodyAt+bodyBytes != s.size || restAt > s.size || s.size-restAt > maxMetadata {
		return snapshot{}, false
	}
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.NewSectionReader(f, bodyAt, bodyBytes)); err != nil || int64(sum.Sum32()) != crc {
		return snapshot{}, false
	}
	rest := make([]byte, s.size-restAt)
	if _, err := f.ReadAt(rest, restAt); err != nil {
		return snapshot{}, false
	}
	outer, _ := parse(rest)
	metadata, ok := parse(outer.bytes[2])
	s.store, s.metadata = io.NewSectionReader(f, int64(at), storeBytes), outer.bytes[2]
	s.index, s.term = metadata.ints[2], metadata.ints[3]
	return s, ok
}

// keyspace keeps its values in scratch, unless that is empty.
func (s snapshot) keyspace(scratch string) (*Keyspace, error) {
	if s.file == nil {
		k := New()
		k.vault = newVault(scratch)
		return k, nil
	}
	return decode(s.store, newVault(scratch))
}

// writeSnapshot encodes k twice, first for the length and checksum that precede it in the file.
func writeSnapshot(path string, k *Keyspace, metadata []byte) error {
	var size counter
	if err := k.Encode(&size); err != nil {
		return err
	}
	before, after := binary.AppendUvarint([]byte{1<<3 | 2}, uint64(size)), withBytes(nil, 2, metadata)
	body := func(w io.Writer) error {
		_, _ = w.Write(before) // neither writer forgets an error
		err := k.Encode(w)
		_, _ = w.Write(after)
		return err
	}
	sum := crc32.New(castagnoli)
	if err := body(sum); err != nil {
		return err
	}
	return writeFile(path, func(w io.Writer) error {
		head := append(ints(uint64(sum.Sum32())), 2<<3|2)
		_, _ = w.Write(binary.AppendUvarint(head, uint64(len(before)+len(after))+uint64(size)))
		return body(w)
	})
}

// writeFile does not sync: it writes into directories that count only once their owner has.
func writeFile(path string, fill func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	w := bufio.NewWriterSize(f, 256<<10)
	if err := fill(w); err != nil {
		return err
	}
	return w.Flush()
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
