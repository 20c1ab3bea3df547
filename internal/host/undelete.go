package host

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
)

// undelete prepares an undelete that writes through this agent's own member, and so with the agent's certificate and user.
func (a *agent) undelete(j *node.RunJob, options cluster.UndeleteOptions) (undo.Undelete, error) {
	own, source, err := a.ownSource(j)
	if err != nil {
		return undo.Undelete{}, err
	}
	return undo.Undelete{
		UndeleteOptions: options, History: undo.History{Repo: a.repo, Live: j.View.Work.Journal},
		Etcd: own.V3, Limits: a.self.Limits.On(source.Version), Scratch: a.state.scratch(), Cache: &a.undeleting,
	}, nil
}

func (a *agent) planUndelete(ctx context.Context, j *node.RunJob) error {
	request := j.View.Desired.Request
	u, err := a.undelete(j, request.Undelete)
	if err != nil {
		return err
	}
	report, err := u.Plan(ctx)
	if ctx.Err() != nil { // the next leader answers
		return ctx.Err()
	}
	return undo.WriteAnswer(ctx, a.store, undo.Answer{For: request.ID, Problem: problem(err), Report: report})
}

func (a *agent) putBack(ctx context.Context, j *node.RunJob) cluster.JobResult {
	u, err := a.undelete(j, j.View.Local.Record.Operation.Undelete)
	if err != nil {
		return resultOf(err)
	}
	says, err := u.PutBack(ctx)
	result := resultOf(err)
	result.Says, result.Lasting, result.Damaged = says, result.Lasting || errors.Is(err, undo.ErrRefused), false
	return result
}
