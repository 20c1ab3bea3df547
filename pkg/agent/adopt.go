package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
	"github.com/etcd-pilot/etcd-pilot/internal/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/pause"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
)

// adopter is the agent's part in taking over a member.
type adopter struct {
	// adopted is nil for a member that agents have always run. Fresh is true until anything has been touched.
	adopted *adopt.Member
	fresh   bool
	// ownTurn is not nil while this master may have the turn to stop its member.
	ownTurn *control.Turn

	watchOld, giveBack routine
}

// findAdopted loads the member that was adopted earlier, or finds the one to adopt now. It changes nothing.
func (a *agent) findAdopted(ctx context.Context, local cluster.Local) (err error) {
	if a.adopted, err = adopt.Load(a.home.dir); a.adopted != nil || err != nil {
		return err
	}
	c := a.config
	m, err := adopt.Search{Home: a.home.dir, DataDir: c.AdoptDataDir, Manifest: c.AdoptManifest, Hosts: a.hosts}.Find(ctx)
	if m == nil && err == nil || err != nil && !errors.Is(err, adopt.ErrNothing) {
		return err
	}
	record := local.Record
	if !record.Formed() || m != nil {
		var readErr error
		if record, _, readErr = control.ReadRecord(ctx, a.store); readErr != nil {
			return fmt.Errorf("nothing is adopted while the store cannot be read: %w", readErr)
		}
		if !record.Formed() {
			record = local.Record
		}
	}
	if m == nil { // the flag may be left on, also on a master that has since lost its disk
		name, _ := c.name(local.Name)
		if record.Formed() && !slices.Contains(record.Current.Unmanaged(), cluster.Name(name)) {
			return nil
		}
		return err
	}
	a.adopted, a.fresh = m, true
	return a.admit(ctx, m, record)
}

// admit checks a member against the store.
func (a *agent) admit(ctx context.Context, m *adopt.Member, record *cluster.Record) error {
	if record.Formed() {
		switch seat := record.Current.Seat(m.Self.Name); {
		case record.Adopted != m.Cluster:
			return fmt.Errorf("the data in %s is of another cluster (%s) than the one in %s: correct --store, or the path", m.DataDir, m.Cluster, a.store.URL())
		case record.Current.Token != m.Token || seat == nil || !seat.Unmanaged && !m.Manager:
			return fmt.Errorf("the cluster has moved on from the data in %s: start the agent without it, on an empty --data-dir, and it joins afresh", m.DataDir)
		case m.Setup.Version.IsZero():
			return m.UseVersion(seat.Version, "the cluster runs")
		}
		return nil
	}
	files, err := control.ReadFiles(ctx, a.store)
	wish := files.Wish()
	switch {
	case err != nil:
		return fmt.Errorf("nothing is adopted while the store cannot be read: %w", err)
	case wish.Spec.Members == 0:
		return fmt.Errorf(`%s: run "etcd-pilot init --members %d" with the version that runs today, or check --store`, cmp.Or(wish.SpecProblem, "the store has no cluster spec"), len(m.Nodes))
	case !m.Setup.Version.IsZero():
		return nil
	case wish.Key.SameMinor(m.DataVersion):
		return m.UseVersion(wish.Key, "the version key says")
	}
	return m.UseVersion(cmp.Or(wish.Spec.Version, wish.Key), "the store wishes for")
}

// adopting returns c with what an adopted member came with in place of each flag's default.
func (c Config) adopting(m *adopt.Member) Config {
	initial := DefaultConfig()
	if c.Name = cmp.Or(c.Name, string(m.Self.Name)); c.ClientPort == initial.ClientPort {
		c.ClientPort = m.Self.Real.Client
	}
	if c.PeerPort == initial.PeerPort {
		c.PeerPort = m.Self.Real.Peer
	}
	if c.Address == initial.Address && m.HasAddress() {
		if l, err := net.Listen("tcp", m.Self.At(0).String()); err == nil { // the master has it still
			c.Address, _ = m.Self.Address.String(), l.Close()
		}
	}
	if suffix, named := strings.CutPrefix(m.Self.Host, strings.ToLower(c.Name)+"."); named && m.Manager {
		c.DNSSuffix = cmp.Or(c.DNSSuffix, suffix) // nothing else keeps these names now
	}
	if !m.Self.ByName {
		c.PeerBy = cmp.Or(c.PeerBy, "address")
	}
	c.ListenLocalhost = c.ListenLocalhost || m.Localhost
	return c
}

