package agent

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// hashed is one member's answer in a comparison.
type hashed struct {
	neighbour
	id   cluster.MemberID
	hash etcd.Hash
	// revision is the one that the hash is up to.
	revision int64
	// behind is true for a member that has caught up with raft, and yet has not reached the revision.
	behind bool
}

// compareJob finds out whether the members that serve hold the same data, and if not, what a majority of the voters holds.
func (a *agent) compareJob() job {
	names, majority := plan.Compared(a.view)
	var members []neighbour
	for _, name := range names {
		members = append(members, a.neighbour(name))
	}
	revision := plan.Revision(a.view)
	return func(ctx context.Context) cluster.JobResult {
		var all []hashed
		for _, m := range members {
			h, ok := a.hash(ctx, m, revision)
			if !ok {
				return cluster.JobResult{} // a compaction or a restart came between, and there is a next time
			}
			all = append(all, h)
		}
		agreeing, differing, ok := largestGroup(all)
		switch {
		case !ok || len(all) < majority:
			return cluster.JobResult{}
		case len(differing) == 0:
			return cluster.JobResult{Agreed: true}
		case len(agreeing) < majority:
			return cluster.JobResult{Split: true, Problem: `their hashes differ, and no majority has the same: compare "etcdctl endpoint hashkv" on each`}
		}
		for _, h := range differing { // a member that joins is sent the data of raft's leader
			a.handOver(ctx, h.neighbour, []cluster.MemberID{agreeing[0].id})
		}
		return cluster.JobResult{Diverged: differing[0].id}
	}
}

func (a *agent) hash(ctx context.Context, m neighbour, revision int64) (hashed, bool) {
	c, err := etcd.Dial(m.url, m.version, a.secure)
	if err != nil {
		return hashed{}, false
	}
	defer c.Close()
	health := c.Health(ctx)
	hash, err := c.HashAt(ctx, revision)
	if errors.Is(err, rpctypes.ErrCompacted) { // as it stays while nobody writes after a restore
		hash, err = c.HashAt(ctx, 0)
		if revision = health.Revision; c.Health(ctx).Revision != revision {
			return hashed{}, false
		}
	}
	behind := errors.Is(err, rpctypes.ErrFutureRev)
	return hashed{m, health.ID, hash, revision, behind}, health.Serving && (err == nil || behind)
}

// largestGroup returns the most members that have the same data, and the others. It reports false if their hashes cannot be compared.
func largestGroup(all []hashed) (agreeing, differing []hashed, ok bool) {
	for _, h := range all {
		var same, other []hashed
		for _, o := range all {
			switch {
			case !h.behind && !o.behind && (h.hash.Compacted != o.hash.Compacted || h.revision != o.revision):
				return nil, nil, false
			case h.hash == o.hash && h.behind == o.behind:
				same = append(same, o)
			default:
				other = append(other, o)
			}
		}
		if len(same) > len(agreeing) && !h.behind {
			agreeing, differing = same, other
		}
	}
	return agreeing, differing, len(agreeing) > 0
}
