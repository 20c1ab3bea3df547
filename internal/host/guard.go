package host

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/host/firewall"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// A firewall that was made for etcd's own two ports leaves the standby ports open. With --guard-standby-ports, the agent
// shuts them to all but the masters.

// masters returns the addresses of the members and of the agents in reach. EC2 knows sooner than the record that a
// master has gone, and that its address may be given to another machine.
func (a *agent) masters() []netip.Addr {
	members := addresses{}
	if r := a.recorded.Load(); r != nil {
		for name, n := range r.Nodes {
			members[name] = n.Address
		}
	}
	maps.Copy(members, a.neighbours.addresses())
	all := slices.Collect(maps.Values(members))
	for _, peer := range a.agentsInReach() {
		all = append(all, peer.Addr.Addr())
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

func (a *agent) openStandbyPortsTo(masters []netip.Addr) error {
	standby := a.self.Standby
	rules := firewall.Rules{
		Table:   fmt.Sprintf("etcd-pilot-%s-%s", a.hosts.Owner, a.self.Name),
		Address: a.self.Address, Ports: []uint16{standby.Client, standby.Peer}, Allowed: masters,
	}
	if err := rules.Apply(); err != nil {
		return fmt.Errorf("ports %d and %d cannot be shut to all but the masters, which takes nftables and CAP_NET_ADMIN: %w",
			standby.Client, standby.Peer, err)
	}
	return nil
}

// guardStandbyPorts writes the rules before etcd starts. A failure is fatal only without TLS: with it, the ports still ask
// for a certificate.
func (a *agent) guardStandbyPorts() error {
	if !a.config.GuardStandbyPorts {
		return nil
	}
	err := a.openStandbyPortsTo(a.masters())
	if err != nil && a.certs == nil {
		return fmt.Errorf("%w; on plain HTTP nothing else guards them: shut them in your firewall, and turn --guard-standby-ports off", err)
	}
	return nil
}

// keepGuard updates the rules as masters come and go, until ctx ends. It also rewrites them every 10 s, since other
// programs may flush them.
func (a *agent) keepGuard(ctx context.Context) {
	if !a.config.GuardStandbyPorts {
		return
	}
	var allowed []netip.Addr
	var written time.Time
	for said := ""; pause.For(ctx, 250*time.Millisecond); {
		masters := a.masters()
		if slices.Equal(masters, allowed) && time.Since(written) < 10*time.Second {
			continue
		}
		allowed, written = masters, time.Now()
		failure := problem(a.openStandbyPortsTo(masters))
		if failure != said {
			said = failure
			a.workers.post(node.Warning{Code: cluster.CodeStandbyPortsOpen, Text: failure})
		}
	}
}
