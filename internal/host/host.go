// Package host runs a node on a real master. It sets the master up, carries out the node's effects with real
// processes, files and connections, and hands the results back as events. It decides nothing about the cluster.
//
// One goroutine, the loop, steps the node. Whatever may take a while runs beside it.
package host

import (
	"context"
	"crypto/tls"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/host/supervisor"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

// setup is made before the loop runs, and can then be read from any goroutine.
type setup struct {
	config Config
	// self, saved and known are what the node begins with.
	self  cluster.Report
	saved cluster.Local
	known []node.Event

	supervisor *supervisor.Client
	waiting    *sync.WaitGroup

	log     *slog.Logger
	state   *stateDir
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
	adoption
	inheritance
}

// agent is the state of one run of the agent.
type agent struct {
	setup
	workers      workers
	processes    processes
	binaries     atomic.Pointer[[]etcd.Binary]
	liveCopy     atomic.Pointer[liveCopy]
	certificates atomic.Pointer[pki.State]
	undeleting   undo.Cache
	// recorded is the record that was last saved.
	recorded   atomic.Pointer[cluster.Record]
	neighbours neighbours
	// Each of these is used by one effect at a time.
	apiServer apiServerTender
	second    secondStore

	// Only the loop touches the rest.
	node     *node.Node
	timer    *time.Timer
	exit     *node.Exit
	gossiped gossipState
	shown    shown
}

// run sets an agent up, and steps its node until that exits. waiting tracks the goroutines that wait for an etcd to exit,
// which may outlast the run.
func run(ctx context.Context, c Config, s *supervisor.Client, waiting *sync.WaitGroup) (exit node.Exit, err error) {
	a := &agent{setup: setup{config: c, log: c.logger(), supervisor: s, waiting: waiting}}
	left, err := s.Hello()
	if err != nil {
		return exit, err
	}
	if a.state, err = openStateDir(c.DataDir); err != nil {
		return exit, err
	}
	if err := a.assemble(ctx); err != nil {
		return exit, err
	}
	defer a.monitor.Close()
	defer a.gossip.Close()
	if err := a.guardStandbyPorts(); err != nil {
		return exit, err
	}
	if err := a.takeOver(ctx); err != nil {
		return exit, err
	}
	a.checkLikely()
	a.workers.open(context.WithoutCancel(ctx))
	defer a.workers.end()
	free, err := a.attachAll(left)
	if err != nil {
		return exit, err
	}
	if r := a.saved.Record; len(left) > 0 && r != nil && r.Current.Assignment(a.self.Name) != nil {
		a.workers.do(func(ctx context.Context) node.Event {
			return a.ignoredFlags(ctx, r.Current.Assignment(a.self.Name).Flags)
		})
	}
	master := a.inspectMaster(ctx, a.portsTaken(free))
	a.node = node.New(time.Now(), a.nodeConfig(), a.saved, a.self, append(a.known, master)...)
	a.log.Info("agent started", "name", a.self.Name, "address", a.self.Address, "store", a.store.URL(), "etcd", master.Versions.Strings())
	a.notify(daemon.SdNotifyReady)

	a.workers.all.Go(func() { a.watchNeighbours(a.workers.closed) })
	a.workers.all.Go(func() { a.keepGuard(a.workers.closed) })
	a.loop(ctx.Done())
	a.workers.close()
	a.replaceLiveCopy(nil)
	_ = os.RemoveAll(a.state.scratch())
	return *a.exit, nil
}

func (a *agent) loop(terminate <-chan struct{}) {
	a.timer = time.NewTimer(0)
	defer a.timer.Stop()
	for a.exit == nil {
		select {
		case <-terminate:
			terminate = nil
			stopping := a.supervisor.State().Stopping
			if stopping {
				a.notify(daemon.SdNotifyStopping)
			}
			a.step(node.Terminate{LeaveEtcd: !stopping})
		case event := <-a.workers.events:
			a.step(event)
		case <-a.gossip.Changed():
			a.readGossip()
		case <-a.timer.C:
			a.readGossip() // a peer that has fallen silent makes no signal
			a.step(node.Tick{})
		}
	}
}

// step gives the node an event, and then those of the effects that are carried out on the spot.
func (a *agent) step(event node.Event) {
	for queue := []node.Event{event}; len(queue) > 0 && a.exit == nil; queue = queue[1:] {
		for _, effect := range a.node.Step(time.Now(), queue[0]) {
			if ended := a.carryOut(effect); ended != nil {
				queue = append(queue, ended)
			}
		}
	}
}

// notify tells the supervisor, which tells systemd.
func (a *agent) notify(state string) { a.supervisor.Notify(state) }

// warn queues a warning that the node gets when it starts.
func (s *setup) warn(code cluster.Code, err error) {
	s.known = append(s.known, node.Warning{Code: code, Text: err.Error()})
}
