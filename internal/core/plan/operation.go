package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	mostHistory = 40
	// mostAborts is how often a requested operation is tried before the request is answered as failed.
	mostAborts = 5
)

// kind returns the table's entry for the operation under way.
func (p *planner) kind() *kindEntry { return kindOf(p.op.Kind) }

// aborts counts how often in a row an operation of a kind has just been aborted.
func (p *planner) aborts(kind cluster.OperationKind) (n int) {
	for _, outcome := range slices.Backward(p.record.History) {
		if outcome.Kind != kind || outcome.Result != cluster.Aborted {
			break
		}
		n++
	}
	return n
}

// justFailed reports whether the last operation was of a kind and failed, and why.
func (p *planner) justFailed(kind cluster.OperationKind) (reason string, failed bool) {
	if len(p.record.History) == 0 {
		return "", false
	}
	last := p.record.History[len(p.record.History)-1]
	return last.Reason, last.Kind == kind && last.Result == cluster.Failed
}

// begin records an operation, after a pause if the last one like it was aborted.
func (p *planner) begin(op cluster.Operation) *Step {
	if n := p.aborts(op.Kind); p.stuck() < Backoff(n, 500*time.Millisecond, time.Minute) {
		return say(cluster.CodeOperationRetrying, p.busyPhase(),
			"%s: trying again shortly, since %s", op.Why, p.record.History[len(p.record.History)-1].Reason)
	}
	return p.swapping(say(cluster.CodeOperationRunning, p.busyPhase(), "%s: starting", op.Why), func(r *cluster.Record) {
		op.ID, op.Started = cluster.OperationID(r.Seq), p.Now
		if len(op.Members) > 0 {
			r.LastGeneration++
			op.Generation = r.LastGeneration
		}
		r.Operation = &op
	})
}

func (p *planner) busyPhase() cluster.Phase {
	if p.current == nil && p.record.Pending == nil || p.op != nil && p.kind().data == startsEmpty {
		return cluster.Forming
	}
	return cluster.Working
}

// holdIfUnknown keeps the leader from acting on a record in which a later release has put something new: safety rule 10.
func (p *planner) holdIfUnknown() *Step {
	unknown := p.record.NotUnderstood()
	if p.op != nil && p.kind() == &unknownKind {
		unknown = "the operation " + cluster.Quote(string(p.op.Kind))
	}
	if unknown != "" {
		return say(cluster.CodeAgentOutdated, cluster.Blocked,
			"this agent does not know %s in the record: upgrade etcd-pilot on %s", unknown, p.Self.Name)
	}
	return nil
}

// carryOn takes the operation under way one step further.
func (p *planner) carryOn() *Step {
	if p.op == nil {
		return nil
	}
	// Such a request has lost its arguments. Only what follows the commit of a generation can do without them.
	uncommitted := p.op.Generation == 0 || p.record.Attempt() != nil && !p.Local.MayCommit
	if p.op.Requested && uncommitted && p.record.Pending.NotUnderstood() != "" {
		return p.giveUp(cluster.Failed, "%s", p.record.Pending.NotUnderstood())
	}
	if step := p.guardAttempt(); step != nil {
		return step
	}
	kind := p.op.Stage().Kind
	stage, known := stageTable[kind]
	switch {
	case !known:
		return say(cluster.CodeAgentOutdated, cluster.Blocked,
			"%s: this agent does not know the step %q: upgrade etcd-pilot on %s", p.op.Why, kind, p.Self.Name)
	case p.stageLacks() != "":
		return p.giveUp(cluster.Aborted, "the record lacks %s, which the step %q needs", p.stageLacks(), kind)
	}
	return stage.run(p)
}

// stageLacks names what the stage under way acts on and the record does not have, or returns "".
// No leader writes such a record, but someone may have edited it.
func (p *planner) stageLacks() string {
	stage := p.op.Stage()
	recovers := stage.Kind == cluster.StageOfflineSnapshot && p.op.Source.Freshest
	restarts := stage.Kind == cluster.StageRestart || stage.Kind == cluster.StageDefragment
	switch {
	case p.current == nil && !recovers && !slices.Contains(firstGenerationStages, stage.Kind):
		return "a current generation"
	case restarts && p.current.Assignment(stage.Member) == nil:
		return "the member " + cluster.Quote(string(stage.Member))
	case p.op.Rolling != "" && p.current.Assignment(p.op.Rolling) == nil:
		return "the member " + cluster.Quote(string(p.op.Rolling))
	}
	return ""
}

// doing says what the operation is doing at the moment.
func (p *planner) doing(format string, args ...any) *Step {
	return say(cluster.CodeOperationRunning, p.busyPhase(), "%s: %s", p.op.Why, fmt.Sprintf(format, args...))
}

func (p *planner) working() *Step { return p.doing("%s", describe(*p.op, p.op.Stage())) }

