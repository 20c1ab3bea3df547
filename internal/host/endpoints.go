package host

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// This file says where clients are served: on the real ports by etcd, and while a generation is on the standby ports, by the forwarder.

// setUpEndpoints settles them for this run.
func (a *agent) setUpEndpoints() (err error) {
	self, in := a.self, a.inherited
	given, _ := a.config.listenURLs() // Check has seen them
	if a.httpOnly, err = etcd.HTTPEndpoints(a.flags); err != nil {
		return err
	}
	// etcd would not start on an address that the master lacks, and its other clients must not suffer for that.
	var lacking []string
	a.extra = slices.DeleteFunc(slices.Concat(given, in.Listen), func(e cluster.Endpoint) bool {
		if adopt.IsOwn(e.At.Addr()) {
			return false
		}
		lacking = append(lacking, e.String())
		return true
	})
	if len(lacking) > 0 {
		a.warn(cluster.CodeListenAddressMissing, fmt.Errorf("no clients are served at %s, since this master lacks the address: "+
			"restart the agent once it has it", cluster.List(lacking)))
	}
	if err := a.checkEndpoints(); err != nil {
		return err
	}
	if len(given) > 0 {
		return nil
	}
	served := a.clientAddresses()
	for _, address := range in.Likely {
		if at := netip.AddrPortFrom(address, self.Real.Client); !a.serves(at) {
			a.likely, served = append(a.likely, at), append(served, at)
		}
	}
	if !in.Unseen {
		return nil
	}
	a.warn(cluster.CodeListenURLsUnknown, fmt.Errorf("its etcd was adopted with nothing to show where it listened, "+
		"and is served at %s: give the agent --listen-client-url "+
		"for every URL in the old listen-client-urls, and --cert-name for every other name in the old certificate",
		strings.Trim(fmt.Sprint(served), "[]")))
	return nil
}

func (a *agent) checkEndpoints() error {
	self, scheme := a.self, a.self.Schemes.Client
	if r := a.saved.Record; r.Formed() || a.adopted != nil && self.Adopted != nil {
		scheme = plan.Schemes(&cluster.View{Self: self, Local: a.saved}).Client
	}
	others := []uint16{self.Real.Peer, self.Standby.Client, self.Standby.Peer, self.Gossip, a.config.HTTPPort}
	for _, e := range slices.Concat(a.extra, a.httpOnly) {
		switch main := self.At(self.Real.Client); {
		case e.Scheme == cluster.HTTPS && a.certs == nil:
			return fmt.Errorf("%s cannot be served without certificates: give --pki-dir in place of --insecure", e)
		case slices.ContainsFunc(others, func(port uint16) bool { return e.Covers(self.At(port)) }):
			return fmt.Errorf("clients cannot be served at %s, since port %d has another use: change the URL, or the --*-port flag", e, e.At.Port())
		case e.Covers(main) && (e.Scheme != scheme || slices.Contains(a.httpOnly, e)):
			return fmt.Errorf("%s would take the place of %s://%s, where the agents dial etcd: give it another port", e, scheme, main)
		}
	}
	return nil
}

// clientEndpoints are all that the real client port stands for, in a cluster with a scheme.
func (a *agent) clientEndpoints(scheme cluster.Scheme) []cluster.Endpoint {
	self := a.self
	at := func(address netip.Addr) cluster.Endpoint {
		return cluster.Endpoint{Scheme: scheme, At: netip.AddrPortFrom(address, self.Real.Client)}
	}
	all := append([]cluster.Endpoint{at(self.Address)}, a.extra...)
	if a.config.ListenLocalhost {
		all = append(all, at(cluster.Localhost))
		if self.Address.Is6() {
			all = append(all, at(netip.IPv6Loopback()))
		}
	}
	return slices.DeleteFunc(cluster.Distinct(all), func(e cluster.Endpoint) bool {
		return slices.ContainsFunc(a.httpOnly, func(apart cluster.Endpoint) bool { return apart.Covers(e.At) })
	})
}

