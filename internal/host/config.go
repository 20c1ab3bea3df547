package host

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

// Config is pkg/agent's, which documents it. The compiler holds the two to the same fields.
type Config struct {
	Store, Name, DataDir, WALDir, Address string
	ListenLocalhost                       bool
	ListenClientURLs                      []string

	ClientPort, PeerPort, StandbyClientPort, StandbyPeerPort, GossipPort, HTTPPort uint16

	PKIDir       string
	Insecure     bool
	CertLifetime time.Duration
	CertNames    []string
	AgeIdentity  string
	EtcdDirs     []string
	EtcdMirror   string
	EtcdFlags    []string

	DNSSuffix, HostsFile, Route53ZoneID, PeerBy    string
	AdoptDataDir, AdoptManifest, APIServerManifest string
	AdoptAcrossDisks                               bool

	VolumeTags                                     []string
	VolumeNameTag, VolumeNamePrefix                string
	PlainHTTP, GuardStandbyPorts, KeepManagerState bool

	OwnsProcess bool
	Logger      *slog.Logger
	EtcdLog     io.Writer
}

// DefaultConfig has the flags' defaults.
func DefaultConfig() Config {
	return Config{
		Address: "auto", ClientPort: 2379, PeerPort: 2380, StandbyClientPort: 3994, StandbyPeerPort: 3984, GossipPort: 3996, HTTPPort: 3986,
		CertLifetime: 365 * 24 * time.Hour, EtcdDirs: []string{"/opt"}, EtcdMirror: etcd.DefaultMirror, HostsFile: "/etc/hosts",
	}
}

// Check finds what is wrong with c on any machine. It touches neither disk nor network.
func (c Config) Check() error {
	switch {
	case c.Store == "":
		return errors.New("--store is required: s3://bucket/prefix or file:///dir")
	case c.DataDir == "":
		return errors.New("--data-dir is required: the directory for everything that the agent keeps on this master")
	case c.PKIDir == "" && !c.Insecure:
		return errors.New(`give --pki-dir for TLS and encrypted gossip ("etcd-pilot pki init" makes one), ` +
			`or --insecure for neither, which is only for trying things out`)
	case c.PKIDir != "" && c.Insecure:
		return errors.New("--pki-dir and --insecure contradict each other: give one")
	case c.PeerBy != "" && c.PeerBy != "name" && c.PeerBy != "address":
		return fmt.Errorf("--peer-by is name or address, not %s", cluster.Quote(c.PeerBy))
	case c.DNSSuffix == "" && (c.PeerBy == "name" || c.Route53ZoneID != ""):
		return errors.New("--peer-by name and --route53-zone-id need names to publish: give --dns-suffix too")
	}
	if err := c.checkPorts(); err != nil {
		return err
	}
	if _, err := c.etcdFlags(); err != nil {
		return err
	}
	if _, err := c.listenURLs(); err != nil {
		return err
	}
	if err := cmp.Or(c.checkCertNames(), c.checkWALDir(), c.checkVolumes()); err != nil {
		return err
	}
	if _, err := c.mirror(); err != nil {
		return err
	}
	probe := c
	if c.Address == "auto" {
		probe.Address = "127.0.0.1"
	}
	_, err := probe.node(cmp.Or(c.Name, "name"))
	return err
}

func (c Config) checkPorts() error {
	taken := map[uint16]bool{0: true}
	for _, port := range []uint16{c.ClientPort, c.PeerPort, c.StandbyClientPort, c.StandbyPeerPort, c.GossipPort, c.HTTPPort} {
		if taken[port] {
			return fmt.Errorf("port %d cannot be used twice, or be zero: give each --*-port flag its own", port)
		}
		taken[port] = true
	}
	return nil
}

func (c Config) etcdFlags() (flags []etcd.Flag, err error) {
	for _, text := range c.EtcdFlags {
		flag, err := etcd.ParseFlag(text)
		if err != nil {
			return nil, fmt.Errorf("--etcd-flag: %w", err)
		}
		flags = append(flags, flag)
	}
	return flags, nil
}

