package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The helpers in this file run commands, and wait for what the agents say.

var waits = []string{"wait", "set-version", "set-members", "restore", "rollback", "recover", "switchover", "retry", "pause", "resume", "now", "convert", "complete", "abort", "move", "drop"}

func (w world) try(args ...string) (string, error) {
	if slices.ContainsFunc(args[:min(2, len(args))], func(arg string) bool { return slices.Contains(waits, arg) }) && !slices.Contains(args, "--timeout") {
		args = append(args, "--timeout", limit.String())
	}
	return w.Run(args...)
}

func (w world) run(args ...string) string {
	w.t.Helper()
	out, err := w.try(args...)
	must(w.t, err)
	return out
}

// refused runs a command that must exit with 1, and say so much.
func (w world) refused(saying string, args ...string) {
	w.t.Helper()
	_, err := w.try(args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.Contains(err.Error()[strings.Index(err.Error(), "\n")+1:], saying) {
		w.t.Fatalf("%v: want exit status 1 and %q, got %v", args, saying, err)
	}
}

func decoded[T any](w world, args ...string) (value T) {
	w.t.Helper()
	must(w.t, json.Unmarshal([]byte(w.run(append(args, "--json")...)), &value))
	return value
}

func (w world) status() cluster.Status     { return decoded[cluster.Status](w, "status") }
func (w world) history() []cluster.Outcome { return decoded[[]cluster.Outcome](w, "history") }
func (w world) backups() []cluster.Backup  { return decoded[[]cluster.Backup](w, "backup", "list") }
func (w world) leader() *rig.Agent         { return w.Agent(w.status().Leader) }

// newest is zero until a new leader has looked in the store.
func newest(s cluster.Status) cluster.BackupStatus {
	return *cmp.Or(s.LastBackup, &cluster.BackupStatus{})
}

func (w world) follower() *rig.Agent {
	leader := w.leader()
	return w.Agents[slices.IndexFunc(w.Agents, func(a *rig.Agent) bool { return a != leader })]
}

func (w world) eventually(check func() error) {
	w.t.Helper()
	testenv.Eventually(w.t, limit, check)
}

func (w world) until(test func(cluster.Status) bool) (s cluster.Status) {
	w.t.Helper()
	w.eventually(func() (err error) {
		time.Sleep(100 * time.Millisecond)
		if s, err = w.Status(); err == nil && (s.Stale || !test(s)) {
			err = fmt.Errorf("the status is %s: %s %q", s.Phase, s.Reason, s.Warnings)
		}
		return err
	})
	return s
}

// becomes waits for a phase, with a reason that says so much.
func (w world) becomes(phase cluster.Phase, saying ...string) cluster.Status {
	w.t.Helper()
	return w.until(func(s cluster.Status) bool {
		return s.Phase == phase && !slices.ContainsFunc(saying, func(text string) bool { return !strings.Contains(s.Reason, text) })
	})
}

func (w world) warns(saying string) {
	w.t.Helper()
	w.until(func(s cluster.Status) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), saying) })
}

// finishes waits for an operation of a kind to be done after now, and the cluster to be ready.
func (w world) finishes(kind cluster.OperationKind, since time.Time) {
	w.t.Helper()
	w.until(func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && slices.ContainsFunc(w.history(), func(o cluster.Outcome) bool {
			return o.Kind == kind && o.Result == cluster.Done && o.Ended.After(since)
		})
	})
}

// journaled returns once every write so far can be restored to.
func (w world) journaled() {
	w.t.Helper()
	now := time.Now()
	w.eventually(func() error {
		w.run("wait") // for a fresh status
		if through := w.status().JournalThrough; !through.After(now) {
			return fmt.Errorf("the journal has got to %s", through)
		}
		return nil
	})
}

func (w world) logs(a *rig.Agent, saying string) {
	w.t.Helper()
	w.eventually(func() error {
		if !strings.Contains(w.log(a), saying) {
			return fmt.Errorf("%s has not logged %q", a.Name, saying)
		}
		return nil
	})
}

// when calls do, once, for the first agent to log a line with all the texts.
func (w world) when(do func(*rig.Agent), texts ...string) <-chan *rig.Agent {
	hit := make(chan *rig.Agent, 1)
	var once sync.Once
	w.OnLine.Store(new(func(a *rig.Agent, line string) {
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			once.Do(func() { do(a); hit <- a })
		}
	}))
	return hit
}

func crash(a *rig.Agent) { a.Signal(syscall.SIGKILL) }

func await[T any](w world, c <-chan T) T {
	w.t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(limit):
		w.t.Fatal("the moment that the test waits for did not come")
		panic("unreachable")
	}
}
