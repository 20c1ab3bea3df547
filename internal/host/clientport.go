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

func (a *agent) protocolAt(e cluster.Endpoint) protocol {
	return protocol{e.Scheme, slices.Contains(a.httpOnly, e)}
}

// routes lead from everywhere that clients dial to where etcd serves that protocol.
func (a *agent) routes(scheme cluster.Scheme, to map[protocol]netip.AddrPort) (routes []forward.Route) {
	main := protocol{scheme: scheme}
	for _, e := range slices.Concat(a.clientEndpoints(scheme), a.httpOnly) {
		routes = append(routes, forward.Route{From: e.At, To: to[a.protocolAt(e)], Shared: a.protocolAt(e) == main})
	}
	for _, from := range a.likely {
		routes = append(routes, forward.Route{From: from, To: to[main], Shared: true, Optional: true})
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

// advertise sets the client URL that a member tells the others, and takes out the flag that the caller sets itself.
func (a *agent) advertise(c *etcd.Config, scheme cluster.Scheme, standby bool) {
	port := a.self.Ports(standby).Client
	c.ClientURL = a.self.URL(scheme, port)
	if in := a.inherited; !standby && len(in.Advertised) > 0 && in.Ports.Client == port {
		c.ClientURL = strings.Join(in.Advertised, ",")
	}
	c.Flags = slices.DeleteFunc(c.Flags, func(f etcd.Flag) bool { return f.Name == etcd.HTTPFlag })
}

// listen sets the client URLs, and the flags that have to do with them, of an etcd that is about to start.
// Release the result, also after an error.
func (a *agent) listen(c *etcd.Config, scheme cluster.Scheme, standby bool) (l listening, err error) {
	self, main := a.self, protocol{scheme: scheme}
	port := self.Ports(standby).Client
	a.advertise(c, scheme, standby)
	to := map[protocol]netip.AddrPort{}
	if standby {
		c.Flags, c.ListenClients, to[main] = etcd.WithoutPorts(c.Flags), etcd.URLs(scheme, self.At(port)), self.At(port)
	}
	for _, e := range slices.Concat(a.clientEndpoints(scheme), a.httpOnly) {
		spoken := a.protocolAt(e)
		served := protocol{spoken.scheme, spoken.httpOnly && !standby} // on the standby ports, gRPC and HTTP are served together
		if !to[served].IsValid() {
			if to[served], err = l.reserve(); err != nil {
				return l, fmt.Errorf("find a loopback port for etcd: %w", err)
			}
			urls := &c.ListenClients
			if served.httpOnly {
				urls = &c.ListenHTTP
			}
			*urls = append(*urls, etcd.URLs(e.Scheme, to[served])...)
		}
		to[spoken] = to[served]
	}
	l.routes, l.grpc = a.routes(scheme, to), api{self.DirectURL(scheme, port), to[main]}
	l.http = l.grpc
	if len(a.httpOnly) > 0 && !standby {
		apart := a.httpOnly[0]
		l.http.At = to[a.protocolAt(apart)]
		if apart.At.Addr().IsUnspecified() {
			apart.At = self.At(apart.At.Port())
		}
		l.http.URL = apart.String()
	}
	return l, nil
}

// reserve binds a free loopback port without listening on it. The kernel then gives it to nobody else who asks for any
// port, whereas etcd, which asks for this one, can have it.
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
func (a *agent) notForwarded(scheme cluster.Scheme) []cluster.Endpoint {
	return slices.DeleteFunc(a.clientEndpoints(scheme), func(e cluster.Endpoint) bool { return e.Scheme == scheme })
}

// checkLikely warns of an address where clients may or may not be, and which something else has.
func (a *agent) checkLikely() {
	for _, at := range a.likely {
		if err := a.tryListening(at); err != nil {
			a.warn(cluster.CodeListenFailed, fmt.Errorf("its etcd may have served clients at %s before it was adopted, and does not now: %w",
				at, disk.Cause(err)))
		}
	}
}

// tryListening finds out whether an address is free, or the client port's own.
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