func (c Config) listenURLs() (endpoints []cluster.Endpoint, err error) {
	for _, url := range c.ListenClientURLs {
		e, err := cluster.ParseEndpoint(url)
		if err != nil {
			return nil, fmt.Errorf("--listen-client-url: %w", err)
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

func (c Config) checkCertNames() error {
	for _, name := range c.CertNames {
		if _, err := netip.ParseAddr(name); err == nil {
			continue
		}
		if _, err := dns.ParseHost(strings.TrimPrefix(name, "*.")); err != nil {
			return fmt.Errorf("--cert-name: %w", err)
		}
	}
	return nil
}

// checkWALDir keeps the logs out of what the agent empties, or takes for data directories.
func (c Config) checkWALDir() error {
	state := stateDir{dir: c.DataDir}
	for _, own := range []string{state.data(""), state.scratch()} {
		if within, err := filepath.Rel(own, c.WALDir); c.WALDir != "" && err == nil && filepath.IsLocal(within) {
			return fmt.Errorf("--wal-dir %s lies in %s, which is the agent's own: give a directory on the log's disk", c.WALDir, own)
		}
	}
	return nil
}

func (c Config) mirror() (*etcd.Mirror, error) {
	if c.EtcdMirror == "off" {
		return nil, nil
	}
	mirror, err := etcd.ParseMirror(c.EtcdMirror)
	if err != nil {
		return nil, fmt.Errorf("--etcd-mirror: %w", err)
	}
	return &mirror, nil
}

// name returns the member's name: from --name, else from the saved state, else the hostname. The first two must agree.
func (c Config) name(saved cluster.Name) (string, error) {
	if saved != "" && c.Name != "" && c.Name != string(saved) {
		return "", fmt.Errorf("%s belongs to the member %s, not %s: leave out --name, or give another --data-dir", c.DataDir, saved, c.Name)
	}
	if name := cmp.Or(c.Name, string(saved)); name != "" {
		return name, nil
	}
	return os.Hostname()
}

func (c Config) node(name string) (n cluster.Node, err error) {
	n = cluster.Node{
		Real:    cluster.Ports{Client: c.ClientPort, Peer: c.PeerPort},
		Standby: cluster.Ports{Client: c.StandbyClientPort, Peer: c.StandbyPeerPort},
		Gossip:  c.GossipPort, ByName: c.DNSSuffix != "" && c.PeerBy != "address",
	}
	if n.Name, err = cluster.ParseName(name); err != nil {
		return n, fmt.Errorf("--name: %w", err)
	}
	if c.DNSSuffix != "" {
		host, err := c.host(name)
		if err != nil {
			return n, fmt.Errorf("--dns-suffix: %w", err)
		}
		n.Host = string(host)
	}
	if c.Address == "auto" {
		n.Address, err = defaultAddress()
		return n, err
	}
	address, err := netip.ParseAddr(c.Address)
	n.Address = address.Unmap()
	if err != nil || n.Address.IsUnspecified() || n.Address.IsMulticast() || n.Address.Zone() != "" {
		return n, fmt.Errorf("--address %s is not one that the other masters can dial: give this master's IP address, or auto",
			cluster.Quote(c.Address))
	}
	return n, nil
}

// host is the name that is published for a member, if there is a suffix.
func (c Config) host(name string) (dns.Host, error) {
	if strings.HasPrefix(c.DNSSuffix, ".") || strings.HasPrefix(c.DNSSuffix, "-") {
		return dns.ParseHost(name + c.DNSSuffix)
	}
	return dns.ParseHost(name + "." + c.DNSSuffix)
}

// defaultAddress asks the kernel how it would reach addresses reserved for documentation. Nothing is sent.
func defaultAddress() (netip.Addr, error) {
	for _, far := range []string{"192.0.2.1:9", "[2001:db8::1]:9"} {
		if conn, err := net.Dial("udp", far); err == nil {
			addr := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
			return addr, conn.Close()
		}
	}
	return netip.Addr{}, errors.New("this machine has no default route to take an address from: give --address")
}
