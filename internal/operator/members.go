package operator

import (
	"context"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// CanStop says whether a master can be rebooted now. It goes by a status that was published after the agents
// had been asked to look at their members again.
func (o Operator) CanStop(ctx context.Context, name cluster.Name) (verdict plan.StopVerdict, err error) {
	// This needs write access to the store. Without it, the leader's next heartbeat brings a status, only later.
	refresh := func() { _, _ = o.offer(ctx, newRequest(cluster.Request{Kind: cluster.AskRefresh})) }
	refresh()
	began := time.Now()
	var before time.Time
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		switch {
		case p.Stale || p.View == nil || p.View.Local.Record == nil || !p.View.Local.Record.Sound():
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
