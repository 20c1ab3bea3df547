package calico

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// These types decode what Calico 2.6 decodes, and encode as Calico 3 does.

type address struct{ netip.Addr }

func parseAddress(text string) (netip.Addr, bool) {
	a, err := netip.ParseAddr(text)
	return a.Unmap(), err == nil && a.Zone() == ""
}

func (a *address) UnmarshalText(text []byte) error {
	var ok bool
	a.Addr, ok = parseAddress(string(text))
	return unless(ok, "%s is not an address", cluster.Quote(string(text)))
}

// network is a CIDR that keeps its host bits. A bare address decodes as a network of that one address.
type network struct{ netip.Prefix }

func parseNetwork(text string) (netip.Prefix, bool) {
	if a, ok := parseAddress(text); ok {
		return netip.PrefixFrom(a, a.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

func (n *network) UnmarshalText(text []byte) error {
	var ok bool
	n.Prefix, ok = parseNetwork(string(text))
	return unless(ok, "%s is not a network", cluster.Quote(string(text)))
}

type mac string

func (m *mac) UnmarshalText(text []byte) error {
	parsed, err := net.ParseMAC(string(text))
	*m = mac(parsed.String())
	return unless(err == nil, "%s is not a MAC address", cluster.Quote(string(text)))
}

// parseASNumber reads a decimal number, or a dotted one.
func parseASNumber(text string) (uint32, bool) {
	if high, low, dotted := strings.Cut(text, "."); dotted {
		h, highErr := strconv.ParseUint(high, 10, 16)
		l, lowErr := strconv.ParseUint(low, 10, 16)
		return uint32(h<<16 | l), highErr == nil && lowErr == nil
	}
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil
}

// numberOrText returns a JSON string's content, or a JSON number's digits.
func numberOrText(raw []byte) (string, error) {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return text, nil
	}
	_, err := strconv.ParseUint(string(raw), 10, 16)
	return string(raw), unless(err == nil, "%s is neither a name nor a small number", cluster.Quote(string(raw)))
}

// protocol is a name, or a number in digits.
type protocol string

var protocols = map[string]protocol{
	"tcp": "TCP", "udp": "UDP", "icmp": "ICMP", "icmpv6": "ICMPv6", "sctp": "SCTP", "udplite": "UDPLite",
}

func (p *protocol) UnmarshalJSON(raw []byte) error {
	text, err := numberOrText(raw)
	*p = protocol(text)
	if n, ok := p.number(); ok {
		*p = protocol(strconv.Itoa(n))
	}
	return err
}

func (p protocol) MarshalJSON() ([]byte, error) {
	if _, ok := p.number(); ok {
		return []byte(p), nil
	}
	return json.Marshal(string(p))
}

func (p protocol) number() (int, bool) {
	n, err := strconv.ParseUint(string(p), 10, 8)
	return int(n), err == nil
}

// v3 returns it as Calico 3 spells it. Nil stays nil.
func (p *protocol) v3() (*protocol, error) {
	if p == nil {
		return nil, nil
	} else if known, ok := protocols[strings.ToLower(string(*p))]; ok {
		return &known, nil
	}
	n, _ := p.number()
	return p, unless(n > 0, "%s is no protocol that Calico 3 knows: correct it", cluster.Quote(string(*p)))
}

// port is a range, or a name.
type port struct {
	from, to uint64
	name     string
}

var portName, portRange = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,128}$`), regexp.MustCompile(`^(\d+)(?::(\d+))?$`)

func (p *port) UnmarshalJSON(raw []byte) error {
	text, err := numberOrText(raw)
	m := portRange.FindStringSubmatch(text)
	if err != nil || m == nil {
		p.name = text
		return unless(err == nil && portName.MatchString(text), "%s is not a port", cluster.Quote(text))
	}
	p.from, _ = strconv.ParseUint(m[1], 10, 64)
	p.to = p.from
	if m[2] != "" {
		p.to, _ = strconv.ParseUint(m[2], 10, 64)
	}
	return unless(p.from <= p.to && p.to <= 65535, "%s is not a port or a range of them", cluster.Quote(text))
}

func (p port) MarshalJSON() ([]byte, error) {
	switch {
	case p.name != "":
		return json.Marshal(p.name)
	case p.from == p.to:
		return json.Marshal(p.from)
	}
	return fmt.Appendf(nil, `"%d:%d"`, p.from, p.to), nil
}

// level maps any log level of Calico 2 to one of the five of Calico 3.
func level(text string) string {
	text = strings.ToLower(text)
	switch text {
	case "":
		return ""
	case "debug", "warning", "error", "fatal":
		return strings.ToUpper(text[:1]) + text[1:]
	case "panic":
		return "Fatal"
	}
	return "Info"
}
