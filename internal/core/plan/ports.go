package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Each agent tries the other masters' ports, so that a firewall is found before an operation needs to pass it.

const openThePort = "open that port between the masters"

// PortsToTry returns the other masters' ports that this agent should probe. Registered are the agents that the store lists.
func PortsToTry(v *cluster.View, registered []cluster.Node) []cluster.Port {
	p := newPlanner(v)
	ports := make([]cluster.Port, 0, 5*len(v.Peers))
	for _, r := range p.reports {
		if r.Name != v.Self.Name {
			ports = append(ports, cluster.Port{Of: r.Name, Use: cluster.GossipUDPPort, At: r.At(r.Gossip), Listening: true})
			ports = append(ports, etcdPorts(r.Node, r.Instances)...)
		}
	}
	for _, node := range registered {
		if !p.present(node.Name) && p.needsAgent(node) {
			ports = append(ports, cluster.Port{Of: node.Name, Use: cluster.GossipPort, At: node.At(node.Gossip), Listening: true})
		}
	}
	// A master that is still to be adopted will most likely be given the same ports as this one.
	for _, name := range p.current.Unmanaged() {
		node := p.record.Nodes[name]
		if node.Address.IsValid() && !slices.ContainsFunc(ports, func(port cluster.Port) bool { return port.Of == name }) {
			node.Standby = v.Self.Standby
			ports = append(ports, cluster.Port{Of: name, Use: cluster.GossipPort, At: node.At(v.Self.Gossip)})
			ports = append(ports, etcdPorts(node, nil)...)
		}
	}
	return ports
}

// needsAgent reports whether a master has a member, or could be given one that the cluster lacks.
func (p *planner) needsAgent(node cluster.Node) bool {
	return p.current == nil || p.current.Assignment(node.Name) != nil || len(p.members()) < p.record.Goal.Members && !p.removalNoted(node)
}

func etcdPorts(node cluster.Node, instances cluster.Instances) []cluster.Port {
	var onReal, onStandby bool
	for _, u := range instances.All() {
		answers := u.Up && !u.Health.Version.IsZero()
		onReal, onStandby = onReal || answers && !u.Setup.Standby, onStandby || answers && u.Setup.Standby
	}
	return []cluster.Port{
		{Of: node.Name, Use: cluster.ClientPort, At: node.At(node.Real.Client), Listening: onReal},
		{Of: node.Name, Use: cluster.PeerPort, At: node.At(node.Real.Peer), Listening: onReal},
		{Of: node.Name, Use: cluster.StandbyClientPort, At: node.At(node.Standby.Client), Listening: onStandby},
		{Of: node.Name, Use: cluster.StandbyPeerPort, At: node.At(node.Standby.Peer), Listening: onStandby},
	}
}

func (p *planner) portWarnings() (w problems) {
	for _, r := range p.reports {
		for _, u := range r.Unreachable {
			switch {
			case u.Use != cluster.GossipPort || !u.Listening:
				w.add(true, cluster.CodePortUnreachable, r.Name, "%s: %s", u.From(r.Name), openThePort)
			case r == &p.Self && !p.present(u.Of):
				w.add(true, cluster.CodePortUnreachable, r.Name, "%s: start the agent there, or %s", u.From(r.Name), openThePort)
			}
		}
	}
	return w
}

// peerPortInDoubt reports whether the other members may be unable to dial a member.
func (p *planner) peerPortInDoubt(name cluster.Name) bool {
	for _, r := range p.reports {
		for _, u := range r.Unreachable {
			if u.Of == name && (u.Use == cluster.PeerPort || u.Use == cluster.StandbyPeerPort) {
				return true
			}
		}
	}
	return p.current.Assignment(name).Moved
}

// missingAgents says which agents have registered and cannot be reached, as the end of a sentence, or returns "".
func (p *planner) missingAgents() string {
	var missing []string
	for _, u := range p.Self.Unreachable {
		if u.Use == cluster.GossipPort && !p.present(u.Of) {
			missing = append(missing, u.From(p.Self.Name))
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return "; " + cluster.Some(missing)
}

// checkPorts blocks a new generation whose members could not find each other.
func (p *planner) checkPorts(o *proposal) {
	needed := []cluster.PortUse{cluster.StandbyPeerPort, cluster.StandbyClientPort}
	switch {
	case kindOf(o.Operation.Kind).data == startsEmpty:
		needed = []cluster.PortUse{cluster.PeerPort}
	case !o.Operation.Source.Lossless(): // a restore may be urgent, and works without the standby client port
		needed = needed[:1]
	}
	for _, name := range o.Operation.Members {
		for _, u := range p.report(name).Unreachable {
			if slices.Contains(needed, u.Use) && slices.Contains(o.Operation.Members, u.Of) && p.op == nil {
				o.block(cluster.CodePortUnreachable, u.From(name)+": "+openThePort)
			}
		}
	}
}
