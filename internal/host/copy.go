package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// copyFor is how long one run copies older backups, before the next begins again with the newest changes.
const copyFor = 20 * time.Second

// secondStore is the store that copyTo names. Only the copy job uses it, and never two of those run at once.
type secondStore struct {
	url string
	store.Store
}

// copyToSecond brings the second store up to date.
func (a *agent) copyToSecond(ctx context.Context, j *node.RunJob) cluster.JobResult {
	order := plan.DescribeCopy(j.View)
	finished, err := a.copyAsOrdered(ctx, j, order)
	if finished {
		return cluster.JobResult{PruneProblem: problem(err)}
	}
	if errors.Is(err, store.ErrNoPlace) {
		err = fmt.Errorf("the bucket, container or directory of %s does not exist: create it, or correct copyTo", order.To)
	}
	if err != nil {
		a.second = secondStore{} // the bucket may come back in another region
	}
	result := resultOf(err)
	result.Unfinished = true
	return result
}

func (a *agent) copyAsOrdered(ctx context.Context, j *node.RunJob, order plan.CopyOrder) (finished bool, err error) {
	if a.second.url != order.To {
		opened, err := store.OpenInAnyRegion(ctx, order.To)
		if err != nil {
			return false, err
		}
		a.second = secondStore{order.To, opened}
	}
	to := a.second.Store
	if err := control.ClaimCopy(ctx, a.store, to); err != nil {
		return false, err
	}
	if order.JournalSince.IsZero() {
		if err := control.CopyFiles(ctx, a.store, to, order.Spec, j.View.Now); err != nil {
			return false, err
		}
	}
	how := backup.Copy{To: to, JournalSince: order.JournalSince, Until: time.Now().Add(copyFor)}
	if order.Prune {
		how.Prune = &j.View.Local.Record.Goal.Settings
	}
	return a.repo.Copy(ctx, how)
}
