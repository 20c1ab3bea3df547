package node

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

const (
	// suspendedFor tells a process that somebody has stopped from a whole master that has just been resumed.
	suspendedFor = 2 * time.Second
	// silentFor outlasts somebody's defragmenting of a large database.
	silentFor = 2 * time.Minute
	// promotedFor is how long a newcomer that has caught up takes to serve, unless it waits in vain. It does so until
	// it asks again, after 7 s, so from joinRetryNear on a restart would gain nothing.
	promotedFor   = 200 * time.Millisecond
	joinRetryNear = 5 * time.Second
)

// signsOfHang has when each began, or zero.
type signsOfHang struct {
	suspended, silent, promoted time.Time
	// answered is true once the process has answered a probe.
	answered bool
}

func (s *signsOfHang) saw(e Probed, now time.Time) {
	silent := e.Health.Version.IsZero()
	s.answered = s.answered || !silent
	mark(&s.suspended, e.Suspended, now)
	mark(&s.silent, silent && s.answered, now)
}

// mark keeps began at the time since which something has held.
func mark(began *time.Time, holds bool, now time.Time) {
	if !holds {
		*began = time.Time{}
	} else if began.IsZero() {
		*began = now
	}
}

// hang says how a running etcd hangs, if it does.
func (n *Node) hang(i *instance) cluster.Hang {
	p, now := i.process, n.view.Now
	if i.running() == 0 || i.Health.Serving {
		return ""
	}
	signs := &p.signs
	joining := p.joins && !signs.answered && now.Sub(p.since) < joinRetryNear
	mark(&signs.promoted, joining && plan.Promoted(&n.view), now)
	if due := signs.promoted.Add(promotedFor); due.After(now) {
		n.wakeBy(due)
	}
	lasted := func(began time.Time, long time.Duration) bool { return !began.IsZero() && now.Sub(began) >= long }
	switch {
	case lasted(signs.suspended, suspendedFor):
		return cluster.Suspended
	case lasted(signs.silent, silentFor):
		return cluster.Silent
	case lasted(signs.promoted, promotedFor):
		return cluster.Unannounced
	}
	return ""
}
