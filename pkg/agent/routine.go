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

// routine is work that is done again and again, never twice at once.
type routine struct {
	busy bool
	// unhurried says that the result of the last run does not wake the loop.
	unhurried bool
	// began is zero to make it due at once.
	began time.Time
}

// every does a routine's work if it is due. Prepare runs on the loop, and takes what the work needs from there.
//
// Waking up is most of what a calm agent costs. So then a slow routine waits for a turn that comes
// anyway, and so does the result of a regular run; work that finds news posts that itself.
func (a *agent) every(r *routine, period time.Duration, prepare func() work) {
	now, calm := a.view.Now, a.calm()
	if !r.busy && !now.Before(r.began.Add(period-period/20)) { // a little early, so that routines share a turn
		deliver, w := a.post, prepare()
		if r.unhurried = calm && period >= time.Second && !r.began.IsZero(); r.unhurried {
			deliver = func(f func()) { a.unhurried <- f }
		}
		r.busy, r.began = true, now
		a.workers.Go(func() {
			then := w(a.ctx)
			deliver(func() {
				r.busy = false
				then()
			})
		})
	}
	switch due := r.began.Add(period); {
	case r.began.IsZero() && r.unhurried: // it is wanted again as soon as it has ended
		a.wakeBy(now.Add(50 * time.Millisecond))
	case due.After(now) && (!calm || period < calmPeriod):
		a.wakeBy(due)
	}
}
