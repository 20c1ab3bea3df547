package host

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// This file says how clients get from the real client port, which the supervisor holds, to etcd. That listens on the
// standby port while it is on those, and otherwise on loopback ports that no client knows.

// protocol is what is spoken at an endpoint. The client port cannot turn one into another.
type protocol struct {
	scheme   cluster.Scheme
	httpOnly bool
}

// serving says how a cluster serves its clients.
type serving struct {
	scheme cluster.Scheme
	// onlyTLS turns each URL with plain HTTP into one with TLS, and both serves TLS there too.
	onlyTLS, both bool
}

func (a *agent) protocolAt(e cluster.Endpoint, s serving) protocol {
	p := protocol{e.Scheme, slices.Contains(a.httpOnly, e)}
	if s.onlyTLS {
		p.scheme = cluster.HTTPS
	}
	return p
}

// protocolsAt returns two protocols where TLS is served beside plain HTTP, and otherwise one.
func (a *agent) protocolsAt(e cluster.Endpoint, s serving) []protocol {
	p := a.protocolAt(e, s)
	if s.both && p.scheme == cluster.HTTP {
		return []protocol{p, {cluster.HTTPS, p.httpOnly}}
	}
	return []protocol{p}
}

// routes lead from everywhere that clients dial to where etcd serves that protocol.
func (a *agent) routes(s serving, to map[protocol]netip.AddrPort) (routes []forward.Route) {
	route := func(e cluster.Endpoint, optional bool) {
		spoken := a.protocolsAt(e, s)
		r := forward.Route{From: e.At, To: to[spoken[0]], Shared: spoken[0] == protocol{scheme: s.scheme}, Optional: optional}
		if len(spoken) > 1 {
			r.TLSTo = to[spoken[1]]
		}
		routes = append(routes, r)
	}
	for _, e := range a.allEndpoints(s.scheme) {
		route(e, false)
	}
	for _, from := range a.likely {
		route(cluster.Endpoint{Scheme: s.scheme, At: from}, true)
	}
	return routes
}

// listening is where an etcd that is about to start will take its clients.
type listening struct {
	routes     []forward.Route
	grpc, http api
	// reserved are the sockets that keep its loopback ports for it.
	reserved []int
}

// advertise sets the client URL that a member tells the others. It removes [etcd.HTTPFlag], which the caller replaces with
// c.ListenHTTP.
func (a *agent) advertise(c *etcd.Config, s serving, standby bool) {
	port := a.self.Ports(standby).Client
	c.ClientURL = a.self.URL(s.scheme, port)
	if in := a.inherited; !standby && len(in.Advertised) > 0 && in.Ports.Client == port {
		c.ClientURL = strings.Join(in.Advertised, ",")
	}
	if s.onlyTLS {
		c.ClientURL = strings.ReplaceAll(c.ClientURL, "http://", "https://")
	}
	c.Flags = slices.DeleteFunc(c.Flags, func(f etcd.Flag) bool { return f.Name == etcd.HTTPFlag })
}

// listen sets the client URLs, and the flags that have to do with them, of an etcd that is about to start.
// Release the result, also after an error.
func (a *agent) listen(c *etcd.Config, s serving, standby bool) (l listening, err error) {
	self, scheme, main := a.self, s.scheme, protocol{scheme: s.scheme}
	port := self.Ports(standby).Client
	a.advertise(c, s, standby)
	to := map[protocol]netip.AddrPort{}
	if standby {
		c.Flags, c.ListenClients, to[main] = etcd.WithoutPorts(c.Flags), etcd.URLs(scheme, self.At(port)), self.At(port)
	}
	var all []protocol
	for _, e := range a.allEndpoints(scheme) {
		all = append(all, a.protocolsAt(e, s)...)
	}
	for _, spoken := range all {
		served := protocol{spoken.scheme, spoken.httpOnly && !standby} // on the standby ports, gRPC and HTTP are served together
		if !to[served].IsValid() {
			if to[served], err = l.reserve(); err != nil {
				return l, fmt.Errorf("find a loopback port for etcd: %w", err)
			}
			urls := &c.ListenClients
			if served.httpOnly {
				urls = &c.ListenHTTP
			}
			*urls = append(*urls, etcd.URLs(served.scheme, to[served])...)
		}
		to[spoken] = to[served]
	}
	l.routes, l.grpc = a.routes(s, to), api{self.DirectURL(scheme, port), to[main]}
	l.http = l.grpc
	if len(a.httpOnly) > 0 && !standby {
		apart := a.httpOnly[0]
		spoken := a.protocolAt(apart, s)
		l.http.At, apart.Scheme = to[spoken], spoken.scheme
		if apart.At.Addr().IsUnspecified() {
			apart.At = self.At(apart.At.Port())
		}
		l.http.URL = apart.String()
	}
	return l, nil
}

// reserve binds a free loopback port without listening on it. The kernel then does not hand it out as an ephemeral port,
// but etcd can still bind it by its number.
func (l *listening) reserve() (netip.AddrPort, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return netip.AddrPort{}, err
	}
	l.reserved = append(l.reserved, socket)
	if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return netip.AddrPort{}, err
	}
	if err := unix.Bind(socket, &unix.SockaddrInet4{Addr: cluster.Localhost.As4()}); err != nil {
		return netip.AddrPort{}, err
	}
	bound, err := unix.Getsockname(socket)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(cluster.Localhost, uint16(bound.(*unix.SockaddrInet4).Port)), nil
}

func (l *listening) release() {
	for _, socket := range l.reserved {
		_ = unix.Close(socket)
	}
}

// notForwarded returns the endpoints whose protocol the other masters' client ports do not speak.
func (a *agent) notForwarded(s serving) []cluster.Endpoint {
	return slices.DeleteFunc(a.clientEndpoints(s.scheme), func(e cluster.Endpoint) bool { return a.protocolAt(e, s).scheme == s.scheme })
}

// checkLikely warns of each address in a.likely that another process listens on.
func (a *agent) checkLikely() {
	for _, at := range a.likely {
		if err := a.tryListening(at); err != nil {
			a.warn(cluster.CodeListenFailed, fmt.Errorf("its etcd may have served clients at %s before it was adopted, and does not now: %w",
				at, disk.Cause(err)))
		}
	}
}

// tryListening returns nil if an address is free, or is held by this master's client port.
func (a *agent) tryListening(at netip.AddrPort) error {
	l, err := net.Listen("tcp", at.String())
	if err == nil {
		return l.Close()
	}
	if slices.Contains(a.supervisor.State().Listening, at) {
		return nil
	}
	if l, err = net.Listen("tcp", at.String()); err == nil { // the port has let go of it meanwhile
		return l.Close()
	}
	return err
}
