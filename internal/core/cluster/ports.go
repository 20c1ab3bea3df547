package cluster

import (
	"fmt"
	"net/netip"
)

// PortUse says what one of a master's ports is for.
type PortUse string

// The uses.
const (
	GossipPort        PortUse = "gossip"
	GossipUDPPort     PortUse = "UDP gossip"
	ClientPort        PortUse = "client"
	PeerPort          PortUse = "peer"
	StandbyClientPort PortUse = "standby client"
	StandbyPeerPort   PortUse = "standby peer"
)

// Port is a port on another master.
type Port struct {
	Of  Name           `json:"of"`
	Use PortUse        `json:"use"`
	At  netip.AddrPort `json:"at"`
	// Listening is true if something should be listening there now.
	// If not, a refused connection shows that no firewall is in the way.
	Listening bool `json:"listening,omitempty"`
}

// Unreachable is a port that a master cannot connect to.
type Unreachable struct {
	Port
	// Refused is true if it was turned away, and false if no answer came.
	Refused bool `json:"refused,omitempty"`
}

// From says who cannot reach what.
func (u Unreachable) From(name Name) string {
	how := "no answer"
	if u.Refused {
		how = "connection refused"
	}
	return fmt.Sprintf("%s cannot reach %s's %s port, %s (%s)", name, u.Of, u.Use, u.At, how)
}
