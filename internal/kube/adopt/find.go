package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

// ErrNothing means that there is no member at the place that was searched, or that it is no longer there.
var ErrNothing = errors.New("there is nothing to adopt")

// Search says where to look. With neither DataDir nor Manifest it looks for etcd-manager's files in AgentDir.
type Search struct {
	// AgentDir is the agent's data directory, and WALDir is its --wal-dir.
	AgentDir, WALDir  string
	DataDir, Manifest string
	Hosts             dns.HostsFile
	// NamesFollow is true if the agent will learn the address of a member that has none now.
	NamesFollow bool
}

// Find reads a member, whether or not it is running. It returns nil if the search names no member and AgentDir is not
// etcd-manager's. If it finds a member without a manifest running, it saves that member's flags in AgentDir, for use once
// the member is stopped. It writes nothing else.
func (s Search) Find(ctx context.Context) (*Member, error) {
	m := &Member{Format: cluster.Format}
	var version cluster.Version
	var err error
	switch {
	case s.Manifest != "":
		m.Manifest, _ = filepath.Abs(s.Manifest)
		version, err = m.readManifest()
		m.DataDir = cmp.Or(s.DataDir, m.DataDir)
	case s.DataDir != "":
		m.DataDir = s.DataDir
	default:
		version, err = m.readManagerState(s.AgentDir)
		if err == nil && !m.Manager {
			return nil, nil
		}
	}
	if err != nil {
		return nil, err
	}
	m.DataDir, _ = filepath.Abs(m.DataDir)
	if m.Manifest == "" {
		if err := m.readProcess(s.AgentDir); err != nil {
			return nil, err
		}
	}
	if err := m.findLog(s.WALDir); err != nil {
		return nil, err
	}
	if err := m.readData(ctx, s); err != nil {
		return nil, fmt.Errorf("the member in %s cannot be adopted: %w", m.DataDir, err)
	}
	if !version.IsZero() {
		err = m.UseVersion(version, cmp.Or(m.Manifest, "etcd-manager's state")+" names")
	}
	return m, err
}

func (m *Member) readManifest() (cluster.Version, error) {
	pod, err := kube.ReadEtcd(m.Manifest)
	if _, linkErr := os.Lstat(m.Manifest); errors.Is(err, fs.ErrNotExist) && linkErr != nil {
		return pod.Version, fmt.Errorf("%w: %s does not exist", ErrNothing, m.Manifest)
	} else if err != nil {
		return pod.Version, err
	}
	if err := m.useFlags(pod.Flags); err != nil {
		return pod.Version, fmt.Errorf("%s %w", m.Manifest, err)
	}
	m.DataDir = pod.Flags["data-dir"]
	if m.DataDir == "" {
		return pod.Version, fmt.Errorf("%s gives etcd no data directory: check that it is the right file", m.Manifest)
	}
	return pod.Version, nil
}

// unsupported holds the flags that the agent can neither pass on nor safely drop, each with the way to do without it.
var unsupported = map[string]string{
	"config-file": "write that file's settings as flags, and remove this one",
	"auto-tls":    "give it a certificate from a CA with cert-file and key-file, and remove this flag",
	"peer-auto-tls": "give every member peer-cert-file and peer-key-file from one CA, " +
		"and then peer-trusted-ca-file in place of this flag",
	"client-cert-file": "make the certificate in cert-file one for clients too, and remove this flag and client-key-file",
	"peer-client-cert-file": "make the certificate in peer-cert-file one for clients too, " +
		"and remove this flag and peer-client-key-file",
}

// useFlags records the flags that the member ran with, and picks those that the agent keeps. Paths in f must be those
// on the master.
func (m *Member) useFlags(f map[string]string) error {
	var kept []cluster.Flag
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if cure, is := unsupported[name]; is && f[name] != "false" {
			return fmt.Errorf("sets etcd's %s, which the agent cannot carry on: first %s", name, cure)
		}
		if flag, err := etcd.ParseFlag(name + "=" + f[name]); err == nil && name != etcd.HTTPFlag {
			kept = append(kept, cluster.Flag(flag))
		}
	}
	m.flags, m.Flags, m.WALDir = f, kept, f["wal-dir"]
	checks := func(side string) bool {
		on, _ := strconv.ParseBool(f[side+"client-cert-auth"])
		return on || f[side+"ca-file"] != ""
	}
	if f["cert-file"] != "" || f["peer-cert-file"] != "" {
		m.TLS = &pki.Files{
			ClientCA: cmp.Or(f["trusted-ca-file"], f["ca-file"]), ClientsUnchecked: !checks(""),
			ServerCert: f["cert-file"], ServerKey: f["key-file"],
			PeerCA: cmp.Or(f["peer-trusted-ca-file"], f["peer-ca-file"]), PeersUnchecked: !checks("peer-"),
			PeerCert: f["peer-cert-file"], PeerKey: f["peer-key-file"],
		}
	}
	return nil
}

