package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// A revision number does not say which history it belongs to: disks that are put back from an older copy
// use the same numbers again. So every backup and segment names an entry of the raft log, its anchor, and
// the next one joins its timeline only if the member's own log holds that very entry.
//
// The log also shows what no watch does: leases without keys, and changes of users and roles. Leases
// go into the journal. A change of users or roles ends the timeline, since only a full backup holds those.

var (
	errOtherHistory = fmt.Errorf("%w: the member's log differs from the one that was backed up, "+
		"as it does when disks are put back from an older copy", ErrBroken)
	errAuthChanged = fmt.Errorf("%w: etcd's users, roles or authentication were changed, "+
		"which only a full backup holds", ErrBroken)
	errLogBehind = errors.New("the member's log lacks an entry that it has committed")
)

// logTail follows a member's raft log. It is safe for concurrent use.
type logTail struct {
	member *etcd.Client

	mu  sync.Mutex // guards the rest
	log *etcdv2.Log
	// expected are the anchors that the log must still be seen to hold, in order.
	expected []cluster.Anchor
	// last is the latest entry read that is not empty. Such an entry holds a request's unique ID, so it can be an anchor.
	last   etcdv2.Entry
	leases []change
	// failed is never cleared, because the entry that caused it is not read again.
	failed error
}

func anchorOf(e etcdv2.Entry) cluster.Anchor {
	if e.Index == 0 {
		return cluster.Anchor{}
	}
	return cluster.Anchor{Index: e.Index, Hash: fmt.Sprintf("%.8x", sha256.Sum256(e.Data))}
}

