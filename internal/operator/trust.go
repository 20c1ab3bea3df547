package operator

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Reread has the agents read their CAs again, and returns the leader's view from after that.
func (o Operator) Reread(ctx context.Context) (view *cluster.View, err error) {
	began, refresh := time.Now(), newRequest(cluster.Request{Kind: cluster.AskRefresh})
	if _, err := o.Status(ctx); err != nil {
		return nil, err
	}
	if _, err := o.offer(ctx, refresh); err != nil {
		return nil, err
	}
	o.Progress = nil
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if p.Stale || p.View == nil || p.View.Local.Record == nil || !p.View.Local.Record.Sound() {
			return false, errors.New(`no leader has published a status recently: start the agents, and see "etcd-pilot status"`)
		}
		view = p.View
		return !awaitsReread(p, refresh.ID, began), nil
	})
	return view, err
}

// awaitsReread reports whether a status may be from before the agents read their certificates for a request.
// Another request can take that one's place, so there is a limit.
func awaitsReread(p cluster.Published, request cluster.RequestID, sent time.Time) bool {
	return !plan.Reread(p.View, request) && time.Since(sent) < 2*noticeDelay
}