// serves reports whether etcd takes clients at an address, once it is on the real ports.
func (a *agent) serves(at netip.AddrPort) bool {
	return slices.ContainsFunc(slices.Concat(a.clientEndpoints(""), a.httpOnly), func(e cluster.Endpoint) bool { return e.Covers(at) })
}

// clientAddresses are where clients find the real client port.
func (a *agent) clientAddresses() (all []netip.AddrPort) {
	for _, e := range slices.Concat(a.clientEndpoints(""), a.httpOnly) {
		all = append(all, e.At)
	}
	return all
}

func urls(endpoints ...cluster.Endpoint) (all []string) {
	for _, e := range endpoints {
		all = append(all, e.String())
	}
	return all
}

// listen sets the client URLs and the flags of an etcd that is about to start, and returns where the agent finds its HTTP API.
func (a *agent) listen(c *etcd.Config, scheme cluster.Scheme, standby bool) (httpURL string, err error) {
	self := a.self
	port := self.Ports(standby).Client
	c.ClientURL, httpURL = self.URL(scheme, port), self.DirectURL(scheme, port)
	if standby {
		c.Flags, c.ListenClients = etcd.WithoutPorts(a.flags), []string{httpURL}
		// The forwarder cannot turn one scheme into the other. No client knows this port, so none writes before the commit.
		for _, e := range slices.Concat(a.extra, a.httpOnly) {
			if e.Scheme != scheme {
				a.otherScheme, err = freePort()
				c.ListenClients = append(c.ListenClients, etcd.URLs(e.Scheme, a.otherScheme)...)
				break
			}
		}
		return httpURL, err
	}
	c.Flags = slices.DeleteFunc(slices.Clone(a.flags), func(f etcd.Flag) bool { return f.Name == etcd.HTTPFlag })
	c.ListenClients, c.ListenHTTP = urls(a.clientEndpoints(scheme)...), urls(a.httpOnly...)
	if in := a.inherited; len(in.Advertised) > 0 && in.Ports.Client == port {
		c.ClientURL = strings.Join(in.Advertised, ",")
	}
	if len(a.httpOnly) == 0 {
		return httpURL, nil
	}
	apart := a.httpOnly[0]
	if apart.At.Addr().IsUnspecified() {
		apart.At = self.At(apart.At.Port())
	}
	return apart.String(), nil
}

// standbyRoutes lead from everywhere that clients dial to the generation on the standby ports, which serves gRPC and HTTP together.
func (a *agent) standbyRoutes(scheme cluster.Scheme) (routes []forward.Route) {
	self := a.self
	for _, e := range slices.Concat(a.clientEndpoints(scheme), a.httpOnly) {
		route := forward.Route{From: e.At, To: self.At(self.Standby.Client)}
		if e.Scheme != scheme {
			route.To = a.otherScheme
		}
		routes = append(routes, route)
	}
	return routes
}

// serveLikely has the agent itself listen where clients may or may not be. If etcd did, an address that is taken would
// keep it from starting.
func (a *agent) serveLikely() (forwarders []*forward.Forwarder) {
	for _, from := range a.likely {
		f, err := forward.Listen(forward.Route{From: from, To: a.self.At(a.self.Real.Client)})
		if err != nil {
			a.warn(cluster.CodeListenFailed, fmt.Errorf("its etcd may have served clients at %s before it was adopted, and does not now: %w",
				from, disk.Cause(err)))
			continue
		}
		forwarders = append(forwarders, f)
	}
	return forwarders
}

func freePort() (netip.AddrPort, error) {
	l, err := net.Listen("tcp", netip.AddrPortFrom(cluster.Localhost, 0).String())
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(cluster.Localhost, l.Addr().(*net.TCPAddr).AddrPort().Port()), l.Close()
}
