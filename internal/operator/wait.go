package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Wait returns once the cluster is ready, and fails once it is blocked. If version is not zero, the cluster must be
// ready at that version. Wait ignores any status that was published before the call.
func (o Operator) Wait(ctx context.Context, version cluster.Version) (status cluster.Status, err error) {
	first, err := o.Status(ctx)
	if err != nil {
		return status, err
	}
	// This needs write access to the store. Without it, the leader's next heartbeat brings a status, only later.
	began, refresh := time.Now(), newRefresh()
	placed, _ := o.offer(ctx, refresh)
	if o.Written != (cluster.Spec{}) {
		o.outdated = untilSeen(func(p cluster.Published) bool { return o.current(ctx, p) })
	}
	var blockedSince time.Time
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		status = p.Status
		if p.View != nil && o.overtakenBy(p.View.Desired) != nil && o.current(ctx, p) {
			return false, o.overtakenBy(p.View.Desired)
		}
		ready := p.Phase == cluster.Ready && (version.IsZero() || p.Version == version || p.DesiredVersion == version)
		if p.UpdatedAt.Equal(first.UpdatedAt) || !ready && p.Phase != cluster.Blocked || !o.current(ctx, p) {
			blockedSince = time.Time{}
			return false, nil
		}
		if ready && placed && awaitsReread(p, refresh.ID, began) {
			return false, nil
		}
		// The blocker may have been fixed just before the call, so give the agents time to notice.
		blockedSince = cmp.Or(blockedSince, time.Now())
		if !ready && time.Since(blockedSince) > noticeDelay {
			return false, errors.New("blocked: " + p.Reason)
		}
		return ready, nil
	})
	if err != nil && ctx.Err() != nil && NotDesired(status, version) {
		err = fmt.Errorf(`gave up waiting: the desired version is %s, so run "etcd-pilot set-version %s"`,
			status.DesiredVersion, version)
	}
	return status, err
}

// overtakenBy returns an error if someone has replaced the size or the version that this operator has written.
func (o Operator) overtakenBy(now cluster.Desired) error {
	switch {
	case o.Written.Members != 0 && now.Spec.Members != 0 && now.Spec.Members != o.Written.Members:
		return fmt.Errorf("overtaken: the spec has since been changed to %s", cluster.Members(now.Spec.Members))
	case !o.Written.Version.IsZero() && !now.Key.IsZero() && now.Key != o.Written.Version:
		return fmt.Errorf("overtaken: the version key has since been changed to %s", now.Key)
	}
	return nil
}

// NotDesired reports whether a cluster is ready with a desired version other than the awaited one.
func NotDesired(s cluster.Status, version cluster.Version) bool {
	return s.Phase == cluster.Ready && !s.Stale && !version.IsZero() && s.DesiredVersion != version
}

// Reread has the agents read their CAs again, and returns the leader's view from after that.
func (o Operator) Reread(ctx context.Context) (view *cluster.View, err error) {
	began, refresh := time.Now(), newRefresh()
	if _, err := o.Status(ctx); err != nil {
		return nil, err
	}
	if _, err := o.offer(ctx, refresh); err != nil {
		return nil, err
	}
	o.Progress = nil
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if !hasLeader(p) {
			return false, errors.New(`no leader has published a status recently: start the agents, and see "etcd-pilot status"`)
		}
		view = p.View
		return !awaitsReread(p, refresh.ID, began), nil
	})
	return view, err
}

// awaitsReread reports whether some agent has yet to read its certificates again for a refresh request.
// It gives up after a while, because another request may have replaced that one before the leader saw it.
func awaitsReread(p cluster.Published, request cluster.RequestID, sent time.Time) bool {
	return !plan.Reread(p.View, request) && time.Since(sent) < 2*noticeDelay
}

// AwaitJournal gives a running journal the time to reach t, if that was only a moment ago, and returns how far it has come.
// It writes nothing to the store, so it may have to wait for the leader's next status.
func (o Operator) AwaitJournal(ctx context.Context, t time.Time) (live cluster.Journal) {
	_ = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if p.View == nil || p.View.Local.Record == nil {
			return true, nil
		}
		live = p.View.Work.Journal
		lag := p.View.Local.Record.Goal.Settings.JournalInterval + 2*cluster.Heartbeat
		return p.Stale || live.Through.IsZero() || !live.Through.Before(t) || time.Since(t).Abs() > lag, nil
	})
	return live
}
