package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// compare checks that the members hold the same data, and notes the result in the store. It reports a member that differs
// only after marking that member's backups, because the finding is forgotten once the member is rebuilt.
func (a *agent) compare(ctx context.Context, j *node.RunJob) cluster.JobResult {
	began := time.Now()
	hashes := a.hashSnapshots(ctx, j)
	if result, _, _ := plan.Judge(j.View, hashes); !result.Agreed { // only etcd's own hashes may show a difference
		hashes = nil
		for _, m := range j.Members {
			hash, ok := a.hash(ctx, m, plan.Revision(j.View))
			if !ok {
				return cluster.JobResult{} // a compaction or a restart interfered; the comparison is repeated later
			}
			hashes = append(hashes, hash)
		}
	}
	result, differing, sound := plan.Judge(j.View, hashes)
	for _, i := range differing {
		a.handOver(ctx, j.Members[i], sound)
	}
	if result.Agreed {
		a.log.Info("the members hold the same data", "took", time.Since(began).Round(time.Millisecond))
		if err := a.repo.Agreed(ctx, origin(j), began); err != nil {
			a.log.Warn("could not note that the members agree: " + err.Error())
		}
	}
	if result.Diverged == 0 {
		return result
	}
	marked, err := a.repo.Diverged(ctx, origin(j), result.Diverged)
	if err != nil {
		return resultOf(fmt.Errorf("member %s differs from the others, and its backups could not be marked: %w", result.Diverged, err))
	}
	if len(marked) > 0 {
		a.log.Warn(fmt.Sprintf("member %s differs from the others, so these backups of it will not be restored: %s",
			result.Diverged, cluster.Some(marked)))
	}
	return result
}

func (a *agent) hash(ctx context.Context, m node.Member, revision int64) (plan.Hash, bool) {
	c, err := a.dial(m)
	if err != nil {
		return plan.Hash{}, false
	}
	defer c.Close()
	health := c.Health(ctx)
	hash, err := c.HashAt(ctx, revision)
	if errors.Is(err, rpctypes.ErrCompacted) { // after a restore, the revision stays compacted until the next write
		revision = health.Revision
		hash, err = c.HashAt(ctx, 0)
		if c.Health(ctx).Revision != revision {
			return plan.Hash{}, false
		}
	}
	behind := errors.Is(err, rpctypes.ErrFutureRev)
	found := plan.Hash{Member: health.ID, Sum: hash.Sum, Compacted: hash.Compacted, Revision: revision, Behind: behind}
	return found, health.Serving && (err == nil || behind)
}

// hashSnapshots hashes large databases without etcd's help, since a member applies no write while it hashes its own.
// It returns nothing if they are small, or if one of them could not be read.
func (a *agent) hashSnapshots(ctx context.Context, j *node.RunJob) (hashes []plan.Hash) {
	if !plan.HashingStalls(j.View) {
		return nil
	}
	for _, m := range j.Members {
		hash, err := a.hashSnapshot(ctx, m, plan.Revision(j.View))
		if err != nil {
			a.log.Info(fmt.Sprintf("asking the members for their hashes, since the snapshot of %s cannot be hashed: %s", m.Name, err))
			return nil
		}
		hashes = append(hashes, hash)
	}
	return hashes
}

func (a *agent) hashSnapshot(ctx context.Context, m node.Member, revision int64) (plan.Hash, error) {
	c, err := a.dial(m)
	if err != nil {
		return plan.Hash{}, err
	}
	defer c.Close()
	file, err := os.CreateTemp(a.state.scratch(), "compared-")
	if err != nil {
		return plan.Hash{}, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	hasRoom := func(size int64) error {
		if free, _ := disk.Free(a.state.dir); free < size+cluster.DiskMargin {
			return fmt.Errorf("there is no room for its %s", cluster.Size(size))
		}
		return nil
	}
	if _, err := etcdv3.CopySnapshot(file, func(w io.Writer) error { return c.Snapshot(ctx, w) }, hasRoom); err != nil {
		return plan.Hash{}, err
	}
	hash, err := etcdv3.HashAt(file.Name(), revision)
	return plan.Hash{Member: c.Health(ctx).ID, Sum: hash.Sum, Compacted: hash.Compacted, Revision: hash.Revision}, err
}
