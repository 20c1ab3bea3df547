package node

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Route replaces where the real client port may lead. It ends in no event, and the host has done it before it carries
// out the next effect, so that gossip tells of a pause only once that has begun.
type Route struct{ cluster.Routing }

func (n *Node) routeClients() {
	m := &n.member
	routing, pausedFor := plan.Route(&n.view)
	n.view.Self.PausedFor = pausedFor
	if routing.OnlyTLS {
		n.view.Self.NotForwarded = nil // every URL has the same scheme now
	}
	if m.routing == nil || !m.routing.Equal(routing) {
		m.routing = new(routing)
		n.emit(Route{routing})
	}
}
