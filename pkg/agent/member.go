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
	units map[cluster.Dir]*unit
	// dying have been halted, and may hold their ports for a moment more.
	dying []*etcd.Process
}

// unit is one data directory, and the etcd that runs on it.
type unit struct {
	cluster.Unit
	// running is nil when no process is.
	running   *running
	forwarder *forward.Forwarder
	// chore is the one under way, and cancel ends it.
	chore  plan.ChoreKind
	cancel context.CancelFunc
	// failed is the last chore to have failed, tries how often in a row, and notBefore when it may be tried again.
	failed    plan.ChoreKind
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

func (a *agent) unit(dir cluster.Dir) *unit {
	if a.units[dir] == nil {
		a.units[dir] = &unit{}
	}
	return a.units[dir]
}

// unitIn returns this member's unit in a generation; an idle one if it has none.
func (a *agent) unitIn(g *cluster.Generation) *unit {
	if seat := g.Seat(a.view.Self.Name); seat != nil && a.units[g.Dir(*seat)] != nil {
		return a.units[g.Dir(*seat)]
	}
	return &unit{}
}

func (a *agent) currentUnit() cluster.Unit {
	if r := a.view.Local.Record; r != nil {
		return a.unitIn(r.Current).Unit
	}
	return cluster.Unit{}
}

func (a *agent) reportUnits() map[cluster.Dir]cluster.Unit {
	report := make(map[cluster.Dir]cluster.Unit, len(a.units))
	for dir, u := range a.units {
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
		report[dir] = u.Unit
	}
	return report
}

// scanDirs notices directories that have come or gone behind the agent's back.
func (a *agent) scanDirs() {
	contents, err := a.home.contents()
	a.note("data", err)
	for dir := range contents {
		a.unit(dir)
	}
	r := a.view.Local.Record
	for dir, u := range a.units {
		switch {
		case u.chore != "":
		case err != nil:
			u.Content = cluster.Unreadable
		case contents[dir] == cluster.Absent && !u.Up && (r == nil || u != a.unitIn(r.Current) && u != a.unitIn(r.Standby)):
			delete(a.units, dir)
		default:
			u.Content = contents[dir]
		}
	}
	if err != nil && r.Formed() && r.Current.Seat(a.view.Self.Name) != nil {
		a.unit(r.Current.Dir(*r.Current.Seat(a.view.Self.Name))).Content = cluster.Unreadable
	}
}

func (a *agent) converge() {
	r := a.view.Local.Record
	for _, u := range a.units {
		if u.chore == plan.Plant && u != a.unitIn(r.Standby) {
			u.cancel()
		}
	}
	for _, c := range plan.Converge(a.view) {
		u := a.unit(c.Dir)
		if c.Kind == plan.Start && c.Seat.Setup != u.Setup {
			u.Failures, u.tries, u.notBefore = 0, 0, time.Time{}
		}
		switch {
		case u.chore != "":
		case c.Kind == u.failed && a.view.Now.Before(u.notBefore):
			a.wakeBy(u.notBefore)
		default:
			a.begin(u, c)
		}
	}
}

// A task is the slow part of a chore. It returns what the loop is to do if it went well, which may be nil.
type task func(ctx context.Context) (func(), error)

func (a *agent) begin(u *unit, c plan.Chore) {
	do := a.prepare(u, c)
	ctx, cancel := context.WithCancel(a.ctx)
	u.chore, u.cancel = c.Kind, cancel
	a.spawn(ctx, func(ctx context.Context) func() {
		defer cancel()
		then, err := do(ctx)
		return func() {
			if u.chore = ""; err != nil {
				a.choreFailed(u, c, err)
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
func (u *unit) backOff(kind plan.ChoreKind) {
	if u.failed != kind {
		u.failed, u.tries = kind, 0
	}
	longest := 5 * time.Second
	if kind == plan.Salvage {
		longest = time.Minute
	}
	u.tries++
	u.notBefore = time.Now().Add(plan.Backoff(u.tries, 200*time.Millisecond, longest))
}

func (a *agent) choreFailed(u *unit, c plan.Chore, err error) {
	if u.backOff(c.Kind); u.tries == 1 && a.ctx.Err() == nil {
		a.log.Warn("cannot "+string(c.Kind)+" yet: "+err.Error(), "dir", c.Dir)
	}
	if c.Kind == plan.Plant || c.Kind == plan.MakeEmpty || c.Kind == plan.Start {
		u.Up, u.Exit = false, cluster.Exit{Reason: err.Error(), Damaged: errors.Is(err, etcd.ErrDamaged)}
		if _, passing := errors.AsType[storeFault](err); !passing {
			u.Failures++
		}
	}
}

// storeFault is an error that says nothing against this master.
type storeFault struct{ error }

// down notes that the unit's etcd can write no more.
func (u *unit) down(exit cluster.Exit) {
	u.closeForwarder()
	u.running, u.Up, u.Health, u.Exit = nil, false, cluster.Health{}, exit
}

func (u *unit) closeForwarder() {
	if u.forwarder != nil {
		u.forwarder.Close()
		u.forwarder = nil
	}
}
