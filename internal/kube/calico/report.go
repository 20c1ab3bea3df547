package calico

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Kind is a kind of v3 object.
type Kind string

// The resources, and the three kinds of IPAM data.
const (
	kindBGPConfiguration    Kind = "BGPConfiguration"
	kindBGPPeer             Kind = "BGPPeer"
	kindClusterInformation  Kind = "ClusterInformation"
	kindFelixConfiguration  Kind = "FelixConfiguration"
	kindGlobalNetworkPolicy Kind = "GlobalNetworkPolicy"
	kindHostEndpoint        Kind = "HostEndpoint"
	kindIPPool              Kind = "IPPool"
	kindNode                Kind = "Node"
	kindProfile             Kind = "Profile"
	kindWorkloadEndpoint    Kind = "WorkloadEndpoint"
	kindIPAMBlock           Kind = "IPAMBlock"
	kindBlockAffinity       Kind = "BlockAffinity"
	kindIPAMHandle          Kind = "IPAMHandle"
)

func (k Kind) plural() string {
	return strings.Replace(strings.ToLower(string(k))+"s", "policys", "policies", 1)
}

// Report says what a conversion does with every key. Scripts depend on its names.
type Report struct {
	// Version is Calico's, as the last calico/node to start wrote it.
	Version string       `json:"calicoVersion"`
	Counts  map[Kind]int `json:"counts"`
	Renamed []Rename     `json:"renamed,omitempty"`
	// Skipped objects are recreated by Calico 3, or left out by --skip-unreadable. Dropped ones have no equivalent in
	// Calico 3.
	Skipped  Findings `json:"skipped,omitempty"`
	Dropped  Findings `json:"dropped,omitempty"`
	Warnings Findings `json:"warnings,omitempty"`
	// The rest stop the conversion.
	Clashes    []Clash  `json:"clashes,omitempty"`
	Unreadable Findings `json:"unreadable,omitempty"`
	Errors     Findings `json:"errors,omitempty"`
}

// Finding is one thing to know about a key.
type Finding struct {
	Key string `json:"key"`
	Why string `json:"why"`
}

func (f Finding) String() string { return cluster.Plain(f.Key) + ": " + f.Why }

// Findings are in the order found.
type Findings []Finding

func (fs *Findings) add(path, format string, args ...any) {
	*fs = append(*fs, Finding{Root + "/" + path, fmt.Sprintf(format, args...)})
}

// Rename is an object whose name changes.
type Rename struct {
	Kind Kind   `json:"kind"`
	Key  string `json:"key"`
	Name string `json:"name"`
}

// Clash is two objects that would get one name.
type Clash struct {
	Kind Kind      `json:"kind"`
	Name string    `json:"name"`
	Keys [2]string `json:"keys"`
}

// Problems has a sentence for each thing that stops the conversion.
func (r Report) Problems() (problems []string) {
	for _, f := range r.Errors {
		problems = append(problems, f.String())
	}
	for _, c := range r.Clashes {
		problems = append(problems, fmt.Sprintf("%s and %s clash, as both become the %s %s: rename or delete one",
			cluster.Plain(c.Keys[0]), cluster.Plain(c.Keys[1]), c.Kind, c.Name))
	}
	for _, f := range r.Unreadable {
		problems = append(problems, f.String()+": fix or delete it, or leave it out with --skip-unreadable")
	}
	return problems
}

// Summary counts the objects in words.
func (r Report) Summary() string {
	var counts []string
	for _, kind := range slices.Sorted(maps.Keys(r.Counts)) {
		counts = append(counts, fmt.Sprintf("%d %s", r.Counts[kind], kind))
	}
	return cluster.List(counts)
}
