package agent

import (
	"context"
	"time"
)

// post has the loop call f, unless the agent is ending.
func (a *agent) post(f func()) {
	if len(a.events) < cap(a.events)/2 { // even then, so that shutDown learns of a process that has just started
		a.events <- f
		return
	}
	select {
	case a.events <- f:
	case <-a.ctx.Done():
	}
}

// work is done beside the loop, and returns what the loop is to do with the result.
type work func(ctx context.Context) func()

func (a *agent) spawn(ctx context.Context, w work) {
	a.workers.Go(func() { a.post(w(ctx)) })
}

// together does two pieces of work side by side, and wakes the loop once for both.
func together(first, second work) work {
	return func(ctx context.Context) func() {
		other := make(chan func(), 1)
		go func() { other <- second(ctx) }()
		one, two := first(ctx), <-other
		return func() { one(); two() }
	}
}

// routine is work that is done again and again, never twice at once.
type routine struct {
	busy bool
	// began is zero to make it due at once.
	began time.Time
}

// every does a routine's work if it is due. Prepare runs on the loop, and takes what the work needs from there.
func (a *agent) every(r *routine, period time.Duration, prepare func() work) {
	if r.busy {
		return
	}
	// Doing it a little early lets routines share a turn.
	if due := r.began.Add(period); a.view.Now.Before(due.Add(-period / 20)) {
		a.wakeBy(due)
		return
	}
	r.busy, r.began = true, a.view.Now
	w := prepare()
	a.spawn(a.ctx, func(ctx context.Context) func() {
		then := w(ctx)
		return func() {
			r.busy = false
			then()
		}
	})
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
