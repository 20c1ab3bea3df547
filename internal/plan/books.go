package plan

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// keepBooks writes down what has changed. In a freeze it waits: members report a stop against one exact record.
func (p *planner) keepBooks() *Step {
	if p.record.Frozen() || p.Local.MayCommit || p.op != nil && p.op.Stage().Kind == cluster.StageOpen && p.stuck() < patience {
		return nil
	}
	for _, rule := range []rule{(*planner).noteWish, (*planner).noteAddresses, (*planner).noteSalvage, (*planner).answerBackups, (*planner).takeRequest, (*planner).noteProof, (*planner).noteKeyspace} {
		if step := rule(p); step != nil {
			return step
		}
	}
	return nil
}

// noting is for steps that are over in a moment, and must not show as "ready" while there is more to come.
func (p *planner) noting(format string, args ...any) *Step {
	phase := p.phase()
	if phase == cluster.Ready {
		phase = cluster.Working
	}
	return say(phase, format, args...)
}

func (p *planner) noteWish() *Step {
	goal := p.record.Goal.With(p.Wish)
	if !p.Wish.Read || reflect.DeepEqual(goal, p.record.Goal) {
		return nil
	}
	step := p.noting("the wish is %d members at %s", goal.Members, goal.Version)
	if goal.Members == p.record.Goal.Members && goal.Version == p.record.Goal.Version {
		step = p.noting("taking up the changed control files")
	}
	return p.swapping(step, func(r *cluster.Record) {
		if goal.Version != r.Goal.Version {
			r.Failed, r.Wanted = nil, nil
		}
		r.Goal = goal
	})
}

// noteAddresses follows a member that has moved with its data.
func (p *planner) noteAddresses() *Step {
	for _, name := range p.members() {
		if node := p.report(name).Node; p.holdsData(name) && !p.current.Seat(name).Unmanaged && node != p.record.Nodes[name] {
			return p.swapping(p.noting("%s is now at %s", name, node.Address), func(r *cluster.Record) {
				if old := r.Nodes[name]; old.Host != "" && old.Host != node.Host {
					r.Departed = append(r.Departed, old)
				}
				seat := r.Current.Seat(name)
				seat.Moved = seat.Moved || p.peerURL(node, *seat) != p.peerURL(r.Nodes[name], *seat)
				r.Nodes[name] = node
			})
		}
		if p.current.Seat(name).Moved && p.healthy(name) {
			return p.swapping(p.noting("etcd knows where %s is", name), func(r *cluster.Record) { r.Current.Seat(name).Moved = false })
		}
	}
	return nil
}

func (p *planner) noteSalvage() *Step {
	s := p.record.Salvage
	if s == nil || s.Generation == p.record.Edition().Committed || !p.present(s.Donor) {
		return nil
	}
	switch donor := p.report(s.Donor); {
	case donor.Salvaged == s.Backup && donor.SalvageProblem == "":
		return p.swapping(p.noting("the last state of generation %d is in backup %s", s.Generation, s.Backup), func(r *cluster.Record) {
			r.Salvage, r.Previous.Backup, r.Previous.Final = nil, s.Backup, true
		})
	case donor.Units[s.Dir].Content == cluster.Absent:
		return p.swapping(p.noting("the last state of generation %d has gone from %s", s.Generation, s.Donor), func(r *cluster.Record) { r.Salvage = nil })
	}
	return nil
}

func (p *planner) noteProof() *Step {
	if p.op != nil || !p.hasOwnBackup() || !p.Work.LastBackup.Verified || p.record.Proven == p.current.ID {
		return nil
	}
	return p.swapping(p.noting("generation %d has a proven backup", p.current.ID), func(r *cluster.Record) { r.Proven = r.Current.ID })
}

func (p *planner) answerBackups() *Step {
	run := p.Work.Upkeep[cluster.JobRoutineBackup]
	for _, id := range sortedKeys(p.Work.Asked) {
		answer := cluster.Answer{ID: id, Kind: cluster.AskBackup, Result: cluster.Failed}
		switch asked := p.Work.Asked[id]; {
		case !run.Ended.IsZero() && !run.Started.Before(asked) && run.Problem == "":
			answer.Result, answer.Text = cluster.Done, string(run.Backup.Name)
		case !run.Ended.IsZero() && !run.Started.Before(asked):
			answer.Text = run.Problem
		case p.op == nil && !p.hasQuorum() && p.since(asked) > patience:
			answer.Text = "no member is serving, so there is nothing to back up"
		default:
			continue
		}
		return p.swapping(say(p.phase(), "the backup that was asked for: %s", answer.Text), func(r *cluster.Record) { r.Answers = r.Answers.With(answer) })
	}
	return nil
}

