// Package operator implements the operator's commands. It reaches the cluster only through the store.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

const (
	pollEvery = 100 * time.Millisecond
	// noticeDelay is how long the agents take to notice and report a change on their masters or in their data.
	noticeDelay = 2200 * time.Millisecond
)

// Operator works on one cluster.
type Operator struct {
	Store store.Store
	// Progress, if set, is called with each status that is read while a call waits.
	Progress func(cluster.Status)
	// Running, if set, is called just before Progress with the operation under way in that status, or with nil.
	Running func(*cluster.Operation)
	// Asker is who the history names for this operator's commands. If it is empty, they are not noted.
	Asker string
	// Written holds the size or version that this operator has just set. Wait fails if someone then sets another.
	Written cluster.Spec

	// outdated, if set, reports whether a status is from before the change that this operator waits for.
	outdated func(cluster.Published) bool
}

// Status returns the last published status. If there is none yet, it returns a stale one that says so.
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
		if p.Stale || age(p.UpdatedAt) > cluster.SilentAfter {
			p.Status = p.Outdated()
		}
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
		DesiredVersion: cmp.Or(desired.Key, desired.Spec.Version), DesiredMembers: desired.Spec.Members,
		Members: []cluster.MemberStatus{}, Warnings: []string{},
	}
	if files.Spec.Tag == store.Absent {
		return cluster.Published{Status: s}, fmt.Errorf(`%s holds no cluster: check --store, or run "etcd-pilot init"`, o.Store.URL())
	}
	return cluster.Published{Status: s}, nil
}

// Follow polls the status and passes it to done, until done returns true or an error. After the first successful
// read, it keeps polling through an outage of the store.
func (o Operator) Follow(ctx context.Context, done func(cluster.Published) (bool, error)) error {
	var last string
	// Once the status has changed, its age is measured on this machine's clock, so clock skew no longer matters.
	var latest, seen time.Time
	age := func(updated time.Time) time.Duration {
		if !updated.Equal(latest) {
			seen = time.Now()
			if latest.IsZero() {
				seen = updated
			}
			latest = updated
		}
		return time.Since(seen)
	}
	for answered := false; ; {
		p, err := o.status(ctx, age)
		switch {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("gave up waiting, but the cluster keeps working on it; last status: %s", cmp.Or(last, "none"))
		case ctx.Err() != nil:
			return errors.New("stopped waiting, but the cluster keeps working on it")
		case err != nil && (!answered || errors.Is(err, control.ErrNewer)):
			return err
		case err != nil:
			last = err.Error()
		default:
			answered, last = true, p.Reason
			o.report(p)
			if finished, err := done(p); finished || err != nil {
				return err
			}
		}
		pause.For(ctx, pollEvery)
	}
}

func (o Operator) report(p cluster.Published) {
	if o.Running != nil && p.View != nil && p.View.Local.Record != nil {
		o.Running(p.View.Local.Record.Operation)
	}
	if o.Progress == nil {
		return
	}
	if o.outdated != nil && !p.Stale && o.outdated(p) {
		p.Phase, p.Code, p.Reason = cluster.Working, cluster.CodeReadingStore, "waiting for the leader to see the change"
	}
	o.Progress(p.Status)
}

// untilSeen returns a test for the statuses from before the leader has seen a change. It gives up after a heartbeat,
// because by then the status is the best hint at why the leader has not.
func untilSeen(hasSeen func(cluster.Published) bool) func(cluster.Published) bool {
	began, seen := time.Now(), false
	return func(p cluster.Published) bool {
		seen = seen || time.Since(began) > cluster.Heartbeat || p.View != nil && hasSeen(p)
		return !seen
	}
}

// current reports whether a status was made from the control files as they are now.
func (o Operator) current(ctx context.Context, p cluster.Published) bool {
	files, err := control.ReadFiles(ctx, o.Store)
	return err == nil && !p.Stale && p.View != nil && p.View.Desired.Edition == files.Edition()
}

// hasLeader reports whether a status is recent, and has a view that the planner can work from.
func hasLeader(p cluster.Published) bool {
	return !p.Stale && p.View != nil && p.View.Local.Record != nil && p.View.Local.Record.Sound()
}
