package calico

import (
	"maps"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const remadeByControllers = "Calico 3's controllers make it again from Kubernetes; until they run, it is not in force"

type policyV1 struct {
	rulesV1
	Order          *float64          `json:"order"`
	Selector       string            `json:"selector"`
	Annotations    map[string]string `json:"annotations"`
	Untracked      bool              `json:"untracked"`
	PreDNAT        bool              `json:"pre_dnat"`
	ApplyOnForward bool              `json:"apply_on_forward"`
	Types          []string          `json:"types"`
}

type policy struct {
	Order *float64 `json:"order,omitempty"`
	rules
	Selector       string   `json:"selector"`
	Types          []string `json:"types"`
	DoNotTrack     bool     `json:"doNotTrack,omitempty"`
	PreDNAT        bool     `json:"preDNAT,omitempty"`
	ApplyOnForward bool     `json:"applyOnForward,omitempty"`
}

func (c *converter) policies() {
	c.each(func(path, value string, wild []string) {
		name := unescape(wild[0])
		if strings.HasPrefix(name, "knp.default.") {
			c.report.Skipped.add(path, remadeByControllers)
		} else if old, ok := decode[policyV1](c, path, value); ok {
			c.renamed(path, kindGlobalNetworkPolicy, name, policyName(name))
			meta := metadata{Name: tierPrefix + policyName(name), Annotations: old.Annotations}
			emit(c, path, kindGlobalNetworkPolicy, meta, c.policy(path, old))
		}
	}, "v1/policy/tier/default/policy/*")
}

func (c *converter) policy(path string, old policyV1) policy {
	p := policy{
		Order: old.Order, rules: c.rules(path, old.rulesV1), DoNotTrack: old.Untracked, PreDNAT: old.PreDNAT,
		ApplyOnForward: old.ApplyOnForward || old.Untracked || old.PreDNAT,
	}
	for _, text := range old.Types {
		known := map[string]string{"ingress": "Ingress", "egress": "Egress"}[strings.ToLower(text)]
		c.check(path, unless(known != "" && !slices.Contains(p.Types, known),
			"its type %s is unknown or repeated: correct it", cluster.Quote(text)))
		p.Types = append(p.Types, known)
	}
	if len(p.Types) == 0 {
		p.Types = []string{"Ingress"}
		if !p.PreDNAT {
			p.Types = append(p.Types, "Egress")
		}
	}
	var err error
	p.Selector, err = selector(old.Selector, "")
	c.check(path, err, unless(!p.PreDNAT || !p.DoNotTrack && len(p.Egress) == 0 && !slices.Contains(p.Types, "Egress"),
		"a pre-DNAT policy cannot be untracked, or apply to egress: split it"))
	return p
}

func (c *converter) profiles() {
	c.eachDir(func(path, segment string) {
		name := unescape(segment)
		tagsText, hasTags := c.use(path + "/tags")
		labelsText, hasLabels := c.use(path + "/labels")
		rulesText, hasRules := c.use(path + "/rules")
		switch {
		case !hasTags && !hasLabels && !hasRules:
			return
		case strings.HasPrefix(name, "k8s_ns."):
			c.report.Skipped.add(path, remadeByControllers)
			return
		case strings.HasPrefix(name, "openstack-sg-"):
			c.report.Skipped.add(path, remadeByOpenStack)
			return
		}
		orNull := func(text string, has bool) string {
			if !has {
				return "null"
			}
			return text
		}
		tags, tagsOK := decode[[]string](c, path+"/tags", orNull(tagsText, hasTags))
		labels, labelsOK := decode[map[string]string](c, path+"/labels", orNull(labelsText, hasLabels))
		old, rulesOK := decode[rulesV1](c, path+"/rules", orNull(rulesText, hasRules))
		if !tagsOK || !labelsOK || !rulesOK {
			return // Part of a profile could allow or deny traffic that the whole did not.
		}
		applied := map[string]string{}
		maps.Copy(applied, labels)
		for _, tag := range tags {
			_, taken := applied[tag]
			c.check(path, unless(!taken, "its tag %s is repeated, or is a label too: remove one", cluster.Quote(tag)))
			applied[tag] = ""
		}
		c.check(path, checkLabels(applied))
		c.renamed(path, kindProfile, name, profileName(name))
		emit(c, path, kindProfile, metadata{Name: profileName(name)}, struct {
			rules
			Labels map[string]string `json:"labelsToApply,omitempty"`
		}{c.rules(path, old), applied})
	}, "v1/policy/profile")
}
