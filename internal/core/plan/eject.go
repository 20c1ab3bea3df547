package plan

import (
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file hands a cluster back to plain etcd. Only the operator can stop an agent for good and start etcd in its place.
// So the agents say how to do that, change nothing more, and serve until each is stopped.

func (p *planner) proposeEject(cluster.Request) (o proposal) {
	if p.current == nil {
		o.refuse(notFormed)
		return o
	}
	o.refuse(p.unfitToEject())
	o.Operation = cluster.Operation{
		Kind: cluster.Eject, Why: "handing the cluster back to plain etcd", Stages: stages(cluster.StageEject),
		Says: "the agents change nothing any more, and serve until they are stopped",
	}
	return o
}

// unfitToEject says why some member could not simply go on as it is, or returns "".
func (p *planner) unfitToEject() string {
	if p.membersDisagree() {
		return "the members' data may differ, and plain etcd would never repair that: " + p.summary()
	}
	if p.enablingTLS() {
		return `TLS is being enabled, and plain etcd cannot serve both on one port: finish that with "etcd-pilot tls enable" first`
	}
	for _, assigned := range p.current.Assignments {
		switch name := assigned.Name; {
		case !p.present(name):
			return fmt.Sprintf(`the agent on %s is unreachable: start it, or run "etcd-pilot member remove %[1]s"`, name)
		case !p.report(name).Forwards:
			return fmt.Sprintf("the agent on %s is of the first release: upgrade it", name)
		case assigned.State != cluster.Voter || assigned.Standby || assigned.Moved || !p.holdsData(name) || p.broken(name):
			return fmt.Sprintf(`%s is not in its final place with its data: run "etcd-pilot wait", and ask again`, name)
		}
	}
	return ""
}

func (p *planner) stageEject() *Step {
	callOff := func(problem string) *Step {
		paused := p.record.Paused && p.pausedByOperator()
		return p.giveUp(cluster.Failed, "%s", problem).and(func(r *cluster.Record) { r.Paused, r.Ejected = paused, false })
	}
	if problem := p.unfitToEject(); problem != "" {
		return callOff(problem)
	}
	if !p.record.Ejected {
		return p.swapping(p.working(), func(r *cluster.Record) { r.Paused, r.Ejected = true, true })
	}
	for _, name := range p.members() {
		r := p.report(name)
		switch answered := r.Plain != nil && r.Saved.Seq > int64(p.op.ID); {
		case !answered && p.stuck() > 6*patience:
			return callOff(fmt.Sprintf("the agent on %s does not answer: upgrade it, and ask again", name))
		case !answered:
			return p.working()
		case r.Plain.Problem != "":
			return callOff(fmt.Sprintf("on %s, %s", name, r.Plain.Problem))
		}
	}
	return p.advance(nil)
}

// pausedByOperator tells a pause that was asked for from the one that comes with an ejection.
func (p *planner) pausedByOperator() bool {
	for _, answer := range slices.Backward(p.record.Answers) {
		switch {
		case answer.Kind == cluster.AskPause && answer.Result == cluster.Done:
			return true
		case answer.Kind == cluster.AskResume && answer.Result == cluster.Done:
			return false
		}
	}
	return false
}

func (p *planner) holdIfEjected() *Step {
	if !p.record.Ejected {
		return nil
	}
	left := where(p.members(), p.present)
	if len(left) == 0 {
		return say(cluster.CodeEjected, cluster.Blocked, "the cluster is ejected, and no member has an agent: stop the agent on %s", p.Self.Name)
	}
	return say(cluster.CodeEjected, cluster.Blocked, `the cluster is ejected, so nothing is repaired or changed: `+
		`on %s, one at a time, stop the agent and start plain etcd; or run "etcd-pilot resume" to stay`, cluster.List(left))
}

// Ejected returns this master's member as it would be started, and false unless it is being handed back.
func Ejected(v *cluster.View) (Action, bool) {
	r := v.Local.Record
	if r == nil || !r.Ejected || r.Current.Assignment(v.Self.Name) == nil {
		return Action{}, false
	}
	assigned := *r.Current.Assignment(v.Self.Name)
	return newPlanner(v).withPeers(Action{Kind: Start, Dir: r.Current.Dir(assigned), Generation: r.Current, Assignment: assigned}), true
}
