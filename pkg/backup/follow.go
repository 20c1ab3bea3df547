package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

const (
	// With busyChanges or more within batchEvery, the journal reads in batches.
	busyChanges = 150
	batchEvery  = time.Second
	// sampleEvery is the precision of the times of changes that are read in a batch.
	sampleEvery = 50 * time.Millisecond
)

// sample says that a revision had been reached by a time.
type sample struct {
	revision int64
	by       time.Time
}

// v3Follower reads the v3 changes. It keeps a watch open while changes are few. A watch sends each change
// separately, which on a busy cluster costs a large fraction of what the writes themselves do. So on a busy
// cluster it closes the watch, only samples the revision, and then fetches the changes together.
type v3Follower struct {
	*journalWriter
	after   int64
	ttls    map[int64]int64
	samples []sample
}

func (w *journalWriter) followV3(ctx context.Context, after int64) error {
	f := &v3Follower{journalWriter: w, after: max(after, 1)}
	for {
		if err := f.watch(ctx); err != nil {
			return err
		}
		f.sampleRevisions(ctx)
	}
}

// watch adds changes to the journal. It returns nil if it must start again, or when the cluster is busy and
// every sampled revision has been read.
//
// A compaction removes the deletes made at its own revision, and yet etcd lets a watch start there. So a
// watch that has anything to catch up on starts one revision early. The client library's watch is not used,
// because it would resume by itself at the next revision.
func (f *v3Follower) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	current, err := f.Member.Revision(ctx)
	if err != nil {
		return err
	}
	start := f.after
	if current <= f.after { // a watch that starts in the past gets its first changes up to 100 ms late
		start++
	}
	watcher := etcdserverpb.NewWatchClient(f.Member.V3.ActiveConnection())
	stream, err := watcher.Watch(ctx, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err == nil {
		err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
			CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: start},
		}})
	}
	since, from, behind := time.Now(), f.after, false
	for err == nil {
		var reply *etcdserverpb.WatchResponse
		if reply, err = stream.Recv(); err != nil {
			break
		}
		events := slices.DeleteFunc(reply.Events, func(e *mvccpb.Event) bool { return e.Kv.ModRevision <= f.after })
		switch {
		case reply.CompactRevision != 0:
			return f.compacted()
		case reply.Canceled:
			return fmt.Errorf("etcd ended the journal's watch: %s", reply.CancelReason)
		case reply.Created && start > f.after && reply.Header.Revision > f.after: // a change was made just before the watch began
			return nil
		case len(events) == 0:
			continue
		}
		// A watch that lags is served from the database, where a compaction may have caught up with it.
		lags := events[0].Kv.ModRevision < reply.Header.Revision
		if lags || behind {
			if err := f.checkUncompacted(ctx); err != nil {
				return err
			}
		}
		if err := f.take(ctx, events); err != nil {
			return err
		}
		behind = f.after < reply.Header.Revision
		if time.Since(since) > batchEvery {
			since, from = time.Now(), f.after
		}
		if f.after-from >= busyChanges && len(f.samples) == 0 && len(events) < 1000 { // a full reply has more behind it
			return nil
		}
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("etcd ended the journal's watch: %w", err))
}

func (f *v3Follower) compacted() error {
	return fmt.Errorf("%w: etcd has compacted the changes after revision %d", ErrBroken, f.after)
}

// checkUncompacted fails if a compaction has reached the next change.
func (f *v3Follower) checkUncompacted(ctx context.Context) error {
	_, err := f.Member.V3.Get(ctx, "\x00", clientv3.WithRev(f.after), clientv3.WithSerializable())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return f.compacted()
	}
	return err
}

// take adds the changes in one reply. A reply never ends in the middle of a transaction.
func (f *v3Follower) take(ctx context.Context, events []*mvccpb.Event) error {
	if events[0].Kv.ModRevision != f.after+1 {
		return f.compacted()
	}
	var c change
	now := time.Now()
	for i, e := range events {
		ttl, err := f.ttl(ctx, e.Kv.Lease)
		if err != nil {
			return err
		}
		c.Revision, f.after = e.Kv.ModRevision, e.Kv.ModRevision
		c.Ops = append(c.Ops, op{
			Key: e.Kv.Key, Value: e.Kv.Value, Delete: e.Type == clientv3.EventTypeDelete,
			Create: e.Kv.CreateRevision, Version: e.Kv.Version, Lease: e.Kv.Lease, TTL: ttl,
		})
		if i+1 < len(events) && events[i+1].Kv.ModRevision == c.Revision {
			continue
		}
		seen := now
		if len(f.samples) > 0 {
			seen = f.samples[0].by
		}
		for len(f.samples) > 0 && f.samples[0].revision <= c.Revision {
			f.samples = f.samples[1:]
		}
		f.add(c, seen)
		c = change{}
	}
	return nil
}

func (f *v3Follower) ttl(ctx context.Context, id int64) (int64, error) {
	if f.ttls == nil || len(f.ttls) > 100_000 {
		f.ttls = map[int64]int64{0: 0}
	}
	if _, known := f.ttls[id]; !known {
		lease, err := f.Member.V3.TimeToLive(ctx, clientv3.LeaseID(id))
		if err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return 0, err
		}
		f.ttls[id] = 1 // a lease that has already ended gets the shortest TTL
		if err == nil {
			f.ttls[id] = max(lease.GrantedTTL, 1)
		}
	}
	return f.ttls[id], nil
}

// sampleRevisions notes how the revision rises during one batch. It returns early when a segment is due, or when
// the writes have stopped.
func (f *v3Follower) sampleRevisions(ctx context.Context) {
	for end, last := time.Now().Add(batchEvery), f.after; time.Now().Before(end) && pause.For(ctx, sampleEvery); {
		revision, err := f.Member.Revision(ctx)
		if err != nil || revision <= last {
			return
		}
		f.samples = append(f.samples, sample{revision, time.Now()})
		last = revision
		if f.awaited.Load() > f.after {
			return
		}
	}
}

// followV2 reads the v2 changes from the member's log. Of the ticks by which etcd expires keys, it keeps only
// the last one before each change, because that one expires all that the earlier ones would.
func (w *journalWriter) followV2(ctx context.Context, after uint64) error {
	log, err := etcdv2.OpenLog(w.V2Dir, after)
	if err == nil {
		defer log.Close()
	}
	var tick *etcdv2.Entry
	note := func(e etcdv2.Entry) {
		w.add(change{Position: cluster.Position{Raft: e.Index}, Entry: e.Data, Membership: e.Membership}, e.Seen)
	}
	for ; err == nil; err = cmp.Or(err, ctx.Err()) {
		err = log.Read(func(e etcdv2.Entry) error {
			if e.Expires() {
				tick = &e
			} else if e.Changes() {
				if tick != nil {
					note(*tick)
				}
				tick = nil
				note(e)
			}
			return nil
		})
		w.stalls.awake(time.Now())
		if err == nil {
			w.v2Reads.Add(1)
		}
		pause.For(ctx, readLogEvery)
	}
	return brokenIfGap(err)
}
