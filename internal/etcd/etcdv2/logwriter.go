package etcdv2

import (
	"encoding/binary"
	"hash/crc32"
	"io"
)

// logWriter writes records that every etcd reads. The first error sticks.
type logWriter struct {
	w   io.Writer
	crc uint32
	// padded frames are what etcd3 needs if it is to append, and what etcd2 cannot read.
	padded bool
	err    error
}

func (w *logWriter) record(kind uint64, data []byte) {
	w.crc = crc32.Update(w.crc, castagnoli, data)
	record := ints(kind, uint64(w.crc))
	if data != nil {
		record = withBytes(record, 3, data)
	}
	head := uint64(len(record))
	if padding := -len(record) & 7; w.padded && padding > 0 {
		head |= uint64(0x80|padding) << 56
		record = append(record, make([]byte, padding)...)
	}
	if w.err == nil {
		_, w.err = w.w.Write(append(binary.LittleEndian.AppendUint64(nil, head), record...))
	}
}

// begin opens a new log for a member whose state is in the snapshot at index and term.
func (w *logWriter) begin(memberID, clusterID, index, term uint64) {
	w.record(recordCRC, nil)
	w.record(recordMetadata, ints(memberID, clusterID))
	w.record(recordSnapshot, ints(0, 0))
	if index > 0 {
		w.record(recordSnapshot, ints(index, term))
	}
}

const firstLogName = "0000000000000000-0000000000000000.wal"
