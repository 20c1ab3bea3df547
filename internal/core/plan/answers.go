package plan

import (
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func (p *planner) answered(request cluster.Request) bool {
	_, ok := p.record.Answers.To(request.ID)
	return ok
}

func (p *planner) expired(request cluster.Request) bool {
	return p.since(request.At).Abs() > cluster.RequestLife
}

// lapsed says why a request must not be acted on, or returns "".
func (p *planner) lapsed(request cluster.Request) string {
	switch {
	case request.NotUnderstood() != "":
		return request.NotUnderstood()
	case p.expired(request):
		return fmt.Sprintf("it is from %s, too long ago to act on: check the clocks, and ask again", cluster.Stamp(request.At))
	case givesUpData(request) && p.mayHaveBeenCarriedOut(request):
		return fmt.Sprintf("it is from %s, and the cluster has moved on since, so it may have been carried out already: "+
			"check the clocks, and ask again if it is still wanted", cluster.Stamp(request.At))
	}
	return WithoutConsent(p.record, request)
}

// takeRequest moves a request into the record, which frees the slot for the next.
func (p *planner) takeRequest() *Step {
	// An old command of etcd-manager's waits for the operator to confirm it.
	requests := slices.DeleteFunc(slices.Clone(p.Inventory.Commands), p.expired)
	// Until the files have been read, the request is one from before this term, and it may have been withdrawn.
	if p.Desired.Read && p.Desired.Request.Answerable() {
		requests = append(requests, p.Desired.Request)
	}
	for _, request := range requests {
		if !request.Answerable() || p.answered(request) {
			continue
		}
		answer := cluster.Answer{ID: request.ID, Kind: request.Kind}
		step := p.swapping(p.noting("taking the request to %s", request.Kind), func(r *cluster.Record) {
			answer.Result, answer.Text = p.accept(r, request)
			r.Answers = r.Answers.With(answer)
		})
		if answer.Result == cluster.Failed {
			step.Code = cluster.CodeRequestRefused
			step.Reason = fmt.Sprintf("refusing the request to %s: %s", request.Kind, answer.Text)
		}
		return step
	}
	return nil
}

// accept changes r as a request asks, and returns the answer. Its result is "" while the work goes on.
func (p *planner) accept(r *cluster.Record, request cluster.Request) (cluster.Result, string) {
	if why := p.lapsed(request); why != "" {
		return cluster.Failed, why
	}
	if _, isOperation := kindAskedBy(request.Kind); isOperation {
		return p.acceptOperation(r, request)
	}
	//exhaustive:ignore // the others are in the table of kinds or need no answer, which a test holds
	switch request.Kind {
	case cluster.AskBackup:
		return "", ""
	case cluster.AskPause:
		r.Paused = true
		return cluster.Done, "paused: no operation starts, a roll stops before its next member, and backups go on"
	case cluster.AskResume:
		return cluster.Done, acceptResume(r)
	case cluster.AskAccept:
		return cluster.Done, p.acceptOlderCopy(r)
	case cluster.AskRetry:
		return p.acceptRetry(r, request)
	}
	return cluster.Failed, "the leader does not know that request: upgrade the agents"
}

func (p *planner) acceptRetry(r *cluster.Record, request cluster.Request) (cluster.Result, string) {
	if r.Failed == nil && r.FailedFlags == nil {
		return cluster.Done, "nothing has failed"
	}
	r.FailedFlags = nil
	if r.Failed == nil || r.Failed.Request == nil {
		r.Failed = nil
		return cluster.Done, "trying again"
	}
	again := *r.Failed.Request
	again.ID, again.At = request.ID, request.At
	result, text := p.accept(r, again)
	if result == "" {
		r.Failed = nil
	}
	return result, text
}

// acceptOperation makes a request the pending one, unless the cluster cannot take one now.
func (p *planner) acceptOperation(r *cluster.Record, request cluster.Request) (cluster.Result, string) {
	k, _ := kindAskedBy(request.Kind)
	mayRun := func(name cluster.Name) bool {
		return !slices.Contains(request.Gone, name) && (k.data != goesBack || p.hasQuorum() || !p.lostBeforeAdoption(name))
	}
	switch {
	case slices.ContainsFunc(p.current.Unmanaged(), mayRun):
		return cluster.Failed, p.adoptionProblem()
	case p.current == nil && slices.ContainsFunc(p.reports, func(r *cluster.Report) bool { return r.Adopted != nil }):
		return cluster.Failed, "the cluster is being adopted, which needs its quorum: bring its members back, " +
			"or start the agents on an empty --data-dir with nothing to adopt, and restore"
	case r.Ejected:
		return cluster.Failed, `the cluster is ejected: run "etcd-pilot resume" to have the agents manage it again`
	case r.Paused:
		return cluster.Failed, `the cluster is paused: run "etcd-pilot resume" first`
	case k.neverPending:
		return p.beginAtOnce(r, k, request)
	case r.Pending != nil && (p.op == nil || !p.op.Requested || r.Attempt() != nil || p.hasQuorum()):
		return cluster.Failed, fmt.Sprintf(`a %s is under way: follow it with "etcd-pilot status --watch", and ask again after it`,
			r.Pending.Kind)
	case r.Pending != nil && p.op.Generation == 0:
		p.end(r, cluster.Failed, "it lost its quorum half way, and another request took over")
	case r.Pending != nil: // it has committed, and can make no progress
		p.end(r, cluster.Done, "another request took over")
	}
	r.Pending = &request
	return "", ""
}

// beginAtOnce records the operation that a request asks for in the very write that takes the request.
func (p *planner) beginAtOnce(r *cluster.Record, k *kindEntry, request cluster.Request) (cluster.Result, string) {
	const again = `follow it with "etcd-pilot status --watch", and ask again after it`
	switch {
	case p.op != nil && !p.op.Soaking:
		return cluster.Failed, fmt.Sprintf("the leader is %s: %s", p.op.Why, again)
	case r.Pending != nil:
		return cluster.Failed, fmt.Sprintf("a %s is under way: %s", r.Pending.Kind, again)
	case p.rewound() != "":
		return cluster.Failed, p.rewoundProblem()
	}
	o := k.propose(p, request)
	if obstacles := slices.Concat(o.Blockers, o.Waits); len(obstacles) > 0 {
		return cluster.Failed, obstacles[0].Text
	}
	if p.op != nil { // a soak may last for hours, and begins again afterwards
		p.end(r, cluster.Aborted, fmt.Sprintf("a request to %s goes first", request.Kind))
	}
	op := o.Operation
	op.ID, op.Started = cluster.OperationID(r.Seq), p.Now
	r.Operation = &op
	if k.takesBack {
		forgetRemoval(r, request.Member)
	}
	return "", ""
}

// answerOpen answers the requests of a kind that have been taken, and have no result yet.
func answerOpen(r *cluster.Record, kind cluster.RequestKind, result cluster.Result, text string) {
	for _, open := range r.Answers {
		if open.Kind == kind && open.Result == "" {
			r.Answers = r.Answers.With(cluster.Answer{ID: open.ID, Kind: kind, Result: result, Text: text})
		}
	}
}

// requestBehind returns the request that asked for r's operation, or "".
func requestBehind(r *cluster.Record) cluster.RequestID {
	if r.Operation.Requested && r.Pending != nil {
		return r.Pending.ID
	}
	k := kindOf(r.Operation.Kind)
	for _, open := range r.Answers {
		if k.neverPending && open.Kind == k.request && open.Result == "" {
			return open.ID
		}
	}
	return ""
}

func (p *planner) answerPending(r *cluster.Record, result cluster.Result, text string) {
	request := r.Pending
	r.Pending, r.Answers = nil, r.Answers.With(cluster.Answer{ID: request.ID, Kind: request.Kind, Result: result, Text: text})
	if result == cluster.Failed && (r.Failed == nil || r.Failed.Request != nil) {
		r.Failed = &cluster.Failure{Reason: text, Request: request}
	}
	for _, command := range p.Inventory.Commands {
		if result == cluster.Done && command.Kind == request.Kind && command.Backup == request.Backup && !p.answered(command) {
			r.Answers = r.Answers.With(cluster.Answer{ID: command.ID, Kind: command.Kind, Result: result, Text: text})
		}
	}
}

func (p *planner) answerBackups() *Step {
	run := p.Work.Routine[cluster.JobRoutineBackup]
	for _, id := range sortedKeys(p.Work.Asked) {
		answer := cluster.Answer{ID: id, Kind: cluster.AskBackup, Result: cluster.Failed}
		switch asked := p.Work.Asked[id]; {
		case !run.Ended.IsZero() && !run.Started.Before(asked) && run.Problem == "":
			answer.Result, answer.Text = answerTo(run.Backup)
		case !run.Ended.IsZero() && !run.Started.Before(asked):
			answer.Text = run.Problem
		case p.current != nil && p.current.Rewound != "":
			answer.Text = p.rewoundProblem()
		case p.op == nil && !p.hasQuorum() && p.since(asked) > patience:
			answer.Text = "no member is serving, so there is nothing to back up"
		default:
			continue
		}
		step := say(cluster.CodeUpdatingRecord, p.phase(), "the backup that was asked for: %s", answer.Text)
		return p.swapping(step, func(r *cluster.Record) { r.Answers = r.Answers.With(answer) })
	}
	return nil
}

// conclusion is the answer to the request for an operation.
func conclusion(r *cluster.Record, op *cluster.Operation, result cluster.Result, reason string) string {
	switch {
	case result != cluster.Done:
		return reason
	case op.Generation == 0 && op.Backup == "":
		return op.Says
	case op.Generation == 0:
		return fmt.Sprintf("%s. The data from before is in backup %s", op.Says, op.Backup)
	case r.Current == nil || r.Current.Base == nil:
		return op.Says
	}
	text := fmt.Sprintf("generation %d serves %s", r.Current.ID, r.Current.Base.Holds)
	switch before := r.Previous; {
	case before == nil || before.Backup == "" || op.Source.Lossless():
	case before.Partial:
		text += fmt.Sprintf("; what the cluster held before is in backup %s, perhaps without its last writes, "+
			"since too few members could be read", before.Backup)
	case before.Final || before.Backup == op.Backup:
		text += fmt.Sprintf("; what the cluster held before is in backup %s", before.Backup)
	default:
		text += fmt.Sprintf("; what the cluster held before could not be read, and its last backup is %s; its files stay in data/%s",
			before.Backup, before.Token)
	}
	if len(op.Damaged) > 0 {
		text += fmt.Sprintf("; the data on %s is damaged, and was left out", cluster.List(op.Damaged))
	}
	if op.Source.Freshest && op.Says != "" {
		text += "; " + op.Says
	}
	if op.Source.Freshest {
		text += "; any write that only the lost members had is gone"
	}
	return text
}
