package operator

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

func newRequest(r cluster.Request) cluster.Request {
	r.Format, r.ID, r.At = cluster.Format, cluster.RequestID(rand.Text()), time.Now().UTC()
	return r
}

// newRefresh returns a request that changes nothing. The agents check their masters again, and the leader publishes a status.
func newRefresh() cluster.Request { return newRequest(cluster.Request{Kind: cluster.AskRefresh}) }

// offer writes a request to the store's one request slot, unless the leader has yet to take the request that is
// there.
func (o Operator) offer(ctx context.Context, r cluster.Request) (placed bool, err error) {
	old, tag, err := control.ReadRequest(ctx, o.Store)
	if err != nil || old.ID == r.ID {
		return err == nil, err
	}
	if old.Answerable() && time.Since(old.At) < cluster.RequestLife {
		record, err := control.RecordIfUsable(ctx, o.Store)
		if err != nil {
			return false, err
		}
		// Without a record there is no leader to take the old request, so one with --gone may replace it.
		if _, taken := answers(record).To(old.ID); !taken && (record != nil || len(r.Gone) == 0) {
			return false, nil
		}
	}
	if _, err = control.SwapRequest(ctx, o.Store, r, tag); errors.Is(err, store.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}

func answers(r *cluster.Record) cluster.Answers {
	if r == nil {
		return nil
	}
	return r.Answers
}

// Ask sends the leader a request and, if wait is set, waits for the answer. If ctx ends before a leader has taken the
// request, Ask withdraws it, so that it cannot run unexpectedly later.
func (o Operator) Ask(ctx context.Context, r cluster.Request, wait bool) (text string, err error) {
	r = newRequest(r)
	o.outdated = untilSeen(func(p cluster.Published) bool {
		_, taken := answers(p.View.Local.Record).To(r.ID)
		return taken
	})
	placed := false
	err = o.Follow(ctx, func(p cluster.Published) (bool, error) {
		if !placed {
			err := o.checkFirstRelease(ctx, p, r)
			if err == nil {
				placed, err = o.offer(ctx, r)
			}
			if placed && r.Kind != cluster.AskBackup { // a backup changes nothing, and may be asked for every hour
				o.note(ctx, control.Command{At: r.At, Name: string(r.Kind), Request: r.ID})
			}
			return placed && !wait, err
		}
		if p.View == nil {
			return false, nil
		}
		answer, _ := answers(p.View.Local.Record).To(r.ID)
		text = answer.Text
		if answer.Result == cluster.Failed {
			return false, errors.New(text)
		}
		return answer.Result == cluster.Done, nil
	})
	if ctx.Err() != nil && err != nil && (!placed || o.withdraw(context.WithoutCancel(ctx), r)) {
		return "", errors.New(`no leader took the request in time, so it was withdrawn: see "etcd-pilot status"`)
	}
	return text, err
}

// withdraw replaces a request with a harmless one, and reports whether it is certain that no leader took it.
func (o Operator) withdraw(ctx context.Context, r cluster.Request) bool {
	taken := func() bool {
		record, _, err := control.ReadRecord(ctx, o.Store)
		_, ok := answers(record).To(r.ID)
		return ok || err != nil
	}
	held, tag, err := control.ReadRequest(ctx, o.Store)
	if err != nil || held.ID != r.ID || taken() {
		return false
	}
	if _, err := control.SwapRequest(ctx, o.Store, newRefresh(), tag); err != nil {
		return false
	}
	pause.For(ctx, time.Second) // a leader may have read it just before
	return !taken()
}