func (p *planner) answered(request cluster.Request) bool {
	_, ok := p.record.Answers.To(request.ID)
	return ok
}

func (p *planner) expired(request cluster.Request) bool {
	return p.since(request.At) > cluster.RequestLife
}

// takeRequest moves a request into the record, which frees the slot for the next.
func (p *planner) takeRequest() *Step {
	// An old command of etcd-manager's waits for the operator to confirm it.
	for _, request := range append(slices.DeleteFunc(slices.Clone(p.Shelf.Commands), p.expired), p.Wish.Request) {
		if !request.Answerable() || p.answered(request) {
			continue
		}
		answer := cluster.Answer{ID: request.ID, Kind: request.Kind}
		step := p.swapping(p.noting("taking the request to %s", request.Kind), func(r *cluster.Record) {
			answer.Result, answer.Text = p.accept(r, request)
			r.Answers = r.Answers.With(answer)
		})
		if answer.Result == cluster.Failed {
			step.Reason = fmt.Sprintf("refusing the request to %s: %s", request.Kind, answer.Text)
		}
		return step
	}
	return nil
}

func (p *planner) accept(r *cluster.Record, request cluster.Request) (cluster.Result, string) {
	if request.Format > cluster.Format {
		return cluster.Failed, "it is in a newer format than the leader knows: upgrade the agents"
	} else if p.expired(request) {
		return cluster.Failed, fmt.Sprintf("it is from %s, too long ago to act on: check the clocks, and ask again", cluster.Stamp(request.At))
	}
	switch request.Kind {
	case cluster.AskBackup:
		return "", ""
	case cluster.AskPause:
		r.Paused = true
		return cluster.Done, "paused: no operation starts, and backups go on"
	case cluster.AskResume:
		r.Paused = false
		return cluster.Done, "resumed"
	case cluster.AskRetry:
		failed := r.Failed
		if r.Failed = nil; failed == nil {
			return cluster.Done, "nothing has failed"
		} else if failed.Request == nil {
			return cluster.Done, "trying again"
		}
		id := request.ID
		request = *failed.Request
		request.ID = id
	case cluster.AskSwitchover, cluster.AskRestore, cluster.AskRollback, cluster.AskRecover:
	default:
		if !isMigration(request.Kind) {
			return cluster.Failed, "the leader does not know that request: upgrade the agents"
		}
	}
	switch {
	case slices.ContainsFunc(p.current.Unmanaged(), func(name cluster.Name) bool { return !slices.Contains(request.Gone, name) }):
		return cluster.Failed, p.mixedProblem()
	case p.current == nil && slices.ContainsFunc(p.reports, func(r *cluster.Report) bool { return r.Adopted != nil }):
		return cluster.Failed, "the cluster is being adopted, which needs its quorum: bring its members back, or start the agents on an empty --data-dir with nothing to adopt, and restore"
	case r.Paused:
		return cluster.Failed, `the cluster is paused: run "etcd-pilot resume" first`
	case r.Pending != nil && (p.op == nil || !p.op.Requested || r.Attempt() != nil || p.hasQuorum()):
		return cluster.Failed, fmt.Sprintf(`a %s is under way: follow it with "etcd-pilot status --watch", and ask again after it`, r.Pending.Kind)
	case r.Pending != nil: // it has committed, and cannot get on
		p.end(r, cluster.Done, "another request took over")
	}
	r.Pending = &request
	return "", ""
}

func (p *planner) answerPending(r *cluster.Record, result cluster.Result, text string) {
	request := r.Pending
	r.Pending, r.Answers = nil, r.Answers.With(cluster.Answer{ID: request.ID, Kind: request.Kind, Result: result, Text: text})
	if result == cluster.Failed && (r.Failed == nil || r.Failed.Request != nil) {
		r.Failed = &cluster.Failure{Reason: text, Request: request}
	}
	for _, command := range p.Shelf.Commands {
		if result == cluster.Done && request.Kind == cluster.AskRestore && command.Backup == request.Backup && !p.answered(command) {
			r.Answers = r.Answers.With(cluster.Answer{ID: command.ID, Kind: command.Kind, Result: result, Text: text})
		}
	}
}
