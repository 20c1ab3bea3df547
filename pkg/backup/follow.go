package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/pause"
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
	f := &v3Follower{journalWriter: w, after: after}
	for {
		if err := f.watch(ctx); err != nil {
			return err
		}
		f.letPileUp(ctx)
	}
}

// watch returns nil when it has all that was sampled, and the cluster is busy.
func (f *v3Follower) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	since, from := time.Now(), f.after
	for reply := range f.Member.V3.Watch(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(f.after+1)) {
		if err := reply.Err(); errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("%w: etcd has compacted the changes after revision %d", ErrBroken, f.after)
		} else if err = cmp.Or(err, f.take(ctx, reply.Events)); err != nil {
			return err
		}
		if time.Since(since) > batchEvery {
			since, from = time.Now(), f.after
		}
		if f.after-from >= busyChanges && len(f.samples) == 0 && len(reply.Events) < 1000 { // a full reply has more behind it
			return nil
		}
	}
	return cmp.Or(ctx.Err(), errors.New("etcd ended the journal's watch"))
}

// take adds the changes in a reply, which never ends within a transaction.
func (f *v3Follower) take(ctx context.Context, events []*clientv3.Event) error {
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
	if errors.Is(err, etcdv2.ErrGap) {
		return fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return err
}
