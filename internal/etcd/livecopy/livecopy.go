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
	// dirty has every path that was touched since the last round. The value is true if all below the path was removed.
	dirty  map[string]bool
	leases Leases
}

// New starts tracking changes from replica's present state, which must be the state that the standby started from.
func New(replica *etcdv2.Replica, probe etcdv2.Probe, target Target) *Copy {
	c := &Copy{
		from: replica, probe: probe, target: target,
		v3Writes: replica.V3Writes, dirty: map[string]bool{}, leases: Leases{},
	}
	replica.OnChange = func(path string, cleared bool) { c.dirty[path] = c.dirty[path] || cleared }
	return c
}

// Close stops following the log.
func (c *Copy) Close() { c.from.Close() }

// CatchUp brings the standby up to date, and then compares every key.
func (c *Copy) CatchUp(ctx context.Context, to *etcd.Client) error {
	if _, err := c.round(ctx, to, c.probe); err != nil {
		return err
	}
	return c.compareAll(ctx, to)
}

// Converge repeats until a round is short, so that little is left for the tail. When it returns, the
// member's log holds everything that was committed when it was called.
func (c *Copy) Converge(ctx context.Context, to *etcd.Client) error {
	const maxRounds = 10 // a writer as fast as the copy must not put off the switch for ever
	for range maxRounds {
		if written, err := c.round(ctx, to, c.probe); err != nil || written <= batchOps {
			return err
		}
	}
	return nil
}

// Tail replays a stopped member's log to its very end.
func (c *Copy) Tail(ctx context.Context, to *etcd.Client) error {
	_, err := c.round(ctx, to, nil)
	return err
}

// round reads the log, writes what it touched, and reads that back.
func (c *Copy) round(ctx context.Context, to *etcd.Client, probe etcdv2.Probe) (written int, err error) {
	if err := c.from.Advance(ctx, probe); err != nil {
		return 0, err
	}
	if c.from.V3Writes > c.v3Writes {
		return 0, errors.New("a client wrote through the v3 API during the copy")
	}
	var moved, kept []string
	for _, path := range slices.Sorted(maps.Keys(c.dirty)) {
		if _, ok := c.target.Keep.Match(path); ok {
			kept = append(kept, path)
		} else {
			moved = append(moved, path)
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(inFlight)
	g.Go(func() error { return c.writeKept(ctx, to, kept) })
	err = c.writeMoved(ctx, g, to, moved)
	if err = errors.Join(g.Wait(), err); err != nil {
		return 0, err
	}
	written = len(c.dirty)
	clear(c.dirty)
	return written, nil
}

func (c *Copy) writeMoved(ctx context.Context, g *errgroup.Group, to *etcd.Client, paths []string) error {
	for len(paths) > 0 {
		var batch Batch
		for _, path := range paths {
			op, err := c.op(ctx, to, path)
			if err != nil {
				return err
			} else if !batch.Add(op, c.target.Limits) {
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
			return c.compareSome(ctx, to, written)
		})
	}
	return nil
}

// wanted returns what v3 should hold at a path.
func (c *Copy) wanted(path string) (etcdv2.Node, bool) {
	n, ok := c.from.Get(path)
	return n, ok && etcdv2.Moves(n, c.target.Keep)
}

func (c *Copy) op(ctx context.Context, to *etcd.Client, path string) (clientv3.Op, error) {
	n, ok := c.wanted(path)
	switch size := int64(len(n.Path) + len(n.Value)); {
	case !ok:
		return clientv3.OpDelete(path), nil
	case !c.target.Limits.Fits(size):
		return clientv3.Op{}, fmt.Errorf("%w: %s takes %s", ErrUnfit, cluster.Quote(path), cluster.Size(size))
	}
	return c.leases.Put(ctx, to, n)
}

// Leases holds the leases that have been granted so far, by the Unix second in which they end.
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
func (c *Copy) writeKept(ctx context.Context, to *etcd.Client, paths []string) error {
	for _, path := range paths {
		n, exists := c.from.Get(path)
		if !c.target.ServesV2 {
			if exists && !n.Dir {
				return fmt.Errorf("%w: %s is under keepV2, and etcd %s is not set up to serve it",
					ErrUnfit, cluster.Quote(path), c.target.Version)
			}
			continue
		}
		if c.dirty[path] || !exists {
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
