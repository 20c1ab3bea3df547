// Package agent runs one master's etcd, and takes its turn at leading the cluster.
//
// One goroutine owns all state, and asks the planner what to do after every event. Whatever may
// take a while runs beside it, and hands its result back as a function for the loop to call.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/footprint"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

// RunEtcdIfAsked becomes the linked-in etcd if this process was started to, and then does not
// return. A program calls it first thing in main; without it, an agent has only the binaries that it finds.
func RunEtcdIfAsked() { etcd.RunLinkedIfAsked() }

// parts are set at the start, and safe to use from any goroutine.
type parts struct {
	config  Config
	log     *slog.Logger
	home    *home
	store   store.Store
	repo    *backup.Repo
	gossip  *gossip.Node
	monitor *monitor.Monitor
	catalog *etcd.Catalog
	mirror  *etcd.Mirror // nil if it may not download
	flags   []etcd.Flag
	certs   pki.Source  // nil, like secure, without TLS
	keeper  *pki.Keeper // the same, if the agent issues them
	secure  *tls.Config
	hosts   dns.HostsFile
	zone    *dns.Zone // nil without Route53
}

type agent struct {
	parts
	ctx context.Context
	// Events wake the loop. What is unhurried waits for its next turn; that has room for one from each routine.
	events, unhurried chan func()
	workers           sync.WaitGroup

	// Only the loop touches the rest.
	view    cluster.View
	started time.Time
	// wake is when the loop next runs if nothing happens.
	wake time.Time
	// busyAt is when it last had work that moves data, and resting says that it has since made itself small.
	busyAt  time.Time
	resting bool
	// fatal ends the loop.
	fatal error
	// trouble has this master's own warnings, by what they are about.
	trouble map[concern]string
	member
	leader
	listener
	speaker
	upkeeper
	adopter
	apiServerKeeper
	portChecker
}

// concern names something that can go wrong on one master.
type concern string

// errStartOver ends a run whose settings have turned out to be incomplete.
var errStartOver = errors.New("starting over")

// Run runs one agent until ctx ends, and then hands over and stops its etcd.
func Run(ctx context.Context, c Config) error {
	for {
		if err := run(ctx, c); !errors.Is(err, errStartOver) {
			return err
		}
	}
}

func run(ctx context.Context, c Config) error {
	if err := c.Check(); err != nil {
		return err
	}
	if c.OwnsProcess {
		footprint.RelaxTimers()
	}
	a := &agent{events: make(chan func(), 256), unhurried: make(chan func(), 64), started: time.Now(), trouble: map[concern]string{}}
	a.config, a.log = c, cmp.Or(c.Logger, slog.Default())
	var err error
	if a.home, err = openHome(ctx, c.DataDir); err != nil {
		return err
	}
	defer a.home.close()
	if err := a.assemble(ctx); err != nil {
		return err
	}
	defer a.monitor.Close()
	if a.adopted != nil {
		if err := a.takeOver(ctx); err != nil {
			_ = a.gossip.Close()
			return err
		}
	}
	var cancel context.CancelFunc
	a.ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
	a.log.Info("agent started", "name", a.view.Self.Name, "address", a.view.Self.Address, "store", a.store.URL(), "etcd", a.view.Self.Versions.Strings())
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	a.loop(ctx)
	if !errors.Is(a.fatal, errStartOver) { // or systemd would see to it that the agent stops
		_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping)
	}
	a.shutDown(cancel)
	return a.fatal
}

func (a *agent) loop(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for a.fatal == nil {
		select {
		case <-ctx.Done():
			return
		case event := <-a.events:
			drain(a.unhurried) // which is older
			event()
		case <-a.gossip.Changed():
			a.hear()
		case <-timer.C:
			a.hear() // a report that has grown stale makes no signal
		}
		drain(a.unhurried)
		drain(a.events)
		a.turn()
		timer.Reset(time.Until(a.wake))
	}
}

func drain(events <-chan func()) {
	for len(events) > 0 {
		(<-events)()
	}
}

// turn is the planner's loop, once: see package plan.
func (a *agent) turn() {
	a.view.Now = time.Now()
	if a.wake = a.view.Now.Add(time.Second); a.calm() {
		a.wake = a.view.Now.Add(calmPeriod)
	}
	a.learn()
	a.observe()
	a.converge()
	a.observe()
	a.lead()
	a.poll()
	a.keepUp()
	a.speak()
	a.pace()
}

func (a *agent) observe() {
	a.view.Self.Instances = a.reportUnits()
	a.view.Self.Warnings = nil
	for _, about := range slices.Sorted(maps.Keys(a.trouble)) {
		a.view.Self.Warnings = append(a.view.Self.Warnings, a.trouble[about])
	}
	if warning := plan.RescueWarning(a.view); warning != "" {
		a.view.Self.Warnings = append(a.view.Self.Warnings, warning)
	}
	plan.Observe(&a.view)
}

// note sets or clears one of this master's own warnings.
func (a *agent) note(about concern, err error) {
	if delete(a.trouble, about); err != nil {
		a.trouble[about] = err.Error()
	}
}

func (a *agent) wakeBy(t time.Time) {
	if t.Before(a.wake) {
		a.wake = t
	}
}

// shutDown hands over both leaderships, the agents' and raft's, and stops etcd.
func (a *agent) shutDown(cancel context.CancelFunc) {
	a.log.Info("shutting down")
	cancel()
	a.workers.Wait()
	drain(a.events)
	ctx, stop := context.WithTimeout(context.Background(), 3*time.Second)
	defer stop()
	var both sync.WaitGroup
	both.Go(a.prepareStop(ctx))
	a.leave(ctx)
	_ = a.gossip.Close()
	both.Wait()
	a.dropMirror()
	_ = os.RemoveAll(a.home.scratch())
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
