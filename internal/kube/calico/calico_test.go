package calico

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	policies = "v1/policy/tier/default/policy/"
	pod      = "v1/host/h/workload/k8s/ns.web-0/endpoint/eth0"
)

// convert takes pairs of a path and a value. A value of "/" makes a directory, and "-" takes the key away.
func convert(skip bool, pairs ...string) (Data, Report) {
	v1 := V1{Keys: Data{Root + "/v1/config/CalicoVersion": "v2.6.9"}}
	for i := 0; i < len(pairs); i += 2 {
		switch key := Root + "/" + pairs[i]; pairs[i+1] {
		case "/":
			v1.Dirs = append(v1.Dirs, key)
		case "-":
			delete(v1.Keys, key)
		default:
			v1.Keys[key] = pairs[i+1]
		}
	}
	return Convert(v1, Options{Now: time.Unix(0, 0), NewUID: func() string { return "u" }, SkipUnreadable: skip})
}

func inbound(rule string) string { return `{"inbound_rules":[` + rule + `]}` }

func TestTheVersionGate(t *testing.T) {
	for want, versions := range map[string][]string{
		"":                 {"v2.6.5", "2.6.5", "v2.6.5-rc1", "v2.6.5+x", "v2.6.10", "v2.6.11-3-gabc1234", "v2.7.0"},
		"too old":          {"v2.6.4", "v2.5.9", "v0.0.0", "-"},
		"does not keep":    {"v3.0.1"},
		"not the version ": {"v2.6", "master", "", "v2.6.9\n", "vv2.6.9"},
	} {
		for _, version := range versions {
			_, report := convert(false, "v1/config/CalicoVersion", version)
			if got := strings.Join(report.Problems(), ""); !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%q gives %q, want %q", version, got, want)
			}
		}
	}
}

func TestObjects(t *testing.T) {
	for _, c := range []struct {
		key, spec string
		v1        []string
	}{
		{"nodes/a.b--c", `{}`, []string{"v1/host/-A-.B--C!", "/"}},
		{"nodes/h", `{}`, []string{"v1/host/h/config/IpInIpTunnelAddr", "10.0.0.1", "bgp/v1/host/h/as_num", "1",
			"bgp/v1/host/h/ip_addr_v4", "junk"}},
		{"nodes/h", `{"bgp":{"asNumber":65546,"ipv6Address":"2001:db8::1/128"}}`,
			[]string{"v1/host/h", "/", "bgp/v1/host/h/as_num", "1.10", "bgp/v1/host/h/ip_addr_v6", "2001:DB8:0::1",
				"bgp/v1/host/h/network_v6", "junk"}},
		{"bgpconfigurations/default", `{"logSeverityScreen":"Fatal","nodeToNodeMeshEnabled":false}`,
			[]string{"bgp/v1/global/node_mesh", "true", "bgp/v1/global/loglevel", "PANIC"}},
		{"bgppeers/gone.10-0-0-9", `{"node":"gone","peerIP":"10.0.0.9","asNumber":7}`,
			[]string{"bgp/v1/host/Gone/peer_v4/10.0.0.9", `{"ip":"10.0.0.9","as_num":"7"}`}},
		{"ippools/10-0-0-0-30",
			`{"cidr":"10.0.0.0/30","vxlanMode":"Never","ipipMode":"Never","disabled":true,"blockSize":26,"nodeSelector":"all()"}`,
			[]string{"v1/ipam/v4/pool/x", `{"cidr":"10.0.0.0/30","ipip_mode":"cross-subnet","disabled":true}`}},
		{"felixconfigurations/default",
			`{"XDPRefreshInterval":"2s","failsafeInboundHostPorts":null,"genericXDPEnabled":false,` +
				`"netlinkTimeout":"250ms","vxlanVNI":0}`,
			[]string{"v1/config/XDPRefreshInterval", "2", "v1/config/FailsafeInboundHostPorts", "", "v1/config/GenericXDPEnabled", "F",
				"v1/config/NetlinkTimeoutSecs", ".25", "v1/config/VXLANVNI", "0", "v1/config/LogSeveritySys", "", "v1/config/logprefix", "x"}},
		{"globalnetworkpolicies/default.p",
			`{"ingress":[{"action":"Deny","protocol":6,"source":{"nets":["10.0.0.1/32"],"ports":[80,"http"]},` +
				`"destination":{"notSelector":"(a == 'projectcalico.org/namespace') \u0026\u0026 t == ''"}}],` +
				`"selector":"","types":["Egress"]}`,
			[]string{policies + "p", `{"types":["EGRESS"],` +
				`"inbound_rules":[{"action":"DENY","protocol":"6","src_net":"10.0.0.1","src_ports":["80:80","http"],` +
				`"!dst_tag":"t","!dst_selector":"a == 'calico/k8s_ns'"}]}`}},
		{"profiles/a.2f-0ef55720", `{"labelsToApply":{"t":""}}`, []string{"v1/policy/profile/a%2f%252f/tags", `["t"]`}},
		{"hostendpoints/h.e", `{"node":"h","interfaceName":"eth0","ports":[{"name":"dns","protocol":"UDP","port":53}]}`,
			[]string{"v1/host/h/endpoint/e", `{"name":"eth0","ports":[{"name":"dns","protocol":"udp","port":53}]}`}},
		{"workloadendpoints/ns/h-k8s-web--0-eth0",
			`{"node":"h","interfaceName":"cali1","orchestrator":"k8s","pod":"web-0","endpoint":"eth0",` +
				`"ipv6Gateway":"fd00::1","mac":"ee:00:00:00:00:0a"}`,
			[]string{pod, `{"name":"cali1","mac":"EE-00-00-00-00-0A","ipv6_gateway":"fd00:0::1","ipv4_gateway":null}`}},
	} {
		data, report := convert(false, c.v1...)
		var got struct{ Spec json.RawMessage }
		_ = json.Unmarshal([]byte(data[Resources+c.key]), &got)
		if string(got.Spec) != c.spec || len(report.Problems()) > 0 {
			t.Errorf("%s is %s, want %s; %q in %v", c.key, got.Spec, c.spec, report.Problems(), data)
		}
	}
}

