package calico

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

type ruleV1 struct {
	Action      string    `json:"action"`
	IPVersion   *int      `json:"ip_version"`
	Protocol    *protocol `json:"protocol"`
	NotProtocol *protocol `json:"!protocol"`
	ICMPType    *int      `json:"icmp_type"`
	ICMPCode    *int      `json:"icmp_code"`
	NotICMPType *int      `json:"!icmp_type"`
	NotICMPCode *int      `json:"!icmp_code"`
	LogPrefix   string    `json:"log_prefix"`

	SrcTag      string    `json:"src_tag"`
	SrcSelector string    `json:"src_selector"`
	SrcNet      *network  `json:"src_net"`
	SrcNets     []network `json:"src_nets"`
	SrcPorts    []port    `json:"src_ports"`
	DstTag      string    `json:"dst_tag"`
	DstSelector string    `json:"dst_selector"`
	DstNet      *network  `json:"dst_net"`
	DstNets     []network `json:"dst_nets"`
	DstPorts    []port    `json:"dst_ports"`

	NotSrcTag      string    `json:"!src_tag"`
	NotSrcSelector string    `json:"!src_selector"`
	NotSrcNet      *network  `json:"!src_net"`
	NotSrcNets     []network `json:"!src_nets"`
	NotSrcPorts    []port    `json:"!src_ports"`
	NotDstTag      string    `json:"!dst_tag"`
	NotDstSelector string    `json:"!dst_selector"`
	NotDstNet      *network  `json:"!dst_net"`
	NotDstNets     []network `json:"!dst_nets"`
	NotDstPorts    []port    `json:"!dst_ports"`
}

type rulesV1 struct {
	Inbound  []ruleV1 `json:"inbound_rules"`
	Outbound []ruleV1 `json:"outbound_rules"`
}

type rule struct {
	Action      string    `json:"action"`
	IPVersion   *int      `json:"ipVersion,omitempty"`
	Protocol    *protocol `json:"protocol,omitempty"`
	ICMP        icmp      `json:"icmp,omitzero"`
	NotProtocol *protocol `json:"notProtocol,omitempty"`
	NotICMP     icmp      `json:"notICMP,omitzero"`
	Source      peers     `json:"source"`
	Destination peers     `json:"destination"`
}

type rules struct {
	Ingress []rule `json:"ingress,omitempty"`
	Egress  []rule `json:"egress,omitempty"`
}

type icmp struct {
	Type *int `json:"type,omitempty"`
	Code *int `json:"code,omitempty"`
}

type peers struct {
	Nets        []netip.Prefix `json:"nets,omitempty"`
	Selector    string         `json:"selector,omitempty"`
	Ports       []port         `json:"ports,omitempty"`
	NotNets     []netip.Prefix `json:"notNets,omitempty"`
	NotSelector string         `json:"notSelector,omitempty"`
	NotPorts    []port         `json:"notPorts,omitempty"`
}

func (c *converter) rules(path string, old rulesV1) rules {
	convert := func(direction string, list []ruleV1) (converted []rule) {
		for i, r := range list {
			which := fmt.Sprintf("%s rule %d", direction, i+1)
			next, errs := r.v3()
			for _, err := range append(errs, next.check()...) {
				if err != nil {
					c.check(path, fmt.Errorf("%s: %w", which, err))
				}
			}
			if r.LogPrefix != "" {
				c.report.Dropped.add(path, "the log_prefix of %s", which)
			}
			if r.NotSrcTag != "" && r.NotSrcSelector != "" || r.NotDstTag != "" && r.NotDstSelector != "" {
				c.report.Warnings.add(path, "%s negates a tag and a selector, and will exclude only peers that match both: "+
					"check it after the conversion", which)
			}
			converted = append(converted, next)
		}
		return converted
	}
	return rules{convert("inbound", old.Inbound), convert("outbound", old.Outbound)}
}

var actions = map[string]string{
	"": "Allow", "allow": "Allow", "deny": "Deny", "log": "Log", "pass": "Pass", "next-tier": "Pass",
}

