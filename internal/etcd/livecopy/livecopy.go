// Package livecopy keeps a standby 3.x generation equal to a live v2 keyspace until the commit.
//
// It does not repeat requests. It notes which paths the log has touched, and writes what they hold
// now, so a key written a thousand times costs one write, and a failed round can simply be run again.
package livecopy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
)

// ErrUnfit means that a client has written something that the new generation cannot hold.
var ErrUnfit = errors.New("the data does not fit the new version")

const (
	inFlight    = 4
	callTimeout = 15 * time.Second
)

// Target describes the new generation.
type Target struct {
	Version cluster.Version
	Limits  cluster.Limits
	Keep    cluster.Prefixes
	// ServesV2 is true if it answers the v2 API, and so can take keys under Keep.
	ServesV2 bool
}

// Copy follows one member's log. It is not safe for concurrent use.
type Copy struct {
	from     *etcdv2.Replica
	probe    etcdv2.Probe
	target   Target
	v3Writes int
	// dirty has every path touched since the last round; true if all below it was cleared.
	dirty  map[string]bool
	leases Leases
}

// New starts noting changes from the state that replica has now, which must be that of the base.
func New(replica *etcdv2.Replica, probe etcdv2.Probe, target Target) *Copy {
	m := &Copy{from: replica, probe: probe, target: target, v3Writes: replica.V3Writes, dirty: map[string]bool{}, leases: Leases{}}
	replica.OnChange = func(path string, cleared bool) { m.dirty[path] = m.dirty[path] || cleared }
	return m
}

// Close stops following the log.
func (m *Copy) Close() { m.from.Close() }

// CatchUp brings the standby up to date, and then compares every key.
func (m *Copy) CatchUp(ctx context.Context, to *etcd.Client) error {
	if _, err := m.round(ctx, to, m.probe); err != nil {
		return err
	}
	return m.compareAll(ctx, to)
}

// Converge repeats until a round is short, so that little is left for the tail. When it returns, the
// member's log holds everything that was committed when it was called.
func (m *Copy) Converge(ctx context.Context, to *etcd.Client) error {
	const mostRounds = 10 // a writer as fast as the copy must not put off the switch for ever
	for range mostRounds {
		if written, err := m.round(ctx, to, m.probe); err != nil || written <= batchOps {
			return err
		}
	}
	return nil
}

// Tail replays a stopped member's log to its very end.
func (m *Copy) Tail(ctx context.Context, to *etcd.Client) error {
	_, err := m.round(ctx, to, nil)
	return err
}

// round reads the log, writes what it touched, and reads that back.
func (m *Copy) round(ctx context.Context, to *etcd.Client, probe etcdv2.Probe) (written int, err error) {
	if err := m.from.Advance(ctx, probe); err != nil {
		return 0, err
	}
	if m.from.V3Writes > m.v3Writes {
		return 0, errors.New("a client wrote through the v3 API during the copy")
	}
	var moved, kept []string
	for _, path := range slices.Sorted(maps.Keys(m.dirty)) {
		if _, ok := m.target.Keep.Match(path); ok {
			kept = append(kept, path)
		} else {
			moved = append(moved, path)
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(inFlight)
	g.Go(func() error { return m.writeKept(ctx, to, kept) })
	err = m.writeMoved(ctx, g, to, moved)
	if err = errors.Join(g.Wait(), err); err != nil {
		return 0, err
	}
	written = len(m.dirty)
	clear(m.dirty)
	return written, nil
}

func (m *Copy) writeMoved(ctx context.Context, g *errgroup.Group, to *etcd.Client, paths []string) error {
	for len(paths) > 0 {
		var batch Batch
		for _, path := range paths {
			op, err := m.op(ctx, to, path)
			if err != nil {
				return err
			} else if !batch.Add(op, m.target.Limits) {
				break
			}
		}
		written := paths[:len(batch.Ops)]
		paths = paths[len(written):]
		g.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			if _, err := to.V3.Txn(ctx).Then(batch.Ops...).Commit(); err != nil {
				return fmt.Errorf("write to the standby: %w", err)
			}
			return m.compareSome(ctx, to, written)
		})
	}
	return nil
}

// wanted returns what v3 should hold at a path.
func (m *Copy) wanted(path string) (etcdv2.Node, bool) {
	n, ok := m.from.Get(path)
	return n, ok && etcdv2.Moves(n, m.target.Keep)
}

func (m *Copy) op(ctx context.Context, to *etcd.Client, path string) (clientv3.Op, error) {
	n, ok := m.wanted(path)
	switch size := int64(len(n.Path) + len(n.Value)); {
	case !ok:
		return clientv3.OpDelete(path), nil
	case !m.target.Limits.Fits(size):
		return clientv3.Op{}, fmt.Errorf("%w: %s takes %s", ErrUnfit, cluster.Quote(path), cluster.Size(size))
	}
	return m.leases.Put(ctx, to, n)
}

// Leases are those granted so far, by the second in which they end.
type Leases map[int64]clientv3.LeaseID

// Put returns the write of a v2 key into v3, on a lease if it expires.
func (l Leases) Put(ctx context.Context, to *etcd.Client, n etcdv2.Node) (clientv3.Op, error) {
	if n.Ends.IsZero() {
		return clientv3.OpPut(n.Path, n.Value), nil
	}
	end := etcdv2.LeaseEnd(n.Ends, time.Now())
	if _, granted := l[end.Unix()]; !granted {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		lease, err := to.V3.Grant(ctx, etcdv2.TTL(end, time.Now()))
		if err != nil {
			return clientv3.Op{}, fmt.Errorf("grant a lease: %w", err)
		}
		l[end.Unix()] = lease.ID
	}
	return clientv3.OpPut(n.Path, n.Value, clientv3.WithLease(l[end.Unix()])), nil
}

// writeKept takes paths in order, so a directory is cleared or made before what is in it.
func (m *Copy) writeKept(ctx context.Context, to *etcd.Client, paths []string) error {
	for _, path := range paths {
		n, exists := m.from.Get(path)
		if !m.target.ServesV2 {
			if exists && !n.Dir {
				return fmt.Errorf("%w: %s is under keepV2, and etcd %s is not set up to serve it", ErrUnfit, cluster.Quote(path), m.target.Version)
			}
			continue
		}
		if m.dirty[path] || !exists {
			if err := to.DeleteV2(ctx, path, true); err != nil {
				return err
			}
		}
		if !exists {
			continue
		}
		var ttl int64
		if !n.Expires.IsZero() {
			ttl = etcdv2.TTL(n.Expires, time.Now())
		}
		if err := to.PutV2(ctx, path, n.Value, n.Dir, ttl); err != nil {
			return err
		}
	}
	return nil
}
