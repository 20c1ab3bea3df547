package gossip

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

const rejoinEvery = time.Second

// Seek sets where peers are expected. Any that is missing is tried every second, because memberlist
// by itself never rejoins the two sides after a partition has ended.
func (n *Node) Seek(addrs []netip.AddrPort) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(addrs, n.wanted) {
		n.wanted = slices.Clone(addrs)
		signal(n.rejoinNow)
	}
}

func (n *Node) missing() []netip.AddrPort {
	peers := n.Peers()
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.wanted), func(addr netip.AddrPort) bool {
		return addr == n.bind || slices.ContainsFunc(peers, func(p Peer) bool { return p.Addr == addr })
	})
}

func (n *Node) rejoin() {
	var trying, refused sync.Map // by address; one that hangs must not hold up the others
	for pause := rejoinEvery; ; {
		select {
		case <-n.ctx.Done():
			return
		case <-n.rejoinNow:
		case <-time.After(pause):
		}
		pause = repeatEvery
		for _, addr := range n.missing() {
			pause = rejoinEvery
			if _, busy := trying.LoadOrStore(addr, true); busy {
				continue
			}
			n.workers.Go(func() {
				defer trying.Delete(addr)
				_, err := n.list.Join([]string{addr.String()})
				why := refusal(err)
				before, _ := refused.Swap(addr, why)
				if why != "" && before != why {
					n.log.Warn("cannot gossip with "+addr.String()+": "+why, "peer", addr)
				}
			})
		}
	}
}

// refusal explains a peer that answers but will not talk. Memberlist gives only text to go by.
func refusal(err error) string {
	switch {
	case err == nil, strings.Contains(err.Error(), "dial tcp"), strings.Contains(err.Error(), "timeout"):
		return ""
	case strings.Contains(err.Error(), "crypt"):
		return "it has another gossip key, or none: give every master the same CAs"
	default:
		return "it hung up, as one of another cluster does: " +
			"check that both have the same store, and that no two clusters share a gossip port"
	}
}