// takeOver makes the member this agent's, after every check that can be made while it is not.
func (a *agent) takeOver(ctx context.Context) error {
	m := a.adopted
	at := adopt.Places{Home: a.home.dir, Data: a.home.data(cluster.Dir(m.Token)), Saved: a.home.saved(), Scratch: a.home.scratch()}
	if m.Manifest != "" && !m.Settled {
		a.ownTurn = &control.Turn{Store: a.store, Name: m.Self.Name}
	}
	if m.Taken {
		return nil
	}
	reason := "adopting the member in " + m.DataDir
	showing, stop := context.WithCancel(ctx)
	defer stop()
	a.workers.Go(func() { a.showLife(showing, reason) })
	if a.fresh {
		if err := errors.Join(a.checkAdopted(ctx), m.Check(at)); err != nil {
			return err
		}
	}
	if err := a.awaitTurn(ctx); err != nil {
		return err
	}
	a.log.Info(reason, "version", m.Setup.Version, "cluster", m.Cluster)
	if err := m.Take(ctx, at); err != nil {
		if a.ownTurn != nil {
			_ = a.ownTurn.GiveBack(context.WithoutCancel(ctx)) // failing that, it lapses
		}
		return err
	}
	a.survey(ctx)()
	return nil
}

// showLife keeps systemd and kubelet from taking a wait for a hang, before the loop runs.
func (a *agent) showLife(ctx context.Context, reason string) {
	for ctx.Err() == nil {
		_, _ = daemon.SdNotify(false, "EXTEND_TIMEOUT_USEC=60000000\nSTATUS="+reason)
		a.monitor.Show(monitor.Snapshot{At: time.Now(), Status: cluster.Status{Format: cluster.Format, Stale: true, Phase: cluster.Forming, Reason: reason}})
		pause.For(ctx, time.Second)
	}
}

// checkAdopted refuses what would leave the member unable to start, or to be found by the others.
func (a *agent) checkAdopted(ctx context.Context) error {
	m, self := a.adopted, a.view.Self
	listed := m.Self.URL(m.Schemes.Peer, m.Self.Real.Peer)
	switch secure := m.Schemes.Client == cluster.HTTPS || m.Schemes.Peer == cluster.HTTPS; {
	case self.Name != m.Self.Name:
		return fmt.Errorf("the data in %s belongs to the member %s, not %s: leave out --name", m.DataDir, m.Self.Name, self.Name)
	case self.Real.Peer != m.Self.Real.Peer, m.Self.ByName && self.Host != m.Self.Host, !m.Self.ByName && self.Address != m.Self.Address:
		return fmt.Errorf("the others know %s at %s: leave out --address, --peer-port and --dns-suffix, or make them match, until every master is adopted", self.Name, listed)
	case secure && a.certs == nil:
		return fmt.Errorf("%s uses TLS: give --pki-dir its CAs in place of --insecure, or use --adopt-manifest", self.Name)
	case secure && a.keeper != nil && !a.keeper.TrustedBy(m.ManagerCAs(a.home.dir)):
		return fmt.Errorf("the CAs in %s are not those that %s has used: give --pki-dir etcd-manager's own", a.config.PKIDir, self.Name)
	}
	version := m.Setup.Version
	if _, ok := self.Versions.StandIn(version); !ok && a.mirror != nil {
		if err := a.mirror.Fetch(ctx, version, nil, a.home.binaries()); err != nil {
			a.log.Warn(err.Error())
		}
		a.survey(ctx)()
	}
	binary, err := a.binary(version)
	if err != nil {
		return err
	}
	if err := binary.CheckFlags(ctx, a.flags); err != nil {
		return err
	}
	for _, node := range m.Nodes {
		if h := a.ask(ctx, a.adoptedNeighbour(node)); strings.Contains(h.Problem, "certificate") {
			return fmt.Errorf("%s and this agent do not trust each other (%s): give --pki-dir the cluster's own CAs", node.Name, h.Problem)
		}
	}
	return nil
}

