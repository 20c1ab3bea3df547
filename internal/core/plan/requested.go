package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// startRequested begins the pending request. It waits its turn behind an operation that is
// making progress, and takes over from one that is not.
func (p *planner) startRequested() *Step {
	request := p.record.Pending
	if request == nil || p.op != nil && p.op.Requested {
		return nil
	}
	k, isOperation := kindAskedBy(request.Kind)
	switch {
	case p.op != nil && p.record.Attempt() == nil && p.stuckWithoutQuorum(patience):
		return p.giveUp(cluster.Aborted, "it has no quorum, and a %s was asked for", request.Kind)
	case p.op != nil:
		return nil
	case k.needsOwnMember && !p.serves(p.Self.Name) && min(p.stuck(), p.since(p.Timers.Served.Get(p.Self.Name))) < 2*patience:
		return nil // the lead may pass to an agent whose member serves
	case !p.Desired.Read || !p.Inventory.Read || p.checkingFloor() && p.serves(p.Self.Name):
		return say(cluster.CodeReadingStore, cluster.Working, "reading the store")
	case p.lapsed(*request) != "":
		return p.refusePending(p.lapsed(*request))
	case k.data == goesBack && !p.serves(p.Self.Name) && p.anotherCanLead(): // the present is saved through the leader's own member
		return cmp.Or(p.resign(), say(cluster.CodeOperationWaiting, cluster.Working,
			"the %s waits for a leader whose etcd serves", request.Kind))
	case !isOperation:
		return p.refusePending(fmt.Sprintf("a request to %s is no operation: ask again", request.Kind))
	case p.rewound() != "" && k.data != goesBack:
		return p.refusePending(p.rewoundProblem())
	}
	o := k.propose(p, *request)
	// A wait has a limit too, since it holds up repairs.
	if len(o.Waits) > 0 && p.since(request.At) > longPatience || len(o.Blockers) > 0 && (len(o.Waits) == 0 || !p.agentsMayCome()) {
		return p.refusePending(slices.Concat(o.Blockers, o.Waits)[0].Text)
	}
	o.Blockers = nil
	return p.pursue(o, cluster.Working)
}

func (p *planner) refusePending(reason string) *Step {
	step := p.noting("refusing the request to %s: %s", p.record.Pending.Kind, reason)
	step.Code = cluster.CodeRequestRefused
	return p.swapping(step, func(r *cluster.Record) { p.answerPending(r, cluster.Failed, reason) })
}

// requestVersion returns the version that a requested operation runs.
func (p *planner) requestVersion() cluster.Version {
	version, _ := p.current.Versions()
	blank := !slices.ContainsFunc(p.members(), p.holdsData)
	if desired := p.record.Goal.Version; blank && (p.current == nil || desired.Major == 3) {
		return desired // blank masters may well lack the version that the lost ones ran
	}
	return version
}

func (p *planner) proposeRestore(request cluster.Request) (o proposal) {
	op := cluster.Operation{
		Kind: cluster.Restore, Why: "restoring " + string(request.Backup), To: p.requestVersion(),
		Source: cluster.Source{Backup: request.Backup, Time: request.ToTime, Move: cluster.MoveIfInV2},
	}
	if p.current != nil && p.knownAPI() != cluster.V3 && p.record.Goal.Version == op.To {
		op.Source.Move = cluster.MoveNone // nobody has asked to end etcd2 mode
	}
	if request.Backup == "" {
		op.Why = "restoring to " + cluster.FineStamp(request.ToTime)
		if p.journalWillReach(request) {
			o.wait(cluster.CodeOperationWaiting, "waiting for the journal to get that far")
		}
	}
	return p.proposeGoingBack(o, op, request)
}

// journalWillReach reports whether the journal may be about to cover the time that a restore asks for.
func (p *planner) journalWillReach(request cluster.Request) bool {
	_, journaling := Journal(p.View)
	through := p.Work.Journal.Through
	recent := p.since(request.ToTime).Abs() < patience+p.record.Goal.Settings.JournalInterval
	return journaling && (request.ToTime.After(through) && recent || through.IsZero() && p.since(request.At) < patience)
}

func (p *planner) proposeRollback(request cluster.Request) (o proposal) {
	previous := p.record.Previous
	if previous == nil || previous.Backup == "" || previous.ID != request.Generation {
		o.refuse("that generation is no longer the previous one, or has no backup: restore a backup by its name")
		return o
	}
	if p.savingLastState() {
		o.wait(cluster.CodeOperationWaiting, "its last state is being saved")
	}
	return p.proposeGoingBack(o, cluster.Operation{
		Kind: cluster.Rollback, Why: fmt.Sprintf("rolling back to generation %d at %s", previous.ID, previous.Version),
		To: previous.Version, Source: cluster.Source{Backup: previous.Backup},
	}, request)
}

