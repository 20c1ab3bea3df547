// Command bench measures real agents and etcd beside the stock way of doing the same, with TLS and
// 30 ms added to every S3 request, and prints each figure beside its target.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const (
	s3Delay = 30 * time.Millisecond
	// memoryLimit is given to every etcd. Only an etcd2 with ten times the keys comes near it; without the
	// limit, that would grow to 9 GiB.
	memoryLimit = "GOMEMLIMIT=5GiB"
)

// bench is one run of one case.
type bench struct {
	// Cluster is the one in use. No other is under load meanwhile, so that they do not share the cores.
	*rig.Cluster
	*results
	ctx context.Context
	// scale multiplies the number of keys.
	scale    int
	keepLogs string
	ending   []func()
}

// check ends the benchmark: a figure from a run that went wrong means nothing.
func check(err error) {
	if err != nil {
		panic(failed{err})
	}
}

type failed struct{ error }

func checked[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	runs := flag.Int("runs", 5, "how often to run each case")
	large := flag.Int("large", 1, "how often to run the cases with ten times the keys")
	only := flag.String("only", "", "a pattern for the cases to run: pinned, by-hand, crash, switchover, backup, hop, form, rate, idle, undo")
	logs := flag.String("logs", "", "a directory to keep the agents' logs in")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	all := &results{}
	var err error
	for _, size := range []struct{ scale, runs int }{{1, *runs}, {10, *large}} {
		for run := range size.runs {
			for _, c := range cases {
				if err == nil && (size.scale == 1 || c.scales) && regexp.MustCompile(*only).MatchString(c.name) {
					fmt.Fprintf(os.Stderr, "%s, %d times the keys, run %d of %d\n", c.name, size.scale, run+1, size.runs)
					err = (&bench{results: all, ctx: ctx, scale: size.scale, keepLogs: *logs}).runCase(c.run)
				}
			}
		}
	}
	stop()
	all.print()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) runCase(run func(*bench)) (err error) {
	defer b.end()
	defer func() { // Recover from any panic, so that the figures so far are still printed.
		switch fault := recover().(type) {
		case nil:
		case failed:
			err = fault.error
		default:
			err = fmt.Errorf("%v\n%s", fault, debug.Stack())
		}
	}()
	run(b)
	return b.ctx.Err()
}

// fresh ends the cluster in use, and makes three masters on which nothing runs yet.
func (b *bench) fresh() {
	b.end()
	b.another()
}

// another is fresh, but leaves the last cluster running.
func (b *bench) another() {
	dir := checked(os.MkdirTemp("", "etcd-pilot-bench-"))
	b.ending = append(b.ending, func() { _ = os.RemoveAll(dir) })
	s3 := checked(testenv.StartS3("127.0.0.1"))
	b.ending = append(b.ending, s3.Close)
	s3.Delay(s3Delay)
	c := checked(rig.New(rig.Options{Dir: dir, S3: s3, Flags: []string{"--etcd-flag", quotaFlag}, Env: []string{memoryLimit}}))
	forget := context.AfterFunc(b.ctx, c.Close)
	b.Cluster, b.ending = c, append(b.ending, func() {
		forget()
		c.Close()
		for _, a := range c.Agents {
			if log, err := os.ReadFile(a.LogFile()); err == nil && b.keepLogs != "" {
				_ = os.WriteFile(filepath.Join(b.keepLogs, string(a.Name)), log, 0o600)
			}
		}
	})
	for range 3 {
		checked(c.Add())
	}
}

func (b *bench) end() {
	for _, end := range slices.Backward(b.ending) {
		end()
	}
	b.ending = nil
	debug.FreeOSMemory()
	syscall.Sync() // The next case must not wait for this one's writes.
}
