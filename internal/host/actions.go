package host

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// A task is the slow part of an action. It puts its results into the event.
type task func(ctx context.Context, ended *node.ActionEnded) error

// action runs a task, and adds to its event the cause of a failure and what the data directory holds afterwards.
func (a *agent) action(dir cluster.Dir, do task) work {
	return func(ctx context.Context) node.Event {
		ended := node.ActionEnded{Dir: dir}
		err := do(ctx, &ended)
		switch {
		case errors.Is(err, etcd.ErrDamaged) || errors.Is(err, etcdv2.ErrDamaged) || errors.Is(err, etcdv3.ErrDamaged):
			ended.Cause = node.Damaged
		case errors.Is(err, backup.ErrRewound):
			ended.Cause = node.Rewound
		}
		ended.Problem = problem(err)
		ended.Content, _ = a.state.content(dir) // an inspection reports the error
		return ended
	}
}

func identity(a plan.Action) etcd.Identity {
	return etcd.Identity{Name: a.Assignment.Name, Token: a.Generation.Token, Peers: a.Peers}
}

func (a *agent) bootstrap(e node.Bootstrap) task {
	return func(ctx context.Context, ended *node.ActionEnded) error {
		var ownErr error
		write := func(seed etcd.Seed) error {
			ownErr = seed.Bootstrap(a.state.data(e.Dir), a.state.scratch(), e.Assignment.Version, identity(e.Action))
			return ownErr
		}
		if e.Generation.Base == nil {
			return write(etcd.Seed{})
		}
		err := a.repo.UseBase(ctx, e.Generation.Token, *e.Generation.Base, write)
		if err != nil && ownErr == nil && !backup.Lasting(err) {
			ended.Cause = node.Transient
		}
		return err
	}
}

func (a *agent) announce(e node.Announce) task {
	return func(ctx context.Context, ended *node.ActionEnded) error {
		p := a.processes.get(e.Process)
		if p == nil {
			return errOwnDown
		}
		err := p.client.SetPeerURL(ctx, e.Member, e.PeerURL)
		ended.Health = p.client.Health(ctx)
		return err
	}
}

// readLogEnd reports a damaged log as one without an end. Any other error may be temporary, so it is returned instead: a
// sound log must not be left out when the logs are compared.
func (a *agent) readLogEnd(e node.ReadLogEnd) task {
	return func(_ context.Context, ended *node.ActionEnded) (err error) {
		ended.LogEnd, err = etcdv2.ReadLogEnd(a.state.data(e.Dir))
		if errors.Is(err, etcdv2.ErrDamaged) || errors.Is(err, etcdv2.ErrGap) {
			return nil
		}
		return err
	}
}