// advance moves on to the next stage, or ends the operation after its last. Change may be nil.
func (p *planner) advance(change func(*cluster.Record)) *Step {
	step := p.doing("done")
	if next := p.op.At + 1; next < len(p.op.Stages) {
		step = p.doing("%s", describe(*p.op, p.op.Stages[next]))
	}
	return p.swapping(step, func(r *cluster.Record) {
		if change != nil {
			change(r)
		}
		r.Operation.Rolling, r.Operation.Before, r.Operation.FlagsBefore, r.Operation.Soaking = "", cluster.Setup{}, "", false
		if r.Operation.At+1 < len(r.Operation.Stages) {
			r.Operation.At++
		} else {
			p.end(r, cluster.Done, "")
		}
	})
}

// orAdvance returns what the stage still has to do, and moves on to the next stage if that is nil.
func (p *planner) orAdvance(step *Step) *Step {
	if step != nil {
		return step
	}
	return p.advance(nil)
}

// job runs one of the stage's jobs. It returns step until the job has ended, well or badly, and then nil.
func (p *planner) job(kind cluster.JobKind, step *Step) (cluster.Run, *Step) {
	run, begun := p.Work.Stage[kind]
	if !begun {
		step.Job = &Job{Kind: kind, Stage: p.op.Stage()}
	}
	if run.Ended.IsZero() {
		return run, step
	}
	return run, nil
}

// once runs a job, and gives the operation up if it fails. It returns nil when the job is done.
func (p *planner) once(kind cluster.JobKind, step *Step) *Step {
	switch run, step := p.job(kind, step); {
	case step != nil:
		return step
	case run.Lasting:
		return p.giveUp(cluster.Failed, "%s", run.Problem)
	case run.Problem != "":
		return p.giveUp(cluster.Aborted, "%s", run.Problem)
	}
	return nil
}

// keepTrying repeats a job that etcd may refuse for a while, up to a time limit. It returns nil when the job is done.
func (p *planner) keepTrying(kind cluster.JobKind, limit time.Duration) *Step {
	const every = 100 * time.Millisecond
	run, step := p.job(kind, p.working())
	switch {
	case step != nil || run.Problem == "":
		return step
	case p.stuck() > limit:
		return p.giveUp(cluster.Aborted, "%s", run.Problem)
	}
	step = p.working()
	if p.since(run.Ended) >= every {
		step.Job = &Job{Kind: kind, Stage: p.op.Stage()}
	}
	return step
}

// giveUp ends the operation early. A leader that has frozen the cluster first notes on its own
// disk that it will never commit, which releases the members whether or not the store answers.
func (p *planner) giveUp(result cluster.Result, format string, args ...any) *Step {
	reason := fmt.Sprintf(format, args...)
	step := say(cluster.CodeOperationStopped, p.busyPhase(), "%s: %s, since %s", p.op.Why, ResultText(result, reason), reason)
	if p.record.Frozen() && p.Local.Abandoned != p.op.ID && !p.Local.MayCommit {
		abandoned := p.Local
		abandoned.Abandoned = p.op.ID
		step.Save, step.Verdict = &abandoned, &cluster.Outcome{Result: result, Reason: reason}
		return step
	}
	return p.swapping(step, func(r *cluster.Record) { p.end(r, result, reason) })
}

// end closes r's operation. What an attempt had ordered is undone; intents to add or remove a member stay.
func (p *planner) end(r *cluster.Record, result cluster.Result, reason string) {
	op := r.Operation
	if s := r.OfflineSnapshot; s != nil && p.report(s.Donor).Snapshotted == s.Backup && p.report(s.Donor).SnapshotRewound {
		r.Current.Rewound = p.report(s.Donor).SnapshotProblem
	}
	if r.Attempt() != nil {
		r.Standby = nil
		if r.OfflineSnapshot != nil && r.OfflineSnapshot.Generation == r.Edition().Committed {
			r.OfflineSnapshot = nil
		}
		setStopped(r.Current, false)
	}
	p.callOffDowngrade(r)
	endRollout(r, op, result)
	if r.Current != nil {
		r.Current.Assignments = slices.DeleteFunc(r.Current.Assignments, func(s cluster.Assignment) bool {
			return s.State == cluster.Preparing
		})
	}
	forgetUnassigned(r)
	k := kindOf(op.Kind)
	if result == cluster.Aborted && (k.neverPending || op.Requested && p.aborts(op.Kind)+1 >= mostAborts) {
		result = cluster.Failed
	}
	outcome := cluster.Outcome{
		Kind: op.Kind, Result: result, Reason: reason, WriteGapMs: op.WriteGapMs, Why: op.Why,
		From: op.From, To: op.To, Started: op.Started, Ended: p.Now, Request: requestBehind(r),
	}
	for _, stage := range op.Stages[:op.At+1] {
		outcome.Stages = append(outcome.Stages, stage.Kind)
	}
	r.Operation, r.History = nil, append(r.History[max(0, len(r.History)+1-mostHistory):], outcome)
	switch {
	case k.neverPending:
		answerOpen(r, k.request, result, conclusion(r, op, result, reason))
	case op.Requested && result != cluster.Aborted:
		p.answerPending(r, result, conclusion(r, op, result, reason))
	case result == cluster.Failed && !op.To.IsZero() && k.forDesiredVersion():
		r.Failed = &cluster.Failure{Reason: fmt.Sprintf("%s failed: %s", op.Why, reason), Version: op.To}
	}
}
