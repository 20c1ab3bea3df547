package control

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const nodesPrefix = "pilot/nodes/"

// Register stores an agent's gossip address, and returns the addresses of all agents. The address is in
// the key, so that one listing is enough, and a new agent with a member's name overwrites nothing.
func Register(ctx context.Context, s store.Store, node cluster.Node) (peers []cluster.Node, err error) {
	own := store.Key(fmt.Sprintf("%s%s@%s", nodesPrefix, node.Name, node.At(node.Gossip)))
	objects, err := s.List(ctx, nodesPrefix, "", "")
	if err == nil && !slices.ContainsFunc(objects, func(o store.Object) bool { return o.Key == own }) {
		// Of two agents that start at once, at least one sees the other in its second listing.
		if err = s.Put(ctx, own, fmt.Appendf(nil, `{"format":%d}`, cluster.Format)); err == nil {
			objects, err = s.List(ctx, nodesPrefix, "", "")
		}
	}
	for _, o := range objects {
		named, where, _ := strings.Cut(strings.TrimPrefix(string(o.Key), nodesPrefix), "@")
		name, nameErr := cluster.ParseName(named)
		if addr, err := netip.ParseAddrPort(where); err == nil && nameErr == nil {
			peers = append(peers, cluster.Node{Name: name, Address: addr.Addr(), Gossip: addr.Port()})
		}
	}
	return peers, err
}

// Unregister removes the entries of all agents whose address is not in wanted.
func Unregister(ctx context.Context, s store.Store, wanted []netip.AddrPort) error {
	objects, err := s.List(ctx, nodesPrefix, "", "")
	var keys []store.Key
	for _, o := range objects {
		_, where, _ := strings.Cut(string(o.Key), "@")
		if addr, err := netip.ParseAddrPort(where); err == nil && !slices.Contains(wanted, addr) {
			keys = append(keys, o.Key)
		}
	}
	return errors.Join(err, s.Delete(ctx, keys...))
}
