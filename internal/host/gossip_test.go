package host

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestGossipNeverGetsTheRecordOfAnEarlierMessage(t *testing.T) {
	first := &cluster.Record{Format: cluster.Format, UID: "u", Term: 1, Seq: 1, Goal: cluster.Goal{Settings: cluster.DefaultSettings()}}
	second, newer := first.Clone(), first.Clone()
	second.Seq, newer.Format = 2, cluster.Format+1
	var decoder gossipDecoder
	for i, c := range []struct{ sent, want *cluster.Record }{
		{first, first}, {first, first}, {second, second}, {newer, nil}, {newer, nil}, {first, first}, {nil, nil},
	} {
		g, err := decoder.decode(EncodeGossip(&node.Gossip{Record: c.sent}))
		testenv.Must(t, err)
		if g.Record.Edition() != c.want.Edition() {
			t.Errorf("message %d has the record %+v, want %+v", i, g.Record.Edition(), c.want.Edition())
		}
	}
}
