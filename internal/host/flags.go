package host

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

func named(name string) func(etcd.Flag) bool {
	return func(f etcd.Flag) bool {
		return strings.TrimPrefix(f.Name, "experimental-") == strings.TrimPrefix(name, "experimental-")
	}
}

// flagsWith returns etcd's flags. Those of the settings replace an adopted member's, and give way to this agent's own.
func (a *agent) flagsWith(settings cluster.FlagSet) []etcd.Flag {
	given, _ := a.config.etcdFlags() // Config.Check has validated them
	flags := slices.Clone(a.flags)
	for _, f := range settings.Flags() {
		if !slices.ContainsFunc(given, named(f.Name)) {
			flags = append(slices.DeleteFunc(flags, named(f.Name)), etcd.Flag(f))
		}
	}
	return flags
}

// sharedFlags returns the flags that could be in the cluster's settings. It leaves out those that only a master can set,
// and those with its addresses.
func sharedFlags(flags []etcd.Flag) (shared cluster.FlagSet) {
	for _, f := range slices.Backward(etcd.WithoutPorts(flags)) { // of two with one name, etcd takes the last
		shared, _ = shared.With(cluster.Flag{Name: strings.TrimPrefix(f.Name, "experimental-"), Value: f.Value})
	}
	return shared
}

// ignoredFlags warns of the settings' flags and this agent's own that have no effect here, with any version that it has.
func (a *agent) ignoredFlags(ctx context.Context, settings cluster.FlagSet) node.Warning {
	unknown := func(f etcd.Flag) bool {
		return !slices.ContainsFunc(*a.binaries.Load(), func(b etcd.Binary) bool { return b.Has(ctx, f) })
	}
	given, _ := a.config.etcdFlags()
	var problems []string
	for _, f := range given {
		if unknown(f) {
			problems = append(problems, fmt.Sprintf("no etcd here knows %s: correct its --etcd-flag", f.Name))
		}
	}
	for _, f := range settings.Flags() {
		if i := slices.IndexFunc(given, named(f.Name)); i >= 0 && given[i].Value != f.Value {
			problems = append(problems, fmt.Sprintf("its own --etcd-flag %s wins over etcdFlags: remove one of the two", f.Name))
		} else if unknown(etcd.Flag(f)) {
			problems = append(problems, fmt.Sprintf("no etcd here knows %s: correct it in etcdFlags", f.Name))
		}
	}
	return node.Warning{Code: cluster.CodeEtcdFlagIgnored, Text: strings.Join(problems, "; ")}
}
