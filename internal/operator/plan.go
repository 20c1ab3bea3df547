package operator

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// ErrNoLeader means that there is no leader's view to plan from.
var ErrNoLeader = errors.New("no leader has published a status recently, so there is nothing to plan from: " +
	`start the agents, and see "etcd-pilot status"`)

// Plan runs the planner on the leader's view. If the v2 keyspace matters, it first asks the leader to survey it
// again.
func (o Operator) Plan(ctx context.Context, version cluster.Version) (f plan.Forecast, err error) {
	began, survey := time.Now(), newRequest(cluster.Request{Kind: cluster.AskSurvey})
	var offered, placed bool
	o.Progress = nil
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if !hasLeader(p) {
			return false, ErrNoLeader
		}
		f = plan.Foresee(*p.View, version)
		if !offered && len(f.Steps) > 0 && !f.From.IsZero() && f.From.HasV2() && p.Operation == nil {
			offered = true
			placed, _ = o.offer(ctx, survey) // without write access, the leader's last survey is used
		}
		if !offered && len(f.Blockers) > 0 {
			offered = true
			_, _ = o.offer(ctx, newRefresh())
		}
		surveyed := !placed || p.View.Work.SurveyFor == survey.ID
		// A blocker may have been fixed just before the call, so give the agents time to notice.
		settled := surveyed && (len(f.Blockers) == 0 || time.Since(began) > noticeDelay)
		return settled && o.current(ctx, p) || time.Since(began) > cluster.Heartbeat, nil
	})
	return f, err
}

// CanStop says whether a master can be rebooted now. It asks the agents to check their members, gives them time to
// report, and then answers from the next status that the leader publishes.
func (o Operator) CanStop(ctx context.Context, name cluster.Name) (verdict plan.StopVerdict, err error) {
	// This needs write access to the store. Without it, the leader's next heartbeat brings a status, only later.
	refresh := func() { _, _ = o.offer(ctx, newRefresh()) }
	refresh()
	began := time.Now()
	var before time.Time
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		switch {
		case !hasLeader(p):
			verdict = plan.StopVerdict{Member: name, Reason: `no leader has published a status recently: see "etcd-pilot status"`}
			return true, nil
		case time.Since(began) < noticeDelay:
			return false, nil
		case before.IsZero():
			before = p.UpdatedAt
			refresh()
		}
		verdict = plan.CanStopMaster(*p.View, name)
		return !p.UpdatedAt.Equal(before), nil
	})
	return verdict, err
}
