package gossip

import (
	"bytes"
	"context"
	"encoding/binary"
	"maps"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"
)

// message is one node's state. On the wire: a format byte, the serial, the sender, a newline, the state.
type message struct {
	from   nodeID
	serial uint64
	state  []byte
}

const wireFormat, headerBytes = 1, 9

func (m message) encode() []byte {
	b := binary.BigEndian.AppendUint64([]byte{wireFormat}, m.serial)
	return append(append(append(b, m.from...), '\n'), m.state...)
}

func decode(b []byte) (message, bool) {
	if len(b) < headerBytes || b[0] != wireFormat {
		return message{}, false
	}
	from, state, ok := bytes.Cut(b[headerBytes:], []byte{'\n'})
	return message{nodeID(from), binary.BigEndian.Uint64(b[1:]), bytes.Clone(state)}, ok
}

// delegate receives memberlist's callbacks, so that they are not part of Node's API.
type delegate struct{ *Node }

func (delegate) NodeMeta(int) []byte                 { return nil }
func (delegate) GetBroadcasts(int, int) [][]byte     { return nil }
func (delegate) NotifyUpdate(*memberlist.Node)       {}
func (d delegate) MergeRemoteState(b []byte, _ bool) { d.NotifyMsg(b) }

func (d delegate) LocalState(bool) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.own.encode()
}

func (d delegate) NotifyMsg(b []byte) {
	m, ok := decode(b)
	d.mu.Lock()
	defer d.mu.Unlock()
	if !ok || m.serial < d.latest[m.from].serial {
		return
	}
	maps.DeleteFunc(d.latest, func(_ nodeID, h received) bool { return time.Since(h.at) > staleAfter })
	if m.serial != d.latest[m.from].serial {
		signal(d.changed)
	}
	d.latest[m.from] = received{m, time.Now()}
}

func (d delegate) NotifyJoin(node *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := nodeID(node.Name)
	if id == d.id || d.links[id] != nil || d.ctx.Err() != nil {
		return
	}
	addr, _ := netip.AddrFromSlice(node.Addr)
	ctx, cancel := context.WithCancel(d.ctx)
	l := &link{addr: netip.AddrPortFrom(addr.Unmap(), node.Port), wake: make(chan struct{}, 1), cancel: cancel}
	d.links[id] = l
	to := *node // memberlist goes on changing the original
	d.workers.Go(func() { d.push(ctx, to, l.wake) })
	signal(d.changed)
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if l := d.links[nodeID(node.Name)]; l != nil {
		l.cancel()
		delete(d.links, nodeID(node.Name))
		signal(d.rejoinNow)
		signal(d.changed)
	}
}
