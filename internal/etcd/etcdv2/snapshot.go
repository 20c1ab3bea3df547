package etcdv2

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/server/v3/etcdserver/api/snap/snappb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A snapshot file is a [snappb.Snapshot], which has a checksum and a body. The body is a [raftpb.Snapshot], which has
// the v2 store and then the metadata. Those types would each hold a copy of the whole store in memory, so the two
// fields that enclose the store are framed here, and the store is streamed.
const (
	fileChecksumField, fileBodyField = 1, 2
	bodyStoreField                   = 1
)

// snapshot is an open raft snapshot file whose checksum is right. The zero snapshot stands for none.
type snapshot struct {
	file     *os.File
	size     int64
	store    *io.SectionReader // the v2 store, as JSON
	metadata *raftpb.SnapshotMetadata
}

func (s snapshot) index() uint64 { return s.metadata.GetIndex() }
func (s snapshot) term() uint64  { return s.metadata.GetTerm() }

func snapDir(dataDir string) string { return filepath.Join(dataDir, "member", "snap") }

func snapshotName(term, index uint64) string { return fmt.Sprintf("%016x-%016x.snap", term, index) }

// newestSnapshot skips a file that is damaged or still being written, as etcd does. Nothing is lost by that: the log
// is then replayed from an older snapshot, or fails with [ErrGap].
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

// readSnapshot checks a file and finds its parts, without holding the store in memory.
func readSnapshot(f *os.File) (snapshot, bool) {
	const maxMetadata = 1 << 20
	info, err := f.Stat()
	if err != nil {
		return snapshot{}, false
	}
	size := info.Size()
	head := make([]byte, 64)
	n, _ := f.ReadAt(head, 0)
	at, ok := 0, true
	// field reads a tag and the number after it, which is the field's value or its length.
	field := func(number protowire.Number, kind protowire.Type) int64 {
		ok = ok && at < n && uint64(head[at]) == protowire.EncodeTag(number, kind)
		if !ok {
			return 0
		}
		value, width := protowire.ConsumeVarint(head[at+1 : n])
		ok, at = width > 0 && value < 1<<48, at+1+width
		return int64(value)
	}
	crc := field(fileChecksumField, protowire.VarintType)
	bodyBytes := field(fileBodyField, protowire.BytesType)
	bodyAt := int64(at)
	storeBytes := field(bodyStoreField, protowire.BytesType)
	storeAt := int64(at)
	restAt := storeAt + storeBytes
	if !ok || bodyAt+bodyBytes != size || restAt > size || size-restAt > maxMetadata {
		return snapshot{}, false
	}
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.NewSectionReader(f, bodyAt, bodyBytes)); err != nil || int64(sum.Sum32()) != crc {
		return snapshot{}, false
	}
	rest := make([]byte, size-restAt)
	var body raftpb.Snapshot
	if _, err := f.ReadAt(rest, restAt); err != nil || proto.Unmarshal(rest, &body) != nil {
		return snapshot{}, false
	}
	return snapshot{file: f, size: size, store: io.NewSectionReader(f, storeAt, storeBytes), metadata: body.Metadata}, true
}

// keyspace decodes the store. It keeps long values in a file in scratch, or in memory if scratch is empty.
func (s snapshot) keyspace(scratch string) (*Keyspace, error) {
	if s.file == nil {
		k := New()
		k.values = newValueFile(scratch)
		return k, nil
	}
	return decode(s.store, newValueFile(scratch))
}

// writeSnapshot encodes k three times, because the file has the store's length and checksum before the store.
func writeSnapshot(path string, k *Keyspace, metadata *raftpb.SnapshotMetadata) error {
	var storeBytes byteCounter
	if err := k.Encode(&storeBytes); err != nil {
		return err
	}
	before := appendLength(nil, bodyStoreField, int(storeBytes))
	after, err := proto.Marshal(&raftpb.Snapshot{Metadata: metadata})
	if err != nil {
		return err
	}
	// A hash cannot fail, and a buffered file reports any failure again when it is flushed.
	writeBody := func(w io.Writer) error {
		_, _ = w.Write(before)
		err := k.Encode(w)
		_, _ = w.Write(after)
		return err
	}
	sum := crc32.New(castagnoli)
	if err := writeBody(sum); err != nil {
		return err
	}
	head, err := proto.Marshal(&snappb.Snapshot{Crc: new(sum.Sum32())})
	if err != nil {
		return err
	}
	return writeFile(path, func(w io.Writer) error {
		_, _ = w.Write(appendLength(head, fileBodyField, len(before)+int(storeBytes)+len(after)))
		return writeBody(w)
	})
}

// appendLength appends the start of a field whose content is written separately.
func appendLength(b []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(length))
}

// writeFile does not sync. It writes into scratch directories, which the caller syncs whole before it uses one.
func writeFile(path string, fill func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 256<<10)
	if err = fill(w); err == nil {
		err = w.Flush()
	}
	return cmp.Or(err, f.Close())
}

type byteCounter int

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}
