package etcdv2

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ErrMismatch means that a copy differs from what it copies.
var ErrMismatch = errors.New("the copy differs from the original")

// Probe makes a quorum read of a key that does not exist, through the member whose files are being read, and returns
// the v2 index in the answer. The read becomes an entry in the log. Every entry before that one is committed, and no
// entry after it was committed when the read began.
type Probe func(ctx context.Context, key string) (index uint64, err error)

// Source is a member's files.
type Source struct {
	DataDir string
	Version cluster.Version
	// Probe is nil for a member that takes no v2 writes: it has stopped, or has that API off.
	Probe Probe
	// Scratch is a directory for the values of a keyspace that is loaded. Without one they are held in memory.
	Scratch string
}

// Position is a place in a member's history.
type Position struct {
	// Raft is the index of the last entry included. Index is the v2 index there, or zero if there was no Probe.
	Raft, Index uint64
}

// readUpTo calls use with every entry that was committed when it was called, and stops at the probe's own entry.
// It returns the v2 index that the probe saw. Without a probe it reads to the end of the log.
func (l *Log) readUpTo(ctx context.Context, probe Probe, use func(Entry) error) (index uint64, err error) {
	if probe == nil {
		return 0, l.ReadAll(use)
	}
	// The backlog is read first, so that little has been written after the probe by the time it is found.
	if err := l.Read(use); err != nil {
		return 0, err
	}
	key := "/_etcd-pilot-probe-" + rand.Text()
	if index, err = probe(ctx, key); err != nil {
		return 0, err
	}
	isProbe := func(e Entry) bool {
		r := e.request()
		return r.method == quorumRead && r.path() == userRoot+key
	}
	errFound := errors.New("found")
	untilProbe := func(e Entry) error {
		if err := use(e); err != nil || !isProbe(e) {
			return err
		}
		return errFound
	}
	// A member may answer a moment before it writes the entry to its log.
	deadline := time.Now().Add(10 * time.Second)
	for time.Now().Before(deadline) && ctx.Err() == nil {
		err := l.Read(untilProbe)
		if err == nil && slices.ContainsFunc(l.pending, isProbe) {
			err = l.deliver(math.MaxUint64, untilProbe)
		}
		if errors.Is(err, errFound) {
			return index, nil
		} else if err != nil {
			return 0, err
		}
		time.Sleep(time.Millisecond)
	}
	return 0, errors.Join(ctx.Err(), fmt.Errorf("a read through the member did not appear in %s: is that its data?", l.dir))
}

// Replica is a keyspace that follows a member's log.
type Replica struct {
	*Keyspace
	// V3Writes counts the entries replayed so far that wrote through the v3 API instead.
	V3Writes int
	log      *Log
}

// Load reads a member's keyspace as of now.
func Load(ctx context.Context, from Source) (*Replica, error) {
	snap, err := newestSnapshot(from.DataDir)
	if err != nil {
		return nil, err
	}
	defer snap.close()
	r := &Replica{}
	if r.log, err = OpenLog(from.DataDir, snap.index()); err != nil {
		return nil, err
	}
	if r.Keyspace, err = snap.keyspace(from.Scratch); err == nil {
		r.FixedDirectories = from.Version.AtLeast(3, 5)
		err = r.Advance(ctx, from.Probe)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Advance replays what has been committed so far, and checks that the result has the same v2 index as the member.
// With a nil probe it replays to the end of the log, committed or not.
func (r *Replica) Advance(ctx context.Context, probe Probe) error {
	index, err := r.log.readUpTo(ctx, probe, func(e Entry) error {
		if e.changesV3() {
			r.V3Writes++
		}
		return r.Apply(e)
	})
	if err == nil && probe != nil && index != r.index {
		return fmt.Errorf("%w: replaying its log gives v2 index %d where the member has %d", ErrMismatch, r.index, index)
	}
	return err
}

// Close stops following the log. The keyspace stays usable.
func (r *Replica) Close() { r.log.Close() }
