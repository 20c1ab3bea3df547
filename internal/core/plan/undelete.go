package plan

import (
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// undeletePlanDue reports whether a command waits to be shown what an undelete would do, and the journal has got that far.
func (p *planner) undeletePlanDue() bool {
	request := p.Desired.Request
	return p.dryRunAsked(cluster.AskUndeletePlan) && !p.journalWillReach(cluster.Request{At: request.At, ToTime: request.Undelete.ToTime})
}

func (p *planner) proposeUndelete(request cluster.Request) (o proposal) {
	switch {
	case p.current == nil || !p.serves(p.Self.Name):
		o.refuse(leaderNotServing)
	case p.api() == cluster.V2:
		o.refuse(`the data is in the v2 keyspace, and undelete works only on v3: use "etcd-pilot restore --to-time"`)
	}
	o.Operation = cluster.Operation{
		Kind: cluster.Undelete, Undelete: request.Undelete, Stages: stages(cluster.StageSave, cluster.StagePutBack),
		Why: fmt.Sprintf("undeleting %s as of %s", request.Undelete.Scope, cluster.FineStamp(request.Undelete.ToTime)),
	}
	return o
}

// stagePutBack repeats its job after a passing failure, since keys that are half put back serve nobody.
func (p *planner) stagePutBack() *Step {
	const again = "run the command again, which puts back what is still missing"
	if p.op.Undelete.ToTime.IsZero() {
		return p.giveUp(cluster.Failed, "a leader of an earlier release has dropped what was asked for: %s", again)
	}
	if _, begun := p.Work.Stage[cluster.JobPutBack]; !begun && !p.serves(p.Self.Name) {
		return p.awaitHealth()
	}
	run, step := p.job(cluster.JobPutBack, p.working())
	switch {
	case step != nil:
		return step
	case run.Lasting:
		return p.giveUp(cluster.Failed, "%s", run.Problem)
	case run.Failures >= mostAborts:
		return p.giveUp(cluster.Failed, "%s: %s", run.Problem, again)
	case run.Problem != "":
		step = p.doing("trying again, since %s", run.Problem)
		if p.since(run.Ended) >= time.Second {
			step.Job = &Job{Kind: cluster.JobPutBack, Stage: p.op.Stage()}
		}
		return step
	}
	return p.swapping(p.doing("done"), func(r *cluster.Record) {
		r.Operation.Says = run.Says
		p.end(r, cluster.Done, run.Says)
	})
}
