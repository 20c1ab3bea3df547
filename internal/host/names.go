package host

import (
	"context"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

func table(members []cluster.Node) dns.Table {
	t := dns.Table{}
	for _, m := range members {
		if m.Host != "" && m.Address.IsValid() {
			t[dns.Host(m.Host)] = m.Address
		}
	}
	return t
}

func (a *agent) syncHostsFile(ctx context.Context, members []cluster.Node) (dns.Result, error) {
	t := a.withNeighbours(table(members), a.agentsInReach())
	if a.adopted != nil && a.adopted.Manager {
		return a.hosts.Inherit(ctx, t)
	}
	return a.hosts.Sync(ctx, t)
}

func (a *agent) synced(result dns.Result, err error) node.Synced {
	if err != nil {
		a.monitor.DNSFailed()
		return node.Synced{Failed: true, Problems: []string{err.Error()}}
	}
	return node.Synced{Changed: result.Changed, Problems: result.Conflicts}
}