// readData takes names and URLs from the member list rather than from flags, because the other members use that list.
func (m *Member) readData(ctx context.Context, s Search) error {
	id, err := m.identify(s.AgentDir)
	if err != nil {
		return err
	}
	m.id, m.Cluster, m.DataVersion, m.hasV2Keys = id.Self, id.Cluster, id.Version, id.HasKeys
	m.Token = cmp.Or(m.Token, cluster.Token("adopted-"+id.Cluster.String()))
	for _, listed := range id.Members {
		if listed.IsLearner || len(listed.PeerURLs) == 0 || len(listed.ClientURLs) == 0 {
			return fmt.Errorf(`its member %s has not finished joining: wait for that, or run "etcdctl member remove %[1]s"`, listed.ID)
		}
		if _, err := cluster.ParseName(string(listed.Name)); err != nil {
			return fmt.Errorf("%w; restart that member under another name first", err)
		}
		peer, peerErr := parseURL(listed.PeerURLs[0])
		client, clientErr := parseURL(mainURL(listed.ClientURLs))
		if err := cmp.Or(peerErr, clientErr); err != nil {
			return err
		}
		node := cluster.Node{
			Name: listed.Name, Address: peer.addr, Host: string(peer.host), ByName: peer.host != "",
			Real: cluster.Ports{Client: client.port, Peer: peer.port},
		}
		if node.ByName && s.NamesFollow && m.Manager {
			node.Address, _ = s.Hosts.Lookup(peer.host)
		} else if node.ByName {
			node.Address, err = resolve(ctx, s.Hosts, peer.host)
			if err != nil && (listed.ID != id.Self || !m.Manager) {
				return err
			}
		}
		if slices.ContainsFunc(m.Nodes, func(n cluster.Node) bool { return n.Name == node.Name }) {
			return fmt.Errorf("two of its members are called %s: restart one under another name first", node.Name)
		}
		m.Nodes = append(m.Nodes, node)
		if listed.ID == id.Self {
			m.Self, m.Schemes = node, cluster.Schemes{Client: client.scheme, Peer: peer.scheme}
			m.Ports, m.advertised = node.Real, listed.ClientURLs
		}
	}
	if m.Self.Name == "" {
		return errors.New("it has been removed from its cluster")
	}
	return nil
}

// mainURL picks the client URL whose scheme and port the agents use: the first with TLS, or else the first.
func mainURL(urls []string) string {
	return urls[max(0, slices.IndexFunc(urls, func(url string) bool { return strings.HasPrefix(url, "https:") }))]
}

// ownName covers the loopback addresses that distributions' hosts files give to the machine's own name.
var ownName = netip.MustParsePrefix("127.0.0.0/23")

// HasAddress reports whether the member list gives the address at which others reach this master.
func (m *Member) HasAddress() bool {
	at := m.Self.Address
	return at.IsValid() && (!m.Self.ByName || m.Self.Host == "localhost" || !ownName.Contains(at) && at != netip.IPv6Loopback())
}

// endpoint is a parsed URL. It has either a host name or an address.
type endpoint struct {
	scheme cluster.Scheme
	host   dns.Host
	addr   netip.Addr
	port   uint16
}

func parseURL(text string) (e endpoint, err error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != string(cluster.HTTP) && u.Scheme != string(cluster.HTTPS) {
		return e, fmt.Errorf("a member is listed at %s, which is not http or https", cluster.Quote(text))
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil {
		return e, fmt.Errorf("a member is listed at %s, which has no port", cluster.Quote(text))
	}
	e.scheme, e.port = cluster.Scheme(u.Scheme), uint16(port)
	if e.addr, err = netip.ParseAddr(u.Hostname()); err != nil {
		e.host, err = dns.ParseHost(u.Hostname())
	}
	return e, err
}

func resolve(ctx context.Context, hosts dns.HostsFile, host dns.Host) (netip.Addr, error) {
	if addr, ok := hosts.Lookup(host); ok {
		return addr, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", string(host))
	if err != nil || len(addrs) == 0 {
		return netip.Addr{}, fmt.Errorf("its member %s has no address here: add it to %s. "+
			"etcd-manager keeps these names in its container's own /etc/hosts", host, hosts.Path)
	}
	return addrs[0].Unmap(), nil
}
