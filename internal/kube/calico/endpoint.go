package calico

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const remadeByOpenStack = "Calico's OpenStack driver makes it again"

var (
	interfaceName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,15}$`)
	containerID   = regexp.MustCompile(`^([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)?$`)
)

type endpointV1 struct {
	Name     string            `json:"name"`
	Profiles []string          `json:"profile_ids"`
	Labels   map[string]string `json:"labels"`
	Ports    []namedPort       `json:"ports"`
}

type namedPort struct {
	Name     string   `json:"name"`
	Protocol protocol `json:"protocol"`
	Port     uint16   `json:"port"`
}

type endpoint struct {
	Node      string      `json:"node,omitempty"`
	Interface string      `json:"interfaceName,omitempty"`
	Profiles  []string    `json:"profiles,omitempty"`
	Ports     []namedPort `json:"ports,omitempty"`
}

func (c *converter) endpoint(path, host string, old endpointV1) endpoint {
	e := endpoint{Node: nodeName(host), Interface: old.Name, Ports: old.Ports}
	for _, profile := range old.Profiles {
		e.Profiles = append(e.Profiles, profileName(profile))
		c.check(path, checkName(profileName(profile)))
	}
	for _, p := range e.Ports {
		c.check(path, unless((p.Protocol == "TCP" || p.Protocol == "UDP") && p.Port > 0,
			"its port %s is not TCP or UDP, in capitals, with a number: correct it", cluster.Quote(p.Name)))
	}
	return e
}

func checkInterface(name string) error {
	return unless(interfaceName.MatchString(name), "%s is not the name of an interface: correct it", cluster.Quote(name))
}

func (c *converter) hostEndpoints() {
	type hostV1 struct {
		endpointV1
		V4 []address `json:"expected_ipv4_addrs"`
		V6 []address `json:"expected_ipv6_addrs"`
	}
	c.each(func(path, value string, wild []string) {
		old, ok := decode[hostV1](c, path, value)
		if !ok {
			return
		}
		for i, p := range old.Ports {
			old.Ports[i].Protocol = protocol(strings.ToUpper(string(p.Protocol)))
		}
		name, expected := objectName(nodeName(wild[0])+"."+unescape(wild[1])), slices.Concat(old.V4, old.V6)
		c.check(path, checkInterface(cmp.Or(old.Name, "none")),
			unless(old.Name != "" || len(expected) > 0, "it has neither an interface nor expected addresses: add one, or delete it"))
		c.renamed(path, kindHostEndpoint, unescape(wild[1]), name)
		emit(c, path, kindHostEndpoint, metadata{Name: name, Labels: old.Labels}, struct {
			endpoint
			Expected []address `json:"expectedIPs,omitempty"`
		}{c.endpoint(path, wild[0], old.endpointV1), expected})
	}, "v1/host/*/endpoint/*")
}

type natV1 struct {
	Internal address `json:"int_ip"`
	External address `json:"ext_ip"`
}

type nat struct {
	Internal address `json:"internalIP"`
	External address `json:"externalIP"`
}

type workloadV1 struct {
	endpointV1
	State    string    `json:"state"`
	Instance string    `json:"active_instance_id"`
	MAC      mac       `json:"mac"`
	Nets4    []network `json:"ipv4_nets"`
	Nets6    []network `json:"ipv6_nets"`
	NAT4     []natV1   `json:"ipv4_nat"`
	NAT6     []natV1   `json:"ipv6_nat"`
	Gateway4 *address  `json:"ipv4_gateway"`
	Gateway6 *address  `json:"ipv6_gateway"`
}

type workload struct {
	endpoint
	Orchestrator string    `json:"orchestrator,omitempty"`
	Workload     string    `json:"workload,omitempty"`
	Container    string    `json:"containerID,omitempty"`
	Pod          string    `json:"pod,omitempty"`
	Endpoint     string    `json:"endpoint,omitempty"`
	Networks     []network `json:"ipNetworks,omitempty"`
	NATs         []nat     `json:"ipNATs,omitempty"`
	Gateway4     *address  `json:"ipv4Gateway,omitempty"`
	Gateway6     *address  `json:"ipv6Gateway,omitempty"`
	MAC          mac       `json:"mac,omitempty"`
}

func (c *converter) workloadEndpoints() {
	c.each(func(path, value string, wild []string) {
		if unescape(wild[1]) == "openstack" {
			c.report.Skipped.add(path, remadeByOpenStack)
		} else if old, ok := decode[workloadV1](c, path, value); ok {
			c.workloadEndpoint(path, old, wild[0], unescape(wild[1]), unescape(wild[2]), unescape(wild[3]))
		}
	}, "v1/host/*/workload/*/*/endpoint/*")
}

func (c *converter) workloadEndpoint(path string, old workloadV1, host, orchestrator, id, end string) {
	w := workload{
		endpoint: c.endpoint(path, host, old.endpointV1), Orchestrator: objectName(orchestrator), Endpoint: objectName(end),
		Networks: slices.Concat(old.Nets4, old.Nets6), Gateway4: old.Gateway4, Gateway6: old.Gateway6, MAC: old.MAC,
	}
	meta := metadata{Namespace: "default", Labels: old.Labels}
	switch orchestrator {
	case "k8s":
		meta.Namespace, w.Pod, _ = strings.Cut(id, ".")
		w.Container = old.Instance
		if w.Pod == "" || meta.Namespace == "" {
			c.report.Errors.add(path, "its workload is not NAMESPACE.POD: delete it")
			return
		}
	case "cni":
		w.Container = id
	case "libnetwork":
		w.Workload = orchestrator
	default:
		w.Workload = objectName(id)
	}
	for _, part := range []string{w.Node, w.Orchestrator, cmp.Or(w.Pod, w.Workload, w.Container), w.Endpoint} {
		meta.Name += "-" + strings.ReplaceAll(part, "-", "--")
	}
	meta.Name = meta.Name[1:]
	if namespace, ok := meta.Labels[oldNamespace]; ok {
		delete(meta.Labels, oldNamespace)
		meta.Labels[newNamespace] = namespace
	}
	for _, n := range w.Networks {
		c.check(path, unless(n.IsSingleIP(), "its network %s is wider than one address: correct it", n))
	}
	for _, n := range slices.Concat(old.NAT4, old.NAT6) {
		w.NATs = append(w.NATs, nat(n))
		c.check(path, unless(slices.ContainsFunc(w.Networks, func(own network) bool { return own.Contains(n.Internal.Addr) }),
			"it translates %s, which is not its own address: correct it", n.Internal))
	}
	c.check(path, checkInterface(w.Interface),
		unless(containerID.MatchString(w.Container), "%s is not a container's ID: correct it", cluster.Quote(w.Container)))
	const unnamed = "" // In v1 it has only a path, so its new name is always reported.
	c.renamed(path, kindWorkloadEndpoint, unnamed, meta.Namespace+"/"+meta.Name)
	emit(c, path, kindWorkloadEndpoint, meta, w)
}