func (p *planner) proposeRecover(request cluster.Request) (o proposal) {
	switch {
	case p.hasQuorum() && p.current.Rewound == "":
		o.refuse("the cluster has quorum, so there is nothing to recover from: it repairs its members by itself")
	case p.laterGeneration() != nil && p.rewound() != "":
		o.refuse(p.rewoundProblem())
	case p.current != nil && p.nothingToRecover():
		o.refuse("no member that can be reached has usable data, and the store has no backup: bring back either, and ask again")
	}
	return p.proposeGoingBack(o, cluster.Operation{
		Kind: cluster.Recover, Why: "recovering from the loss of quorum", To: p.requestVersion(), Source: cluster.Source{Freshest: true},
	}, request)
}

// proposeGoingBack completes o with the members, the stages and the checks that all operations that go back in time share.
func (p *planner) proposeGoingBack(o proposal, op cluster.Operation, request cluster.Request) proposal {
	op.From, _ = p.current.Versions()
	op.Requested, op.Stages = true, p.replacingScript(op)
	op.Members = p.founders(cmp.Or(len(p.current.Voters()), p.record.Goal.Members))
	o.Operation = op
	if op.To.IsZero() || len(op.Members) == 0 {
		o.refuse(`the store has no cluster spec, so the size and version are not known: run "etcd-pilot init"`)
		return o
	}
	o.refuse(op.To.Unsupported())
	p.checkPresence(&o, request.Gone)
	p.checkAgents(&o, op.Members)
	p.checkAPIServers(&o)
	return o
}

// replacingScript is for a generation whose data does not have to follow the old one's last write.
func (p *planner) replacingScript(op cluster.Operation) []cluster.Stage {
	script := stages(cluster.StageBase, cluster.StageStandby, cluster.StageBackup, cluster.StageSwitch)
	if op.Source.Freshest {
		script = stages(cluster.StageStop, cluster.StageOfflineSnapshot, cluster.StageBase, cluster.StageStandby, cluster.StageCommit)
	} else if p.onStandbyPorts() {
		script = stages(cluster.StageBase, cluster.StageBackup, cluster.StageStop, cluster.StageStandby, cluster.StageCommit)
	}
	return append(script, afterCommit...)
}

// checkPresence is safety rule 1: members that cannot be told to stop must be too few for a quorum, or declared gone.
func (p *planner) checkPresence(o *proposal, gone []cluster.Name) {
	for _, name := range gone {
		if p.accountedFor(name) {
			o.refuse(fmt.Sprintf("%s is not gone: its agent is reachable, so leave it out of --gone", name))
		} else if p.current != nil {
			o.refuse(p.notAMember(name))
		}
	}
	absent := where(p.members(), not(p.accountedFor))
	unaccounted := where(absent, func(name cluster.Name) bool { return !slices.Contains(gone, name) })
	size := cmp.Or(len(p.current.Voters()), p.record.Goal.Members)
	switch here := len(o.Operation.Members); {
	case p.current != nil && len(unaccounted) >= cluster.Quorum(size):
		how := ""
		if slices.ContainsFunc(unaccounted, p.present) {
			how = " at the old address or with the old data"
		}
		o.refuse(fmt.Sprintf("%s not reachable%s, and may still be serving: start the agents, "+
			"or make sure that they are off and add --gone %s",
			verb(unaccounted, "is", "are"), how, commas(absent)))
	case p.current == nil && here+len(gone) < cluster.Quorum(size):
		o.refuse(fmt.Sprintf("only %d of %d agents are here: start the others, "+
			"or make sure that they are off and name them with --gone", here, size))
	}
	if len(o.Operation.Members)+count(gone, not(p.present)) < size && p.agentsMayCome() {
		o.wait(cluster.CodeOperationWaiting, "waiting a moment for the other agents")
	}
}

// agentsMayCome gives agents that are only starting, or were here just now, a moment to become reachable.
func (p *planner) agentsMayCome() bool {
	return p.stuck() <= patience || slices.ContainsFunc(p.members(), func(name cluster.Name) bool {
		return !p.present(name) && p.since(p.Timers.LastSeen.Get(name)) <= patience
	})
}

const nothingToMove = "the v2 keyspace holds nothing to move"

func (p *planner) proposeSwitchover(cluster.Request) (o proposal) {
	switch version := p.requestVersion(); {
	case p.current == nil:
		o.refuse(notFormed)
	case version.IsV2():
		o.refuse(`etcd2 has no v3 keyspace: run "etcd-pilot set-version" with a 3.x version`)
	case !version.HasV2() || p.Work.Survey != nil && p.Work.SurveyOf == p.surveyBasis() && p.Work.Survey.Keys == 0:
		o.refuse(nothingToMove)
	default:
		o = p.propose(version, true)
		if p.troubles(p.current) != "" && p.stuck() > patience && !p.troubleIsNew(p.members()) {
			o.refuse("a switchover needs every member, and lacks " + p.troubles(p.current))
		}
	}
	return o
}
