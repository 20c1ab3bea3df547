package plan

import "github.com/etcd-pilot/etcd-pilot/internal/core/cluster"

// canRun reports whether a master is ready to run a version. One that cannot download it may run a later patch in its
// place: if the cluster is at that version already, and under kops, which ships only the newest patch of each minor and
// lets the spec name any.
func (p *planner) canRun(name cluster.Name, v cluster.Version) bool {
	r := p.report(name)
	present, _ := p.current.Versions()
	_, hasLater := r.Versions.StandIn(v)
	return r.Versions.Has(v) || hasLater && !r.Downloads && (v == present || p.record.Goal.Settings.FollowSpec)
}
