// Package operator does what an operator's commands do, through the store and nothing else.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

const (
	pollEvery = 100 * time.Millisecond
	// lookAround is how long the agents take to notice a change on their masters or in their data, and to say so.
	lookAround = 2200 * time.Millisecond
)

// Operator works on one cluster.
type Operator struct {
	Store store.Store
	// Progress is shown each status while a call waits.
	Progress func(cluster.Status)
	// Written has the size or the version that this operator has just asked for. A wait fails once somebody asks for another.
	Written cluster.Spec
}

// Status returns the last published status, or one that says that there is none yet.
func (o Operator) Status(ctx context.Context) (cluster.Published, error) {
	return o.status(ctx, time.Since)
}

func (o Operator) status(ctx context.Context, age func(updated time.Time) time.Duration) (cluster.Published, error) {
	p, _, err := control.ReadStatus(ctx, o.Store)
	if err != nil && !errors.Is(err, control.ErrGarbled) {
		return cluster.Published{}, err
	}
	if p != nil {
		p.Status = p.WithCodes()
		p.Stale = p.Stale || age(p.UpdatedAt) > cluster.SilentAfter
		return *p, nil
	}
	files, err := control.ReadFiles(ctx, o.Store)
	if err != nil {
		return cluster.Published{}, err
	}
	desired := files.Desired()
	s := cluster.Status{
		Format: cluster.Format, Stale: true, Phase: cluster.Forming, Code: cluster.CodeNoStatus, Problems: cluster.Problems{},
		Reason:         `no agent has published a status here yet: start "etcd-pilot agent" on each master`,
		DesiredVersion: cmp.Or(desired.Key, desired.Spec.Version), DesiredMembers: desired.Spec.Members, Members: []cluster.MemberStatus{}, Warnings: []string{},
	}
	if files.Spec.Tag == store.Absent {
		return cluster.Published{Status: s}, fmt.Errorf(`%s holds no cluster: check --store, or run "etcd-pilot init"`, o.Store.URL())
	}
	return cluster.Published{Status: s}, nil
}

// Follow shows each status to done, until that says so or fails. It outlasts a store that is away for a while.
func (o Operator) Follow(ctx context.Context, done func(cluster.Published) (bool, error)) error {
	var last string
	// Once the status has been seen to change, its age no longer depends on two clocks agreeing.
	var latest, seen time.Time
	age := func(updated time.Time) time.Duration {
		if !updated.Equal(latest) {
			if seen = time.Now(); latest.IsZero() {
				seen = updated
			}
			latest = updated
		}
		return time.Since(seen)
	}
	for answered := false; ; {
		p, err := o.status(ctx, age)
		switch {
		case ctx.Err() != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("gave up waiting, and the work goes on; last seen: %s", cmp.Or(last, "no status"))
		case ctx.Err() != nil:
			return errors.New("stopped waiting, and the work goes on")
		case err != nil && (!answered || errors.Is(err, control.ErrNewer)):
			return err
		case err != nil:
			last = err.Error()
		default:
			if answered, last = true, p.Reason; o.Progress != nil {
				o.Progress(p.Status)
			}
			if finished, err := done(p); finished || err != nil {
				return err
			}
		}
		pause.For(ctx, pollEvery)
	}
}

// current reports whether a status was made from the control files as they are now.
func (o Operator) current(ctx context.Context, p cluster.Published) bool {
	files, err := control.ReadFiles(ctx, o.Store)
	return err == nil && !p.Stale && p.View != nil && p.View.Desired.Edition == files.Edition()
}

// Wait returns once the cluster is ready, at a version if that is not zero, and fails once it is
// blocked. It goes only by what a leader says after the call began.
func (o Operator) Wait(ctx context.Context, version cluster.Version) (status cluster.Status, err error) {
	first, err := o.Status(ctx)
	if err != nil {
		return status, err
	}
	// Without leave to write, the leader's heartbeat serves as well, only later.
	_, _ = o.offer(ctx, newRequest(cluster.Request{Kind: cluster.AskRefresh}))
	var blockedSince time.Time
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		status = p.Status
		if p.View != nil && o.overtakenBy(p.View.Desired) != nil && o.current(ctx, p) {
			return false, o.overtakenBy(p.View.Desired)
		}
		there := p.Phase == cluster.Ready && (version.IsZero() || p.Version == version || p.DesiredVersion == version)
		if p.UpdatedAt.Equal(first.UpdatedAt) || !there && p.Phase != cluster.Blocked || !o.current(ctx, p) {
			blockedSince = time.Time{}
			return false, nil
		}
		// What blocks may have been mended just before the call.
		if blockedSince = cmp.Or(blockedSince, time.Now()); !there && time.Since(blockedSince) > lookAround {
			return false, errors.New("blocked: " + p.Reason)
		}
		return there, nil
	})
	if err != nil && ctx.Err() != nil && NotDesired(status, version) {
		err = fmt.Errorf(`gave up waiting: the wish is %s, so run "etcd-pilot set-version %s"`, status.DesiredVersion, version)
	}
	return status, err
}

func (o Operator) overtakenBy(now cluster.Desired) error {
	switch {
	case o.Written.Members != 0 && now.Spec.Members != 0 && now.Spec.Members != o.Written.Members:
		return fmt.Errorf("overtaken: the spec has since been changed to %s", cluster.Members(now.Spec.Members))
	case !o.Written.Version.IsZero() && !now.Key.IsZero() && now.Key != o.Written.Version:
		return fmt.Errorf("overtaken: the version key has since been changed to %s", now.Key)
	}
	return nil
}

// NotDesired reports whether a cluster has come to rest at another version than the one awaited.
func NotDesired(s cluster.Status, version cluster.Version) bool {
	return s.Phase == cluster.Ready && !s.Stale && !version.IsZero() && s.DesiredVersion != version
}

// ErrNoLeader means that there is no leader's view to plan from.
var ErrNoLeader = errors.New(`no leader has published a status lately, so there is nothing to plan from: start the agents, and see "etcd-pilot status"`)

// Plan runs the planner on the leader's view. Where the v2 keyspace matters it first has the leader look at that afresh.
func (o Operator) Plan(ctx context.Context, version cluster.Version) (f plan.Forecast, err error) {
	began, survey := time.Now(), newRequest(cluster.Request{Kind: cluster.AskSurvey})
	var offered, placed bool
	o.Progress = nil
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if p.Stale || p.View == nil || p.View.Local.Record == nil || !p.View.Local.Record.Sound() {
			return false, ErrNoLeader
		}
		f = plan.Foresee(*p.View, version)
		if !offered && len(f.Steps) > 0 && !f.From.IsZero() && f.From.HasV2() && p.Operation == nil {
			offered = true
			placed, _ = o.offer(ctx, survey) // without leave to write, the leader's last look must do
		}
		if !offered && len(f.Blockers) > 0 {
			offered = true
			_, _ = o.offer(ctx, newRequest(cluster.Request{Kind: cluster.AskRefresh})) // the agents look around when asked
		}
		// What blocks may have been mended just before the call.
		settled := (!placed || p.View.Work.SurveyFor == survey.ID) && (len(f.Blockers) == 0 || time.Since(began) > lookAround)
		return settled && o.current(ctx, p) || time.Since(began) > cluster.Heartbeat, nil
	})
	return f, err
}
