package plan

import (
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file rolls out the settings' etcdFlags. Settling a member gives it the desired ones.

func (p *planner) flagsFailed() bool {
	failed := p.record.FailedFlags
	return failed != nil && failed.Flags == p.record.Goal.Settings.EtcdFlags
}

// flagsDue reports whether a member is to restart with other flags. An agent of the first release would ignore them.
func (p *planner) flagsDue(assigned cluster.Assignment) bool {
	return assigned.Flags != p.record.Goal.Settings.EtcdFlags && !p.flagsFailed() && !p.record.SettingsUnknown && p.forwarding()
}

// flagsForNewMember are some that a member has started with, if there is one, so that no repair fails over a mistake.
func (p *planner) flagsForNewMember() cluster.FlagSet {
	if p.current == nil {
		return p.record.Goal.Settings.EtcdFlags
	}
	serving := slices.IndexFunc(p.current.Assignments, func(a cluster.Assignment) bool { return p.healthy(a.Name) })
	return p.current.Assignments[max(serving, 0)].Flags
}

// revertFlags ends the roll at the first member that does not start with new flags, and gives that its old ones back.
func (p *planner) revertFlags(name cluster.Name, exitMessage string) *Step {
	failure := cluster.FlagFailure{
		Flags: p.current.Assignment(name).Flags, Reason: fmt.Sprintf("etcd does not start on %s with the new etcdFlags: %s", name, exitMessage),
	}
	step := p.skipOrAbort(failure.Reason)
	if p.op.Generation == 0 {
		step = p.giveUp(cluster.Failed, "%s", failure.Reason)
	}
	return step.and(func(r *cluster.Record) {
		assigned := r.Current.Assignment(name)
		r.FailedFlags, assigned.Flags = &failure, p.op.FlagsBefore
		assigned.Restarts++
	})
}

func (p *planner) blockOnFailedFlags() *Step {
	if !p.flagsFailed() || p.troubles(p.current) != "" {
		return nil
	}
	return say(cluster.CodeEtcdFlagsFailed, cluster.Blocked,
		`%s; it has its old ones back: correct control/settings.yaml, or fix the cause and run "etcd-pilot retry"`, p.record.FailedFlags.Reason)
}
