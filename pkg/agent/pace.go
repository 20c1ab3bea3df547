package agent

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/footprint"
)

// calmPeriod is how often an agent with nothing to do looks at its master and its etcd.
const calmPeriod = 3 * time.Second

// pace keeps the process small while there is nothing to do.
func (a *agent) pace() {
	r := a.view.Local.Record
	busy := a.busyAt.IsZero() || len(a.jobs) > 0 || r != nil && r.Operation != nil
	for _, u := range a.instances {
		busy = busy || u.action != "" || u.forwarder != nil
	}
	switch {
	case !a.config.OwnsProcess:
	case busy:
		if a.resting || a.busyAt.IsZero() {
			footprint.Busy()
		}
		a.busyAt, a.resting = a.view.Now, false
	case !a.resting && a.view.Now.Sub(a.busyAt) > 2*time.Second:
		a.resting = true
		footprint.Rest()
	}
}

// calm reports whether all is as wished. Then the agent looks around less often, and again at once on any news.
func (a *agent) calm() bool {
	return a.view.Local.Record.Formed() && a.view.Local.Record.Operation == nil && a.currentUnit().Health.Serving && a.leaderReachable() &&
		a.step.Phase != cluster.Blocked && a.step.Phase != cluster.Degraded && a.step.Phase != cluster.Down && a.view.Self.Unready == ""
}

// lookAround has the agent look at its master and its etcd afresh.
func (a *agent) lookAround() {
	a.surveying.began = time.Time{}
	a.refreshHealth()
}