var mistakes = [][3]string{
	{"v1/config/IptablesMarkMask", "0xff000000", "not a decimal"}, {"v1/config/NATPortRange", "1:2", "not convertible"},
	{"v1/host/h/config/FailsafeInboundHostPorts", "sctp:1", "not a list"}, {"bgp/v1/global/as_num", "1.70000", "not an AS number"},
	{policies + "+++", `{}`, "cannot be a name"}, {policies + strings.Repeat("x", 254), `{}`, "cannot be a name"},
	{policies + "a", `{"selector":"a =="}`, "does not parse"},
	{policies + "b", `{"types":["ingress","Ingress"]}`, "unknown or repeated"},
	{policies + "c", `{"pre_dnat":true,"untracked":true}`, "pre-DNAT"},
	{policies + "d", `{"annotations":{"a b":""}}`, "the annotation"},
	{policies + "e", inbound(`{"action":"reject"}`), "no action"}, {policies + "f", inbound(`{"protocol":0}`), "no protocol"},
	{policies + "g", inbound(`{"protocol":"sctp","dst_ports":[1]}`), "not TCP or UDP"},
	{policies + "h", inbound(`{"protocol":"tcp","!src_ports":["0:9"]}`), "port 0"},
	{policies + "i", inbound(`{"protocol":1,"icmp_type":8}`), "ICMP fields"},
	{policies + "j", inbound(`{"protocol":"icmp","icmp_code":0}`), "without a type"},
	{policies + "k", inbound(`{"protocol":"icmp","icmp_type":255}`), "0 to 254"},
	{policies + "l", inbound(`{"src_net":"::/0","!dst_net":"10.0.0.0/8"}`), "mixes"},
	{policies + "m", inbound(`{"protocol":"icmp","ip_version":6}`), "ip_version"},
	{"v1/policy/profile/p/tags", `["t","t"]`, "is repeated"},
	{"v1/policy/profile/q/labels", `{"a":"b c"}`, "the label"}, {"v1/host/h/endpoint/e", `{}`, "neither an interface"},
	{"v1/host/h/workload/k8s/nodot/endpoint/e", `{"name":"c"}`, "NAMESPACE.POD"},
	{"v1/host/h/workload/k8s/ns.Web/endpoint/e", `{"name":"c"}`, "cannot be a name"},
	{pod + "1", `{"name":"c","ipv4_nets":["10.0.0.0/24"]}`, "wider"},
	{pod + "2", `{"name":"c","ipv4_nat":[{"int_ip":"10.0.0.1","ext_ip":"10.0.0.2"}]}`, "translates"},
	{pod + "3", `{"name":"sixteen-letters-"}`, "interface"}, {pod + "4", `{"name":"c","active_instance_id":"a_b"}`, "container's ID"},
	{pod + "5", `{"name":"c","ports":[{"name":"p","protocol":"tcp","port":1}]}`, "in capitals"},
	{"v1/ipam/v4/pool/a", `{"cidr":"10.0.0.0/27"}`, "smaller"}, {"v1/ipam/v4/pool/b", `{"cidr":"10.1.0.1/16"}`, "host bits"},
	{"v1/ipam/v4/pool/c", `{"cidr":"169.0.0.0/8"}`, "link-local"},
	{"v1/ipam/v6/pool/d", `{"cidr":"fd00::/64","ipip":"tunl0"}`, "IP-in-IP"},
}

