package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// readingStore shows how much a command has downloaded, once that takes long: on a terminal in one live line,
// and in a pipe in a plain line every few seconds.
type readingStore struct {
	store.Store
	stdout, stderr io.Writer
	terminal       bool

	mu          sync.Mutex // guards the rest
	began, next time.Time
	bytes       int64
	// open counts the downloads under way. The live line is on the screen only while there is one.
	open  int
	shown bool
	// working is true while showWork shows the progress instead. Only that tells of uploaded.
	working  bool
	uploaded int64
}

// showingReads returns s with a display of progress. It takes over the command's stdout, to keep the two apart.
func showingReads(cmd *cobra.Command, s store.Store) *readingStore {
	r := &readingStore{Store: s, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), began: time.Now()}
	_, r.terminal = terminalWidth(r.stderr)
	r.next = r.began.Add(max(r.period(), time.Second))
	cmd.SetOut(r)
	return r
}

func (r *readingStore) period() time.Duration {
	if r.terminal {
		return 200 * time.Millisecond
	}
	return 10 * time.Second
}

// Write is the command's stdout. While results flow, they are the progress.
func (r *readingStore) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, shared := terminalWidth(r.stdout); shared {
		r.clear()
		r.next = time.Now().Add(time.Minute)
	}
	return r.stdout.Write(p)
}

func (r *readingStore) Download(ctx context.Context, key store.Key) (io.ReadCloser, error) {
	body, err := r.Store.Download(ctx, key)
	if err != nil {
		return nil, err
	}
	r.note(0, 1)
	return countedDownload{body, r}, nil
}

func (r *readingStore) note(bytes, opened int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes, r.open = r.bytes+int64(bytes), r.open+opened
	now := time.Now()
	switch {
	case r.working:
	case r.open == 0:
		r.clear()
	case now.Before(r.next):
	case r.terminal:
		r.next, r.shown = now.Add(r.period()), true
		fmt.Fprintf(r.stderr, "\r\x1b[K%3.0fs read %s from the store", now.Sub(r.began).Seconds(), cluster.Size(r.bytes))
	default:
		r.next = now.Add(r.period())
		fmt.Fprintf(r.stderr, "read %s from the store so far\n", cluster.Size(r.bytes))
	}
}

func (r *readingStore) clear() {
	if r.shown {
		fmt.Fprint(r.stderr, "\r\x1b[K")
	}
	r.shown = false
}

type countedDownload struct {
	io.ReadCloser
	of *readingStore
}

func (d countedDownload) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	d.of.note(n, 0)
	return n, err
}

func (d countedDownload) Close() error {
	d.of.note(0, -1)
	return d.ReadCloser.Close()
}
