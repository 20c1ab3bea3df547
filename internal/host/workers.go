package host

import (
	"context"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
)

// workers run effects beside the loop.
type workers struct {
	events chan node.Event
	all    sync.WaitGroup
	// closed ends when the loop does. current is the context for new effects, and cancelAll replaces it.
	closed, current    context.Context
	end, cancelCurrent context.CancelFunc
	// mu guards cancels, which has an entry for each running effect with an ID.
	mu      sync.Mutex
	cancels map[node.ID]context.CancelFunc
}

func (w *workers) open(ctx context.Context) {
	w.events, w.cancels = make(chan node.Event, 64), map[node.ID]context.CancelFunc{}
	w.closed, w.end = context.WithCancel(ctx)
	w.current, w.cancelCurrent = context.WithCancel(w.closed)
}

func (w *workers) close() {
	w.end()
	w.all.Wait()
}

// post gives the loop an event, unless it has ended.
func (w *workers) post(event node.Event) {
	select {
	case w.events <- event:
	case <-w.closed.Done():
	}
}

// work is the slow part of an effect.
type work func(ctx context.Context) node.Event

func (w *workers) do(slow work) {
	ctx := w.current
	w.all.Go(func() { w.post(slow(ctx)) })
}

// doAs is for work that the node may cancel by its ID.
func (w *workers) doAs(id node.ID, slow work) {
	ctx, cancel := context.WithCancel(w.current)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancels[id] = cancel
	w.all.Go(func() {
		event := slow(ctx)
		w.cancel(id)
		w.post(event)
	})
}

func (w *workers) cancel(id node.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cancel := w.cancels[id]; cancel != nil {
		cancel()
		delete(w.cancels, id)
	}
}

func (w *workers) cancelAll() {
	w.cancelCurrent()
	w.current, w.cancelCurrent = context.WithCancel(w.closed)
}
