package sim

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
)

// enableTLS gives the agents of a plain cluster CAs, and asks for the steps without waiting to be told.
func (w *world) enableTLS() {
	w.tell("operator", "gives the agents CAs")
	w.has.certificates, w.plainClient = true, true
	for _, m := range w.masters {
		if m.agent != nil {
			w.lastFault = w.now
			m.agent.answer(time.Second, node.Terminate{LeaveEtcd: true})
			w.runUntil(5*time.Second, never)
		}
	}
	w.runUntil(20*time.Second, never)
	w.request(cluster.Request{Kind: cluster.AskEnableTLS})
	if w.oneIn(2) {
		w.trouble()
		w.request(cluster.Request{Kind: cluster.AskEnableTLS, Trust: cluster.TrustOptions{UnusedFor: unusedFor}})
	}
}

// followTLSAdvice does what the status says about the move to TLS, and reports whether it said anything.
func (w *world) followTLSAdvice() bool {
	s := &w.store
	switch {
	case s.code != cluster.CodeTLSWaiting:
		return false
	case w.plainClient && w.someAgentSays("from http to https"):
		w.tell("operator", "moves the client to TLS")
		w.plainClient, w.clientMoved = false, w.now
	default:
		w.askForLastStep(cluster.AskEnableTLS)
	}
	return true
}

// speaks reports whether a running member takes clients with a scheme on its real port, or on the standby one.
func (d *directory) speaks(scheme cluster.Scheme, standby bool) bool {
	return scheme == d.schemes.Client || d.setup.TLS == cluster.ServesBoth && !standby
}

// checkSchemes holds a member that has just started against the others, and against the client: rules 4 and 11.
func (w *world) checkSchemes(m *master, d *directory, onlyTLS bool) {
	dials := func(from, to *directory) bool {
		return to.schemes.Peer == cluster.HTTP || from.schemes.Peer == cluster.HTTPS || from.setup.TLS != ""
	}
	if onlyTLS && w.plainClient {
		w.fail("rule 11: %s has stopped serving plain HTTP, which the client uses", m.node.Name)
	}
	if onlyTLS {
		w.tally["members that ended plain HTTP"]++
	}
	w.each(d.generation, func(other *master, peer *directory) {
		if peer.up && peer.votes() && !dials(peer, d) {
			w.fail("rule 4: %s listens for its peers with TLS, and %s has no certificate to dial it with", m.node.Name, other.node.Name)
		}
	})
}

// hasSchemes reports whether a member runs with the cluster's schemes alone, and is listed under its own.
func (d *directory) hasSchemes(m *master, schemes cluster.Schemes) bool {
	return d.schemes == schemes && d.setup.TLS == "" && d.generation.member(d.id).PeerURL == m.node.URL(schemes.Peer, m.node.Real.Peer)
}
