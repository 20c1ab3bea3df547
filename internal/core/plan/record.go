package plan

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var recordUpdates = []rule{
	(*planner).leaveUsedUID,
	(*planner).noteDesired, (*planner).endDoubt, (*planner).noteAddresses, (*planner).noteSnapshot, (*planner).noteRewound,
	(*planner).noteComparison, (*planner).noteSettingsUnknown, (*planner).noteOpen,
	(*planner).answerBackups, (*planner).takeRequest, (*planner).noteVerified, (*planner).noteKeyspace, (*planner).noteDrill,
}

// recordMustWait is true in a freeze, because the members confirm their stop for one exact record.
func (p *planner) recordMustWait() bool {
	return p.record.Frozen() || p.Local.MayCommit || p.op != nil && p.op.Stage().Kind == cluster.StageOpen && p.stuck() < patience
}

// updateRecord writes down what has changed.
func (p *planner) updateRecord() *Step {
	if p.recordMustWait() {
		return nil
	}
	for _, rule := range recordUpdates {
		if step := rule(p); step != nil {
			return step
		}
	}
	return nil
}

// noting returns a step that only updates the record. Its phase is never "ready", since there may be more to come.
func (p *planner) noting(format string, args ...any) *Step {
	phase := p.phase()
	if phase == cluster.Ready {
		phase = cluster.Working
	}
	return say(cluster.CodeUpdatingRecord, phase, format, args...)
}

// leaveUsedUID is for an older copy of a record from before its cluster formed, when that cluster has since been replaced.
// Its generations would get numbers that the store has backups of, and that a master may still have on its disk.
func (p *planner) leaveUsedUID() *Step {
	if newest := p.Inventory.Newest; p.current != nil || p.op != nil || newest == nil || !newest.Lineage.Has(p.record.UID) {
		return nil
	}
	return p.swapping(p.noting("the record is from an older copy"), func(r *cluster.Record) {
		r.Term++
		r.UID = cluster.UID(fmt.Sprintf("%s-%d", p.Self.Boot, r.Term))
	})
}

func (p *planner) noteDesired() *Step {
	goal := p.record.Goal.With(p.Desired)
	if !p.Desired.Read || goal.Equal(p.record.Goal) {
		return nil
	}
	step := p.noting("the desired state is %s at %s", cluster.Members(goal.Members), goal.Version)
	if goal.Members == p.record.Goal.Members && goal.Version == p.record.Goal.Version {
		step = p.noting("taking up the changed control files")
	}
	return p.swapping(step, func(r *cluster.Record) {
		if goal.Version != r.Goal.Version {
			r.Failed, r.Wanted, r.SpecIgnored = nil, nil, time.Time{}
		}
		if was := r.Goal.SpecVersion; !was.IsZero() && goal.SpecVersion != was && goal.SpecVersion != goal.Version {
			r.SpecIgnored = p.Now
		}
		p.noteEdits(r, goal)
		restartRollout(r, goal)
		r.Goal = goal
	})
}

// noteAddresses follows a member that has moved with its data.
func (p *planner) noteAddresses() *Step {
	for _, name := range p.members() {
		node := p.report(name).Node
		if p.holdsData(name) && !p.current.Assignment(name).Unmanaged && (node != p.record.Nodes[name] || !p.atRecordedAddress(name)) {
			step := p.noting("%s is now at %s", name, node.Address)
			if p.atRecordedAddress(name) && node.Machine != p.record.Nodes[name].Machine {
				step = p.noting("noting the machine that %s runs on", name)
			}
			return p.swapping(step, func(r *cluster.Record) {
				if old := r.Nodes[name]; old.Host != node.Host {
					noteDeparted(r, old)
				}
				assigned := r.Current.Assignment(name)
				assigned.LastAt = netip.Addr{}
				assigned.Moved = assigned.Moved || p.peerURL(node, *assigned) != p.peerURL(r.Nodes[name], *assigned)
				r.Nodes[name] = node
			})
		}
		if p.current.Assignment(name).Moved && p.healthy(name) {
			step := p.noting("etcd knows where %s is", name)
			return p.swapping(step, func(r *cluster.Record) { r.Current.Assignment(name).Moved = false })
		}
	}
	return nil
}

func (p *planner) noteVerified() *Step {
	if p.op != nil || !p.hasOwnBackup() || !p.Work.LastBackup.Verified || p.record.LastVerified == p.current.ID {
		return nil
	}
	step := p.noting("generation %d has a verified backup", p.current.ID)
	return p.swapping(step, func(r *cluster.Record) { r.LastVerified = r.Current.ID })
}
