package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file paces a change of version or of etcdFlags as the settings' rollout asks. A held roll is no operation,
// so repairs and routine jobs go on meanwhile. It continues as any roll does that was cut short.

// rollout is zero while etcd refuses writes for lack of space, since a higher quota is then a repair.
func (p *planner) rollout() cluster.Rollout {
	if p.noSpace() {
		return cluster.Rollout{}
	}
	return p.record.Goal.Settings.Rollout
}

// awaitWindow returns nil if a change may start now. Why is the start of its sentence.
func (p *planner) awaitWindow(why string) *Step {
	window := p.rollout().Window
	switch opens, err := window.NextOpen(p.Now); {
	case err != nil:
		return say(cluster.CodeAgentOutdated, cluster.Blocked, "%s: %v: upgrade etcd-pilot on %s", why, err, p.Self.Name)
	case opens.After(p.Now):
		return say(cluster.CodeRolloutWindow, cluster.Working,
			"%s: waiting for the window %s, which opens at %s", why, window, cluster.Stamp(opens))
	}
	return nil
}

// awaitTurn returns nil if a change may go ahead now. One that some member has already does not wait for the window.
func (p *planner) awaitTurn(why string, canary cluster.Canary, begun bool) *Step {
	if canary.Member != "" && !canary.Released && p.rollout().HoldAfterFirst {
		health := "every member is healthy"
		if troubles := p.troubles(p.current); troubles != "" {
			health = "the cluster is without " + troubles
		}
		return say(cluster.CodeRolloutHeld, cluster.Blocked,
			`%s: held after %s, and %s: run "etcd-pilot resume" to go on, or set the old value again to go back`, why, canary.Member, health)
	}
	if begun {
		return nil
	}
	return p.awaitWindow(why)
}

func (p *planner) awaitTurnForVersion(why string) *Step {
	lowest, _ := p.current.Versions()
	return p.awaitTurn(why, p.record.Rollout.Version, !p.atVersion(lowest))
}

func (p *planner) awaitTurnForFlags() *Step {
	begun := slices.ContainsFunc(p.current.Assignments, func(a cluster.Assignment) bool {
		return a.Flags == p.record.Goal.Settings.EtcdFlags
	})
	return p.awaitTurn("changing etcdFlags", p.record.Rollout.Flags, begun)
}

// whileWaiting lets work that is due go first, and does not hide a fault behind a wait that may last for days.
func (p *planner) whileWaiting(wait *Step) *Step {
	if step := cmp.Or(p.freeUnusedSpace(), p.blockOnFailedFlags(), p.blockOnSplitBackends()); step != nil {
		return step
	}
	if wait != nil && wait.Code == cluster.CodeRolloutWindow && p.phase() == cluster.Degraded {
		return p.rest()
	}
	return wait
}

// reportWaitingChange says why a change of flags or of size has not begun.
func (p *planner) reportWaitingChange() *Step {
	if slices.ContainsFunc(p.current.Assignments, p.flagsWanted) {
		return p.whileWaiting(p.awaitTurnForFlags())
	}
	if want := p.record.Goal.Members; want > 0 && len(p.current.Assignments) > want {
		return p.whileWaiting(p.awaitWindow(fmt.Sprintf("shrinking to %d", want)))
	}
	return nil
}

// canaryIn returns r's note on the change that the stage under way rolls out to some members, or nil if it is no such change.
func (p *planner) canaryIn(r *cluster.Record, members ...cluster.Name) *cluster.Canary {
	getsFlags := func(name cluster.Name) bool { return p.flagsDue(*p.current.Assignment(name)) }
	if stage := p.op.Stage().Kind; stage == cluster.StageRoll {
		return &r.Rollout.Version
	} else if stage == cluster.StageSettle && slices.ContainsFunc(members, getsFlags) {
		return &r.Rollout.Flags
	}
	return nil
}

// soaking reports whether the member that the operation restarted last has come up, and is being watched.
func (p *planner) soaking() bool {
	soak := p.record.Rollout.Soak
	return soak.Begun && soak.Member == p.op.Rolling
}

