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
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The kinds of record in a log file.
const (
	recordMetadata = 1 + iota
	recordEntry
	recordState
	recordCRC
	recordSnapshot
)

// maxRecordBytes is far above any request that etcd accepts.
const maxRecordBytes = 256 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrGap means that the log no longer holds the next entry: the member was sent a snapshot, or has purged the file.
var ErrGap = errors.New("the member's log has moved on")

// errTorn is a record that is being written, or was when the member was killed.
var errTorn = errors.New("incomplete record")

// Log follows the raft log in a member's data directory, while the member runs or after. It reads
// the frames of etcd2 and the padded ones of etcd3.
type Log struct {
	dir    string
	file   *os.File
	reader *bufio.Reader
	seq    uint64
	offset int64
	crc    uint32
	// member and cluster are what each file begins with.
	member  cluster.MemberID
	cluster cluster.ID

	// applied is the last index handed out. Later entries wait in pending, where they may yet be replaced.
	applied uint64
	pending []Entry
	state   hardState
	// skipGaps is set while the reader only looks for the end.
	skipGaps bool
}

type hardState struct{ term, vote, commit uint64 }

type logFile struct {
	name       string
	seq, first uint64
}

func logFiles(dir string) ([]logFile, error) {
	entries, err := os.ReadDir(dir)
	var files []logFile
	for _, entry := range entries {
		f := logFile{name: filepath.Join(dir, entry.Name())}
		if _, err := fmt.Sscanf(entry.Name(), "%016x-%016x.wal", &f.seq, &f.first); err == nil && filepath.Ext(f.name) == ".wal" {
			files = append(files, f)
		}
	}
	return files, err
}

// OpenLog starts at the entry after a raft index.
func OpenLog(dataDir string, after uint64) (*Log, error) {
	l := &Log{dir: filepath.Join(dataDir, "member", "wal"), applied: after, reader: bufio.NewReaderSize(nil, 64<<10)}
	files, err := logFiles(l.dir)
	if err != nil {
		return nil, err
	}
	for i := len(files) - 1; i >= 0; i-- {
		if files[i].first <= after {
			return l, l.open(files[i])
		}
	}
	return nil, fmt.Errorf("%w: no file in %s holds entry %d", ErrGap, l.dir, after+1)
}

// OpenLogAtEnd starts after the entries that are marked as committed, and after index, which is known to be.
// It also returns the last of those that is not empty.
func OpenLogAtEnd(dataDir string, index uint64) (l *Log, last Entry, err error) {
	l = &Log{dir: filepath.Join(dataDir, "member", "wal"), skipGaps: true, reader: bufio.NewReaderSize(nil, 64<<10)}
	files, err := logFiles(l.dir)
	if err != nil {
		return nil, last, err
	} else if len(files) == 0 {
		return nil, last, fmt.Errorf("%w: %s has no log", ErrDamaged, l.dir)
	}
	if err := l.open(files[max(0, len(files)-2)]); err != nil { // the very last may have no entry yet
		return nil, last, err
	}
	_, err = l.ReadThrough(index, func(e Entry) error {
		if len(e.Data) > 0 {
			last = e
		}
		return nil
	})
	if err != nil {
		l.Close()
		return nil, last, err
	}
	l.skipGaps = false
	return l, last, nil
}

func (l *Log) open(f logFile) error {
	file, err := os.Open(f.name)
	if err != nil {
		return err
	}
	l.Close()
	l.file, l.seq, l.offset = file, f.seq, 0
	return nil
}

// Close releases the open file.
func (l *Log) Close() {
	if l.file != nil {
		_ = l.file.Close()
	}
}

// Read hands out the new entries that the log marks as committed. The mark lags behind what
// clients have been told, since etcd does not flush for it alone.
func (l *Log) Read(use func(Entry) error) error {
	if err := l.handOut(l.state.commit, use); err != nil { // what an earlier caller stopped short of
		return err
	}
	for {
		// Listing comes first: once the next file exists, this one is complete.
		files, err := logFiles(l.dir)
		if err != nil {
			return err
		}
		if err = l.readFile(use); errors.Is(err, ErrDamaged) {
			err = l.readFile(use) // a read that races a write can see a record's end before its middle
		}
		if err != nil && !errors.Is(err, errTorn) {
			return err
		}
		next := len(files)
		for next > 0 && files[next-1].seq > l.seq {
			next--
		}
		switch {
		case next == len(files):
			return nil
		case err != nil:
			return fmt.Errorf("%w: %s is cut short", ErrDamaged, l.file.Name())
		case files[next].seq != l.seq+1:
			return ErrGap
		}
		if err := l.open(files[next]); err != nil {
			return err
		}
	}
}

