package calico

import (
	"cmp"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

type block struct {
	CIDR        network `json:"cidr"`
	Affinity    *string `json:"affinity"`
	Strict      bool    `json:"strictAffinity"`
	Allocations []*int  `json:"allocations"`
	Unallocated []int   `json:"unallocated"`
	Attributes  []struct {
		Handle    *string           `json:"handle_id"`
		Secondary map[string]string `json:"secondary"`
	} `json:"attributes"`
	// HostAffinity is the oldest way to write Affinity.
	HostAffinity *string `json:"hostAffinity,omitempty"`
	Deleted      bool    `json:"deleted"`
}

// ipam copies the IPAM data, and changes only the hosts' names. It cross-checks nothing, so a leaked address stays
// leaked.
func (c *converter) ipam() {
	c.each(func(path, value string, _ []string) {
		b, ok := decode[block](c, path, value)
		if !ok {
			return
		}
		if b.Affinity == nil && b.HostAffinity != nil {
			b.Affinity = new("host:" + *b.HostAffinity)
		}
		b.HostAffinity = nil
		if b.Affinity != nil && strings.HasPrefix(*b.Affinity, "host:") {
			*b.Affinity = "host:" + nodeName(strings.TrimPrefix(*b.Affinity, "host:"))
		}
		put(c, kindIPAMBlock, Root+"/"+path, b)
	}, "ipam/v2/assignment/ipv4/block/*", "ipam/v2/assignment/ipv6/block/*")
	c.each(func(path, value string, wild []string) {
		affinity, ok := decode[struct {
			State   string `json:"state"`
			Deleted bool   `json:"deleted"`
		}](c, path, cmp.Or(value, "{}"))
		if ok {
			put(c, kindBlockAffinity, IPAM+"host/"+nodeName(wild[0])+strings.TrimPrefix(path, "ipam/v2/host/"+wild[0]), affinity)
		}
	}, "ipam/v2/host/*/ipv4/block/*", "ipam/v2/host/*/ipv6/block/*")
	c.each(func(path, value string, _ []string) {
		handle, ok := decode[struct {
			Block   map[string]int `json:"block"`
			Deleted bool           `json:"deleted"`
		}](c, path, value)
		if ok {
			put(c, kindIPAMHandle, Root+"/"+path, handle)
		}
	}, "ipam/v2/handle/*")
	if text, ok := c.use("ipam/v2/config"); ok {
		c.report.Dropped.add("ipam/v2/config",
			"IPAM's own settings are not converted: set %s again in Calico 3, if it matters", cluster.Quote(text))
	}
}
