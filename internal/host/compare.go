package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// compare asks the members for their hashes, and tells the store what those show. A member that differs is named
// only once its backups are marked, since nobody knows of it after it has been rebuilt.
func (a *agent) compare(ctx context.Context, j *node.RunJob) cluster.JobResult {
	began := time.Now()
	var hashes []plan.Hash
	for _, m := range j.Members {
		hash, ok := a.hash(ctx, m, plan.Revision(j.View))
		if !ok {
			return cluster.JobResult{} // a compaction or a restart came between, and there is a next time
		}
		hashes = append(hashes, hash)
	}
	result, differing, sound := plan.Judge(j.View, hashes)
	for _, i := range differing {
		a.handOver(ctx, j.Members[i], sound)
	}
	if result.Agreed {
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
	c, err := etcd.Dial(m.URL, m.Version, a.secure)
	if err != nil {
		return plan.Hash{}, false
	}
	defer c.Close()
	health := c.Health(ctx)
	hash, err := c.HashAt(ctx, revision)
	if errors.Is(err, rpctypes.ErrCompacted) { // as it stays while nobody writes after a restore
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