// ReadAll hands out every new entry, committed or not. It is for a member that has stopped, whose
// last acknowledged writes lie beyond the commit mark.
func (l *Log) ReadAll(use func(Entry) error) error {
	_, err := l.ReadThrough(math.MaxUint64, use)
	return err
}

// ReadThrough is Read, and goes on to an index that the caller knows to be committed. It reports whether the log reaches that far.
func (l *Log) ReadThrough(index uint64, use func(Entry) error) (reached bool, err error) {
	if err = l.Read(use); err == nil {
		err = l.handOut(index, use)
	}
	return l.applied >= index, err
}

func (l *Log) handOut(upTo uint64, use func(Entry) error) error {
	for len(l.pending) > 0 && l.pending[0].Index <= upTo {
		e := l.pending[0]
		l.pending[0], l.pending, l.applied = Entry{}, l.pending[1:], e.Index
		if err := use(e); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) readFile(use func(Entry) error) error {
	l.reader.Reset(io.NewSectionReader(l.file, l.offset, math.MaxInt64-l.offset))
	for now := time.Now(); ; {
		kind, data, err := l.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		m, _ := parse(data)
		last := l.applied + uint64(len(l.pending))
		switch kind {
		case recordMetadata:
			l.member, l.cluster = cluster.MemberID(m.ints[1]), cluster.ID(m.ints[2])
		case recordEntry:
			e := Entry{Membership: m.ints[1] != 0, Term: m.ints[2], Index: m.ints[3], Data: m.bytes[4], Seen: now}
			if e.Index > last+1 && l.skipGaps {
				l.applied, l.pending = e.Index-1, nil
			} else if e.Index > last+1 {
				return ErrGap
			}
			// An entry replaces the one with its index, and all after it.
			l.pending = l.pending[:max(e.Index, l.applied+1)-l.applied-1]
			if e.Index > l.applied {
				l.pending = append(l.pending, e)
			}
		case recordState:
			l.state = hardState{m.ints[1], m.ints[2], m.ints[3]}
			if err := l.handOut(l.state.commit, use); err != nil {
				return err
			}
		}
	}
}

// next returns the following record and moves past it, or leaves the position as it is.
func (l *Log) next() (kind uint64, data []byte, err error) {
	var head [8]byte
	if _, err := io.ReadFull(l.reader, head[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, nil, errTorn
	} else if err != nil {
		return 0, nil, err
	}
	size, padding := binary.LittleEndian.Uint64(head[:])&(1<<56-1), uint64(head[7]&7)
	damaged := func(what string) error {
		return fmt.Errorf("%w: %s at byte %d of %s", ErrDamaged, what, l.offset, filepath.Base(l.file.Name()))
	}
	switch {
	case size == 0: // etcd3 fills a file with zeros ahead of itself
		return 0, nil, io.EOF
	case size > maxRecordBytes:
		return 0, nil, damaged("an oversized record")
	}
	frame := make([]byte, size+padding)
	if _, err := io.ReadFull(l.reader, frame); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, nil, errTorn
	} else if err != nil {
		return 0, nil, err
	}
	record, ok := parse(frame[:size])
	kind, data = record.ints[1], record.bytes[3]
	crc := crc32.Update(l.crc, castagnoli, data)
	if kind == recordCRC && l.crc == 0 {
		crc = uint32(record.ints[2])
	}
	if !ok || uint64(crc) != record.ints[2] {
		if after, _ := l.reader.Peek(8); frame[size-1] == 0 && len(after) == 8 && binary.LittleEndian.Uint64(after) == 0 {
			return 0, nil, errTorn
		}
		return 0, nil, damaged("a wrong checksum")
	}
	l.crc, l.offset = crc, l.offset+int64(len(head)+len(frame))
	return kind, data, nil
}
