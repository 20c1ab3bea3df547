package host

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// message is a node's gossip as it travels. The record is decoded apart, since it has a format of its own.
type message struct {
	Format int               `json:"format"`
	Report cluster.Report    `json:"report"`
	Record json.RawMessage   `json:"record,omitempty"`
	Tag    node.Tag          `json:"tag,omitempty"`
	Status *cluster.Status   `json:"status,omitempty"`
	Asked  cluster.RequestID `json:"asked,omitempty"`
}

// EncodeGossip returns what is sent to the other agents.
func EncodeGossip(g *node.Gossip) []byte {
	record, _ := json.Marshal(g.Record)
	raw, _ := json.Marshal(message{cluster.Format, g.Report, record, g.Tag, g.Status, g.Asked})
	return raw
}

// DecodeGossip reads what another agent has sent. A record in it that cannot be read is left out.
func DecodeGossip(raw []byte) (*node.Gossip, error) { return new(gossipDecoder).decode(raw) }

// gossipDecoder remembers the last record that it has decoded, since nearly every message repeats it.
type gossipDecoder struct {
	rawRecord json.RawMessage
	record    *cluster.Record
}

func (d *gossipDecoder) decode(raw []byte) (*node.Gossip, error) {
	m, err := control.Decode[message](raw)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(m.Record, d.rawRecord) {
		d.rawRecord = m.Record
		d.record, _ = control.DecodeRecord(m.Record)
	}
	return &node.Gossip{Report: m.Report, Record: d.record, Tag: m.Tag, Status: m.Status, Asked: m.Asked}, nil
}

// gossipState remembers the last gossip in each direction, so that what has not changed is neither sent nor decoded again.
type gossipState struct {
	// said is this agent's last gossip, without the record.
	said []byte
	// latest is the other agents' gossip, and raw has the bytes that each entry was decoded from.
	latest  []*node.Gossip
	raw     [][]byte
	decoder gossipDecoder
}

func (a *agent) spread(g *node.Gossip) {
	short := *g
	short.Record = nil // the report names its edition
	if said := EncodeGossip(&short); !bytes.Equal(said, a.gossiped.said) {
		a.gossiped.said = said
		a.gossip.Publish(EncodeGossip(g))
	}
}

func (a *agent) readGossip() {
	before, now := a.gossiped, &a.gossiped
	now.latest, now.raw = nil, nil
	for _, peer := range a.gossip.Peers() {
		var g *node.Gossip
		if i := slices.IndexFunc(before.raw, func(raw []byte) bool { return bytes.Equal(raw, peer.State) }); i >= 0 {
			g = before.latest[i]
		} else {
			g, _ = now.decoder.decode(peer.State) // an agent that cannot be understood counts as unreachable
		}
		if g != nil {
			now.latest, now.raw = append(now.latest, g), append(now.raw, peer.State)
		}
	}
	if !slices.Equal(now.latest, before.latest) {
		a.step(node.PeersChanged{Peers: now.latest})
	}
}
