package host

import (
	"cmp"
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/migrate"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// The jobs in this file convert Calico's data, and move a prefix from the v2 keyspace to v3, on this agent's own member.

// conversion prepares the Calico conversion that a request describes.
func (a *agent) conversion(j *node.RunJob, request cluster.Request) (migrate.Calico, error) {
	own, source, err := a.ownSource(j)
	c := migrate.Calico{CalicoOptions: request.Calico, Member: migrate.Member{
		Client: own, Limits: a.self.Limits.On(source.Version),
		V2: func(ctx context.Context) (*etcdv2.Keyspace, error) { return readV2(ctx, source) },
	}}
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

func (a *agent) planCalico(ctx context.Context, j *node.RunJob) error {
	request := j.View.Desired.Request
	answer := control.CalicoPlan{Format: cluster.Format, For: request.ID}
	c, err := a.conversion(j, request)
	if err == nil {
		answer.Report, err = c.Plan(ctx)
	}
	answer.Problem = problem(err)
	return control.WriteCalicoPlan(ctx, a.store, answer)
}

// migrate does one stage of the pending request, and returns what to tell whoever asked.
func (a *agent) migrate(ctx context.Context, j *node.RunJob) (says string, _ error) {
	r, stage := j.View.Local.Record, j.Stage.Kind
	request := *r.Pending
	c, err := a.conversion(j, request)
	prefix := migrate.Prefix{Member: c.Member, Path: request.Prefix, Keep: r.Goal.Settings.KeepV2, Move: request.Kind == cluster.AskMoveV2}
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
