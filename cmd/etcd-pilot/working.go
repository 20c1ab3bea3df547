package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// showWork names a piece of work until done is called. It keeps showing it while no bytes move, as during a replay.
func (r *readingStore) showWork(doing string) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.working, r.bytes, r.uploaded = true, 0, 0
	began, stop := time.Now(), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(r.period()):
				r.showLine(fmt.Sprintf("%3.0fs %s", time.Since(began).Seconds(), doing))
			}
		}
	})
	return func() {
		close(stop)
		showing.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.working = false
		r.clear()
	}
}

func (r *readingStore) showLine(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line += either(r.uploaded > 0, ", "+cluster.Size(r.uploaded)+" written", "") + either(r.bytes > 0, ", "+cluster.Size(r.bytes)+" read", "")
	width, live := terminalWidth(r.stderr)
	if !live {
		fmt.Fprintln(r.stderr, line)
		return
	}
	r.shown = true
	fmt.Fprintf(r.stderr, "\r\x1b[K%.*s", width-1, line)
}

func (r *readingStore) Upload(ctx context.Context, key store.Key, from io.Reader) error {
	return r.Store.Upload(ctx, key, countedUpload{from, r})
}

type countedUpload struct {
	from io.Reader
	of   *readingStore
}

func (u countedUpload) Read(p []byte) (int, error) {
	n, err := u.from.Read(p)
	u.of.mu.Lock()
	defer u.of.mu.Unlock()
	u.of.uploaded += int64(n)
	return n, err
}
