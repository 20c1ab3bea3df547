package node

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// idlePeriod is how often an idle agent looks at its master and its etcd.
const idlePeriod = 3 * time.Second

// idle reports whether all is as desired. The agent then looks around less often, and again at once on any news.
func (n *Node) idle() bool {
	r, phase := n.record(), n.step.Phase
	return r.Formed() && r.Operation == nil && n.currentInstance().Health.Serving && n.leaderReachable() &&
		phase != cluster.Blocked && phase != cluster.Degraded && phase != cluster.Down && n.view.Self.Unready == ""
}

// period returns usual, or idlePeriod for an idle agent.
func (n *Node) period(usual time.Duration) time.Duration {
	if n.idle() {
		return idlePeriod
	}
	return usual
}

// wakeBy makes sure of a turn no later than t.
func (n *Node) wakeBy(t time.Time) {
	if t.Before(n.wake) {
		n.wake = t
	}
}

// routine is an effect that is repeated, and never runs twice at once.
type routine struct {
	busy bool
	// began is when the last run did, and period how long after that the next is due.
	began  time.Time
	period time.Duration
	// hurried makes the next run due at once.
	hurried bool
}

// due reports whether a routine is to run now, and if so takes it to have begun.
func (n *Node) due(r *routine, period time.Duration) bool {
	now := n.view.Now
	r.period = period
	// It may run a little early, so that routines share a turn.
	run := !r.busy && (r.hurried || !now.Before(r.began.Add(period-period/20)))
	if run {
		r.busy, r.began, r.hurried = true, now, false
	}
	if r.began.Add(period).After(now) {
		n.wakeFor(r)
	}
	return run
}

// ended notes that a run has.
func (n *Node) ended(r *routine) {
	r.busy = false
	n.news = n.news || r.hurried
	n.wakeFor(r)
}

// wakeFor makes sure of a turn when a routine is due. Waking up is most of what an idle agent costs,
// so its slow routines wait for a turn that comes anyway.
func (n *Node) wakeFor(r *routine) {
	if r.period < idlePeriod || !n.idle() {
		n.wakeBy(r.began.Add(r.period))
	}
}

// lookAround has the agent look at its master and its etcd afresh.
func (n *Node) lookAround() {
	n.master.inspecting.hurried = true
	for _, i := range n.member.instances {
		if i.process != nil {
			i.process.probing.hurried, i.process.askAuth, i.process.awaited = true, true, n.idle()
		}
	}
}
