package agent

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
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

// assemble makes the agent's parts, and takes its ports.
func (a *agent) assemble(ctx context.Context) error {
	local, err := a.home.load()
	if err != nil {
		return err
	}
	if err := a.openOutside(ctx); err != nil {
		return err
	}
	if err := a.findAdopted(ctx, local); err != nil {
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
	_ = os.MkdirAll(a.home.scratch(), 0o700) // on a full disk etcd may still run, and it is tried again
	a.catalog = &etcd.Catalog{Dirs: append(slices.Clone(a.config.EtcdDirs), a.home.binaries())}
	a.instances, a.jobs = map[cluster.Dir]*instance{}, map[cluster.JobKind]*runningJob{}
	if a.survey(ctx)(); a.config.APIServerManifest != "" {
		a.tender.servedV3 = map[string]time.Time{}
		a.apiServerRound()(ctx)() // so that no report lacks what preflight goes by
	}
	if err := a.checkWhileHeld(ctx); err != nil {
		return err
	}
	self := a.view.Self
	if a.gossip, err = gossip.Start(gossip.Config{Name: string(self.Name), Bind: self.At(self.Gossip), Label: a.hosts.Owner, Keys: keys, Logger: a.log}); err != nil {
		return fmt.Errorf("%w: check --address and --gossip-port", err)
	}
	if err := a.monitor.Listen(self.At(a.config.HTTPPort)); err != nil {
		_ = a.gossip.Close()
		return fmt.Errorf("%w: check --address and --http-port", err)
	}
	return nil
}

// openOutside makes the clients of what is not on this master. It contacts none.
func (a *agent) openOutside(ctx context.Context) error {
	c := a.config
	a.mirror, _ = c.mirror() // Check has seen it
	a.monitor = monitor.New()
	s, err := store.Open(ctx, c.Store)
	if err != nil {
		return err
	}
	a.store, a.hosts = store.Counted(s, a.monitor.StoreRequest), dns.HostsFile{Path: c.HostsFile, Owner: labelOf(s.URL())}
	if a.repo, err = backup.New(a.store, a.home.scratch(), c.AgeIdentity); err == nil && c.Route53ZoneID != "" {
		a.zone, err = dns.OpenZone(ctx, c.Route53ZoneID)
	}
	return err
}

// describeSelf makes the first view.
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
	node, err := a.config.node(name)
	if err != nil {
		return err
	}
	if err := a.inherit(node, inheritance); err != nil {
		return err
	}
	if node, err = a.config.node(name); err != nil { // with the ports and the suffix that it has inherited
		return err
	}
	local.Name = node.Name
	a.view = cluster.View{Local: plan.Wake(local), Stored: cluster.Stored{Label: cluster.StoreLabel(a.hosts.Owner)}, Self: cluster.Report{
		Node: node, Boot: cluster.Boot(strings.ToLower(rand.Text()[:12])), Downloads: a.mirror != nil,
		Limits: etcd.Limits(a.flags), Recipients: a.repo.Recipients(), Schemes: cluster.Schemes{Client: cluster.HTTP, Peer: cluster.HTTP},
	}}
	if self := &a.view.Self; m != nil {
		if !m.Settled {
			self.Adopted = &m.Adopted
		}
		if node.Host == "" && m.Self.ByName { // something else keeps its name
			self.Host, self.ByName = m.Self.Host, a.config.PeerBy != "address"
		}
	}
	return nil
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// labelOf tells a cluster from the others on the same masters, in gossip and in the hosts file.
func labelOf(storeURL string) string {
	return fmt.Sprintf("%.40s-%.4x", notInLabel.ReplaceAllString(path.Base(storeURL), "-"), sha256.Sum256([]byte(storeURL)))
}
