package agent

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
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
	if err := a.describeSelf(local); err != nil {
		return err
	}
	keys, err := a.setUpTLS()
	if err != nil {
		return err
	}
	_ = os.MkdirAll(a.home.scratch(), 0o700) // on a full disk etcd may still run, and it is tried again
	a.catalog = &etcd.Catalog{Dirs: append(slices.Clone(a.config.EtcdDirs), a.home.binaries())}
	a.units, a.jobs = map[cluster.Dir]*unit{}, map[cluster.JobKind]*runningJob{}
	if a.survey(ctx)(); a.config.APIServerManifest != "" {
		a.tender.servedV3 = map[string]time.Time{}
		a.apiServerRound()(ctx)() // so that no report lacks what preflight goes by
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
func (a *agent) describeSelf(local cluster.Local) error {
	m := a.adopted
	if a.flags, _ = a.config.etcdFlags(); m != nil { // Check has seen them
		a.config, a.flags = a.config.adopting(m), slices.Concat(m.Flags, a.flags)
		if err := a.config.checkPorts(); err != nil {
			return fmt.Errorf("with the ports of the adopted member, %w", err)
		}
	}
	c := a.config
	name, err := c.name(local.Name)
	if err != nil {
		return err
	}
	node, err := c.node(name)
	if err != nil {
		return err
	}
	local.Name = node.Name
	a.view = cluster.View{Local: plan.Wake(local), Self: cluster.Report{
		Node: node, Boot: cluster.Boot(strings.ToLower(rand.Text()[:12])), Downloads: a.mirror != nil,
		Limits: etcd.Limits(a.flags), Recipients: a.repo.Recipients(), Schemes: cluster.Schemes{Client: cluster.HTTP, Peer: cluster.HTTP},
	}}
	if self := &a.view.Self; m != nil {
		if !m.Settled {
			self.Adopted = &m.Adopted
		}
		if node.Host == "" && m.Self.ByName { // something else keeps its name
			self.Host, self.ByName = m.Self.Host, c.PeerBy != "address"
		}
	}
	return nil
}

func (a *agent) setUpTLS() (gossipKeys [][]byte, err error) {
	self := &a.view.Self
	if !a.config.Insecure {
		identity := pki.Identity{Name: string(self.Name), Hosts: []string{self.Host}, Address: self.Address}
		if a.adopted != nil {
			identity.Hosts = append(identity.Hosts, a.adopted.Hosts...)
		}
		if a.keeper, err = pki.NewKeeper(a.config.PKIDir, a.home.pki(), identity, a.config.CertLifetime); err != nil {
			return nil, err
		}
		if gossipKeys, err = pki.GossipKeys(a.config.PKIDir); err != nil {
			return nil, err
		}
		a.certs = a.keeper
	}
	if m := a.adopted; m != nil && m.TLS != nil {
		// Once the operator has taken the old certificates away, the agent issues its own, if they will be trusted.
		if borrowed, err := pki.Borrow(*m.TLS); err == nil {
			a.certs, a.keeper = borrowed, nil
		} else if !errors.Is(err, fs.ErrNotExist) || a.keeper == nil || !a.keeper.TrustedBy(*m.TLS) {
			return nil, err
		}
	}
	if r := a.view.Local.Record; a.certs == nil && r != nil && (r.Schemes.Client == cluster.HTTPS || r.Schemes.Peer == cluster.HTTPS) {
		return nil, fmt.Errorf("the cluster in %s uses TLS: give --pki-dir in place of --insecure", a.home.dir)
	} else if a.certs != nil {
		a.secure, self.Schemes = a.certs.ClientTLS(), cluster.Schemes{Client: cluster.HTTPS, Peer: cluster.HTTPS}
		a.renewCertificates(context.Background())()
	}
	return gossipKeys, nil
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// labelOf tells a cluster from the others on the same masters, in gossip and in the hosts file.
func labelOf(storeURL string) string {
	return fmt.Sprintf("%.40s-%.4x", notInLabel.ReplaceAllString(path.Base(storeURL), "-"), sha256.Sum256([]byte(storeURL)))
}
