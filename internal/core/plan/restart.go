package plan

import (
	"cmp"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// restartUnsettled restarts members that were left on the standby ports, and members that report a need to restart.
func (p *planner) restartUnsettled() *Step {
	for _, assigned := range p.current.Assignments {
		if want := p.settled(assigned); want.Standby != assigned.Standby || want.Restarts != assigned.Restarts {
			because := cmp.Or(p.instance(assigned.Name).Stale, "some are still on the standby ports")
			if p.flagsDue(assigned) {
				because = "etcdFlags has changed"
			}
			if step := p.restart(because, assigned.Name); step != nil { // while a member is sick, only it may begin
				return step
			}
		}
	}
	return nil
}

func (p *planner) restart(because string, name cluster.Name) *Step {
	if sick := where(p.members(), not(p.healthy)); len(sick) > 1 || len(sick) == 1 && (sick[0] != name || !p.present(name)) {
		return nil
	}
	return p.begin(cluster.Operation{
		Kind: cluster.Restart, Why: "restarting members, since " + because, Stages: stages(cluster.StageSettle),
	})
}

// resetV2Mode restarts members that still have the v2 flags that an upgrade gave them for a while.
func (p *planner) resetV2Mode() *Step {
	for _, assigned := range p.current.Assignments {
		if p.settled(assigned) != assigned.Setup {
			return p.restart("the v2 API was set for an upgrade", assigned.Name)
		}
	}
	return nil
}
