package host

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
	"github.com/etcd-pilot/etcd-pilot/internal/volume"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

// Gossip finds only the masters that run an agent. With --volume-tag, EC2 finds the rest: a member is wherever its
// volume is attached.

const (
	// askEC2Every applies while some member has no agent in reach, and askEC2IdleEvery otherwise.
	askEC2Every     = 5 * time.Second
	askEC2IdleEvery = time.Minute
)

// addresses has the zero address for a member whose volume is not attached.
type addresses map[cluster.Name]netip.Addr

// neighbours has the members' addresses, as EC2 last gave them.
type neighbours struct {
	// instance is nil until the instance metadata has answered. One goroutine at a time uses it.
	instance *volume.Instance
	found    atomic.Pointer[addresses]
}

func (n *neighbours) addresses() addresses { return *cmp.Or(n.found.Load(), &addresses{}) }

func (c Config) volumes() volume.Selector {
	return volume.Selector{Tags: c.VolumeTags, NameTag: c.VolumeNameTag, NamePrefix: c.VolumeNamePrefix}
}

func (c Config) checkVolumes() error {
	if len(c.VolumeTags) == 0 && c.VolumeNameTag == "" && c.VolumeNamePrefix == "" {
		return nil
	}
	return c.volumes().Check()
}

// findNeighbours asks EC2 where the members are. It runs before adoption, which needs their names to resolve. A failure of
// EC2 is fatal only if the member has to take its own name from its volume.
func (a *agent) findNeighbours(ctx context.Context, local cluster.Local) error {
	c := &a.config
	if len(c.VolumeTags) == 0 {
		return nil
	}
	if err := volume.Root("").CheckMounted(a.state.dir); err != nil {
		return fmt.Errorf(`%w: enable etcd-pilot-volume@, or run "etcd-pilot mount-volume" with the same flags`, err)
	}
	askCtx, cancel := context.WithTimeout(ctx, askEC2Every)
	defer cancel()
	volumes, err := a.askEC2(askCtx)
	if c.Name == "" && local.Name == "" {
		own, ownErr := volume.Own(volumes)
		if err := cmp.Or(err, ownErr); err != nil {
			return fmt.Errorf("cannot take the member's name from its volume: %w", err)
		}
		c.Name = string(own.Member)
	}
	if err == nil && c.DNSSuffix != "" && !local.Record.Formed() {
		_, _ = a.hosts.Sync(ctx, a.withNeighbours(dns.Table{}, nil)) // the regular sync reports a failure
	}
	return nil
}

func (a *agent) askEC2(ctx context.Context) (volumes []volume.Volume, err error) {
	n := &a.neighbours
	if n.instance == nil {
		if n.instance, err = volume.ThisInstance(ctx); err != nil {
			return nil, err
		}
	}
	if volumes, err = n.instance.List(ctx, a.config.volumes()); err != nil {
		return nil, err
	}
	found, twins := addresses{}, map[cluster.Name]bool{}
	for _, v := range volumes {
		twins[v.Member] = twins[v.Member] || found[v.Member].IsValid() && v.Address.IsValid()
		found[v.Member] = cmp.Or(v.Address, found[v.Member])
	}
	// With a copy of a volume attached too, EC2 cannot tell where the member is.
	maps.DeleteFunc(found, func(name cluster.Name, _ netip.Addr) bool { return twins[name] })
	n.found.Store(&found)
	return volumes, nil
}

// watchNeighbours runs until ctx ends.
func (a *agent) watchNeighbours(ctx context.Context) {
	if len(a.config.VolumeTags) == 0 {
		return
	}
	asked, said := time.Now(), ""
	for pause.For(ctx, askEC2Every) {
		if a.reachesAllNeighbours() && time.Since(asked) < askEC2IdleEvery {
			continue
		}
		asked = time.Now()
		_, err := a.askEC2(ctx)
		if problem(err) != said && err != nil && ctx.Err() == nil {
			a.log.Warn("cannot follow members that move without an agent: " + err.Error())
		}
		said = problem(err)
	}
}

func (a *agent) reachesAllNeighbours() bool {
	found, agents := a.neighbours.addresses(), a.agentsInReach()
	for name, address := range found {
		if !isAmong(agents, name, address) {
			return false
		}
	}
	return len(found) > 0
}

// agentsInReach includes this one.
func (a *agent) agentsInReach() []gossip.Peer {
	return append(a.gossip.Peers(), gossip.Peer{Name: string(a.self.Name), Addr: a.self.At(a.self.Gossip)})
}

func isAmong(agents []gossip.Peer, name cluster.Name, address netip.Addr) bool {
	return slices.ContainsFunc(agents, func(p gossip.Peer) bool { return p.Name == string(name) && p.Addr.Addr() == address })
}

// withNeighbours puts EC2's addresses in a table, except where one of the agents is at the address that the table has.
func (a *agent) withNeighbours(t dns.Table, agents []gossip.Peer) dns.Table {
	for name, address := range a.neighbours.addresses() {
		host, err := a.config.host(string(name))
		if err == nil && address.IsValid() && !isAmong(agents, name, t[host]) {
			t[host] = address
		}
	}
	return t
}
