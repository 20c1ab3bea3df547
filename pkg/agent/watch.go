package agent

import (
	"context"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

func (a *agent) refreshHealth() {
	for _, u := range a.instances {
		if u.running != nil {
			u.running.askAuth.Store(true)
			select {
			case u.running.refresh <- struct{}{}:
			default:
			}
		}
	}
}

// watch probes a process for as long as it lives.
func (a *agent) watch(u *instance, r *running) {
	ctx, cancel := context.WithCancel(a.ctx)
	a.workers.Go(func() {
		defer cancel()
		select {
		case <-r.Done():
			r.client.Close()
			a.post(func() { a.exited(u, r) })
		case <-ctx.Done():
		}
	})
	r.askAuth.Store(true)
	a.workers.Go(func() {
		for ctx.Err() == nil {
			h, pause := r.client.Health(ctx), make(chan time.Duration, 1)
			if h.Serving && plan.RouteDependsOnAuth(r.Version) && r.askAuth.Swap(false) {
				a.askAuth(ctx, u, r)
			}
			a.post(func() { pause <- a.sawHealth(u, r, h) })
			select {
			case d := <-pause:
				select {
				case <-ctx.Done():
				case <-r.refresh:
				case <-time.After(d):
				}
			case <-ctx.Done():
			}
		}
	})
}

// askAuth is not part of every probe, since etcd logs each refused login.
func (a *agent) askAuth(ctx context.Context, u *instance, r *running) {
	on, err := r.client.AuthEnabled(ctx)
	if err != nil {
		r.askAuth.Store(true)
		return
	}
	a.post(func() { u.Auth = on })
}

// sawHealth takes in a probe, and returns how long to wait before the next.
func (a *agent) sawHealth(u *instance, r *running, h cluster.Health) time.Duration {
	if u.running != r || r.stopping {
		return time.Second
	}
	if u.Health = h; h.Serving {
		// One that serves for a moment and dies again has not recovered.
		if u.Exit = (cluster.Exit{}); time.Since(r.since) > 10*time.Second {
			u.Failures, u.tries = 0, 0
		}
	}
	if u.Content != cluster.Data {
		a.scanDirs()
	}
	switch busy := a.view.Local.Record == nil || a.view.Local.Record.Operation != nil; {
	case !h.Serving && time.Since(r.since) < time.Minute:
		return 25 * time.Millisecond
	case busy || !h.Serving:
		return 150 * time.Millisecond
	case a.calm():
		return calmPeriod
	}
	return time.Second
}

func (a *agent) exited(u *instance, r *running) {
	a.dying = slices.DeleteFunc(a.dying, func(p *etcd.Process) bool { return p == r.Process })
	if u.running != r || r.stopping {
		return
	}
	exit := r.Exit()
	exit.Graceful = false // nobody here asked for it
	a.log.Warn("etcd ended: "+exit.Reason, "version", r.Version)
	u.down(exit)
	u.Failures++
	if exit.Damaged {
		u.Crashes++
	}
	u.backOff(plan.Start)
}
