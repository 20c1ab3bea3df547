package adopt

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// IsOwn reports whether an address belongs to this master.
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

// listenedOn parses a listen URL. A host name or a variable in it is taken to mean the master's own address.
func listenedOn(url string, own netip.Addr) (cluster.Endpoint, error) {
	e, err := cluster.ParseEndpoint(url)
	if parts := anyHost.FindStringSubmatch(url); err != nil && parts != nil {
		return cluster.ParseEndpoint(parts[1] + "://" + net.JoinHostPort(own.String(), parts[2]))
	}
	return e, err
}

// KeepClients works out the endpoints and names at which the member must stay reachable for its clients. own is the
// agent's address.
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
	// The main endpoint is implied, so it is left out, unless it is on loopback: that must still be served if the
	// master's address changes.
	m.Listen = slices.DeleteFunc(cluster.Distinct(all), func(e cluster.Endpoint) bool {
		return e == main && !cluster.IsLocal(own)
	})
	if m.Unseen {
		m.MayHaveServed(cluster.Localhost.String())
	}
	return m.keepHTTP(own)
}

// clientEndpoints returns the endpoints in the member's flags. If the flags are not fully known, it adds the
// advertised ones, since the member must have listened at least there.
func (m *Member) clientEndpoints(own netip.Addr) (all []cluster.Endpoint, err error) {
	urls := etcd.List(m.flags["listen-client-urls"])
	m.Unseen = m.flags == nil
	m.Localhost = m.flags != nil && len(urls) == 0 // etcd listens on localhost by default.
	for _, url := range urls {
		switch e, err := listenedOn(url, own); {
		case strings.HasPrefix(url, "unix"):
			return nil, fmt.Errorf("the member in %s serves clients at %s, and the agent serves no unix sockets: "+
				"move those clients to one of its other URLs, "+
				"and remove that one from listen-client-urls", m.DataDir, cluster.Quote(url))
		case err != nil: // More than the host comes from a variable.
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
			if !IsOwn(e.At.Addr()) { // The address is that of a proxy or NAT in front of the master.
				e.At = netip.AddrPortFrom(own, e.At.Port())
			}
			all = append(all, e)
		}
	}
	return all, nil
}

// checkSchemes refuses a setup in which the agent would change the scheme of an address, or open plain HTTP beside
// TLS.
func checkSchemes(main cluster.Endpoint, all []cluster.Endpoint) error {
	for _, e := range all {
		if slices.ContainsFunc(all, func(other cluster.Endpoint) bool { return other.At == e.At && other.Scheme != e.Scheme }) {
			return fmt.Errorf("serves both http and https at %s, and the agent serves one scheme at an address: "+
				"move the clients of one to the other, "+
				"and remove its URL from listen-client-urls and advertise-client-urls", e.At)
		}
	}
	if slices.ContainsFunc(all, func(e cluster.Endpoint) bool { return e.Scheme == main.Scheme && e.Covers(main.At) }) {
		return nil
	}
	for _, e := range all {
		if e.Scheme != main.Scheme && (e.Covers(main.At) || e.Scheme == cluster.HTTPS) {
			e.At = netip.AddrPortFrom(main.At.Addr(), e.At.Port())
			return fmt.Errorf("does not serve %s, which the agents would serve because of what it advertises: "+
				"set its advertise-client-urls to %s, and restart it", main, e)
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

// MayHaveServed adds names and addresses that clients may have used, except those of other members.
func (m *Member) MayHaveServed(hosts ...string) {
	for _, host := range hosts {
		address, err := netip.ParseAddr(host)
		ofAnother := func(n cluster.Node) bool {
			sameAddress := err == nil && n.Address == address && !cluster.IsLocal(address)
			return n.Name != m.Self.Name && (n.Host == host || string(n.Name) == host || sameAddress)
		}
		if slices.ContainsFunc(m.Nodes, ofAnother) {
			continue
		}
		m.AddHosts(host)
		// The member has stopped, so if something listens at this address, it was never the member's.
		free := IsOwn(address) && !InUse(netip.AddrPortFrom(address, m.Self.Real.Client))
		if m.Unseen && free && address != m.Address && !address.IsUnspecified() && !slices.Contains(m.Likely, address) {
			m.Likely = append(m.Likely, address)
		}
	}
}

// UsesTLS reports whether any of the member's ports uses TLS.
func (m *Member) UsesTLS() bool {
	return m.Schemes.Client == cluster.HTTPS || m.Schemes.Peer == cluster.HTTPS ||
		slices.ContainsFunc(m.Listen, func(e cluster.Endpoint) bool { return e.Scheme == cluster.HTTPS })
}
