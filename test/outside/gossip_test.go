package outside

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

func TestTwoNodesSeeEachOthersState(t *testing.T) {
	ctx, key := bounded(t), bytes.Repeat([]byte{7}, 32)
	start := func(name string) (*gossip.Node, netip.AddrPort) {
		at := netip.AddrPortFrom(loopback(), 7946)
		node, err := gossip.Start(gossip.Config{Name: name, Bind: at, Label: "outside", Keys: [][]byte{key}})
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		node.Publish([]byte("the state of " + name))
		return node, at
	}
	sees := func(node *gossip.Node, name string) {
		t.Helper()
		isIt := func(p gossip.Peer) bool { return p.Name == name && string(p.State) == "the state of "+name }
		for !slices.ContainsFunc(node.Peers(), isIt) {
			select {
			case <-node.Changed():
			case <-ctx.Done():
				t.Fatalf("%s is not among %+v", name, node.Peers())
			}
		}
	}
	a, _ := start("a")
	b, at := start("b")
	a.Seek([]netip.AddrPort{at})
	sees(a, "b")
	sees(b, "a")
}
