package calico

import (
	"encoding/json"
	"net/netip"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

type nodeBGP struct {
	AS     *uint32      `json:"asNumber,omitempty"`
	V4     netip.Prefix `json:"ipv4Address,omitzero"`
	V6     netip.Prefix `json:"ipv6Address,omitzero"`
	Tunnel netip.Addr   `json:"ipv4IPIPTunnelAddr,omitzero"`
}

type orchestratorRef struct {
	Node         string `json:"nodeName,omitempty"`
	Orchestrator string `json:"orchestrator"`
}

// optional reads one of a node's values. One that does not parse counts as absent, as it did for Calico 2.
func optional[T any](c *converter, path string, parse func(string) (T, bool)) (value T, ok bool) {
	text, _ := c.use(path)
	if parsed, ok := parse(text); ok {
		return parsed, true
	} else if text != "" {
		c.report.Dropped.add(path, "%s does not parse", cluster.Quote(text))
	}
	return value, false
}

// nodeAddress returns a node's address of one IP family, with the length of its network if that is known.
func (c *converter) nodeAddress(dir, family string) netip.Prefix {
	addr, ok := optional(c, dir+"/ip_addr_"+family, parseAddress)
	if !ok {
		return netip.Prefix{}
	}
	n, _ := optional(c, dir+"/network_"+family, parseNetwork)
	if n.Addr().BitLen() == addr.BitLen() {
		return netip.PrefixFrom(addr, n.Bits())
	}
	return netip.PrefixFrom(addr, addr.BitLen())
}

func (c *converter) nodes() {
	c.eachDir(func(path, host string) {
		var spec struct {
			BGP  nodeBGP           `json:"bgp,omitzero"`
			Refs []orchestratorRef `json:"orchRefs,omitempty"`
		}
		bgp := "bgp/v1/host/" + host
		spec.BGP.V4, spec.BGP.V6 = c.nodeAddress(bgp, "v4"), c.nodeAddress(bgp, "v6")
		if spec.BGP != (nodeBGP{}) { // Without an address, these two keys stay unused and are reported as dropped.
			if as, ok := optional(c, bgp+"/as_num", parseASNumber); ok {
				spec.BGP.AS = &as
			}
			spec.BGP.Tunnel, _ = optional(c, path+"/config/IpInIpTunnelAddr", parseAddress)
		}
		spec.Refs, _ = optional(c, path+"/orchestrator_refs", func(text string) ([]orchestratorRef, bool) {
			var refs []orchestratorRef
			err := json.Unmarshal([]byte(text), &refs)
			return refs, err == nil
		})
		c.renamed(path, kindNode, host, nodeName(host))
		emit(c, path, kindNode, metadata{Name: nodeName(host)}, spec)
	}, "v1/host")
}

func (c *converter) bgp() {
	const global = "bgp/v1/global"
	var spec struct {
		Level string  `json:"logSeverityScreen,omitempty"`
		Mesh  *bool   `json:"nodeToNodeMeshEnabled,omitempty"`
		AS    *uint32 `json:"asNumber,omitempty"`
	}
	if text, _ := c.use(global + "/as_num"); text != "" {
		as, ok := parseASNumber(text)
		spec.AS = &as
		c.check(global+"/as_num", unless(ok, "%s is not an AS number: correct it", cluster.Quote(text)))
	}
	if text, ok := c.use(global + "/node_mesh"); ok {
		var mesh struct{ Enabled bool }
		spec.Mesh = &mesh.Enabled
		if json.Unmarshal([]byte(text), &mesh) != nil {
			c.report.Warnings.add(global+"/node_mesh",
				"it does not decode, so the node-to-node mesh will be off: check that it should be")
		}
	}
	text, _ := c.use(global + "/loglevel")
	spec.Level = level(text)
	if spec.Level != "" || spec.Mesh != nil || spec.AS != nil {
		emit(c, global, kindBGPConfiguration, metadata{Name: "default"}, spec)
	}
	c.each(c.peer, global+"/peer_v4/*", global+"/peer_v6/*", "bgp/v1/host/*/peer_v4/*", "bgp/v1/host/*/peer_v6/*")
}

func (c *converter) peer(path, value string, wild []string) {
	old, ok := decode[struct {
		IP address `json:"ip"`
		AS uint32  `json:"as_num,string"`
	}](c, path, value)
	if !ok {
		return
	}
	var node string
	name := addressName(old.IP.Addr)
	if len(wild) > 1 {
		node = nodeName(wild[0])
		name = node + "." + name
	}
	emit(c, path, kindBGPPeer, metadata{Name: name}, struct {
		Node string  `json:"node,omitempty"`
		IP   address `json:"peerIP"`
		AS   uint32  `json:"asNumber"`
	}{node, old.IP, old.AS})
}

type poolV1 struct {
	CIDR       network `json:"cidr"`
	Tunnel     string  `json:"ipip"`
	TunnelMode string  `json:"ipip_mode"`
	Masquerade bool    `json:"masquerade"`
	IPAM       bool    `json:"ipam"`
	Disabled   bool    `json:"disabled"`
}

type pool struct {
	CIDR         network `json:"cidr"`
	VXLAN        string  `json:"vxlanMode"`
	IPIP         string  `json:"ipipMode"`
	NAT          bool    `json:"natOutgoing,omitempty"`
	Disabled     bool    `json:"disabled,omitempty"`
	BlockSize    int     `json:"blockSize"`
	NodeSelector string  `json:"nodeSelector"`
}

func (c *converter) pools() {
	const blockBits = 6
	c.each(func(path, value string, _ []string) {
		old, ok := decode[poolV1](c, path, value)
		if !ok {
			return
		}
		cidr := old.CIDR.Prefix
		p := pool{
			CIDR: old.CIDR, VXLAN: "Never", IPIP: "Always", NAT: old.Masquerade, Disabled: old.Disabled,
			BlockSize: cidr.Addr().BitLen() - blockBits, NodeSelector: "all()",
		}
		if old.Tunnel == "" {
			p.IPIP = "Never"
		} else if old.TunnelMode == "cross-subnet" {
			p.IPIP = "CrossSubnet"
		}
		c.check(path, unless(cidr == cidr.Masked(), "its network has host bits set: correct it"),
			unless(p.Disabled || cidr.Bits() <= p.BlockSize, "it is smaller than one block of 64 addresses: widen or disable it"),
			unless(cidr.Addr().Is4() || p.IPIP == "Never", "IP-in-IP does not work on IPv6: turn it off"),
			unless(!cidr.Overlaps(netip.MustParsePrefix("169.254.0.0/16")) && !cidr.Overlaps(netip.MustParsePrefix("fe80::/10")),
				"it overlaps the link-local addresses: move it"))
		emit(c, path, kindIPPool, metadata{Name: dashes.Replace(cidr.String())}, p)
	}, "v1/ipam/v4/pool/*", "v1/ipam/v6/pool/*")
}
