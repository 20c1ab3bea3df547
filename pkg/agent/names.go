package agent

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

func table(nodes ...cluster.Node) dns.Table {
	t := dns.Table{}
	for _, node := range nodes {
		if node.Host != "" && node.Address.IsValid() {
			t[dns.Host(node.Host)] = node.Address
		}
	}
	return t
}

func (a *agent) hostTable() dns.Table { return table(plan.Nodes(a.view)...) }

func (a *agent) syncHostsFile(ctx context.Context, names dns.Table) (dns.Result, error) {
	if a.adopted != nil && a.adopted.Manager {
		return a.hosts.Inherit(ctx, names)
	}
	return a.hosts.Sync(ctx, names)
}

// publishNames checks both places regularly, since others write to them too.
func (a *agent) publishNames() {
	names := a.hostTable()
	if a.config.DNSSuffix == "" || len(names) == 0 {
		return
	}
	if !maps.Equal(names, a.inHosts) {
		for host, address := range names {
			a.hostsGained = a.hostsGained || a.inHosts[host] != address
		}
		a.inHosts, a.syncHosts.began = names, time.Time{}
	}
	a.every(&a.syncHosts, calmPeriod, func() work {
		gained := a.hostsGained
		a.hostsGained = false
		return func(ctx context.Context) func() {
			began := time.Now()
			result, err := a.syncHostsFile(ctx, names)
			return func() {
				if gained && result.Changed {
					a.hostsChanged = began
				}
				a.hostsGained = a.hostsGained || gained && err != nil
				problems := a.synced("the hosts file", result, err)
				if a.note("hosts", nil); len(problems) > 0 {
					a.note("hosts", errors.New(strings.Join(problems, "; ")))
				}
			}
		}
	})
	if a.zone == nil || !plan.Leading(a.view) {
		a.inZone = nil
		return
	}
	if !maps.Equal(names, a.inZone) {
		a.inZone, a.syncZone.began = names, time.Time{}
	}
	period, departed := time.Minute, table(a.view.Local.Record.Departed...)
	if len(a.view.Work.DNSProblems) > 0 {
		period = 10 * time.Second
	}
	a.every(&a.syncZone, period, func() work {
		return func(ctx context.Context) func() {
			result, err := a.zone.Sync(ctx, names, departed)
			return func() { a.view.Work.DNSProblems = a.synced("Route53", result, err) }
		}
	})
}

func (a *agent) synced(where string, result dns.Result, err error) (problems []string) {
	if err != nil {
		a.monitor.DNSFailed()
		return []string{err.Error()}
	}
	if result.Changed {
		a.log.Info("updated the members' names in " + where)
	}
	return result.Conflicts
}
