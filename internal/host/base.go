package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/livecopy"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// target describes the generation that the operation in a view makes.
func target(v cluster.View) backup.Target {
	r := v.Local.Record
	return backup.Target{
		Version: r.Operation.To, Limits: plan.Limits(v), Floor: plan.Floor(v),
		Keep: r.Goal.Settings.KeepV2, Move: r.Operation.Source.Move,
		Exclusive: true, // an older record can lead to the same token again, and the next attempt gets another
	}
}

// buildBase stores the state that a new generation starts from.
func (a *agent) buildBase(ctx context.Context, j *node.RunJob) cluster.JobResult {
	op := j.View.Local.Record.Operation
	var state *backup.State
	var err error
	switch kind, name := plan.BaseSource(op); kind {
	case plan.FromLive:
		return a.buildLiveBase(ctx, j)
	case plan.FromFreshest:
		state, err = a.repo.FetchFreshest(ctx, origin(j), name)
	case plan.FromTime:
		state, err = a.repo.FetchAt(ctx, op.Source.Time, j.View.Work.Journal)
	case plan.FromBackup:
		state, err = a.repo.Fetch(ctx, name)
	case plan.FromChoice:
		if state, err = a.repo.Fetch(ctx, name); err != nil {
			err = a.repo.Offer(ctx, name, err)
		}
	}
	if err != nil {
		return resultOf(err)
	}
	return a.putBase(ctx, j, state)
}

func (a *agent) putBase(ctx context.Context, j *node.RunJob, state *backup.State) cluster.JobResult {
	defer state.Close()
	r := j.View.Local.Record
	base, err := a.repo.PutBase(ctx, plan.NewToken(r), state, target(j.View), r.Goal.Settings.AgeRecipients)
	result := resultOf(err)
	result.Base = &base
	return result
}

// liveCopy follows the old generation's log for one attempt.
type liveCopy struct {
	*livecopy.Copy
	attempt cluster.OperationID
}

func (a *agent) replaceLiveCopy(next *liveCopy) {
	if old := a.liveCopy.Swap(next); old != nil {
		old.Close()
	}
}

// buildLiveBase builds the base from the leader's own member, and leaves a live copy that goes on from there.
func (a *agent) buildLiveBase(ctx context.Context, j *node.RunJob) (result cluster.JobResult) {
	own, source, err := a.ownSource(j)
	if err != nil || source.Probe == nil {
		return resultOf(errOwnDown)
	}
	replica, err := etcdv2.Load(ctx, source)
	if err != nil {
		return resultOf(err)
	}
	defer func() {
		if result.Problem != "" {
			replica.Close()
		}
	}()
	// From here on the log shows any v3 write; before, only the keyspace does.
	if used, err := own.HasV3Keys(ctx); used || err != nil {
		return resultOf(cmp.Or(err, errors.New("a client has begun to write through the v3 API")))
	}
	state, err := a.repo.FromV2(replica.Keyspace, source.Version)
	if err != nil {
		return resultOf(err)
	}
	result = a.putBase(ctx, j, state)
	if result.Problem != "" {
		return result
	}
	to := target(j.View)
	servesV2 := result.Base.ServesV2 || !to.Version.AtLeast(3, 4)
	live := livecopy.New(replica, source.Probe, livecopy.Target{Version: to.Version, Limits: to.Limits, Keep: to.Keep, ServesV2: servesV2})
	a.replaceLiveCopy(&liveCopy{live, j.View.Local.Record.Operation.ID})
	return result
}

// copyToStandby brings the standby up to date with the old generation. It writes only through this agent's own standby
// member, which a deposed leader no longer has.
func (a *agent) copyToStandby(ctx context.Context, j *node.RunJob) error {
	op, live := j.View.Local.Record.Operation, a.liveCopy.Load()
	own, standby := a.processes.get(j.Own), a.processes.get(j.Standby)
	if j.Kind != cluster.JobCatchUp {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 20*time.Second) // the old generation is frozen meanwhile
		defer cancel()
	}
	switch {
	case !op.Source.Live && own != nil:
		return own.client.Barrier(ctx)
	case live == nil || live.attempt != op.ID || standby == nil:
		return errOwnDown
	case j.Kind == cluster.JobCatchUp:
		return live.CatchUp(ctx, standby.client)
	case j.Kind == cluster.JobQuorumRead:
		return live.Converge(ctx, standby.client)
	}
	return live.Tail(ctx, standby.client)
}