func TestEveryErrorComesAtOnce(t *testing.T) {
	var all []string
	for _, m := range mistakes {
		all = append(all, m[0], m[1])
	}
	_, report := convert(true, append(all, "v1/host/H", "/")...)
	for _, m := range mistakes {
		reported := func(f Finding) bool { return strings.HasPrefix(Root+"/"+m[0], f.Key) && strings.Contains(f.Why, m[2]) }
		if !slices.ContainsFunc(report.Errors, reported) {
			t.Errorf("%s is not reported with %q", m[0], m[2])
		}
	}
	want := Clash{kindNode, "h", [2]string{Root + "/v1/host/H", Root + "/v1/host/h"}}
	if len(report.Errors) != len(mistakes) || len(report.Clashes) != 1 || report.Clashes[0] != want {
		t.Errorf("got %q", report.Problems())
	}
}

func TestNothingIsLeftOutInSilence(t *testing.T) {
	unreadable := Data{
		policies + "broken": `{`, policies + "net": inbound(`{"src_net":"10.0.0.0/33"}`), policies + "_hidden": `{}`,
		"v1/host/_h": "/", pod: `{"mac":""}`,
		"bgp/v1/global/peer_v4/a": `{"ip":"10.0.0.1","as_num":7}`, "bgp/v1/global/peer_v4/b": `{"ip":"10.0.0.1","as_num":"1.1"}`,
		"ipam/v2/handle/h": `[]`, "ipam/v2/assignment/ipv4/block/b": `{"cidr":"x"}`, "v1/policy/profile/p/rules": ``,
	}
	dropped := Data{"ipam/v2/config": `{}`, "v1/policy/tier/other/policy/p": `{}`, "bgp/v1/host/gone/ip_addr_v4": "10.0.0.1",
		policies + "later": inbound(`{"http":{}}`)}
	var all []string
	for path, value := range dropped {
		all = append(all, path, value)
	}
	for path, value := range unreadable {
		all = append(all, path, value)
	}
	_, stopped := convert(false, all...)
	data, skipped := convert(true, all...)
	for _, c := range []struct {
		got  Findings
		want Data
	}{{stopped.Unreadable, unreadable}, {skipped.Skipped, unreadable}, {skipped.Dropped, dropped}} {
		for path := range c.want {
			if !strings.Contains(fmt.Sprint(c.got), Root+"/"+path+": ") || len(c.got) != len(c.want) {
				t.Errorf("%s is not among %q", path, c.got)
			}
		}
	}
	if len(stopped.Problems()) != len(unreadable) || len(skipped.Problems()) > 0 || len(data) != 3 {
		t.Errorf("stopped by %q; with the flag by %q, giving %v", stopped.Problems(), skipped.Problems(), data)
	}
}

func TestSelectors(t *testing.T) {
	for want, selectors := range map[bool][]string{
		true: {"", " ", "all( )", `!has( a/b )&&(c!="')" || !!(d in {}))`, `e not in {'x', "y",}`, "in == 'in'"},
		false: {"a", "a == b", "has()", "(all()", "all())", "all() &&", "all() all()", "a in {'x' 'y'}", "a = 'b'", "()",
			"all() & all()", "all()) && (all()"},
	} {
		for _, s := range selectors {
			if parses(s) != want {
				t.Errorf("%q parses: %v", s, !want)
			}
		}
	}
}

func FuzzConvert(f *testing.F) {
	for _, m := range mistakes {
		f.Add(m[0], m[1])
	}
	f.Fuzz(func(t *testing.T, path, value string) {
		data, report := convert(false, path, value)
		for key, value := range data {
			if len(report.Problems()) == 0 && (!json.Valid([]byte(value)) || !strings.HasPrefix(key, Resources) &&
				!strings.HasPrefix(key, IPAM)) {
				t.Fatalf("%q is %q", key, value)
			}
		}
	})
}
