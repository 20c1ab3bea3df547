package sim

import (
	"slices"
	"sort"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// event is something that is due at a time since the epoch: a function, an event for a node, or a node's timer.
type event struct {
	at time.Duration
	// agent, if not nil, is whose it is. It is lost if that agent dies, and waits while it is paused.
	agent   *agent
	do      func()
	forNode node.Event
	timer   int
	// changes is true if it may change etcd or the store. A node changes them only through later events.
	changes bool
}

func (w *world) schedule(d time.Duration, e event) {
	e.at = w.elapsed + d
	i := sort.Search(len(w.queue), func(i int) bool { return w.queue[i].at <= e.at })
	w.queue = slices.Insert(w.queue, i, e)
}

func (w *world) after(d time.Duration, do func()) { w.schedule(d, event{do: do, changes: true}) }

func (w *world) advanceTo(elapsed time.Duration) { w.elapsed, w.now = elapsed, epoch.Add(elapsed) }

// runUntil plays events until done says so, and reports false if the time ran out or a rule was broken first.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.elapsed + limit; w.broken == "" && !done(); w.checkRules() {
		for changed := false; !changed; {
			e := w.queue[len(w.queue)-1]
			if e.at > end {
				w.advanceTo(end)
				return false
			}
			w.queue = w.queue[:len(w.queue)-1]
			w.advanceTo(e.at)
			w.fire(e)
			changed = e.changes
		}
	}
	return w.broken == ""
}

func (w *world) fire(e event) {
	switch a := e.agent; {
	case a != nil && (a.master.agent != a || e.timer != 0 && e.timer != a.timers):
	case a != nil && w.now.Before(a.master.pausedUntil):
		w.schedule(a.master.pausedUntil.Sub(w.now), e)
	case e.do != nil:
		e.do()
	case e.forNode != nil:
		a.deliver(e.forNode)
	default:
		a.tick(e.timer)
	}
}

func never() bool { return false }

// within returns a time up to most: mostly short, now and then long.
func (w *world) within(most time.Duration) time.Duration {
	f := w.rng.Float64()
	return time.Duration(f*f*f*float64(most)) + time.Microsecond
}
