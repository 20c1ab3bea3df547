package cluster

import (
	"net/netip"
	"slices"
)

// Routing says where a master's real client port may lead, besides to its own member.
type Routing struct {
	// Token is that of the generation which it serves, and empty on a master that has no part in one.
	Token  Token
	Scheme Scheme
	// OnlyTLS is true once the cluster has reached that step.
	OnlyTLS bool
	// Others are the client ports of that generation's other members which can serve, best first.
	Others []netip.AddrPort
	// Divert sends new connections to them first, and Evict also ends those that its own member has.
	Divert, Evict bool
	// Pause holds back what clients send, for the moment in which raft's leadership moves.
	Pause bool
}

// Equal reports whether r and o are the same.
func (r Routing) Equal(o Routing) bool {
	return r.Token == o.Token && r.Scheme == o.Scheme && r.Divert == o.Divert && r.Evict == o.Evict && r.Pause == o.Pause &&
		r.OnlyTLS == o.OnlyTLS && slices.Equal(r.Others, o.Others)
}
