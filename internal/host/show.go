package host

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
)

// shown is the status that was last logged, and when systemd's watchdog was last told.
type shown struct {
	status   cluster.Status
	watchdog time.Time
	// leaders is the leader's last status. ledAt is when this agent last had that status or was the leader, and term is
	// the term that it had saved then.
	leaders *cluster.Status
	ledAt   time.Time
	term    int64
}

// leadersStatusHolds bridges the moments in which the leader and this agent have saved different records.
const leadersStatusHolds = 2 * time.Second

// show gives the monitor the leader's status, or without a leader this agent's own, marked stale.
func (a *agent) show() {
	v := a.node.View()
	s := monitor.Snapshot{
		At: v.Now, Status: plan.Status(v, a.node.LastStep()), Leading: plan.Leading(v),
		Own: a.node.OwnInstance(), Quota: v.Self.Limits.QuotaBytes,
	}
	a.logChanges(s.Status, s.Leading, v.Stored.Problem != "")
	if leaders := a.node.LeaderStatus(); s.Leading || leaders != nil || a.shown.ledAt.IsZero() {
		a.shown.leaders, a.shown.ledAt, a.shown.term = leaders, v.Now, v.Self.Saved.Term
	}
	switch unled := v.Now.Sub(a.shown.ledAt); {
	case s.Leading:
	case a.shown.leaders != nil && a.shown.term == v.Self.Saved.Term && unled < leadersStatusHolds:
		s.Status = *a.shown.leaders
	case unled > cluster.SilentAfter:
		s.Status = s.Status.WithoutLeader()
	default:
		s.Status.Stale = true
	}
	if r := v.Local.Record; r != nil {
		s.History, s.Settings = r.History, r.Goal.Settings
	}
	if state := a.certificates.Load(); state != nil {
		s.Certificates = *state
	}
	a.monitor.Show(s)
	if v.Now.Sub(a.shown.watchdog) >= time.Second {
		a.shown.watchdog = v.Now
		a.notify(daemon.SdNotifyWatchdog)
	}
}

// logChanges writes one line for each decision, and nothing while nothing changes.
func (a *agent) logChanges(s cluster.Status, leading, storeAway bool) {
	before := a.shown.status
	a.shown.status = s
	if s.Reason != before.Reason {
		about := []slog.Attr{slog.String("phase", string(s.Phase)), slog.String("code", string(s.Code))}
		if op := s.Operation; op != nil && leading {
			about = append(about, slog.String("operation", string(op.Kind)), slog.String("step", string(op.Step)))
		}
		level := slog.LevelInfo
		if s.Phase == cluster.Blocked || storeAway {
			level = slog.LevelWarn
		}
		a.log.LogAttrs(context.Background(), level, s.Reason, about...)
		a.notify("STATUS=" + s.Reason)
	}
	for _, p := range s.Problems {
		if !slices.Contains(before.Warnings, p.Text) {
			a.log.Warn(p.Text, "code", p.Code)
		}
	}
}
