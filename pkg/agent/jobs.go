package agent

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/migrate"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// job is the slow part of something that the leader does itself.
type job func(ctx context.Context) cluster.JobResult

func yield(err error) cluster.JobResult {
	return cluster.JobResult{
		Problem: text(err), Damaged: errors.Is(err, backup.ErrUnusable) || errors.Is(err, etcdv2.ErrDamaged),
		Lasting: backup.Lasting(err) || errors.Is(err, etcdv2.ErrMismatch) || errors.Is(err, migrate.ErrRefused),
	}
}

func plain(do func(context.Context) error) job {
	return func(ctx context.Context) cluster.JobResult { return yield(do(ctx)) }
}

var errOwnDown = errors.New("the leader's own etcd is not running")

// prepareJob takes from the loop what a job needs.
func (a *agent) prepareJob(j plan.Job) job {
	v := a.view
	r := v.Local.Record
	switch j.Kind {
	case cluster.JobBackup, cluster.JobRoutineBackup:
		return a.backupJob(j)
	case cluster.JobVerify:
		return func(ctx context.Context) cluster.JobResult {
			return a.verify(ctx, *v.Work.LastBackup, r.Goal.Settings, nil)
		}
	case cluster.JobSurvey:
		return a.surveyJob()
	case cluster.JobPrune:
		return a.pruneJob()
	case cluster.JobBase:
		return a.baseJob()
	case cluster.JobCatchUp, cluster.JobQuorumRead, cluster.JobTail:
		return a.copyJob(j.Kind)
	case cluster.JobClearV2:
		return a.clearV2Job()
	case cluster.JobCompare:
		return a.recordComparison(a.compareJob())
	case cluster.JobFloor:
		return a.floorJob()
	case cluster.JobMigrate:
		return a.migrateJob(j.Stage.Kind)
	case cluster.JobCalicoPlan:
		return a.calicoPlanJob()
	case cluster.JobMarker:
		return plain(func(ctx context.Context) error { return control.WriteMarker(ctx, a.store, v.Now) })
	case cluster.JobWriteKey:
		key := a.files.Version
		return plain(func(ctx context.Context) error { return control.CorrectVersion(ctx, a.store, r.Goal.Version, key) })
	case cluster.JobDropCommand:
		return plain(func(ctx context.Context) error { return a.store.Delete(ctx, store.Key(j.Request)) })
	default:
		return a.etcdJob(j)
	}
}

// etcdJob is one call to a member.
func (a *agent) etcdJob(j plan.Job) job {
	r, stage, revision := a.view.Local.Record, j.Stage, a.currentUnit().Health.Revision
	through, id := plan.Through(a.view, j)
	if through == "" {
		return plain(func(context.Context) error { return errors.New("no member is serving") })
	}
	member := a.neighbour(through)
	var leaving []neighbour
	if j.Kind == cluster.JobRemove && r.Current.Assignment(stage.Member) != nil && plan.LeadsRaft(a.view, stage.Member) {
		leaving = append(leaving, a.neighbour(stage.Member))
	}
	var staying []neighbour
	for _, name := range r.Current.Electorate() {
		if name != stage.Member {
			staying = append(staying, a.neighbour(name))
		}
	}
	return plain(func(ctx context.Context) error {
		c, err := etcd.Dial(member.url, member.version, a.secure)
		if err != nil {
			return err
		}
		defer c.Close()
		switch j.Kind {
		case cluster.JobAdd:
			return c.Add(ctx, r.Current.Assignment(stage.Member).PeerURL, plan.AsLearner(r.Current))
		case cluster.JobPromote:
			return c.Promote(ctx, id)
		case cluster.JobRemove:
			// Safety rule 4, at the last moment: the order rests on reports that are seconds old.
			if len(a.serving(ctx, staying)) < cluster.Quorum(len(staying)) {
				return errors.New("too few of the other members are serving")
			}
			for _, m := range leaving {
				a.handOver(ctx, m, []cluster.MemberID{c.Health(ctx).ID})
			}
			return c.Remove(ctx, stage.ID)
		case cluster.JobLower:
			return c.EnableDowngrade(ctx, stage.Version)
		case cluster.JobRaise:
			return c.CancelDowngrade(ctx)
		case cluster.JobNudge:
			return c.Nudge(ctx, 2*etcd.ShedEntries+2)
		case cluster.JobCompact:
			return c.Compact(ctx, max(1, revision-r.Goal.Settings.KeepRevisions))
		case cluster.JobDefragment:
			return c.Defragment(ctx)
		case cluster.JobDisarm:
			return c.Disarm(ctx)
		case cluster.JobClearCorrupt:
			return c.ClearCorrupt(ctx)
		default:
			return errors.ErrUnsupported
		}
	})
}
