package operator

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// dryRun sends a request that the leader answers outside the record. Once the leader says that it has, dryRun calls read,
// which reports whether it has found the answer to this very request.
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

// Rehearse has the leader run a version on a copy of the newest backup.
func (o Operator) Rehearse(ctx context.Context, version cluster.Version) (found *cluster.Rehearsal, err error) {
	err = o.dryRun(ctx, cluster.Request{Kind: cluster.AskRehearsal, Version: version}, func(id cluster.RequestID) (bool, error) {
		p, err := o.Status(ctx)
		if err == nil && p.View != nil && p.View.Work.PlannedFor == id {
			found = p.View.Work.Routine[cluster.JobRehearse].Rehearsal
		}
		return found != nil, err
	})
	return found, err
}
