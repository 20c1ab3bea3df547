package cluster

import (
	"net"
	"net/netip"
	"strconv"
)

// Scheme is "http" or "https".
type Scheme string

// The schemes.
const (
	HTTP  Scheme = "http"
	HTTPS Scheme = "https"
)

// Schemes are a cluster's. Its clients and its member list depend on them, so only the steps of [TLSStep] change them.
type Schemes struct {
	Client Scheme `json:"client"`
	Peer   Scheme `json:"peer"`
}

// Ports are etcd's two.
type Ports struct {
	Client uint16 `json:"client"`
	Peer   uint16 `json:"peer"`
}

// Node is where a master can be reached.
type Node struct {
	Name    Name       `json:"name"`
	Address netip.Addr `json:"address"`
	// Host is the DNS name that is published for it, if any.
	Host string `json:"host,omitempty"`
	// ByName puts Host in its URLs in place of Address.
	ByName  bool   `json:"byName,omitempty"`
	Real    Ports  `json:"real"`
	Standby Ports  `json:"standby"`
	Gossip  uint16 `json:"gossip"`
	// Machine is where its agent was last seen to run.
	Machine Machine `json:"machine,omitempty"`
}

// Machine identifies a master from one boot to the next. It outlasts a restart of the agent, and a copy of the disks
// does not have it. It is empty if it is not known.
type Machine string

// Differs reports whether two machines are known not to be the same.
func (m Machine) Differs(other Machine) bool { return m != "" && other != "" && m != other }

// Ports returns the real ports or the standby ones.
func (n Node) Ports(standby bool) Ports {
	if standby {
		return n.Standby
	}
	return n.Real
}

// At returns the address with a port.
func (n Node) At(port uint16) netip.AddrPort { return netip.AddrPortFrom(n.Address, port) }

// URL is how etcd advertises a port.
func (n Node) URL(scheme Scheme, port uint16) string {
	if !n.ByName {
		return n.DirectURL(scheme, port)
	}
	return string(scheme) + "://" + net.JoinHostPort(n.Host, strconv.Itoa(int(port)))
}

// DirectURL is how agents dial a port: by address, so that a stale name cannot mislead them.
func (n Node) DirectURL(scheme Scheme, port uint16) string {
	return string(n.At(port).AppendTo(append(append(make([]byte, 0, 64), scheme...), "://"...)))
}
