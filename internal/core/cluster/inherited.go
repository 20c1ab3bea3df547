package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Inherited is how an adopted member served its clients. It is kept on its master and in the record, so that
// a master that has lost its disk, or takes another's place, serves them in the same way.
type Inherited struct {
	// Address and Ports are where it was when it was adopted.
	Address netip.Addr `json:"address,omitzero"`
	Ports   Ports      `json:"ports,omitzero"`
	// Listen has the URLs on which it listened for clients. Localhost is true if 127.0.0.1 is among them.
	Listen    []Endpoint `json:"listen,omitempty"`
	Localhost bool       `json:"localhost,omitempty"`
	// Advertised has its client URLs, unless the only one is what the agent would advertise anyway.
	Advertised []string `json:"advertised,omitempty"`
	// DNSSuffix is that of the members' names, if the agents have taken over publishing them.
	DNSSuffix string `json:"dnsSuffix,omitempty"`
	// Unseen is true if nothing showed how it was run. Likely has the addresses that it may then have listened on too.
	Unseen bool         `json:"unseen,omitempty"`
	Likely []netip.Addr `json:"likely,omitempty"`

	Flags  []Flag `json:"flags,omitempty"`
	WALDir string `json:"walDir,omitempty"`

	// TLS is nil unless its flags named the files.
	TLS *TLSFiles `json:"tls,omitempty"`
	// Hosts are the other names and addresses that clients may dial it under.
	Hosts []string `json:"hosts,omitempty"`
	// RSA is true if its certificate had an RSA key.
	RSA   bool  `json:"rsa,omitempty"`
	Trust Trust `json:"trust,omitzero"`
	// AnyClient is true if it asked its TLS clients for no certificate.
	AnyClient bool `json:"anyClient,omitempty"`
}

// Trust describes the CAs that a member's TLS files named, so that they are still known when the files are gone.
type Trust struct {
	// Clients and Peers have a fingerprint of the key of each CA that the two ports accepted.
	Clients []string `json:"clients,omitempty"`
	Peers   []string `json:"peers,omitempty"`
	// Issuer is the name of the CA at the top of the chain that it showed its clients.
	Issuer string `json:"issuer,omitempty"`
}

// Flag is one of etcd's flags.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// TLSFiles are the paths for etcd's TLS flags.
type TLSFiles struct {
	PeerCA, PeerCert, PeerKey       string
	ClientCA, ServerCert, ServerKey string
	// An adopted member may name a CA, and not ask for certificates from it.
	PeersUnchecked, ClientsUnchecked bool
}

// AddHosts keeps Hosts in order, and without repeats.
func (in *Inherited) AddHosts(hosts ...string) {
	in.Hosts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(in.Hosts, hosts))))
}

// MovedTo returns in for a member that is now at another address.
func (in Inherited) MovedTo(address netip.Addr) Inherited {
	if !in.Address.IsValid() || in.Address == address {
		return in
	}
	in.Listen, in.Flags = slices.Clone(in.Listen), slices.Clone(in.Flags)
	for i, e := range in.Listen {
		if e.At.Addr() == in.Address && in.Address != Localhost {
			in.Listen[i].At = netip.AddrPortFrom(address, e.At.Port())
		}
	}
	inURL := func(a netip.Addr) string { return "//" + strings.TrimSuffix(netip.AddrPortFrom(a, 0).String(), "0") }
	for i, f := range in.Flags {
		if strings.HasPrefix(f.Name, "listen-") && in.Address != Localhost {
			in.Flags[i].Value = strings.ReplaceAll(f.Value, inURL(in.Address), inURL(address))
		}
	}
	in.Address, in.Advertised = address, nil
	return in
}

// Inheritance has what each adopted member came with. It is replaced whole, and never changed in place.
type Inheritance map[Name]Inherited

// For returns what a master inherits. Own is true if the master has the name or the address of an adopted member.
// Any other master serves as the first adopted member did, and under the names of all, since it may replace any of them.
func (all Inheritance) For(name Name, address netip.Addr) (in Inherited, own bool) {
	names := slices.Sorted(maps.Keys(all))
	in, own = all[name]
	if own || len(names) == 0 {
		return in, own
	}
	if i := slices.IndexFunc(names, func(n Name) bool { return all[n].Address == address }); i >= 0 {
		return all[names[i]], true
	}
	in = all[names[0]]
	in.Advertised = nil
	elsewhere := func(a netip.Addr) bool { return a != in.Address && !IsLocal(a) && !a.IsUnspecified() }
	in.Listen = slices.DeleteFunc(slices.Clone(in.Listen), func(e Endpoint) bool { return elsewhere(e.At.Addr()) })
	in.Likely = slices.DeleteFunc(slices.Clone(in.Likely), elsewhere)
	for _, other := range all {
		in.AddHosts(other.Hosts...)
		in.RSA = in.RSA || other.RSA
	}
	return in, false
}

// Localhost is the address that etcd listens on when it is given "localhost".
var Localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// IsLocal reports whether every machine has the address for itself.
func IsLocal(a netip.Addr) bool { return a == Localhost || a == netip.IPv6Loopback() }

// Endpoint is a URL that etcd listens on.
type Endpoint struct {
	Scheme Scheme
	At     netip.AddrPort
}

// ParseEndpoint reads a URL as etcd's listen flags take it.
func ParseEndpoint(url string) (Endpoint, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	rest = strings.TrimSuffix(rest, "/")
	if port, ok := strings.CutPrefix(rest, "localhost:"); ok {
		rest = Localhost.String() + ":" + port
	}
	at, err := netip.ParseAddrPort(rest)
	if err != nil || at.Port() == 0 || at.Addr().Zone() != "" || Scheme(scheme) != HTTP && Scheme(scheme) != HTTPS {
		return Endpoint{}, fmt.Errorf("%s is not a URL to listen on: "+
			"write http or https, an IP address and a port, as in https://127.0.0.1:2379", Quote(url))
	}
	return Endpoint{Scheme(scheme), netip.AddrPortFrom(at.Addr().Unmap(), at.Port())}, nil
}

func (e Endpoint) String() string { return string(e.Scheme) + "://" + e.At.String() }

// MarshalText implements [encoding.TextMarshaler].
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (e *Endpoint) UnmarshalText(text []byte) (err error) {
	*e, err = ParseEndpoint(string(text))
	return err
}

// Covers reports whether listening on e takes the connections for an address. Go listens on both
// IPv4 and IPv6 when given 0.0.0.0 or [::].
func (e Endpoint) Covers(at netip.AddrPort) bool {
	return e.At == at || e.At.Addr().IsUnspecified() && e.At.Port() == at.Port()
}

// Distinct leaves out each endpoint that another covers, since no two can be listened on together.
// Of equals, the first stays.
func Distinct(endpoints []Endpoint) (distinct []Endpoint) {
	endpoints = slices.Clone(endpoints)
	narrow := func(e Endpoint) int {
		if e.At.Addr().IsUnspecified() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(endpoints, func(a, b Endpoint) int { return cmp.Compare(narrow(a), narrow(b)) })
	for _, e := range endpoints {
		if !slices.ContainsFunc(distinct, func(kept Endpoint) bool { return kept.Covers(e.At) }) {
			distinct = append(distinct, e)
		}
	}
	return distinct
}
