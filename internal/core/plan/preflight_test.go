package plan

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestALaterPatchStandsIn(t *testing.T) {
	for _, c := range []struct {
		to                   string
		followSpec, accepted bool
	}{{"3.5.30", false, true}, {"3.6.5", false, false}, {"3.6.5", true, true}, {"3.6.18", true, false}} {
		v := steady("3.5.30")
		v.Local.Record.Goal.Settings.FollowSpec = c.followSpec
		v.Peers[0].Downloads, v.Peers[0].Versions = false, cluster.Versions{version("3.5.36"), version("3.6.17")}
		p := newPlanner(v)
		o := proposal{Operation: cluster.Operation{Kind: cluster.Restore, To: version(c.to), Members: p.members()}}
		p.checkAgents(&o, p.members())
		if o.Blockers.Has(cluster.CodeEtcdMissing) == c.accepted {
			t.Errorf("%+v: blocked by %v", c, o.Blockers)
		}
	}
}
