// Package plan makes every decision, as pure functions of a [cluster.View]: no context, client or
// clock reaches it. The agent and the simulator drive it alike, in a loop:
//
//	Observe      what the reports and the time mean
//	Learn        what to save: a newer record, a release
//	Converge     what this member must do to match its record
//	Next         whether to lead, and the leader's next step, with its reason
//	RoutineJobs  the leader's routine jobs
package plan

import (
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Step is what an agent does next, in the order of the fields. One with only a reason is a wait.
type Step struct {
	Phase cluster.Phase
	// Reason is one sentence, for the log and the status alike, and Code is its stable name.
	Code   cluster.Code
	Reason string
	// Save must be on disk before anything else is done.
	Save *cluster.Local
	// Hold stops the leader's own member, with no order in the record.
	Hold bool
	// Verdict is the outcome to record later, if Save abandons an attempt.
	Verdict *cluster.Outcome
	// Swap replaces the record that the store last showed.
	Swap *cluster.Record
	Job  *Job
}

// Job is slow work. It is cancelled if its stage ends first.
type Job struct {
	Kind cluster.JobKind
	// Stage is the one that it is for; it is zero for a routine job.
	Stage cluster.Stage
	// Request is the one that it concerns.
	Request cluster.RequestID
}

// A rule returns nil if it has nothing to say.
type rule func(*planner) *Step

// rules are in order of precedence. Repair comes before change, because a restart spends the spare
// vote that a failure has already taken.
var rules = []rule{
	(*planner).elect,
	(*planner).holdIfUnknown,
	(*planner).startOnceMarked,
	(*planner).updateRecord,
	(*planner).startRequested,
	(*planner).carryOn,
	operationsDue(toCreate),
	(*planner).awaitAdoption,
	(*planner).followClusterVersion,
	(*planner).revertLoneFlags,
	operationsDue(withoutQuorum),
	(*planner).reportDown,
	(*planner).resign,
	(*planner).holdIfEjected,
	(*planner).holdIfPaused,
	(*planner).holdIfRewound,
	(*planner).settleDoubtfulData,
	(*planner).blockIfRepairDenied,
	operationsDue(toRepair),
	(*planner).holdSizeIfDoubted,
	operationsDue(toResize),
	(*planner).holdIfDoubted,
	(*planner).changeVersion,
	operationsDue(whenIdle),
	(*planner).blockOnFailedFlags,
	(*planner).blockOnSplitBackends,
	(*planner).reportWaitingChange,
	(*planner).reportUncheckedFloor,
	(*planner).awaitRotation,
	(*planner).awaitTLS,
	(*planner).rest,
}

// Next returns the one step that this agent should take now.
func Next(v *cluster.View) Step {
	p := newPlanner(v)
	for _, rule := range rules {
		if step := rule(p); step != nil {
			return *p.notingOutages(step)
		}
	}
	panic("the last rule always has something to say")
}

const (
	// patience is how long an operation waits for a member that is away before it makes way for repairs.
	patience = 10 * time.Second
	// longPatience is the same for a member that is reachable and working, perhaps on gigabytes.
	longPatience = 15 * time.Minute
	// apiServerPatience is how long a restart of a member waits for a restart of kube-apiserver to end.
	apiServerPatience = 3 * time.Minute
	// mostFailures is how many tries in a row show that an etcd will not run.
	mostFailures = 3
)

// say is the only place where a Step is made, so that none lacks a code.
func say(code cluster.Code, phase cluster.Phase, format string, args ...any) *Step {
	return &Step{Code: code, Phase: phase, Reason: fmt.Sprintf(format, args...)}
}

// swapping makes s write the record, as change leaves a copy of it.
func (p *planner) swapping(s *Step, change func(*cluster.Record)) *Step {
	s.Swap = p.record.Clone()
	s.Swap.Seq++
	change(s.Swap)
	return s
}

// Backoff is how long to wait after so many failures in a row.
func Backoff(failures int, first, most time.Duration) time.Duration {
	if failures <= 0 {
		return 0
	}
	return min(first<<min(failures-1, 20), most)
}

// and makes one more change to the record that a step writes, if it writes one.
func (s *Step) and(change func(*cluster.Record)) *Step {
	if s.Swap != nil {
		change(s.Swap)
	}
	return s
}
