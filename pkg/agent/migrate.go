package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/migrate"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// conversion returns the one that a request describes, on this agent's own member.
func (a *agent) conversion(request cluster.Request) (migrate.Calico, error) {
	own, source, err := a.ownSource()
	c := migrate.Calico{CalicoOptions: request.Calico, Member: migrate.Member{Client: own, Limits: a.view.Self.Limits.On(source.Version), V2: func(ctx context.Context) (*etcdv2.Keyspace, error) {
		if !source.Version.HasV2() {
			return etcdv2.New(), nil
		}
		replica, err := etcdv2.Load(ctx, source)
		if err != nil {
			return nil, err
		}
		replica.Close()
		return replica.Keyspace, nil
	}}}
	if request.Backup != "" {
		c.Backup = func(ctx context.Context) (*etcdv2.Keyspace, error) {
			state, err := a.repo.Fetch(ctx, request.Backup)
			if err != nil {
				return nil, err
			}
			defer state.Close()
			seed, err := state.AsIs()
			return cmp.Or(seed.V2, etcdv2.New()), err
		}
	}
	return c, err
}

func (a *agent) calicoPlanJob() job {
	request := a.view.Desired.Request
	c, err := a.conversion(request)
	return plain(func(ctx context.Context) error {
		plan := control.CalicoPlan{Format: cluster.Format, For: request.ID}
		if err == nil {
			plan.Report, err = c.Plan(ctx)
		}
		plan.Problem = text(err)
		return control.WriteCalicoPlan(ctx, a.store, plan)
	})
}

// migrateJob does one stage of the pending request.
func (a *agent) migrateJob(stage cluster.StageKind) job {
	r := a.view.Local.Record
	request := *r.Pending
	c, err := a.conversion(request)
	prefix := migrate.Prefix{Member: c.Member, Path: request.Prefix, Keep: r.Goal.Settings.KeepV2, Move: request.Kind == cluster.AskMoveV2}
	do := func(ctx context.Context) (says string, _ error) {
		switch check := stage == cluster.StageCheck; {
		case err != nil:
			return "", err
		case check && request.Kind == cluster.AskCalicoConvert:
			return c.CheckConvert(ctx)
		case check && request.Kind == cluster.AskCalicoComplete:
			return "", c.CheckComplete(ctx)
		case check && request.Kind == cluster.AskCalicoAbort:
			return "", c.CheckAbort(ctx)
		case check:
			return "", prefix.Check(ctx)
		case stage == cluster.StagePause:
			return "", c.Pause(ctx)
		case stage == cluster.StageConvert:
			return c.Convert(ctx)
		case stage == cluster.StageComplete:
			return "Calico 3's data is ready, and Calico 2's no longer holds the cluster at etcd 3.5", c.Complete(ctx)
		case stage == cluster.StageResume:
			return "Calico 2 is resumed, and the converted data is removed", c.Abort(ctx)
		case stage == cluster.StageRelease:
			return prefix.Release(ctx)
		}
		return "", errors.ErrUnsupported
	}
	return func(ctx context.Context) cluster.JobResult {
		says, err := do(ctx)
		y := yield(err)
		y.Says = says
		return y
	}
}
