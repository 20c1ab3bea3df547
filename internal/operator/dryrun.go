package operator

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// dryRun sends a request that the leader answers in a file. Once the leader says that it has, dryRun calls read,
// which reports whether the file has the answer to this very request.
func (o Operator) dryRun(ctx context.Context, r cluster.Request, read func(cluster.RequestID) (bool, error)) error {
	r = newRequest(r)
	return o.Follow(ctx, func(p cluster.Published) (bool, error) {
		switch {
		case p.Stale || p.View == nil:
			return false, ErrNoLeader
		case p.Phase == cluster.Down || p.Generation == 0:
			return false, errors.New("no etcd is serving: " + p.Reason)
		case p.View.Work.PlannedFor == r.ID:
			if answered, err := read(r.ID); answered || err != nil {
				return true, err
			}
		}
		// A leader of an earlier release refuses the request, and that answer is in the record.
		if answer, _ := answers(p.View.Local.Record).To(r.ID); answer.Result == cluster.Failed {
			return false, errors.New(answer.Text)
		}
		_, err := o.offer(ctx, r) // on every poll, in case another command has taken the request slot
		return false, err
	})
}
