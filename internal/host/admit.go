package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// What is in this file decides whether a member may be adopted, and changes nothing on its master.

// findAdopted loads the member that was adopted earlier, or finds the one to adopt now. It changes nothing on disk. With
// isOwn there is nothing to adopt: agents wrote the etcd-manager state file that is there.
func (a *agent) findAdopted(ctx context.Context, local cluster.Local, isOwn bool) (err error) {
	a.adopted, err = adopt.Load(a.state.dir)
	if a.adopted != nil || isOwn || err != nil {
		return err
	}
	c := a.config
	search := adopt.Search{AgentDir: a.state.dir, WALDir: c.WALDir, DataDir: c.AdoptDataDir, Manifest: c.AdoptManifest, Hosts: a.hosts}
	search.NamesFollow = len(c.VolumeTags) > 0
	m, err := search.Find(ctx)
	if m == nil && err == nil || err != nil && !errors.Is(err, adopt.ErrNothing) {
		return err
	}
	record := local.Record
	if !record.Formed() || m != nil {
		var readErr error
		if record, _, readErr = control.ReadRecord(ctx, a.store); readErr != nil {
			return storeUnreadable(readErr)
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
	if err := a.admit(ctx, m, record); err != nil {
		return err
	}
	given, _ := netip.ParseAddr(c.Address)
	return m.CheckPeerURL(given)
}

func storeUnreadable(err error) error {
	return fmt.Errorf("nothing is adopted while the store cannot be read: %w", err)
}

// admit checks a member against the store's record, or without one against the spec. If the member's exact version is
// unknown, it takes that from the store.
func (a *agent) admit(ctx context.Context, m *adopt.Member, record *cluster.Record) error {
	if record.Formed() {
		switch assigned := record.Current.Assignment(m.Self.Name); {
		case record.Adopted != m.Cluster:
			return fmt.Errorf("the data in %s is of another cluster (%s) than the one in %s: correct --store, or the path",
				m.DataDir, m.Cluster, a.store.URL())
		case record.Current.Token != m.Token || assigned == nil || !assigned.Unmanaged && !m.Manager:
			return fmt.Errorf("the cluster has moved on from the data in %s: "+
				"start the agent without it, on an empty --data-dir, and it joins afresh", m.DataDir)
		case m.Setup.Version.IsZero():
			return m.UseVersion(assigned.Version, "the cluster runs")
		}
		return nil
	}
	files, err := control.ReadFiles(ctx, a.store)
	desired := files.Desired()
	switch {
	case err != nil:
		return storeUnreadable(err)
	case desired.Spec.Members == 0:
		return fmt.Errorf(`%s: run "etcd-pilot init --members %d" with the version that runs today, or check --store`,
			cmp.Or(desired.SpecProblem, "the store has no cluster spec"), len(m.Nodes))
	case !m.Setup.Version.IsZero():
		return nil
	case !desired.Key.IsZero() && desired.Key.SameMinor(m.DataVersion):
		return m.UseVersion(desired.Key, "the version key says")
	}
	return m.UseVersion(cmp.Or(desired.Spec.Version, desired.Key), "the spec says")
}

// adopting returns c with an adopted member's name and address in place of the flags' defaults.
func (c Config) adopting(m *adopt.Member) Config {
	c.Name = cmp.Or(c.Name, string(m.Self.Name))
	if c.Address == DefaultConfig().Address && m.HasAddress() && adopt.IsOwn(m.Self.Address) {
		c.Address = m.Self.Address.String()
	}
	c.DNSSuffix = cmp.Or(c.DNSSuffix, m.ManagerSuffix())
	if !m.Self.ByName {
		c.PeerBy = cmp.Or(c.PeerBy, "address")
	}
	return c
}

// checkWhileHeld runs before the agent binds its ports. If the operator has to stop the old etcd by hand, every check is
// made now, while that still serves, so that no other refusal can follow the request to stop it.
func (a *agent) checkWhileHeld(ctx context.Context) error {
	if !a.fresh {
		return nil
	}
	running, err := a.adopted.Running()
	if err != nil {
		return err
	}
	if err := a.checkOwnPorts(running); err != nil || !running || a.adopted.Manifest != "" {
		return err
	}
	if m := a.adopted; m.Unseen || m.Hidden != nil {
		a.log.Warn("cannot tell how the running etcd serves its clients: " +
			cmp.Or(problem(m.Hidden), "its process cannot be seen from here; run the agent as root, on the master itself"))
	}
	return a.checkAdopted(ctx)
}

// checkOwnPorts fails if the gossip or HTTP port is taken, typically by another cluster's agent or etcd-manager. The error
// suggests ports that are free.
func (a *agent) checkOwnPorts(running bool) error {
	self := a.self
	taken := func(port uint16) bool {
		return adopt.InUse(self.At(port)) && (!running || !a.adopted.ManagerHolds(port))
	}
	c := a.config
	busy := slices.DeleteFunc([]uint16{c.GossipPort, c.HTTPPort}, func(port uint16) bool { return !taken(port) })
	if len(busy) == 0 {
		return nil
	}
	// The standby ports move too. They look free, but the other agent may need them at the same time as this one.
	for _, by := range []uint16{1, 100, 200, 300} {
		ports := []uint16{c.StandbyClientPort + by, c.StandbyPeerPort + by, c.GossipPort + by, c.HTTPPort + by}
		if !slices.ContainsFunc(ports, taken) {
			return fmt.Errorf("something else listens on %s, such as the agent or the etcd-manager of another cluster: "+
				`add "--standby-client-port %d --standby-peer-port %d --gossip-port %d --http-port %d"`,
				self.At(busy[0]), ports[0], ports[1], ports[2], ports[3])
		}
	}
	return fmt.Errorf("something else listens on %s: check --address, --gossip-port and --http-port", self.At(busy[0]))
}

// checkAdopted refuses what would leave the member unable to start, or anyone unable to reach it.
func (a *agent) checkAdopted(ctx context.Context) error {
	for _, check := range []func(context.Context) error{a.checkIdentity, a.checkStore, a.checkBinary, a.checkFlagPaths, a.checkMembers} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	if dir := a.config.WALDir; dir != "" {
		if err := disk.Writable(dir); err != nil {
			return err
		}
	}
	// Safety rule 3: if this master is lost before it has led, nothing else in the store shows that there is a cluster.
	// It is written with the checks, so that a refusal comes before the operator stops etcd.
	if err := control.WriteMarker(ctx, a.store, time.Now()); err != nil {
		return fmt.Errorf("nothing is adopted, since %s cannot be written: %w", control.MarkerKey, err)
	}
	return a.adopted.Check(a.places())
}

func (a *agent) checkIdentity(context.Context) error {
	m, self := a.adopted, a.self
	listed := m.Self.URL(m.Schemes.Peer, m.Self.Real.Peer)
	switch {
	case self.Name != m.Self.Name:
		return fmt.Errorf("the data in %s belongs to the member %s, not %s: leave out --name", m.DataDir, m.Self.Name, self.Name)
	case !m.Self.ByName && self.Address != m.Self.Address && !adopt.IsOwn(m.Self.Address):
		return fmt.Errorf("etcd lists %s at %s, and this master does not have that address: %s",
			self.Name, listed, m.PeerURLCure(self.DirectURL(m.Schemes.Peer, self.Real.Peer)))
	case self.Real.Peer != m.Self.Real.Peer, m.Self.ByName && self.Host != m.Self.Host, !m.Self.ByName && self.Address != m.Self.Address:
		return fmt.Errorf("the others know %s at %s: leave out --address, --peer-port and --dns-suffix, or make them match, "+
			"until every master is adopted", self.Name, listed)
	case self.Real.Client != m.Self.Real.Client && !a.serves(self.At(m.Self.Real.Client)):
		return fmt.Errorf("the clients of %s dial port %d: leave out --client-port", self.Name, m.Self.Real.Client)
	case m.UsesTLS() && a.keeper != nil && !a.keeper.TrustedBy(m.ManagerCAs(a.state.dir)):
		return fmt.Errorf("the CAs in %s are not those that %s has used: give --pki-dir etcd-manager's own", a.config.PKIDir, self.Name)
	}
	return nil
}

// checkStore tests the store's conditional writes while the old etcd is still untouched.
func (a *agent) checkStore(ctx context.Context) error {
	if err := store.Probe(ctx, a.store, a.self.Name); err != nil {
		return fmt.Errorf("nothing is adopted, since the agents could not work with this store: %w", err)
	}
	return nil
}

func (a *agent) checkBinary(ctx context.Context) error {
	m := a.adopted
	version := m.Setup.Version
	if _, missing := a.binary(version); missing != nil && a.mirror != nil {
		if err := a.download(ctx, version); err != nil {
			return errors.Join(err, missing)
		}
		a.findBinaries(ctx)
	}
	binary, err := a.binary(version)
	if err != nil {
		return err
	}
	if err := binary.CheckFlags(ctx, a.flags); err != nil {
		return err
	}
	// A variable that only looks like one of etcd's has had no effect, and may hold a secret, which must not reach the record.
	m.Flags = slices.DeleteFunc(slices.Clone(m.Flags), func(f cluster.Flag) bool {
		return f.Name != etcd.HTTPFlag && !binary.Has(ctx, etcd.Flag(f))
	})
	return nil
}

// checkFlagPaths checks the paths in flags that etcd cannot start without. If etcd ran in a pod, they may exist only in
// its container.
func (a *agent) checkFlagPaths(context.Context) error {
	for _, output := range etcd.List(etcd.Value(a.flags, "log-outputs")) {
		if filepath.IsAbs(output) && !strings.HasPrefix(output, "/dev/") && disk.Writable(filepath.Dir(output)) != nil {
			return fmt.Errorf(`etcd logs to %s, which the agent cannot write on this master: add "--etcd-flag log-outputs=stderr"`, output)
		}
	}
	for _, option := range etcd.List(etcd.Value(a.flags, "auth-token")) {
		name, path, _ := strings.Cut(option, "=")
		if _, err := os.Stat(path); strings.HasSuffix(name, "-key") && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("etcd's auth-token names %s, which is not on this master: "+
				"give the flag again, with the master's paths, as --etcd-flag", path)
		}
	}
	return nil
}

// download fetches a release before the node runs. Like every later download, it is checked against the checksums in the
// settings.
func (a *agent) download(ctx context.Context, version cluster.Version) error {
	files, err := control.ReadFiles(ctx, a.store)
	if err != nil {
		return err
	}
	record, _, err := control.ReadRecord(ctx, a.store)
	if err != nil {
		return err
	}
	var goal cluster.Goal
	if record != nil {
		goal = record.Goal
	}
	desired := files.Desired()
	if desired.SettingsProblem != "" {
		return fmt.Errorf("etcd %s is not downloaded while the settings cannot be read: %s", version, desired.SettingsProblem)
	}
	return a.mirror.Fetch(ctx, version, goal.With(desired).Settings.EtcdChecksums[version], a.state.binaries())
}

// checkMembers makes sure that the agent's certificates get it into every member that is running.
func (a *agent) checkMembers(ctx context.Context) error {
	m := a.adopted
	for _, node := range m.Nodes {
		h := a.ask(ctx, a.adoptedMember(node))
		switch {
		case pki.IsTLSProblem(h.Problem) && m.TLS != nil:
			return fmt.Errorf("the agent cannot dial %s with the certificates that the member has (%s): "+
				"put a client's that it accepts at %s.crt and .key",
				node.Name, h.Problem, pki.RootClient(*m.TLS))
		case pki.IsTLSProblem(h.Problem):
			return fmt.Errorf("%s and this agent do not trust each other (%s): give --pki-dir the cluster's own CAs", node.Name, h.Problem)
		case h.Denied && m.TLS != nil && !m.TLS.ClientsUnchecked && m.Setup.Version.AtLeast(3, 2):
			return fmt.Errorf("etcd's own authentication is on, and shuts the agent out, so there would be no backups: "+
				`put a client certificate with the common name "root" at %s.crt, and its key at %[1]s.key; or give --pki-dir the key of the CA in %s`,
				pki.RootClient(*m.TLS), m.TLS.ClientCA)
		}
	}
	return nil
}
