package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
)

// stopGrace lets requests in flight finish. etcd would otherwise linger for seconds over an open watch.
func stopGrace(version cluster.Version, sole bool) time.Duration {
	if sole || version.IsV2() {
		return 1500 * time.Millisecond
	}
	return 250 * time.Millisecond
}

// end stops a member that is to run again. Old clients must not hear its goodbye, so they are cut off first.
// Where that cannot be done it is killed, which costs at most an election; but a sole member has yet to log its last write.
func (r *running) end(forwarder *forward.Forwarder, sole, oldClients bool) {
	switch {
	case forwarder != nil && oldClients:
		forwarder.Close()
	case forwarder != nil:
		forwarder.Refuse() // connections that it has end as etcd ends them
	case oldClients && !r.Version.IsV2() && !r.CutOffClients() && !sole:
		r.Halt()
	}
	r.Stop(stopGrace(r.Version, sole))
}

// stopForRestart checks safety rule 4 again at the last moment: the leader's order rests on reports that are a second old.
func (a *agent) stopForRestart(u *instance, c plan.Action) task {
	r, forwarder, oldClients := u.running, u.forwarder, plan.HasOldClients(a.view)
	var others []neighbour
	if c.Generation == a.view.Local.Record.Current {
		others = a.otherVoters()
	}
	return func(ctx context.Context) (func(), error) {
		healthy := a.serving(ctx, others)
		own := r.client.Health(ctx)
		if own.Serving && !cluster.CanStop(len(others)+1, len(healthy)) {
			return nil, errors.New("too few of the other members are serving")
		}
		if own.RaftLeader && len(healthy) > 0 {
			if err := r.client.HandOver(ctx, healthy[0]); err != nil {
				a.log.Warn(err.Error())
			}
		}
		a.post(func() { r.stopping, u.Health.Serving = true, false })
		r.end(forwarder, len(others) == 0, oldClients)
		return func() { u.down(cluster.Exit{}) }, nil
	}
}

// prepareStop returns what stops every etcd of an agent that is shutting down.
func (a *agent) prepareStop(ctx context.Context) func() {
	var others []neighbour
	current, oldClients := &instance{}, plan.HasOldClients(a.view)
	if r := a.view.Local.Record; r.Formed() {
		others, current = a.otherVoters(), a.unitIn(r.Current)
	}
	return func() {
		if r := current.running; r != nil && current.Health.RaftLeader {
			asking, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			if healthy := a.serving(asking, others); len(healthy) > 0 {
				_ = r.client.HandOver(ctx, healthy[0])
			}
		}
		var all sync.WaitGroup
		for _, u := range a.instances {
			if u.closeForwarder(); u.running != nil {
				all.Go(func() {
					u.running.client.Close()
					u.running.end(nil, len(others) == 0, oldClients)
				})
			}
		}
		all.Wait()
	}
}