func (old ruleV1) v3() (r rule, errs []error) {
	nets := func(list []network, one *network) (all []netip.Prefix) {
		if one != nil {
			list = append(slices.Clip(list), *one)
		}
		for _, n := range list {
			all = append(all, n.Masked())
		}
		return all
	}
	r = rule{
		Action: actions[strings.ToLower(old.Action)], IPVersion: old.IPVersion,
		ICMP: icmp{old.ICMPType, old.ICMPCode}, NotICMP: icmp{old.NotICMPType, old.NotICMPCode},
		Source: peers{
			Nets: nets(old.SrcNets, old.SrcNet), Ports: old.SrcPorts,
			NotNets: nets(old.NotSrcNets, old.NotSrcNet), NotPorts: old.NotSrcPorts,
		},
		Destination: peers{
			Nets: nets(old.DstNets, old.DstNet), Ports: old.DstPorts,
			NotNets: nets(old.NotDstNets, old.NotDstNet), NotPorts: old.NotDstPorts,
		},
	}
	errs = make([]error, 6)
	r.Protocol, errs[0] = old.Protocol.v3()
	r.NotProtocol, errs[1] = old.NotProtocol.v3()
	r.Source.Selector, errs[2] = selector(old.SrcSelector, old.SrcTag)
	r.Source.NotSelector, errs[3] = selector(old.NotSrcSelector, old.NotSrcTag)
	r.Destination.Selector, errs[4] = selector(old.DstSelector, old.DstTag)
	r.Destination.NotSelector, errs[5] = selector(old.NotDstSelector, old.NotDstTag)
	return r, append(errs, unless(r.Action != "", "%s is no action: correct it", cluster.Quote(old.Action)))
}

// check finds what Calico 3 would refuse.
func (r rule) check() []error {
	carries, version := *cmp.Or(r.Protocol, new(protocol)), *cmp.Or(r.IPVersion, new(int))
	ports := slices.Concat(r.Source.Ports, r.Source.NotPorts, r.Destination.Ports, r.Destination.NotPorts)
	nets := slices.Concat(r.Source.Nets, r.Source.NotNets, r.Destination.Nets, r.Destination.NotNets)
	has4 := slices.ContainsFunc(nets, func(n netip.Prefix) bool { return n.Addr().Is4() })
	has6 := slices.ContainsFunc(nets, func(n netip.Prefix) bool { return n.Addr().Is6() })
	return []error{
		unless(len(ports) == 0 || slices.Contains([]protocol{"TCP", "UDP", "6", "17"}, carries),
			"it has ports, and its protocol is not TCP or UDP: set one"),
		unless(!slices.ContainsFunc(ports, func(p port) bool { return p.name == "" && p.from == 0 }), "it has port 0: begin at 1"),
		unless(r.ICMP == icmp{} && r.NotICMP == icmp{} || carries == "ICMP" || carries == "ICMPv6",
			"it has ICMP fields: set its protocol to icmp or icmpv6, by name"),
		r.ICMP.check(), r.NotICMP.check(),
		unless(!has4 || !has6, "it mixes IPv4 and IPv6 networks: make two rules of it"),
		unless(r.IPVersion == nil || version == 4 && !has6 && carries != "ICMPv6" || version == 6 && !has4 && carries != "ICMP",
			"its ip_version does not fit its networks or its protocol: correct one"),
		unless(!slices.ContainsFunc(nets, func(n netip.Prefix) bool { return !n.IsValid() }), "one of its networks is null: remove it"),
	}
}

func (i icmp) check() error {
	kind, code := *cmp.Or(i.Type, new(int)), *cmp.Or(i.Code, new(int))
	switch {
	case i.Code != nil && i.Type == nil:
		return errors.New("it has an ICMP code without a type: add one")
	case kind < 0 || kind > 254 || code < 0 || code > 255:
		return errors.New("its ICMP type is not 0 to 254, or its code not 0 to 255: correct it")
	}
	return nil
}
