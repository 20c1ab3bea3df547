package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file paces a change of version or of etcdFlags as the settings' rollout asks. A held roll is no operation,
// so repairs and routine jobs go on meanwhile. It continues as any roll does that was cut short.

func (p *planner) rollout() cluster.Rollout { return p.record.Goal.Settings.Rollout }

// flagsRollout is zero while etcd refuses writes for lack of space, since a higher quota is then a repair.
func (p *planner) flagsRollout() cluster.Rollout {
	if p.noSpace() {
		return cluster.Rollout{}
	}
	return p.rollout()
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
func (p *planner) awaitTurn(why string, change cluster.PacedChange, begun bool) *Step {
	if change.Held && p.rollout().HoldAfterFirst {
		health := "every member is healthy"
		if troubles := p.troubles(p.current); troubles != "" {
			health = "the cluster is without " + troubles
		}
		return say(cluster.CodeRolloutHeld, cluster.Blocked,
			`%s: held after %s, and %s: run "etcd-pilot resume" to go on, or set the old value again to go back`, why, change.First, health)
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
	if p.flagsRollout() == (cluster.Rollout{}) {
		return nil
	}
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

// pacedIn returns the part of r.Rollout that tracks what the present stage changes on some members, or nil if that is not paced.
func (p *planner) pacedIn(r *cluster.Record, members ...cluster.Name) *cluster.PacedChange {
	getsFlags := func(name cluster.Name) bool { return p.flagsDue(*p.current.Assignment(name)) }
	if stage := p.op.Stage().Kind; stage == cluster.StageRoll && p.rollout() != (cluster.Rollout{}) {
		return &r.Rollout.Version
	} else if stage == cluster.StageSettle && p.flagsRollout() != (cluster.Rollout{}) && slices.ContainsFunc(members, getsFlags) {
		return &r.Rollout.Flags
	}
	return nil
}

// noteChanged is part of the write that restarts a member.
func (p *planner) noteChanged(r *cluster.Record, name cluster.Name) {
	r.Operation.Soaking = false
	if change := p.pacedIn(r, name); change != nil {
		change.First = cmp.Or(change.First, name)
		if p.rollout().Soak > 0 {
			change.Soak = cluster.Soak{Member: name, Before: r.Operation.Before, FlagsBefore: r.Operation.FlagsBefore}
		}
	}
}

// pace returns nil once a roll may restart the next of the members that are left. Where it aborts, the roll goes on later.
func (p *planner) pace(left []cluster.Name) *Step {
	changing := func(step *Step, edit func(*cluster.PacedChange)) *Step {
		return step.and(func(r *cluster.Record) { edit(p.pacedIn(r, left...)) })
	}
	change := p.pacedIn(p.record, left...)
	ofVersion := change == &p.record.Rollout.Version
	switch {
	case p.record.Paused:
		return p.skipOrAbort(wasPaused)
	case change == nil && p.op.Soaking: // the settings have changed
		return p.endSoak()
	case change == nil:
		return nil
	case ofVersion && p.record.Goal.Version != p.op.To:
		return p.giveUp(cluster.Aborted, "the desired version has changed")
	case ofVersion && p.noSpace():
		return p.giveUp(cluster.Aborted, "etcd has run out of space, which is repaired first")
	case p.record.Pending != nil:
		return p.giveUp(cluster.Aborted, "a %s was asked for, and goes first", p.record.Pending.Kind)
	case change.Soak.Member != "":
		if step := p.watchSoak(change.Soak); step != nil {
			return step
		}
		return changing(p.endSoak(), func(c *cluster.PacedChange) { c.Soak = cluster.Soak{} })
	case p.op.Soaking:
		return p.endSoak()
	case change.First == "" || change.Released || !p.rollout().HoldAfterFirst:
		return nil
	case slices.Contains(left, change.First) || p.current.Assignment(change.First) == nil: // it has been put back, or rebuilt
		return changing(p.swapping(p.working(), func(*cluster.Record) {}), func(c *cluster.PacedChange) { c.First = "" })
	}
	return changing(p.giveUp(cluster.Aborted, wasHeld), func(c *cluster.PacedChange) { c.Held = true })
}

// These reasons are stored in the history, where [ResultText] finds them by their wording.
const (
	wasPaused = "the cluster was paused"
	wasHeld   = "it is held after the first member, as the settings ask"
)

// ResultText is a result as people read it. What the operator has paused or held is stored as aborted, since that is
// what every release tries again.
func ResultText(result cluster.Result, reason string) string {
	switch {
	case result == cluster.Aborted && reason == wasPaused:
		return "paused"
	case result == cluster.Aborted && reason == wasHeld:
		return "held"
	}
	return string(result)
}

// watchSoak returns nil once a member has stayed healthy for long enough, and puts it back if it does not.
// The time starts again with each operation and each leader.
func (p *planner) watchSoak(soak cluster.Soak) *Step {
	name, length, begun := soak.Member, p.rollout().Soak, p.op.Soaking
	u, step := p.instance(name), p.doing("watching %s for %s before the next", name, length)
	away := func(name cluster.Name) bool { return p.since(p.Timers.Served.Get(name)) > patience || p.broken(name) }
	othersServe := !slices.ContainsFunc(without(p.members(), name), not(p.serves))
	switch {
	case p.current.Assignment(name) == nil || length == 0:
		return nil
	case p.op.Rolling != name: // an earlier operation or stage has restarted it
		return p.swapping(step, func(r *cluster.Record) {
			r.Operation.Rolling, r.Operation.Before, r.Operation.FlagsBefore = name, soak.Before, soak.FlagsBefore
		})
	case begun && u.Failures > 0, begun && p.present(name) && away(name) && othersServe:
		return p.revertMember(name, "did not stay healthy", cmp.Or(p.troubleIn(p.current, name), "it exited, and was started again"))
	case slices.ContainsFunc(p.members(), away):
		return p.giveUp(cluster.Aborted, "it waited too long for %s", p.troubles(p.current))
	case !begun && u.Failures >= mostFailures:
		return p.revertMember(name, "did not stay healthy", "it keeps exiting")
	case !begun && u.Failures == 0:
		return p.swapping(step, func(r *cluster.Record) { r.Operation.Soaking = true })
	case !begun || p.stuck() < length || !p.healthy(name):
		return step
	}
	return nil
}

func (p *planner) endSoak() *Step {
	return p.swapping(p.doing("the soak has ended"), func(r *cluster.Record) { r.Operation.Soaking = false })
}

// endRollout forgets what an operation has finished, and the soak of a member that it has put back.
func endRollout(r *cluster.Record, op *cluster.Operation, result cluster.Result) {
	k := kindOf(op.Kind)
	lacksFlags := func(a cluster.Assignment) bool { return a.Flags != r.Goal.Settings.EtcdFlags }
	switch {
	case result == cluster.Done && op.Generation > 0: // its members are all alike
		r.Rollout = cluster.RolloutState{}
	case result == cluster.Aborted || !k.paced || r.Current == nil:
	case k.route != nil && result == cluster.Done:
		r.Rollout.Version = cluster.PacedChange{}
	case k.route != nil:
		r.Rollout.Version.Soak = cluster.Soak{}
	case !slices.ContainsFunc(r.Current.Assignments, lacksFlags):
		r.Rollout.Flags = cluster.PacedChange{}
	case result == cluster.Failed:
		r.Rollout.Flags.Soak = cluster.Soak{}
	}
}

// restartRollout forgets how far the change to a value has come when the operator asks for another.
func restartRollout(r *cluster.Record, goal cluster.Goal) {
	if goal.Version != r.Goal.Version {
		r.Rollout.Version = cluster.PacedChange{}
	}
	if goal.Settings.EtcdFlags != r.Goal.Settings.EtcdFlags {
		r.Rollout.Flags = cluster.PacedChange{}
	}
}

// acceptResume ends a pause or an ejection. It releases a held rollout only if the cluster was not paused too.
func acceptResume(r *cluster.Record) string {
	paused := r.Paused
	r.Paused, r.Ejected = false, false
	for _, change := range []*cluster.PacedChange{&r.Rollout.Version, &r.Rollout.Flags} {
		if change.Held && paused && r.Goal.Settings.Rollout.HoldAfterFirst {
			return `resumed, but the change is still held after its first member: run "etcd-pilot resume" again to go on with that`
		} else if change.Held {
			change.Held, change.Released = false, true
		}
	}
	return "resumed"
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