func (a *agent) adoptedNeighbour(node cluster.Node) neighbour {
	return neighbour{node.DirectURL(a.adopted.Schemes.Client, node.Real.Client), a.adopted.Setup.Version}
}

// adoptedOthers returns the other members, and the size of the cluster. A person may have changed both since the data was read.
func (a *agent) adoptedOthers(ctx context.Context) (others []neighbour, members int) {
	m := a.adopted
	listed := a.ask(ctx, a.adoptedNeighbour(m.Self)).Members
	for _, node := range m.Nodes {
		if node.Name != m.Self.Name && (len(listed) == 0 || slices.ContainsFunc(listed, func(l cluster.Member) bool { return l.Name == node.Name })) {
			others = append(others, a.adoptedNeighbour(node))
		}
	}
	return others, cmp.Or(len(listed), len(m.Nodes))
}

// awaitTurn is safety rule 4 for a member that still runs: it returns once this master has the turn, and the others can do without it.
func (a *agent) awaitTurn(ctx context.Context) error {
	m := a.adopted
	for said := ""; ctx.Err() == nil; pause.For(ctx, time.Second) {
		if running, err := m.Running(); err != nil || !running || a.ownTurn == nil {
			return err
		}
		var why string
		switch holder, err := a.ownTurn.Take(ctx); {
		case err != nil:
			why = err.Error()
		case holder != m.Self.Name:
			why = fmt.Sprintf("%s is being adopted", holder)
		default:
			others, members := a.adoptedOthers(ctx)
			healthy := a.serving(ctx, others)
			if cluster.CanStop(members, len(healthy)) {
				a.handOver(ctx, a.adoptedNeighbour(m.Self), healthy)
				return nil
			}
			why = fmt.Sprintf("only %d of the %d other members are serving", len(healthy), members-1)
			_ = a.ownTurn.GiveBack(ctx)
		}
		if why != said {
			a.log.Info(fmt.Sprintf("waiting to adopt %s: %s", m.Self.Name, why))
			said = why
		}
	}
	return ctx.Err()
}

// keepAdopted does what is left to do for an adopted member while the loop runs.
func (a *agent) keepAdopted() {
	m, r := a.adopted, a.view.Local.Record
	if m == nil {
		return
	}
	if a.view.Self.Adopted != nil && r.Formed() && len(r.Current.Unmanaged()) == 0 && m.Settle(a.home.dir) == nil {
		a.view.Self.Adopted = nil
	}
	if turn := a.ownTurn; turn != nil && a.currentUnit().Health.Serving {
		a.every(&a.giveBack, time.Second, func() work {
			return func(ctx context.Context) func() {
				err := turn.GiveBack(ctx)
				return func() {
					if err == nil {
						a.ownTurn = nil
					}
				}
			}
		})
	}
	a.every(&a.watchOld, 2*time.Second, func() work {
		return func(context.Context) func() {
			err := m.Watch()
			return func() { a.note("old pod", err) }
		}
	})
}

// leaveManager returns what must be done before a member starts in a way that etcd-manager's state does not describe.
func (a *agent) leaveManager(c plan.Chore) func() error {
	m := a.adopted
	if m == nil || !m.Manager || c.Dir == cluster.Dir(m.Token) && c.Seat.Version == m.Setup.Version {
		return func() error { return nil }
	}
	return func() error { return m.ShutOutManager(a.home.dir) }
}
