package etcdv2

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A log file is a series of frames. Each is a length of 8 bytes and a [walpb.Record], which etcd3 pads to a
// multiple of 8 bytes. The framing is done here, because etcd's wal package cannot do what is needed: its
// decoder cannot go on in a file that has grown, and its encoder always pads, which etcd2 cannot read.

const (
	lengthBytes = 8
	// maxRecordBytes is far above any request that etcd accepts.
	maxRecordBytes = 256 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

var (
	// errEnd means that the file holds no further record yet.
	errEnd = errors.New("end of the log file")
	// errTorn means that a record is still being written, or was when the member was killed.
	errTorn = errors.New("incomplete record")
)

// recordReader reads the records of one log file after another, while they may still be growing.
type recordReader struct {
	file *os.File
	// offset is the end of the last whole record, and crc the log's running checksum there.
	offset int64
	crc    uint32

	buffered *bufio.Reader
	// frame and record are reused for every record.
	frame  []byte
	record walpb.Record
}

// resume must come before the first call of next, and after any error from it.
func (r *recordReader) resume() {
	if r.buffered == nil {
		r.buffered = bufio.NewReaderSize(nil, 64<<10)
	}
	r.buffered.Reset(io.NewSectionReader(r.file, r.offset, math.MaxInt64-r.offset))
	r.frame = nil // so that one large record does not hold memory for good
}

// next returns the content of the following record, and moves past it. The content of a checksum record is nil.
// After an error, the position is unchanged.
func (r *recordReader) next() (proto.Message, error) {
	size, err := r.readFrame()
	if err != nil {
		return nil, err
	}
	record := &r.record
	err = proto.Unmarshal(r.frame[:size], record)
	crc := crc32.Update(r.crc, castagnoli, record.Data)
	if record.GetType() == wal.CrcType && r.crc == 0 { // the first file that is read carries on from an earlier one
		crc = record.GetCrc()
	}
	if err != nil || crc != record.GetCrc() {
		if r.frame[size-1] == 0 && r.zerosFollow() {
			return nil, errTorn
		}
		return nil, r.damaged("a wrong checksum")
	}
	content, ok := contentOf(record)
	if !ok {
		return nil, r.damaged("a record that does not match its type")
	}
	r.crc, r.offset = crc, r.offset+int64(lengthBytes+len(r.frame))
	return content, nil
}

// readFrame fills r.frame, and returns the size of the record in it, without the padding.
func (r *recordReader) readFrame() (size uint64, err error) {
	head, err := r.buffered.Peek(lengthBytes)
	switch {
	case errors.Is(err, io.EOF) && len(head) == 0:
		return 0, errEnd
	case errors.Is(err, io.EOF):
		return 0, errTorn
	case err != nil:
		return 0, err
	}
	size, padding := binary.LittleEndian.Uint64(head)&(1<<56-1), uint64(head[7]&7)
	switch {
	case size == 0: // etcd3 fills the unused part of a file with zeros
		return 0, errEnd
	case size > maxRecordBytes:
		return 0, r.damaged("an oversized record")
	}
	_, _ = r.buffered.Discard(lengthBytes)
	r.frame = slices.Grow(r.frame[:0], int(size+padding))[:size+padding]
	_, err = io.ReadFull(r.buffered, r.frame)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, errTorn
	}
	return size, err
}

// contentOf decodes a record's data. The checksum does not cover the record's type, so the data must fit the type
// exactly. An entry that was taken for something else could be the last acknowledged write.
func contentOf(record *walpb.Record) (content proto.Message, ok bool) {
	switch record.GetType() {
	case wal.CrcType:
		return nil, len(record.Data) == 0
	case wal.MetadataType:
		content = &etcdserverpb.Metadata{}
	case wal.EntryType:
		content = &raftpb.Entry{}
	case wal.StateType:
		content = &raftpb.HardState{}
	case wal.SnapshotType:
		content = &walpb.Snapshot{}
	default:
		return nil, false
	}
	err := proto.Unmarshal(record.Data, content)
	return content, err == nil && len(content.ProtoReflect().GetUnknown()) == 0
}

func (r *recordReader) zerosFollow() bool {
	after, _ := r.buffered.Peek(lengthBytes)
	return len(after) == lengthBytes && binary.LittleEndian.Uint64(after) == 0
}

func (r *recordReader) damaged(what string) error {
	return fmt.Errorf("%w: %s at byte %d of %s", ErrDamaged, what, r.offset, filepath.Base(r.file.Name()))
}

// recordWriter writes records that every version of etcd reads. After its first error it writes nothing more.
type recordWriter struct {
	to  io.Writer
	crc uint32
	// padded must be true if etcd3 is to append to the file, and false if etcd2 is to read it.
	padded bool
	err    error
}

// write adds a record of one of the types in package wal. Content is nil for a checksum record.
func (w *recordWriter) write(recordType int64, content proto.Message) {
	if w.err == nil {
		w.err = w.encode(recordType, content)
	}
}

func (w *recordWriter) encode(recordType int64, content proto.Message) error {
	data, err := proto.Marshal(content)
	if err != nil {
		return err
	}
	w.crc = crc32.Update(w.crc, castagnoli, data)
	record := &walpb.Record{Type: &recordType, Crc: &w.crc, Data: data}
	frame, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, lengthBytes), record)
	if err != nil {
		return err
	}
	length := uint64(len(frame) - lengthBytes)
	if padding := -len(frame) & 7; w.padded && padding > 0 {
		length |= uint64(0x80|padding) << 56
		frame = append(frame, make([]byte, padding)...)
	}
	binary.LittleEndian.PutUint64(frame, length)
	_, err = w.to.Write(frame)
	return err
}

// begin starts a new log, for a member whose state is in the raft snapshot at index and term.
// It sets every field, zero or not, as etcd does.
func (w *recordWriter) begin(memberID, clusterID, index, term uint64) {
	w.write(wal.CrcType, nil)
	w.write(wal.MetadataType, &etcdserverpb.Metadata{NodeID: &memberID, ClusterID: &clusterID})
	w.write(wal.SnapshotType, &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))})
	if index > 0 {
		w.write(wal.SnapshotType, &walpb.Snapshot{Index: &index, Term: &term})
	}
}

func (w *recordWriter) writeEntry(e Entry) {
	kind := raftpb.EntryNormal
	if e.Membership {
		kind = raftpb.EntryConfChange
	}
	w.write(wal.EntryType, &raftpb.Entry{Type: &kind, Term: &e.Term, Index: &e.Index, Data: e.Data})
}

func (w *recordWriter) writeState(term, vote, commit uint64) {
	w.write(wal.StateType, &raftpb.HardState{Term: &term, Vote: &vote, Commit: &commit})
}
