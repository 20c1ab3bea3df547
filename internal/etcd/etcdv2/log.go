package etcdv2

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
)

// ErrDamaged means that a snapshot, a log or an archive is not what etcd writes.
var ErrDamaged = errors.New("the v2 data is damaged")

// ErrGap means that the log no longer holds the next entry: the member was sent a snapshot, or has purged the file.
var ErrGap = errors.New("the member's log has moved on")

// Entry is one entry of the raft log.
type Entry struct {
	Index, Term uint64
	// Membership is true for a change of members, which uses up v2 indexes too.
	Membership bool
	Data       []byte
	// Seen is when this process first read the entry.
	Seen time.Time
}

// Log follows the raft log in a member's data directory, whether the member is running or has stopped.
// It reads the logs of etcd2 and of etcd3.
type Log struct {
	dir     string
	records recordReader
	// seq is the sequence number of the open file.
	seq uint64
	// metadata names the member and its cluster. Every file begins with it.
	metadata *etcdserverpb.Metadata
	state    *raftpb.HardState

	// delivered is the index of the last entry that was given to a caller. Later entries wait in pending,
	// where a new raft leader's entries may still replace them.
	delivered uint64
	pending   []Entry
	// skipGaps is true while the reader is only looking for the end of the log.
	skipGaps bool
}

const firstLogName = "0000000000000000-0000000000000000.wal"

func logDir(dataDir string) string { return filepath.Join(dataDir, "member", "wal") }

// logFile is a file of the log. Its name holds its sequence number and the index of its first entry.
type logFile struct {
	path       string
	seq, first uint64
}

// logFiles lists the files of a log, oldest first.
func logFiles(dir string) ([]logFile, error) {
	entries, err := os.ReadDir(dir)
	var files []logFile
	for _, entry := range entries {
		f := logFile{path: filepath.Join(dir, entry.Name())}
		_, nameErr := fmt.Sscanf(entry.Name(), "%016x-%016x.wal", &f.seq, &f.first)
		if nameErr == nil && filepath.Ext(f.path) == ".wal" {
			files = append(files, f)
		}
	}
	return files, err
}

// OpenLog starts at the entry after a raft index.
func OpenLog(dataDir string, after uint64) (*Log, error) {
	l := &Log{dir: logDir(dataDir), delivered: after}
	files, err := logFiles(l.dir)
	if err != nil {
		return nil, err
	}
	for _, f := range slices.Backward(files) {
		if f.first <= after {
			return l, l.open(f)
		}
	}
	return nil, fmt.Errorf("%w: no file in %s holds entry %d", ErrGap, l.dir, after+1)
}

// OpenLogAtEnd starts after the entries that the log marks as committed, and after index, which the caller knows
// to be committed. It also returns the last of those entries that is not empty.
func OpenLogAtEnd(dataDir string, index uint64) (l *Log, last Entry, err error) {
	l = &Log{dir: logDir(dataDir), skipGaps: true}
	files, err := logFiles(l.dir)
	if err != nil {
		return nil, last, err
	} else if len(files) == 0 {
		return nil, last, fmt.Errorf("%w: %s has no log", ErrDamaged, l.dir)
	}
	if err := l.open(files[max(0, len(files)-2)]); err != nil { // the newest file may have no entry yet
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
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	l.Close()
	l.records.file, l.records.offset, l.seq = file, 0, f.seq
	return nil
}

// Close releases the open file.
func (l *Log) Close() {
	if l.records.file != nil {
		_ = l.records.file.Close()
	}
}

// Read calls use with each new entry that the log marks as committed. The mark lags behind what clients have
// been told, because etcd does not flush the log when only the mark has changed.
func (l *Log) Read(use func(Entry) error) error {
	// An earlier call may have stopped before it had delivered all that was committed.
	if err := l.deliver(l.state.GetCommit(), use); err != nil {
		return err
	}
	for {
		// The files are listed before reading: if the next one exists by now, the open one is complete.
		files, err := logFiles(l.dir)
		if err != nil {
			return err
		}
		err = l.readFile(use)
		if errors.Is(err, ErrDamaged) {
			err = l.readFile(use) // a read that races a write can see a record's end before its middle
		}
		torn := errors.Is(err, errTorn)
		if err != nil && !torn {
			return err
		}
		next := slices.IndexFunc(files, func(f logFile) bool { return f.seq > l.seq })
		switch {
		case next < 0:
			return nil
		case torn:
			return fmt.Errorf("%w: %s is cut short", ErrDamaged, l.records.file.Name())
		case files[next].seq != l.seq+1:
			return ErrGap
		}
		if err := l.open(files[next]); err != nil {
			return err
		}
	}
}

// ReadAll calls use with every new entry, committed or not. It is for a member that has stopped, whose
// last acknowledged writes lie beyond the commit mark.
func (l *Log) ReadAll(use func(Entry) error) error {
	_, err := l.ReadThrough(math.MaxUint64, use)
	return err
}

// ReadThrough does what Read does, and then goes on to an index that the caller knows to be committed.
// It reports whether the log reaches that far.
func (l *Log) ReadThrough(index uint64, use func(Entry) error) (reached bool, err error) {
	if err = l.Read(use); err == nil {
		err = l.deliver(index, use)
	}
	return l.delivered >= index, err
}

// deliver calls use with the pending entries up to an index.
func (l *Log) deliver(upTo uint64, use func(Entry) error) error {
	for len(l.pending) > 0 && l.pending[0].Index <= upTo {
		e := l.pending[0]
		l.pending[0] = Entry{} // lets go of its data
		l.pending, l.delivered = l.pending[1:], e.Index
		if err := use(e); err != nil {
			return err
		}
	}
	return nil
}

// readFile reads the open file as far as it has been written.
func (l *Log) readFile(use func(Entry) error) error {
	l.records.resume()
	now := time.Now()
	for {
		content, err := l.records.next()
		switch content := content.(type) {
		case *etcdserverpb.Metadata:
			l.metadata = content
		case *raftpb.Entry:
			err = l.add(content, now)
		case *raftpb.HardState:
			l.state = content
			err = l.deliver(content.GetCommit(), use)
		}
		if errors.Is(err, errEnd) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// add makes an entry pending. It replaces any entry with the same index, and all after that one.
func (l *Log) add(entry *raftpb.Entry, seen time.Time) error {
	index := entry.GetIndex()
	switch next := l.delivered + uint64(len(l.pending)) + 1; {
	case index > next && !l.skipGaps:
		return ErrGap
	case index > next:
		l.delivered, l.pending = index-1, nil
	case index <= l.delivered:
		l.pending = l.pending[:0]
		return nil
	}
	l.pending = append(l.pending[:index-l.delivered-1], Entry{
		Index: index, Term: entry.GetTerm(), Membership: entry.GetType() != raftpb.EntryNormal, Data: entry.Data, Seen: seen,
	})
	return nil
}
