package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"mvdan.cc/sh/v3/syntax"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// IsOwn reports whether this master has an address.
func IsOwn(address netip.Addr) bool {
	if !address.IsValid() {
		return false
	}
	conn, err := net.ListenPacket("udp", netip.AddrPortFrom(address, 0).String())
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT)
}

// InUse reports whether something listens at an address.
func InUse(at netip.AddrPort) bool {
	l, err := net.Listen("tcp", at.String())
	if err == nil {
		_ = l.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

var anyHost = regexp.MustCompile(`^(https?)://.*:(\d+)/?$`)

// listenedOn reads a URL. A name or a variable in it stands for the master's own address.
func listenedOn(url string, own netip.Addr) (cluster.Endpoint, error) {
	e, err := cluster.ParseEndpoint(url)
	if parts := anyHost.FindStringSubmatch(url); err != nil && parts != nil {
		return cluster.ParseEndpoint(parts[1] + "://" + net.JoinHostPort(own.String(), parts[2]))
	}
	return e, err
}

// KeepClients works out where and under which names the member must be served, once the agent has its own address.
func (m *Member) KeepClients(own netip.Addr) error {
	main := cluster.Endpoint{Scheme: m.Schemes.Client, At: netip.AddrPortFrom(own, m.Self.Real.Client)}
	m.Address, m.DNSSuffix = own, m.ManagerSuffix()
	for _, url := range m.advertised {
		if e, err := parseURL(url); err == nil && e.host != "" {
			m.AddHosts(string(e.host))
		} else if err == nil && !e.addr.IsUnspecified() {
			m.AddHosts(e.addr.String())
		}
	}
	if m.Self.Host != "" {
		m.AddHosts(m.Self.Host)
	}
	if !slices.Equal(m.advertised, []string{m.Self.URL(main.Scheme, main.At.Port())}) {
		m.Advertised = m.advertised
	}
	all, err := m.clientEndpoints(own)
	if err != nil {
		return err
	}
	if err := checkSchemes(main, all); err != nil {
		return fmt.Errorf("the member in %s %w", m.DataDir, err)
	}
	// The master's address may change, and 127.0.0.1 must then be served all the same.
	m.Listen = slices.DeleteFunc(cluster.Distinct(all), func(e cluster.Endpoint) bool { return e == main && !cluster.IsLocal(own) })
	if m.Unseen {
		m.MayHaveServed(cluster.Localhost.String())
	}
	return m.keepHTTP(own)
}

// clientEndpoints are those in the member's flags. Where those do not tell, it has listened at least on what it advertised.
func (m *Member) clientEndpoints(own netip.Addr) (all []cluster.Endpoint, err error) {
	urls := etcd.List(m.flags["listen-client-urls"])
	m.Unseen, m.Localhost = m.flags == nil, m.flags != nil && len(urls) == 0 // etcd's default
	for _, url := range urls {
		switch e, err := listenedOn(url, own); {
		case strings.HasPrefix(url, "unix"):
			return nil, fmt.Errorf("the member in %s serves clients at %s, and the agent serves no unix sockets: move those clients to one of its other URLs, "+
				"and remove that one from listen-client-urls", m.DataDir, cluster.Quote(url))
		case err != nil: // more than the host comes from a variable
			m.Unseen = true
		default:
			all = append(all, e)
		}
	}
	if !m.Unseen {
		return all, nil
	}
	for _, url := range m.advertised {
		if e, err := listenedOn(url, own); err == nil {
			if !IsOwn(e.At.Addr()) { // something in front of the master has it
				e.At = netip.AddrPortFrom(own, e.At.Port())
			}
			all = append(all, e)
		}
	}
	return all, nil
}

// checkSchemes refuses what would have the agent serve an address with another scheme than it had, or open plain HTTP beside TLS.
func checkSchemes(main cluster.Endpoint, all []cluster.Endpoint) error {
	for _, e := range all {
		if slices.ContainsFunc(all, func(other cluster.Endpoint) bool { return other.At == e.At && other.Scheme != e.Scheme }) {
			return fmt.Errorf("serves both http and https at %s, and the agent serves one scheme at an address: move the clients of one to the other, "+
				"and remove its URL from listen-client-urls and advertise-client-urls", e.At)
		}
	}
	if slices.ContainsFunc(all, func(e cluster.Endpoint) bool { return e.Scheme == main.Scheme && e.Covers(main.At) }) {
		return nil
	}
	for _, e := range all {
		if e.Scheme != main.Scheme && (e.Covers(main.At) || e.Scheme == cluster.HTTPS) {
			e.At = netip.AddrPortFrom(main.At.Addr(), e.At.Port())
			return fmt.Errorf("does not serve %s, which the agents would by what it advertises: set its advertise-client-urls to %s, and restart it", main, e)
		}
	}
	return nil
}

func (m *Member) keepHTTP(own netip.Addr) error {
	var urls []string
	for _, url := range etcd.List(m.flags[etcd.HTTPFlag]) {
		e, err := listenedOn(url, own)
		if err != nil {
			return fmt.Errorf("the member in %s has %s: %w", m.DataDir, etcd.HTTPFlag, err)
		}
		urls = append(urls, e.String())
	}
	if len(urls) > 0 {
		m.Flags = append(m.Flags, cluster.Flag{Name: etcd.HTTPFlag, Value: strings.Join(urls, ",")})
	}
	return nil
}

// MayHaveServed takes in names and addresses that clients may have used, short of those that are other members' own.
func (m *Member) MayHaveServed(hosts ...string) {
	for _, host := range hosts {
		address, err := netip.ParseAddr(host)
		anothers := func(n cluster.Node) bool {
			return n.Name != m.Self.Name && (n.Host == host || string(n.Name) == host || err == nil && n.Address == address && !cluster.IsLocal(address))
		}
		if slices.ContainsFunc(m.Nodes, anothers) {
			continue
		}
		m.AddHosts(host)
		// Where something else listens now that the member has stopped, the member did not.
		free := IsOwn(address) && !InUse(netip.AddrPortFrom(address, m.Self.Real.Client))
		if m.Unseen && free && address != m.Address && !address.IsUnspecified() && !slices.Contains(m.Likely, address) {
			m.Likely = append(m.Likely, address)
		}
	}
}

// UsesTLS reports whether any of the member's ports does.
func (m *Member) UsesTLS() bool {
	return m.Schemes.Client == cluster.HTTPS || m.Schemes.Peer == cluster.HTTPS ||
		slices.ContainsFunc(m.Listen, func(e cluster.Endpoint) bool { return e.Scheme == cluster.HTTPS })
}

// outward returns the host of the first URL that names more than this machine itself, or "".
func outward(urls ...string) string {
	for _, url := range urls {
		switch e, err := parseURL(url); {
		case err != nil || e.host == "localhost" || cluster.IsLocal(e.addr) || e.addr.IsUnspecified():
		case e.host != "":
			return string(e.host)
		default:
			return e.addr.String()
		}
	}
	return ""
}

// CheckPeerURL refuses a sole member that is listed at localhost by accident, as a restore by hand leaves it: the
// agent would take that for the master's address. Given is that of --address, if any.
func (m *Member) CheckPeerURL(given netip.Addr) error {
	listed := m.Self.URL(m.Schemes.Peer, m.Self.Real.Peer)
	if len(m.Nodes) > 1 || outward(listed) != "" {
		return nil
	}
	host := outward(slices.Concat(m.advertised, etcd.List(m.flags["listen-client-urls"]))...)
	var wanted string
	for _, url := range etcd.List(m.flags["initial-advertise-peer-urls"] + "," + m.flags["listen-peer-urls"]) {
		if outward(url) != "" {
			wanted = cmp.Or(wanted, url)
		}
	}
	switch {
	case given.IsValid() && !cluster.IsLocal(given) && (!m.Self.ByName || host != ""):
		host = given.String()
	case host == "" || m.flags != nil && wanted == "": // it is meant to be alone
		return nil
	}
	wanted = cmp.Or(wanted, string(m.Schemes.Peer)+"://"+net.JoinHostPort(host, strconv.Itoa(int(m.Self.Real.Peer))))
	return fmt.Errorf("etcd lists %s at %s, as after a restore by hand, and no other master could reach it there: %s", m.Self.Name, listed, m.PeerURLCure(wanted))
}

// PeerURLCure says how to give the member another peer URL.
func (m *Member) PeerURLCure(peerURL string) string {
	endpoint := mainURL(m.advertised)
	words, tlsFlags := []string{"etcdctl", "--endpoints", endpoint}, [3]string{"--cacert", "--cert", "--key"}
	api, update := "ETCDCTL_API=3 ", []string{"member", "update", m.id.String(), "--peer-urls", peerURL}
	if m.DataVersion.IsV2() {
		api, tlsFlags, update = "", [3]string{"--ca-file", "--cert-file", "--key-file"}, slices.Delete(update, 3, 4)
	}
	var also string
	if f := m.TLS; f != nil && strings.HasPrefix(endpoint, "https:") {
		cert, key := f.ServerCert, f.ServerKey
		kubeadms := filepath.Join(filepath.Dir(cert), "healthcheck-client")
		if _, err := os.Stat(kubeadms + ".key"); err == nil {
			cert, key = kubeadms+".crt", kubeadms+".key"
		}
		words = append(words, tlsFlags[0], cmp.Or(f.ClientCA, f.ServerCert), tlsFlags[1], cert, tlsFlags[2], key)
	} else if strings.HasPrefix(endpoint, "https:") {
		also = fmt.Sprintf(", adding a client's %s", cluster.List(tlsFlags[:]))
	}
	return fmt.Sprintf(`while its etcd is running, run "%s%s"%s`, api, command(append(words, update...)...), also)
}

// command writes words so that a shell reads them back.
func command(words ...string) string {
	for i, word := range words {
		if quoted, err := syntax.Quote(word, syntax.LangPOSIX); err == nil {
			words[i] = quoted
		}
	}
	return strings.Join(words, " ")
}