// tailFrom starts at the first of the anchors. It fails with ErrBroken unless the member's log holds them all.
func tailFrom(ctx context.Context, member *etcd.Client, dataDir string, anchors ...cluster.Anchor) (*logTail, error) {
	slices.SortFunc(anchors, func(a, b cluster.Anchor) int { return cmp.Compare(a.Index, b.Index) })
	if anchors[0].Index == 0 {
		return nil, fmt.Errorf("%w: the newest backup does not say where in etcd's log it was taken", ErrBroken)
	}
	// After a quorum read, the member has every entry that any leader can have stored.
	if h := member.Health(ctx); !h.Serving {
		return nil, errNotServing
	}
	log, err := etcdv2.OpenLog(dataDir, anchors[0].Index-1)
	if err != nil {
		return nil, brokenIfGap(err)
	}
	t := &logTail{member: member, log: log, expected: anchors}
	if err = t.readThrough(ctx, anchors[len(anchors)-1].Index); errors.Is(err, errLogBehind) {
		err = errOtherHistory
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// tailFromEnd starts after what the member has committed so far.
func tailFromEnd(ctx context.Context, member *etcd.Client, dataDir string) (*logTail, error) {
	t := &logTail{member: member}
	index, err := t.committed(ctx)
	if err != nil {
		return nil, err
	}
	t.log, t.last, err = etcdv2.OpenLogAtEnd(dataDir, index)
	return t, err
}

func brokenIfGap(err error) error {
	if errors.Is(err, etcdv2.ErrGap) || errors.Is(err, etcdv2.ErrDamaged) {
		return fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return err
}

func (t *logTail) close() { t.log.Close() }

// committed returns an index that covers every v3 change that the member has applied. For etcd2 it returns 0.
func (t *logTail) committed(ctx context.Context) (uint64, error) {
	if t.member.V3 == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	status, err := etcdserverpb.NewMaintenanceClient(t.member.V3.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
	if err != nil {
		return 0, fmt.Errorf("ask etcd for its raft index: %w", err)
	}
	return status.RaftIndex, nil
}

// wholeLog stands for the last index there is, committed or not.
const wholeLog = math.MaxUint64

// readThrough reads what is marked as committed, and at least up to index. A member may apply an entry
// a moment before it writes it.
func (t *logTail) readThrough(ctx context.Context, index uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for deadline := time.Now().Add(2 * time.Second); t.failed == nil; {
		reached, err := t.log.ReadThrough(index, t.note)
		switch {
		case err != nil:
			t.failed = brokenIfGap(err)
		case reached || index == wholeLog:
			return nil
		case !pause.For(ctx, 10*time.Millisecond):
			return ctx.Err()
		case time.Now().After(deadline):
			return errLogBehind
		}
	}
	return t.failed
}

func (t *logTail) note(e etcdv2.Entry) error {
	isAnchor := false
	for ; len(t.expected) > 0 && t.expected[0].Index == e.Index; t.expected = t.expected[1:] {
		isAnchor = true
		if t.expected[0] != anchorOf(e) {
			return errOtherHistory
		}
	}
	first := t.last.Index == 0
	if len(e.Data) > 0 {
		t.last = e
	}
	if first && isAnchor { // the store already has this entry's effect
		return nil
	}
	if e.ChangesAuth() {
		return errAuthChanged
	}
	if id, ttl := e.Lease(); id != 0 {
		t.leases = append(t.leases, change{Seen: e.Seen.UnixMilli(), Lease: &lease{id, ttl}})
	}
	return nil
}

// catchUp reads all that the member has applied, and at least up to the index known.
func (t *logTail) catchUp(ctx context.Context, known uint64) error {
	index, err := t.committed(ctx)
	if err != nil {
		return err
	}
	return t.readThrough(ctx, max(index, known))
}

// collect returns where the tail stands, and the changes of leases since the last call.
func (t *logTail) collect() (at cluster.Anchor, leases []change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	leases, t.leases = t.leases, nil
	return anchorOf(t.last), leases
}

func (t *logTail) hasLeases() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.leases) > 0
}

// logEnd is a generation's newest timeline, and the last anchor that the store has on it.
type logEnd struct {
	timeline cluster.Timeline
	anchor   cluster.Anchor
}

func (t logEnd) max(o logEnd) logEnd {
	if cmp.Or(cmp.Compare(o.timeline, t.timeline), cmp.Compare(o.anchor.Index, t.anchor.Index)) > 0 {
		return o
	}
	return t
}

// logEnd looks at the last few backups since a time, at those dated in the future, and at the journal after them.
func (r *Repo) logEnd(ctx context.Context, of cluster.Origin, since time.Time) (newest logEnd, err error) {
	const few = 3
	folders, err := r.folders(ctx, since)
	if err != nil {
		return newest, err
	}
	var last []folder
	read, journalFrom, now := map[bool]int{}, time.Time{}, time.Now()
	for _, f := range slices.Backward(folders) {
		future := f.inFuture(now)
		if !f.published() || !f.has(pilotFile) || cluster.IsImported(f.name) || read[future] == few {
			continue
		}
		read[future]++
		last = append(last, f)
		if !future && journalFrom.IsZero() {
			journalFrom = f.time
		}
	}
	var backups []cluster.Backup
	var describing errgroup.Group // beside the listing, since every backup waits for both
	describing.Go(func() (err error) {
		backups, err = r.describeAll(ctx, last)
		return err
	})
	segments, err := r.segments(ctx, journalFrom)
	err = cmp.Or(describing.Wait(), err)
	for _, b := range backups {
		if b.Origin == of {
			newest = newest.max(logEnd{b.Timeline, b.Anchor})
		}
	}
	for _, s := range segments {
		if s.Origin == of {
			newest = newest.max(s.logEnd)
		}
	}
	return newest, err
}

// nextTimeline returns a timeline later than t whatever the clock says.
// The clock only keeps two leaders from choosing the same number.
func nextTimeline(t cluster.Timeline) cluster.Timeline {
	return max(t+1, cluster.Timeline(time.Now().UnixMilli()))
}

// placement finds a backup's timeline and anchor while it is being taken.
type placement struct {
	tail *logTail
	logEnd
	// lost is true if the backup cannot be given an anchor.
	lost bool
}

// place chooses a backup's timeline. It must be called before the member's data is read.
func (r *Repo) place(ctx context.Context, o Order) (*placement, error) {
	newest, err := r.logEnd(ctx, o.Origin, time.Time{})
	if err != nil {
		return nil, err
	}
	p := &placement{logEnd: logEnd{timeline: newest.timeline}}
	if p.tail, err = tailFrom(ctx, o.Member, o.DataDir, newest.anchor); err == nil {
		if err = p.tail.catchUp(ctx, 0); err == nil {
			return p, nil
		}
		p.tail.close()
	}
	if errors.Is(err, errNotServing) || ctx.Err() != nil {
		return nil, err
	}
	p.timeline = nextTimeline(newest.timeline)
	if p.tail, err = tailFromEnd(ctx, o.Member, o.DataDir); err != nil {
		p.tail, p.lost = nil, true // the backup is taken even if the log cannot be read
	}
	return p, nil
}

// reached is called once for each keyspace, when its content is settled. If users may have changed
// meanwhile, it is unknown which users the backup holds, so it gets a timeline of its own.
func (p *placement) reached(ctx context.Context, raft uint64) {
	if p.lost {
		return
	}
	if err := p.tail.catchUp(ctx, raft); err != nil {
		p.logEnd, p.lost = logEnd{timeline: nextTimeline(p.timeline)}, true
		return
	}
	p.anchor, _ = p.tail.collect()
}

func (p *placement) close() {
	if p.tail != nil {
		p.tail.close()
	}
}
