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
	// busyChanges within batchEvery make the journal read in batches.
	busyChanges = 150
	batchEvery  = time.Second
	// sampleEvery is how closely the times of changes that are read in a batch are known.
	sampleEvery = 50 * time.Millisecond
)

// sample says that a revision had been reached by a time.
type sample struct {
	revision int64
	by       time.Time
}

// v3Follower watches while changes are few. A watch sends each change by itself, which on a busy
// cluster takes a good part of what the writes themselves do; so then it lets them pile up in etcd,
// notes only how the revision rises, and fetches them together.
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
		f.letPileUp(ctx)
	}
}

// watch returns nil when it has all that was sampled and the cluster is busy, or if it must start again.
//
// A compaction removes the deletes made at its own revision, and yet etcd lets a watch start there. So a
// watch with anything to catch up on starts one revision early. It does not use the client's, which would
// resume by itself at the next.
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
	stream, err := etcdserverpb.NewWatchClient(f.Member.V3.ActiveConnection()).Watch(ctx, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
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
		case reply.Created && start > f.after && reply.Header.Revision > f.after: // a change came between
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

// take adds the changes in a reply, which never ends within a transaction.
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
		c.Ops = append(c.Ops, op{e.Kv.Key, e.Kv.Value, e.Type == clientv3.EventTypeDelete, e.Kv.CreateRevision, e.Kv.Version, e.Kv.Lease, ttl})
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
		if f.ttls[id] = 1; err == nil { // a lease that has already gone gets the shortest life
			f.ttls[id] = max(lease.GrantedTTL, 1)
		}
	}
	return f.ttls[id], nil
}

// letPileUp returns early when a segment is due, or the writes have stopped.
func (f *v3Follower) letPileUp(ctx context.Context) {
	for end, last := time.Now().Add(batchEvery), f.after; time.Now().Before(end) && pause.For(ctx, sampleEvery); {
		revision, err := f.Member.Revision(ctx)
		if err != nil || revision <= last {
			return
		}
		if f.samples, last = append(f.samples, sample{revision, time.Now()}), revision; f.awaited.Load() > f.after {
			return
		}
	}
}

// followV2 keeps of etcd's ticks only the last before each change, which expires all that the others would.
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
		pause.For(ctx, readLogEvery)
	}
	return brokenIfGap(err)
}
