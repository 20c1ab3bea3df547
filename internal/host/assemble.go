package host

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/machine"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

// assemble makes the agent's parts, and takes its ports.
func (a *agent) assemble(ctx context.Context) error {
	local, err := a.state.load()
	if err != nil {
		return err
	}
	if err := a.openOutside(ctx); err != nil {
		return err
	}
	local, isOwn, err := a.followManager(ctx, local)
	if err != nil {
		return err
	}
	a.recorded.Store(local.Record)
	if err := a.findNeighbours(ctx, local); err != nil {
		return err
	}
	if err := a.findAdopted(ctx, local, isOwn); err != nil {
		return err
	}
	if err := a.describeSelf(local, a.findInheritance(ctx, local)); err != nil {
		return err
	}
	keys, err := a.setUpTLS(ctx)
	if err != nil {
		return err
	}
	if err := a.setUpEndpoints(); err != nil {
		return err
	}
	_ = os.MkdirAll(a.state.scratch(), 0o700) // on a full disk etcd may still run, and it is tried again
	a.catalog = &etcd.Catalog{Dirs: append(slices.Clone(a.config.EtcdDirs), a.state.binaries())}
	a.findBinaries(ctx)
	a.processes.byID, a.apiServer.servedV3 = map[node.ID]*process{}, map[string]time.Time{}
	if a.config.APIServerManifest != "" { // so that no report lacks what preflight goes by
		a.self.APIServer = a.tendAPIServer(ctx, cluster.View{Self: a.self, Local: a.saved})
	}
	if err := a.checkWhileHeld(ctx); err != nil {
		return err
	}
	self := a.self
	a.gossip, err = gossip.Start(gossip.Config{
		Name: string(self.Name), Bind: self.At(self.Gossip), Label: a.hosts.Owner, Keys: keys, Logger: a.log,
	})
	if err != nil {
		return fmt.Errorf("%w: check --address and --gossip-port", err)
	}
	if err := a.monitor.Listen(self.At(a.config.HTTPPort)); err != nil {
		_ = a.gossip.Close()
		return fmt.Errorf("%w: check --address and --http-port", err)
	}
	return nil
}

// openOutside makes the clients of the store, the download mirror and Route53. It contacts none of them.
func (a *agent) openOutside(ctx context.Context) error {
	c := a.config
	a.mirror, _ = c.mirror() // Config.Check has validated it
	a.monitor = monitor.New()
	s, err := store.Open(ctx, c.Store)
	if err != nil {
		return err
	}
	a.store, a.hosts = store.Counted(s, a.monitor.StoreRequest), dns.HostsFile{Path: c.HostsFile, Owner: labelOf(s.URL())}
	a.repo, err = backup.New(a.store, a.state.scratch(), c.AgeIdentity)
	if err == nil && c.Route53ZoneID != "" {
		a.zone, err = dns.OpenZone(ctx, c.Route53ZoneID)
	}
	return err
}

// describeSelf makes the report that the node begins with.
func (a *agent) describeSelf(local cluster.Local, inheritance cluster.Inheritance) error {
	m := a.adopted
	if m != nil {
		a.config = a.config.adopting(m)
	}
	name, err := a.config.name(local.Name)
	if err != nil {
		return err
	}
	if m == nil {
		a.config = a.config.returning(inheritance[cluster.Name(name)])
	}
	self, err := a.config.node(name)
	if err != nil {
		return err
	}
	if err := a.inherit(self, inheritance); err != nil {
		return err
	}
	if self, err = a.config.node(name); err != nil { // with the ports and the suffix that it has inherited
		return err
	}
	a.saved, a.saved.Name = local, self.Name
	self.Machine = machine.ID()
	a.self = cluster.Report{
		Node: self, Boot: cluster.Boot(strings.ToLower(rand.Text()[:12])), Downloads: a.mirror != nil, Limits: etcd.Limits(a.flags),
		ServesBoth: a.supervisor.Clients().Watched > 0,
		Forwards:   true, Recipients: a.repo.Recipients(), Schemes: cluster.Schemes{Client: cluster.HTTP, Peer: cluster.HTTP},
	}
	if m != nil && !m.Settled {
		a.self.Adopted = &m.Adopted
	}
	if m != nil && self.Host == "" && m.Self.ByName { // something else keeps its name
		a.self.Host, a.self.ByName = m.Self.Host, a.config.PeerBy != "address"
	}
	return nil
}

func (a *agent) nodeConfig() node.Config {
	c := node.Config{
		Store: cluster.StoreLabel(a.hosts.Owner), PollUnit: time.Second,
		HostsFile: a.config.DNSSuffix != "", Zone: a.zone != nil,
		NamesAPIServer: a.config.APIServerManifest != "", WatchesAPIServer: a.config.APIServerManifest != "" || a.config.AdoptManifest != "",
		Adopted: a.adopted != nil, HoldsTurn: a.ownTurn != nil, Inherited: a.inheritedFrom,
	}
	if strings.HasPrefix(a.store.URL(), "file:") { // a directory costs nothing to ask
		c.PollUnit /= 4
	}
	if a.certs != nil {
		c.RenewEvery = min(10*time.Second, a.config.CertLifetime/10)
	}
	return c
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// labelOf tells a cluster from the others on the same masters, in gossip and in the hosts file.
func labelOf(storeURL string) string {
	return fmt.Sprintf("%.40s-%.4x", notInLabel.ReplaceAllString(path.Base(storeURL), "-"), sha256.Sum256([]byte(storeURL)))
}
