package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// speaker is what goes out: the log, gossip, the status in the store, and the monitor.
type speaker struct {
	status    cluster.Status
	gossiped  []byte
	encoded   *cluster.Record
	recordRaw []byte
	// news stands for what was last published, and lastPublished is that status.
	news          []byte
	lastPublished *cluster.Status
	published     routine
	petted        time.Time
	// ledIn is the last term in which this agent led.
	ledIn int64
}

func (a *agent) speak() {
	before := a.status
	a.status = plan.Status(a.view, a.step)
	a.logChanges(before)
	if plan.Leading(a.view) {
		a.publish()
	} else {
		a.lastPublished, a.news = nil, nil
	}
	a.spread()
	a.show()
	if a.view.Now.Sub(a.petted) >= time.Second {
		a.petted = a.view.Now
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
	}
}

// logChanges writes one line for each decision, and nothing while nothing changes.
func (a *agent) logChanges(before cluster.Status) {
	if term := a.view.Self.Saved.Term; plan.Leading(a.view) && term != a.ledIn {
		a.ledIn = term
		a.log.Info("this agent is the leader", "term", term)
	}
	if s := a.status; s.Reason != before.Reason {
		attributes := []any{"phase", s.Phase}
		if s.Operation != nil && plan.Leading(a.view) {
			attributes = append(attributes, "operation", s.Operation.Kind, "step", s.Operation.Step)
		}
		level := slog.LevelInfo
		if s.Phase == cluster.Blocked || a.view.Stored.Problem != "" {
			level = slog.LevelWarn
		}
		a.log.Log(context.Background(), level, s.Reason, attributes...)
		_, _ = daemon.SdNotify(false, "STATUS="+s.Reason)
	}
	for _, warning := range a.status.Warnings {
		if !slices.Contains(before.Warnings, warning) {
			a.log.Warn(warning)
		}
	}
}

func (a *agent) publish() {
	if news := plan.News(a.view, a.status); !bytes.Equal(news, a.news) {
		a.news, a.published.began = news, time.Time{}
	}
	a.every(&a.published, cluster.Heartbeat, func() work {
		status, view := a.status, a.view
		a.lastPublished = &status
		return func(ctx context.Context) func() {
			err := control.WriteStatus(ctx, a.store, cluster.Published{Status: status, View: &view})
			return func() {
				if a.note("status", err); err != nil {
					a.published.began = time.Now().Add(time.Second - cluster.Heartbeat)
				}
			}
		}
	})
}

func (a *agent) spread() {
	record := a.view.Local.Record
	if record != a.encoded {
		a.encoded = record
		a.recordRaw, _ = json.Marshal(record)
	}
	r := rumour{Format: cluster.Format, Report: a.view.Self, Status: a.lastPublished, Asked: a.view.Desired.Request.ID}
	if a.view.Stored.Edition == record.Edition() {
		r.Tag = a.tag
	}
	// The report names the record's edition, so comparing need not go through the record.
	if short, _ := json.Marshal(r); !bytes.Equal(short, a.gossiped) {
		a.gossiped, r.Record = short, a.recordRaw
		whole, _ := json.Marshal(r)
		a.gossip.Publish(whole)
	}
}

// show gives the monitor the leader's status, or without a leader this agent's own, marked stale.
func (a *agent) show() {
	s := monitor.Snapshot{
		At: a.view.Now, Status: a.status, Leading: plan.Leading(a.view), Own: a.currentUnit(),
		Quota: a.view.Self.Limits.QuotaBytes, Certificates: a.certificates,
	}
	s.Status.Stale = !s.Leading
	for _, peer := range a.peers {
		if !s.Leading && peer.Status != nil && peer.Report.Saved == a.view.Self.Saved {
			s.Status = *peer.Status
		}
	}
	if r := a.view.Local.Record; r != nil {
		s.History = r.History
	}
	a.monitor.Show(s)
}
