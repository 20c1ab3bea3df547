package host

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
)

// This file says at which addresses clients are served.

// setUpEndpoints decides where clients are served during this run, and warns of addresses that it has to leave out.
func (a *agent) setUpEndpoints() (err error) {
	self, in := a.self, a.inherited
	given, _ := a.config.listenURLs() // Config.Check has validated them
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
	if a.found.Formed() || a.adopted != nil && self.Adopted != nil {
		scheme = plan.Schemes(&cluster.View{Self: self, Local: cluster.Local{Record: a.found}}).Client
	}
	s := serving{scheme: scheme, onlyTLS: a.found != nil && a.found.TLS == cluster.OnlyTLS}
	a.self.NotForwarded = a.notForwarded(s)
	others := []uint16{self.Real.Peer, self.Standby.Client, self.Standby.Peer, self.Gossip, a.config.HTTPPort}
	for _, e := range slices.Concat(a.extra, a.httpOnly) {
		switch main := self.At(self.Real.Client); {
		case e.Scheme == cluster.HTTPS && a.certs == nil:
			return fmt.Errorf("%s cannot be served without certificates: give --pki-dir in place of --insecure", e)
		case slices.ContainsFunc(others, func(port uint16) bool { return e.Covers(self.At(port)) }):
			return fmt.Errorf("clients cannot be served at %s, since port %d has another use: change the URL, or the --*-port flag", e, e.At.Port())
		case e.Covers(main) && (a.protocolAt(e, s).scheme != scheme || slices.Contains(a.httpOnly, e)):
			return fmt.Errorf("%s would take the place of %s://%s, where the agents dial etcd: give it another port", e, scheme, main)
		}
	}
	return nil
}

// clientEndpoints returns every endpoint at which the client port serves gRPC, in a cluster with the given scheme.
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

// allEndpoints adds those that serve only etcd's HTTP API to clientEndpoints.
func (a *agent) allEndpoints(scheme cluster.Scheme) []cluster.Endpoint {
	return slices.Concat(a.clientEndpoints(scheme), a.httpOnly)
}

// serves reports whether clients are served at an address.
func (a *agent) serves(at netip.AddrPort) bool {
	return slices.ContainsFunc(a.allEndpoints(""), func(e cluster.Endpoint) bool { return e.Covers(at) })
}

// clientAddresses are where clients find the real client port.
func (a *agent) clientAddresses() (all []netip.AddrPort) {
	for _, e := range a.allEndpoints("") {
		all = append(all, e.At)
	}
	return all
}
