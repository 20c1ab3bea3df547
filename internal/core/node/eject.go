package node

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// PreparePlain gets a member ready to run without its agent, and changes nothing about how it runs now.
// It ends in [PlainPrepared].
type PreparePlain struct {
	plan.Action
	// Schemes and OnlyTLS are as for [Start].
	Schemes cluster.Schemes
	OnlyTLS bool
}

func (PreparePlain) effect() {}

// PlainPrepared says how to run it.
type PlainPrepared struct{ Plain cluster.PlainEtcd }

// reportPlain has the report say how to run the member for as long as the cluster is ejected.
func (n *Node) reportPlain() {
	switch member, ejected := plan.Ejected(&n.view); {
	case !ejected:
		n.view.Self.Plain = nil
	case n.view.Self.Plain == nil && !n.member.preparingPlain:
		n.member.preparingPlain = true
		n.emit(PreparePlain{Action: member, Schemes: plan.Schemes(&n.view), OnlyTLS: n.record().TLS == cluster.OnlyTLS})
	}
}

func (e PlainPrepared) apply(n *Node) {
	n.member.preparingPlain, n.view.Self.Plain, n.news = false, &e.Plain, true
}
