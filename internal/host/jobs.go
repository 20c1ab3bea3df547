package host

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/migrate"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

func (a *agent) runJob(ctx context.Context, j *node.RunJob) cluster.JobResult {
	r := j.View.Local.Record
	call := func(do func(*etcd.Client) error) cluster.JobResult {
		c, err := a.dial(j.Through)
		if err != nil {
			return resultOf(err)
		}
		defer c.Close()
		return resultOf(do(c))
	}
	switch j.Kind {
	case cluster.JobBackup, cluster.JobRoutineBackup:
		return a.backUp(ctx, j)
	case cluster.JobVerify:
		return a.verify(ctx, *j.View.Work.LastBackup, r.Goal.Settings, nil)
	case cluster.JobPrune:
		return resultOf(a.prune(ctx, j))
	case cluster.JobCopy:
		return a.copyToSecond(ctx, j)
	case cluster.JobDrill:
		return a.drill(ctx, j)
	case cluster.JobRehearse:
		return a.rehearse(ctx, j)
	case cluster.JobFloor:
		return a.checkFloor(ctx, j)
	case cluster.JobCompare:
		return a.compare(ctx, j)
	case cluster.JobSurvey:
		return a.surveyV2(ctx, j)
	case cluster.JobClearV2:
		return resultOf(a.clearV2(ctx, j))
	case cluster.JobBase:
		return a.buildBase(ctx, j)
	case cluster.JobCatchUp, cluster.JobQuorumRead, cluster.JobTail:
		return resultOf(a.copyToStandby(ctx, j))
	case cluster.JobMigrate:
		says, err := a.migrate(ctx, j)
		result := resultOf(err)
		result.Says = says
		return result
	case cluster.JobCalicoPlan:
		return resultOf(a.planCalico(ctx, j))
	case cluster.JobUndeletePlan:
		return resultOf(a.planUndelete(ctx, j))
	case cluster.JobPutBack:
		return a.putBack(ctx, j)

	case cluster.JobMarker:
		return resultOf(control.WriteMarker(ctx, a.store, j.View.Now))
	case cluster.JobWriteKey:
		return resultOf(control.CorrectVersion(ctx, a.store, r.Goal.Version, control.File{Tag: store.Tag(j.KeyTag)}))
	case cluster.JobClearRequest:
		return resultOf(control.ClearRequest(ctx, a.store, j.Request))
	case cluster.JobDropCommand:
		return resultOf(a.store.Delete(ctx, store.Key(j.Request)))

	case cluster.JobAdd:
		url := r.Current.Assignment(j.Stage.Member).PeerURL
		return call(func(c *etcd.Client) error { return c.Add(ctx, url, plan.AsLearner(r.Current)) })
	case cluster.JobPromote:
		return call(func(c *etcd.Client) error { return c.Promote(ctx, j.Target) })
	case cluster.JobRemove:
		return call(func(c *etcd.Client) error {
			for _, leaving := range j.Members {
				a.handOver(ctx, leaving, c.Health(ctx).ID)
			}
			return c.Remove(ctx, j.Stage.ID)
		})
	case cluster.JobLower:
		return call(func(c *etcd.Client) error { return a.enableDowngrade(ctx, c, j) })
	case cluster.JobRaise:
		return call(func(c *etcd.Client) error { return c.CancelDowngrade(ctx) })
	case cluster.JobNudge:
		return call(func(c *etcd.Client) error { return c.Nudge(ctx, 2*etcd.ShedEntries+2) })
	case cluster.JobCompact:
		return call(func(c *etcd.Client) error { return c.Compact(ctx, plan.CompactTo(j.View)) })
	case cluster.JobDefragment:
		return call(func(c *etcd.Client) error { return c.Defragment(ctx) })
	case cluster.JobDisarm:
		return call(func(c *etcd.Client) error { return c.Disarm(ctx) })
	case cluster.JobClearCorrupt:
		return call(func(c *etcd.Client) error { return c.ClearCorrupt(ctx) })
	}
	return resultOf(errors.ErrUnsupported)
}

func resultOf(err error) cluster.JobResult {
	return cluster.JobResult{
		Problem: problem(err),
		Damaged: errors.Is(err, backup.ErrUnusable) || errors.Is(err, etcdv2.ErrDamaged),
		Lasting: backup.Lasting(err) || errors.Is(err, etcdv2.ErrMismatch) || errors.Is(err, migrate.ErrRefused),
	}
}

// origin is the generation that a job is about.
func origin(j *node.RunJob) cluster.Origin {
	r := j.View.Local.Record
	return cluster.Origin{UID: r.UID, Generation: r.Edition().Committed}
}

// ownSource returns this agent's running member of the current generation, and its files.
func (a *agent) ownSource(j *node.RunJob) (*etcd.Client, etcdv2.Source, error) {
	p := a.processes.get(j.Own)
	if p == nil {
		return nil, etcdv2.Source{}, errOwnDown
	}
	source := etcdv2.Source{DataDir: a.state.data(p.dir), Version: p.Version, Scratch: a.state.scratch()}
	if h := j.View.Self.Instances.Get(p.dir).Health; h.V2Index > 0 && (!h.Denied || !p.Version.IsV2()) {
		source.Probe = p.client.ProbeV2
	}
	return p.client, source, nil
}
