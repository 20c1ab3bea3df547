package agent

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

// member is this master's part in the cluster.
type member struct {
	instances map[cluster.Dir]*instance
	// dying have been halted, and may hold their ports for a moment more.
	dying []*etcd.Process
}

// instance is one data directory, and the etcd that runs on it.
type instance struct {
	cluster.Instance
	// running is nil when no process is.
	running   *running
	forwarder *forward.Forwarder
	// chore is the one under way, and cancel ends it.
	action plan.ActionKind
	cancel context.CancelFunc
	// failed is the last chore to have failed, tries how often in a row, and notBefore when it may be tried again.
	failed    plan.ActionKind
	tries     int
	notBefore time.Time
}

// running is an etcd process, and the agent's hold on it.
type running struct {
	*etcd.Process
	client *etcd.Client
	// certificates are those that it started with.
	certificates pki.State
	since        time.Time
	// refresh makes the next probe come at once.
	refresh chan struct{}
	// askAuth makes the next probe also ask whether authentication is on.
	askAuth atomic.Bool
	// stopping is true once the agent means it to go.
	stopping bool
}

func (a *agent) instance(dir cluster.Dir) *instance {
	if a.instances[dir] == nil {
		a.instances[dir] = &instance{}
	}
	return a.instances[dir]
}

// unitIn returns this member's unit in a generation; an idle one if it has none.
func (a *agent) unitIn(g *cluster.Generation) *instance {
	if assigned := g.Assignment(a.view.Self.Name); assigned != nil && a.instances[g.Dir(*assigned)] != nil {
		return a.instances[g.Dir(*assigned)]
	}
	return &instance{}
}

func (a *agent) currentUnit() cluster.Instance {
	if r := a.view.Local.Record; r != nil {
		return a.unitIn(r.Current).Instance
	}
	return cluster.Instance{}
}

func (a *agent) reportUnits() map[cluster.Dir]cluster.Instance {
	report := make(map[cluster.Dir]cluster.Instance, len(a.instances))
	for dir, u := range a.instances {
		u.Forwarding, u.Stale, u.OldNames = u.forwarder != nil, "", false
		switch r := u.running; {
		case r == nil:
		case a.view.Self.ByName && r.CachesHosts && a.hostsChanged.After(r.Started) && time.Since(a.hostsChanged) < etcd.HostsCachedFor:
			u.Stale, u.OldNames = "this version takes minutes to notice a changed hosts file", true
		case r.certificates.Trust != a.certificates.Trust:
			u.Stale = "the trusted CAs have changed"
		case r.certificates.Leaf != a.certificates.Leaf && !r.Version.AtLeast(3, 2):
			u.Stale = "this version cannot load renewed certificates"
		}
		report[dir] = u.Instance
	}
	return report
}

// scanDirs notices directories that have come or gone behind the agent's back.
func (a *agent) scanDirs() {
	contents, err := a.home.contents()
	a.note("data", err)
	for dir := range contents {
		a.instance(dir)
	}
	r := a.view.Local.Record
	for dir, u := range a.instances {
		switch {
		case u.action != "":
		case err != nil:
			u.Content = cluster.Unreadable
		case contents[dir] == cluster.Absent && !u.Up && (r == nil || u != a.unitIn(r.Current) && u != a.unitIn(r.Standby)):
			delete(a.instances, dir)
		default:
			u.Content = contents[dir]
		}
	}
	if err != nil && r.Formed() && r.Current.Assignment(a.view.Self.Name) != nil {
		a.instance(r.Current.Dir(*r.Current.Assignment(a.view.Self.Name))).Content = cluster.Unreadable
	}
}

func (a *agent) converge() {
	r := a.view.Local.Record
	for _, u := range a.instances {
		if u.action == plan.Bootstrap && u != a.unitIn(r.Standby) {
			u.cancel()
		}
	}
	for _, c := range plan.Converge(a.view) {
		u := a.instance(c.Dir)
		if c.Kind == plan.Start && c.Assignment.Setup != u.Setup {
			u.Failures, u.tries, u.notBefore = 0, 0, time.Time{}
		}
		switch {
		case u.action != "":
		case c.Kind == u.failed && a.view.Now.Before(u.notBefore):
			a.wakeBy(u.notBefore)
		default:
			a.begin(u, c)
		}
	}
}

// A task is the slow part of a chore. It returns what the loop is to do if it went well, which may be nil.
type task func(ctx context.Context) (func(), error)

func (a *agent) begin(u *instance, c plan.Action) {
	do := a.prepare(u, c)
	ctx, cancel := context.WithCancel(a.ctx)
	u.action, u.cancel = c.Kind, cancel
	a.spawn(ctx, func(ctx context.Context) func() {
		defer cancel()
		then, err := do(ctx)
		return func() {
			if u.action = ""; err != nil {
				a.actionFailed(u, c, err)
			} else if c.Kind != plan.Start && u.failed == c.Kind {
				u.failed, u.tries = "", 0
			}
			if then != nil {
				then()
			}
			a.scanDirs()
		}
	})
}

// backOff puts off the next try of a chore.
func (u *instance) backOff(kind plan.ActionKind) {
	if u.failed != kind {
		u.failed, u.tries = kind, 0
	}
	longest := 5 * time.Second
	if kind == plan.OfflineSnapshot {
		longest = time.Minute
	}
	u.tries++
	u.notBefore = time.Now().Add(plan.Backoff(u.tries, 200*time.Millisecond, longest))
}

func (a *agent) actionFailed(u *instance, c plan.Action, err error) {
	if u.backOff(c.Kind); u.tries == 1 && a.ctx.Err() == nil {
		a.log.Warn("cannot "+string(c.Kind)+" yet: "+err.Error(), "dir", c.Dir)
	}
	if c.Kind == plan.Bootstrap || c.Kind == plan.MakeEmpty || c.Kind == plan.Start {
		u.Up, u.Exit = false, cluster.Exit{Reason: err.Error(), Damaged: errors.Is(err, etcd.ErrDamaged)}
		if _, passing := errors.AsType[storeFault](err); !passing {
			u.Failures++
		}
	}
}

// storeFault is an error that says nothing against this master.
type storeFault struct{ error }

// down notes that the unit's etcd can write no more.
func (u *instance) down(exit cluster.Exit) {
	u.closeForwarder()
	u.running, u.Up, u.Health, u.Exit = nil, false, cluster.Health{}, exit
}

func (u *instance) closeForwarder() {
	if u.forwarder != nil {
		u.forwarder.Close()
		u.forwarder = nil
	}
}