// pace returns nil once a roll may restart the next of the members that are left.
func (p *planner) pace(left []cluster.Name) *Step {
	if p.record.Paused {
		return p.skipOrAbort(wasPaused)
	}
	canary, soak, last := p.canaryIn(p.record, left...), p.record.Rollout.Soak, p.op.Rolling
	switch {
	case canary == nil:
		return nil
	case soak.Member != "":
		return p.watchSoak(soak)
	case p.rollout().HoldAfterFirst && canary.Member == "" && last != "":
		return p.giveUp(cluster.Aborted, "it is held after the first member, as the settings ask").and(func(r *cluster.Record) {
			p.canaryIn(r, left...).Member = last
		})
	}
	return nil
}

const wasPaused = "the cluster was paused"

// watchSoak waits while a member stays healthy, and puts it back if it does not. The time starts again with each leader.
func (p *planner) watchSoak(soak cluster.Soak) *Step {
	name, length := soak.Member, p.rollout().Soak
	assigned, u := p.current.Assignment(name), p.instance(name)
	step := p.doing("watching %s for %s before the next", name, length)
	away := func(name cluster.Name) bool { return p.since(p.Timers.Served[name]) > patience || p.broken(name) }
	others := without(p.members(), name)
	switch {
	case assigned == nil || length == 0:
		return p.endSoak(name)
	case p.op.Rolling != name: // an earlier operation or stage has restarted it
		return p.swapping(step, func(r *cluster.Record) {
			r.Operation.Rolling, r.Operation.Before, r.Operation.FlagsBefore = name, soak.Before, soak.FlagsBefore
			r.Rollout.Soak.Begun = false
		})
	case soak.Begun && u.Failures > 0, soak.Begun && p.present(name) && away(name) && !slices.ContainsFunc(others, not(p.serves)):
		return p.revertMember(name, "did not stay healthy", cmp.Or(p.troubleIn(p.current, name), "it exited, and was started again"))
	case slices.ContainsFunc(p.members(), away):
		return p.giveUp(cluster.Aborted, "it waited too long for %s", p.troubles(p.current))
	case !soak.Begun && u.Failures >= mostFailures:
		return p.revertMember(name, "did not stay healthy", "it keeps exiting")
	case !soak.Begun && u.Failures == 0:
		return p.swapping(step, func(r *cluster.Record) { r.Rollout.Soak.Begun = true })
	case !soak.Begun || p.stuck() < length || !p.healthy(name):
		return step
	}
	return p.endSoak(name)
}

func (p *planner) endSoak(name cluster.Name) *Step {
	return p.swapping(p.doing("%s has stayed healthy", name), func(r *cluster.Record) { r.Rollout.Soak = cluster.Soak{} })
}

// restartRollout forgets how far the change to a value has come when the operator asks for another.
func restartRollout(r *cluster.Record, goal cluster.Goal) {
	if goal.Version != r.Goal.Version {
		r.Rollout.Version, r.Rollout.Soak = cluster.Canary{}, cluster.Soak{}
	}
	if goal.Settings.EtcdFlags != r.Goal.Settings.EtcdFlags {
		r.Rollout.Flags, r.Rollout.Soak = cluster.Canary{}, cluster.Soak{}
	}
}

// acceptResume ends a pause, an ejection and a hold.
func acceptResume(r *cluster.Record) {
	r.Paused, r.Ejected = false, false
	for _, canary := range []*cluster.Canary{&r.Rollout.Version, &r.Rollout.Flags} {
		canary.Released = canary.Member != ""
	}
}

func (p *planner) rolloutNotes(op cluster.Operation) (w sentences) {
	rollout := p.rollout()
	rolls := slices.ContainsFunc(op.Stages, func(s cluster.Stage) bool { return s.Kind == cluster.StageRoll }) && len(p.members()) > 1
	opens, _ := rollout.Window.NextOpen(p.Now)
	w.add(opens.After(p.Now), "it starts only in the window %s, which opens at %s", rollout.Window, cluster.Stamp(opens))
	w.add(rolls && rollout.Soak > 0, "each member must stay healthy for %s before the next is changed", rollout.Soak)
	w.add(rolls && rollout.HoldAfterFirst, `it stops after the first member, until "etcd-pilot resume"`)
	return w
}
