package plan

import (
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// kube-apiserver has one storage backend for its main cluster and for its overrides, such as events.
// While one of them serves v2 and another v3, it cannot write to one of the two.

// mainFollowsWithin is how long after an override's switchover the main cluster's is taken to be on its way.
const mainFollowsWithin = 10 * time.Minute

// splitBackends says which of its clusters an apiserver cannot write to, or returns "". Expected is
// true between the two switchovers, which have to come one after the other.
func (p *planner) splitBackends() (problem string, expected bool) {
	if p.current == nil || p.op != nil {
		return "", false
	}
	for _, r := range p.reports {
		s := r.APIServer
		if s == nil {
			continue
		}
		for _, o := range s.Overrides {
			if o.Needs != s.Uses() {
				return fmt.Sprintf("kube-apiserver on %s uses the %s backend, and cannot write to its cluster at %s, which needs %s: %s",
					r.Name, s.Uses(), o.Endpoint, o.Needs, alignBackends), false
			}
		}
		previous, needs := p.record.Previous, p.api().Backend()
		if s.Override && previous != nil && previousAPI(previous) != p.api() && s.Uses() != needs {
			expected = !previous.RolledBack && p.since(previous.Ended) < mainFollowsWithin
			return fmt.Sprintf("kube-apiserver on %s uses the %s backend of its main cluster, and cannot write to this one, which needs %s: %s",
				r.Name, s.Uses(), needs, alignBackends), expected
		}
	}
	return "", false
}

const alignBackends = `run "etcd-pilot set-version" on the cluster that serves v2, or "etcd-pilot rollback" on the one that serves v3`

// blockOnSplitBackends keeps a cluster from being ready while Kubernetes is shut out.
func (p *planner) blockOnSplitBackends() *Step {
	problem, expected := p.splitBackends()
	if problem == "" || expected || p.phase() != cluster.Ready {
		return nil
	}
	return say(cluster.CodeAPIServerBackendSplit, cluster.Blocked, "%s", problem)
}

// RollbackEffect is what a rollback does to kube-apiserver, as far as the agents know.
type RollbackEffect struct {
	// Backend is the one that the cluster needs afterwards, if that is another than now.
	Backend cluster.Backend
	// Split names the apiserver's other cluster, if that would be left with the wrong backend.
	Split string
	// Main is true if the agents of this cluster set the apiserver's backend.
	Main bool
}

// ForeseeRollback works out the effect of a rollback from a leader's view.
func ForeseeRollback(v cluster.View) (effect RollbackEffect) {
	p := newPlanner(&v)
	if p.current == nil || p.record.Previous == nil {
		return effect
	}
	effect.Backend = p.backendAfter(cluster.Operation{Kind: cluster.Rollback})
	for _, r := range p.reports {
		s := r.APIServer
		if s == nil || effect.Backend == "" {
			continue
		}
		effect.Main = effect.Main || !s.Override
		if s.Override && s.Uses() != effect.Backend {
			effect.Split = "its main cluster"
		}
		for _, o := range s.Overrides {
			if o.Needs != effect.Backend {
				effect.Split = "its cluster at " + o.Endpoint
			}
		}
	}
	return effect
}
