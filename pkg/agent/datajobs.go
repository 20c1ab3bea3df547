package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/livecopy"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// ownSource returns this agent's running member of the current generation, and its files.
func (a *agent) ownSource() (*etcd.Client, etcdv2.Source, error) {
	g := a.view.Local.Record.Current
	u := a.unitIn(g)
	if u.running == nil {
		return nil, etcdv2.Source{}, errOwnDown
	}
	source := etcdv2.Source{DataDir: a.home.data(g.Dir(*g.Assignment(a.view.Self.Name))), Version: u.running.Version, Scratch: a.home.scratch()}
	if u.Health.V2Index > 0 && (!u.Health.Denied || !source.Version.IsV2()) {
		source.Probe = u.running.client.ProbeV2
	}
	return u.running.client, source, nil
}

func (a *agent) surveyJob() job {
	own, source, err := a.ownSource()
	keep := a.view.Local.Record.Goal.Settings.KeepV2
	return func(ctx context.Context) cluster.JobResult {
		var survey cluster.Survey
		if err == nil && source.Version.HasV2() {
			var replica *etcdv2.Replica
			source.Probe = nil // an estimate must not write to the log, which would make the next one due
			if replica, err = etcdv2.Load(ctx, source); err == nil {
				replica.Close()
				survey = replica.Survey(keep)
			}
		}
		if err == nil && survey.Keys > 0 {
			survey.HasV3, err = own.HasV3Keys(ctx)
		}
		if err != nil {
			return yield(err)
		}
		return cluster.JobResult{Survey: &survey}
	}
}

func (a *agent) target() backup.Target {
	r := a.view.Local.Record
	return backup.Target{Version: r.Operation.To, Limits: plan.Limits(a.view), Keep: r.Goal.Settings.KeepV2, Move: r.Operation.Source.Move, Floor: plan.Floor(a.view)}
}

func (a *agent) baseJob() job {
	v := a.view
	r, target := v.Local.Record, a.target()
	op := r.Operation
	put := func(ctx context.Context, state *backup.State, err error) cluster.JobResult {
		if err != nil {
			return yield(err)
		}
		defer state.Close()
		base, err := a.repo.PutBase(ctx, plan.NewToken(r), state, target, r.Goal.Settings.AgeRecipients)
		y := yield(err)
		y.Base = &base
		return y
	}
	if err := a.settingsKnown(); err != nil {
		return plain(func(context.Context) error { return err })
	}
	if op.Source.Live {
		return a.liveBaseJob(target, put)
	}
	return func(ctx context.Context) cluster.JobResult {
		var state *backup.State
		var err error
		switch name := cmp.Or(op.Source.Backup, op.Backup); {
		case op.Source.Freshest && op.Kind != cluster.Regroup: // which may lose nothing, and so takes only the longest log
			state, err = a.repo.FetchFreshest(ctx, cluster.Origin{UID: r.UID, Generation: r.Edition().Committed}, op.Backup)
		case !op.Source.Time.IsZero():
			state, err = a.repo.FetchAt(ctx, op.Source.Time, v.Work.Journal)
		default:
			if state, err = a.repo.Fetch(ctx, name); err != nil && op.Kind == cluster.Restore {
				err = a.repo.Offer(ctx, name, err)
			}
		}
		return put(ctx, state, err)
	}
}

// liveBaseJob builds the base from the leader's own member, and goes on following its log.
func (a *agent) liveBaseJob(target backup.Target, put func(context.Context, *backup.State, error) cluster.JobResult) job {
	own, source, err := a.ownSource()
	attempt := a.view.Local.Record.Operation.ID
	return func(ctx context.Context) cluster.JobResult {
		if err != nil || source.Probe == nil {
			return yield(errOwnDown)
		}
		replica, err := etcdv2.Load(ctx, source)
		if err != nil {
			return yield(err)
		}
		// From here on the log shows any v3 write; before, only the keyspace does.
		if used, err := own.HasV3Keys(ctx); used || err != nil {
			replica.Close()
			return yield(cmp.Or(err, errors.New("a client has begun to write through the v3 API")))
		}
		state, err := a.repo.FromV2(replica.Keyspace, source.Version)
		y := put(ctx, state, err)
		if y.Problem != "" {
			replica.Close()
			return y
		}
		servesV2 := y.Base.ServesV2 || !target.Version.AtLeast(3, 4)
		copying := livecopy.New(replica, source.Probe, livecopy.Target{Version: target.Version, Limits: target.Limits, Keep: target.Keep, ServesV2: servesV2})
		a.post(func() {
			a.dropMirror()
			a.copying, a.copyingFor = copying, attempt
		})
		return y
	}
}

// copyJob writes to the standby only through this agent's own member, which a deposed leader no longer has.
func (a *agent) copyJob(kind cluster.JobKind) job {
	r, copying := a.view.Local.Record, a.copying
	own, standby := a.unitIn(r.Current).running, a.unitIn(r.Standby).running
	return plain(func(ctx context.Context) error {
		if kind != cluster.JobCatchUp {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 20*time.Second) // the old generation is frozen meanwhile
			defer cancel()
		}
		switch {
		case !r.Operation.Source.Live && own != nil:
			return own.client.Barrier(ctx)
		case copying == nil || standby == nil:
			return errOwnDown
		case kind == cluster.JobCatchUp:
			return copying.CatchUp(ctx, standby.client)
		case kind == cluster.JobQuorumRead:
			return copying.Converge(ctx, standby.client)
		}
		return copying.Tail(ctx, standby.client)
	})
}

// clearV2Job deletes only the guard key and directories that are empty, so it cannot delete data.
func (a *agent) clearV2Job() job {
	own, source, err := a.ownSource()
	return plain(func(ctx context.Context) error {
		if err != nil {
			return err
		}
		source.Probe = nil // the count of changes does not matter here, and a key that is missed stops the delete above it
		replica, err := etcdv2.Load(ctx, source)
		if err != nil {
			return err
		}
		defer replica.Close()
		for _, n := range slices.Backward(slices.Collect(replica.Nodes())) {
			if !n.Dir && etcdv2.Moves(n, nil) {
				return fmt.Errorf("the v2 key %s has appeared", cluster.Quote(n.Path))
			}
			if err := own.DeleteV2(ctx, n.Path, false); err != nil {
				return err
			}
		}
		return nil
	})
}
