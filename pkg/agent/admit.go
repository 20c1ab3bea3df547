package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
)

// What is in this file decides whether a member may be adopted, and changes nothing.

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
