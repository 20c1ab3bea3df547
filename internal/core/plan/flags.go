package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file rolls out the settings' etcdFlags. Settling a member gives it the desired ones.

func (p *planner) flagsFailed() bool {
	failed := p.record.FailedFlags
	return failed != nil && failed.Flags == p.record.Goal.Settings.EtcdFlags
}

// flagsWanted reports whether a member lacks the settings' flags. An agent of the first release would ignore them.
func (p *planner) flagsWanted(assigned cluster.Assignment) bool {
	return assigned.Flags != p.record.Goal.Settings.EtcdFlags && !p.flagsFailed() && !p.record.SettingsUnknown && p.forwarding()
}

// flagsDue reports whether it is to restart with them now. A paced change is not slipped into a new generation's restarts.
func (p *planner) flagsDue(assigned cluster.Assignment) bool {
	return p.flagsWanted(assigned) && p.awaitTurnForFlags() == nil &&
		(p.op == nil || p.op.Generation == 0 || p.flagsRollout() == cluster.Rollout{})
}

// flagsForNewMember are some that a member has started with, if there is one, so that no repair fails over a mistake.
func (p *planner) flagsForNewMember() cluster.FlagSet {
	if p.current == nil {
		return p.record.Goal.Settings.EtcdFlags
	}
	healthy := where(p.members(), p.healthy)
	// Flags that are still being tried must not reach more members this way.
	untried := func(name cluster.Name) bool {
		return p.flagsRollout() != cluster.Rollout{} && p.current.Assignment(name).Flags == p.record.Goal.Settings.EtcdFlags
	}
	sources := slices.Concat(where(healthy, not(untried)), where(p.members(), not(untried)), healthy, p.members())
	return p.current.Assignment(sources[0]).Flags
}

// revertFlags ends the roll at the first member that fails with new flags, and gives that its old ones back.
func (p *planner) revertFlags(name cluster.Name, how, exitMessage string) *Step {
	failure := cluster.FlagFailure{
		Flags: p.current.Assignment(name).Flags, Reason: fmt.Sprintf("etcd %s on %s with the new etcdFlags: %s", how, name, exitMessage),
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

// revertLoneFlags is for a member that fails with flags that no other has, after the roll that gave them was aborted.
// No new roll can begin while it is down.
func (p *planner) revertLoneFlags() *Step {
	if p.current == nil || p.record.Paused {
		return nil
	}
	wanted := p.record.Goal.Settings.EtcdFlags
	for _, name := range p.members() {
		assigned, u := p.current.Assignment(name), p.instance(name)
		if u.Up || u.Failures < mostFailures || u.Exit.Damaged || u.Exit.Differs || u.Setup != assigned.Setup {
			continue
		}
		better, others := wanted, without(p.members(), name)
		if len(others) > 0 {
			better = p.current.Assignment(others[0]).Flags
		}
		shares := func(other cluster.Name) bool { return p.current.Assignment(other).Flags == assigned.Flags }
		if better == assigned.Flags || better == wanted && p.flagsFailed() || slices.ContainsFunc(others, shares) {
			continue
		}
		reason := fmt.Sprintf("etcd does not come up on %s with its etcdFlags: %s", name, u.Exit.Reason)
		return p.swapping(p.noting("%s; it gets other ones", reason), func(r *cluster.Record) {
			if assigned.Flags == wanted {
				r.FailedFlags = &cluster.FlagFailure{Flags: wanted, Reason: reason}
			}
			r.Current.Assignment(name).Flags = better
			r.Current.Assignment(name).Restarts++
		})
	}
	return nil
}

func (p *planner) blockOnFailedFlags() *Step {
	if !p.flagsFailed() || p.troubles(p.current) != "" {
		return nil
	}
	return say(cluster.CodeEtcdFlagsFailed, cluster.Blocked,
		`%s; it has its old ones back: correct control/settings.yaml, or fix the cause and run "etcd-pilot retry"`, p.record.FailedFlags.Reason)
}

// flagWarnings names each flag that differs between the masters, unless the settings' flags are on their way.
func (p *planner) flagWarnings() (w problems) {
	members := where(p.members(), func(name cluster.Name) bool { return p.serves(name) && p.report(name).Forwards })
	differs := func(name cluster.Name) bool { return p.report(name).Flags != p.report(members[0]).Flags }
	if p.op != nil || !slices.ContainsFunc(members, differs) || slices.ContainsFunc(p.current.Assignments, p.flagsWanted) {
		return nil
	}
	all := map[string]bool{}
	for _, name := range members {
		for _, f := range p.report(name).Flags.Flags() {
			all[f.Name] = true
		}
	}
	for _, flag := range sortedKeys(all) {
		holders := map[string][]cluster.Name{}
		for _, name := range members {
			value := cmp.Or(cluster.Plain(p.report(name).Flags.Value(flag)), "not set")
			holders[value] = append(holders[value], name)
		}
		var values []string
		for _, value := range sortedKeys(holders) {
			values = append(values, value+" on "+cluster.List(holders[value]))
		}
		w.add(len(values) > 1, cluster.CodeEtcdFlagsDiffer, "", "etcd's --%s is %s: set it in etcdFlags, and give no agent its own",
			flag, strings.Join(values, "; "))
	}
	return w
}
