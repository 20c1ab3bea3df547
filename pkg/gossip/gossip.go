// Package gossip tells an agent which of its peers are alive, and the latest state of each.
//
// Liveness comes from memberlist. State goes directly from its owner to each peer over memberlist's
// streams, because a cluster whose writes are frozen cannot wait for it to spread from peer to peer.
// Nothing here is safe to act on alone: the election that uses it is fenced by the store.
package gossip

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	// repeatEvery is how often an unchanged state is sent again, and staleAfter how long a state stays valid.
	// Memberlist counts a peer as alive while any other node reaches it, so its state has to expire separately.
	repeatEvery = 5 * time.Second
	staleAfter  = 3*repeatEvery + time.Second
	resendAfter = 200 * time.Millisecond
	leaveWithin = 500 * time.Millisecond
)

// Config says who a node is and where it listens.
type Config struct {
	Name string
	// Bind is used for TCP and UDP.
	Bind netip.AddrPort
	// Label keeps clusters apart: nodes with different labels ignore each other.
	Label string
	// Keys encrypt all traffic. The first encrypts, and each can decrypt. Without keys, traffic is not encrypted.
	Keys   [][]byte
	Logger *slog.Logger
}

// Peer is another live node. Two may have one name.
type Peer struct {
	Name  string
	Addr  netip.AddrPort
	State []byte
}

// Node is this process's member of the gossip group. It is safe for concurrent use.
type Node struct {
	// id is new at every start, so that a restarted node need not wait for its old self to be declared dead.
	id        nodeID
	bind      netip.AddrPort
	log       *slog.Logger
	list      *memberlist.Memberlist
	keyring   *memberlist.Keyring
	ready     chan struct{} // closed once list is set
	changed   chan struct{}
	rejoinNow chan struct{}
	ctx       context.Context
	cancel    context.CancelFunc
	workers   sync.WaitGroup

	mu     sync.Mutex // guards the rest
	own    message
	links  map[nodeID]*link
	latest map[nodeID]received
	wanted []netip.AddrPort
}

type nodeID string

func (id nodeID) name() string { return string(id[:max(0, strings.LastIndexByte(string(id), '/'))]) }

// link is a peer that memberlist counts as alive.
type link struct {
	addr   netip.AddrPort
	wake   chan struct{}
	cancel context.CancelFunc
}

// received is a peer's latest message, and when it arrived.
type received struct {
	message
	at time.Time
}

// Start listens. The node is alone until [Node.Seek] is called, or another node contacts it.
func Start(c Config) (*Node, error) {
	n := &Node{
		id: nodeID(c.Name + "/" + rand.Text()[:8]), bind: c.Bind, log: cmp.Or(c.Logger, slog.New(slog.DiscardHandler)),
		ready: make(chan struct{}), changed: make(chan struct{}, 1), rejoinNow: make(chan struct{}, 1),
		links: map[nodeID]*link{}, latest: map[nodeID]received{},
	}
	n.own.from = n.id
	conf := memberlist.DefaultLANConfig()
	conf.Name, conf.Label = string(n.id), c.Label
	conf.BindAddr, conf.BindPort = c.Bind.Addr().String(), int(c.Bind.Port())
	conf.AdvertiseAddr, conf.AdvertisePort = conf.BindAddr, conf.BindPort
	// A death is seen in about two seconds.
	conf.ProbeInterval, conf.ProbeTimeout, conf.SuspicionMult = 400*time.Millisecond, 200*time.Millisecond, 3
	conf.GossipInterval = 2 * time.Second // in a group this small, the probes carry the updates
	conf.TCPTimeout = 2 * time.Second
	conf.EnableCompression = false
	conf.Delegate, conf.Events, conf.LogOutput = delegate{n}, delegate{n}, io.Discard
	var err error
	if len(c.Keys) > 0 {
		if conf.Keyring, err = memberlist.NewKeyring(c.Keys, c.Keys[0]); err != nil {
			return nil, err
		}
	}
	n.keyring = conf.Keyring
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if n.list, err = memberlist.Create(conf); err != nil {
		n.cancel()
		return nil, fmt.Errorf("gossip on %s: %w", c.Bind, err)
	}
	close(n.ready)
	n.workers.Go(n.rejoin)
	return n, nil
}

// SetKeys replaces [Config.Keys] while the node runs. It cannot turn encryption on or off.
func (n *Node) SetKeys(keys [][]byte) error {
	if n.keyring == nil || len(keys) == 0 {
		return errors.New("gossip's encryption cannot be turned on or off while it runs")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range keys {
		if err := n.keyring.AddKey(key); err != nil {
			return err
		}
	}
	err := n.keyring.UseKey(keys[0])
	for _, held := range slices.Backward(slices.Clone(n.keyring.GetKeys())) {
		if !slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, held) }) {
			err = cmp.Or(err, n.keyring.RemoveKey(held))
		}
	}
	return err
}

// Publish replaces this node's state. Peers may miss one that is soon replaced, but never go back to an older one.
func (n *Node) Publish(state []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.own.serial++
	n.own.state = state
	for _, l := range n.links {
		signal(l.wake)
	}
}

// Peers returns the live nodes that have published, by name and address.
func (n *Node) Peers() []Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	byAddr := map[netip.AddrPort]received{} // of two nodes on one address, the earlier has died
	for id, l := range n.links {
		if h := n.latest[id]; h.serial > 0 && time.Since(h.at) < staleAfter && h.at.After(byAddr[l.addr].at) {
			byAddr[l.addr] = h
		}
	}
	var peers []Peer
	for addr, h := range byAddr {
		peers = append(peers, Peer{Name: h.from.name(), Addr: addr, State: h.state})
	}
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Addr.Compare(b.Addr)) })
	return peers
}

// Ping reports an error if the node at an address does not answer over UDP.
// Gossip still works over TCP alone, but is then slower to notice a dead peer.
func (n *Node) Ping(addr netip.AddrPort) error {
	_, err := n.list.Ping("", net.UDPAddrFromAddrPort(addr))
	return err
}

// Changed receives when Peers may have something new.
func (n *Node) Changed() <-chan struct{} { return n.changed }

// Close tells the peers that this node is leaving, and stops it.
func (n *Node) Close() error {
	_ = n.list.Leave(leaveWithin) // peers that miss it notice by themselves
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	err := n.list.Shutdown()
	n.workers.Wait()
	return err
}

// push keeps one peer supplied with the latest state.
func (n *Node) push(ctx context.Context, to memberlist.Node, wake <-chan struct{}) {
	select {
	case <-n.ready:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		pause := repeatEvery
		if err := n.list.SendReliable(&to, delegate{n}.LocalState(false)); err != nil {
			pause = resendAfter
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-time.After(pause):
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
