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

// transferDisplay is a store that shows how much a command has transferred, once that takes long: on a terminal in
// one live line, and in a pipe in a plain line every few seconds.
type transferDisplay struct {
	store.Store
	stdout, stderr io.Writer
	terminal       bool

	mu                   sync.Mutex // guards the rest
	began, next          time.Time  // next is when a line is due
	downloaded, uploaded int64
	// open counts the downloads under way. The live line is on the screen only while there is one.
	open  int
	shown bool
	// working is true while showWork prints the lines. Otherwise downloads print them, and uploads are not shown.
	working bool
}

// showTransfers returns s with a display of progress. It takes over the command's stdout, to keep the two apart.
func showTransfers(cmd *cobra.Command, s store.Store) *transferDisplay {
	d := &transferDisplay{Store: s, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), began: time.Now()}
	_, d.terminal = terminalWidth(d.stderr)
	d.next = d.began.Add(max(d.period(), time.Second))
	cmd.SetOut(d)
	return d
}

func (d *transferDisplay) period() time.Duration {
	if d.terminal {
		return 200 * time.Millisecond
	}
	return 10 * time.Second
}

// Write writes to the command's stdout. On a terminal it first clears the live line, and keeps that away for a minute.
func (d *transferDisplay) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, shared := terminalWidth(d.stdout); shared {
		d.clear()
		d.next = time.Now().Add(time.Minute)
	}
	return d.stdout.Write(p)
}

func (d *transferDisplay) Download(ctx context.Context, key store.Key) (io.ReadCloser, error) {
	body, err := d.Store.Download(ctx, key)
	if err != nil {
		return nil, err
	}
	d.note(0, 1)
	return countedDownload{body, d}, nil
}

func (d *transferDisplay) note(bytes, opened int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.downloaded += int64(bytes)
	d.open += opened
	now := time.Now()
	switch {
	case d.working:
	case d.open == 0:
		d.clear()
	case now.Before(d.next):
	case d.terminal:
		d.next, d.shown = now.Add(d.period()), true
		fmt.Fprintf(d.stderr, "\r\x1b[K%3.0fs read %s from the store", now.Sub(d.began).Seconds(), cluster.Size(d.downloaded))
	default:
		d.next = now.Add(d.period())
		fmt.Fprintf(d.stderr, "read %s from the store so far\n", cluster.Size(d.downloaded))
	}
}

func (d *transferDisplay) clear() {
	if d.shown {
		fmt.Fprint(d.stderr, "\r\x1b[K")
	}
	d.shown = false
}

type countedDownload struct {
	io.ReadCloser
	of *transferDisplay
}

func (c countedDownload) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.of.note(n, 0)
	return n, err
}

func (c countedDownload) Close() error {
	c.of.note(0, -1)
	return c.ReadCloser.Close()
}

// showWork names a piece of work until done is called. It keeps showing it while no bytes move, as during a replay.
func (d *transferDisplay) showWork(doing string) (done func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.working, d.downloaded, d.uploaded = true, 0, 0
	began, stop := time.Now(), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(d.period()):
				d.showLine(fmt.Sprintf("%3.0fs %s", time.Since(began).Seconds(), doing))
			}
		}
	})
	return func() {
		close(stop)
		showing.Wait()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.working = false
		d.clear()
	}
}

func (d *transferDisplay) showLine(line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	line += either(d.uploaded > 0, ", "+cluster.Size(d.uploaded)+" written", "")
	line += either(d.downloaded > 0, ", "+cluster.Size(d.downloaded)+" read", "")
	width, live := terminalWidth(d.stderr)
	if !live {
		fmt.Fprintln(d.stderr, line)
		return
	}
	d.shown = true
	fmt.Fprintf(d.stderr, "\r\x1b[K%.*s", width-1, line)
}

func (d *transferDisplay) Upload(ctx context.Context, key store.Key, from io.Reader) error {
	return d.Store.Upload(ctx, key, countedUpload{from, d})
}

type countedUpload struct {
	from io.Reader
	of   *transferDisplay
}

func (u countedUpload) Read(p []byte) (int, error) {
	n, err := u.from.Read(p)
	u.of.mu.Lock()
	defer u.of.mu.Unlock()
	u.of.uploaded += int64(n)
	return n, err
}
