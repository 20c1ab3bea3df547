package plan

import (
	"cmp"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The stages in this file rid a cluster of what the v2 API has left behind, on which 3.6 refuses to start.

// hasLeftovers reports whether the v2 store holds directories or the guard key, and can still be written to safely.
func (p *planner) hasLeftovers() bool {
	_, highest := p.current.Versions()
	return highest.HasV2() && (p.Work.Survey == nil || p.Work.Survey.Leftovers)
}

func (p *planner) rollV2(mode cluster.V2Mode) *Step {
	return p.roll(func(assigned cluster.Assignment) cluster.Setup {
		s := assigned.Setup
		if s.Version.HasV2() {
			s.V2 = mode
		}
		return s
	})
}

// stageServeV2 restarts only the leader's own member: a delete through one reaches them all.
func (p *planner) stageServeV2() *Step {
	return p.orAdvance(p.roll(func(assigned cluster.Assignment) cluster.Setup {
		s := assigned.Setup
		if assigned.Name == p.Self.Name && p.hasLeftovers() && p.health(assigned.Name).V2Index == 0 {
			s.V2 = cluster.V2Serve
		}
		return s
	}))
}

func (p *planner) stageClearV2() *Step {
	if !p.hasLeftovers() {
		return p.advance(nil)
	}
	return p.orAdvance(p.once(cluster.JobClearV2, p.working()))
}

// stageShedV2 sees to it that no member has a v2 request in its log after its last raft snapshot.
func (p *planner) stageShedV2() *Step {
	return p.orAdvance(cmp.Or(p.rollV2(cluster.V2Shed), p.once(cluster.JobNudge, p.working())))
}
