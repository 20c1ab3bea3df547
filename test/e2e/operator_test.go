package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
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

// waitingCommands are the commands and subcommands that take --timeout.
var waitingCommands = []string{
	"wait", "set-version", "set-members", "restore", "rollback", "recover", "switchover", "retry", "pause", "resume",
	"now", "convert", "complete", "abort", "move", "drop", "undelete",
}

func (w world) try(args ...string) (string, error) {
	waits := slices.ContainsFunc(args[:min(2, len(args))], func(arg string) bool { return slices.Contains(waitingCommands, arg) })
	if waits && !slices.Contains(args, "--timeout") {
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

// refused runs a command that must exit with 1, and print a text.
func (w world) refused(saying string, args ...string) {
	w.t.Helper()
	_, err := w.try(args...)
	_, printed, _ := strings.Cut(fmt.Sprint(err), "\n") // the first line repeats the arguments
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.Contains(printed, saying) {
		w.t.Fatalf("%v: want exit status 1 and %q, got %v", args, saying, err)
	}
}

func decoded[T any](w world, args ...string) (value T) {
	w.t.Helper()
	must(w.t, json.Unmarshal([]byte(w.run(append(args, "--json")...)), &value))
	return value
}

func (w world) status() cluster.Status { return decoded[cluster.Status](w, "status") }
func (w world) history() []cluster.Outcome {
	return decoded[[]cluster.Outcome](w, "history", "--operations")
}
func (w world) backups() []cluster.Backup { return decoded[[]cluster.Backup](w, "backup", "list") }
func (w world) leader() *rig.Agent        { return w.Agent(w.status().Leader) }

// newest returns the newest backup. It is zero until a new leader has looked in the store.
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

// until waits for a fresh status that passes a test.
func (w world) until(test func(cluster.Status) bool) (s cluster.Status) {
	w.t.Helper()
	w.eventually(func() (err error) {
		time.Sleep(100 * time.Millisecond)
		s, err = w.Status()
		if err == nil && (s.Stale || !test(s)) {
			err = fmt.Errorf("the status is %s (%s): %s %+v", s.Phase, s.Code, s.Reason, s.Problems)
		}
		return err
	})
	if s.Code == cluster.CodeUnclassified || !slices.Equal(s.Problems.Texts(), s.Warnings) {
		w.t.Fatalf("a reason or a warning has no code: %+v", s)
	}
	return s
}

func hasAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// becomes waits for a phase and a code. The reason must name whatever else is given, such as a member or a command.
func (w world) becomes(phase cluster.Phase, code cluster.Code, naming ...string) cluster.Status {
	w.t.Helper()
	return w.until(func(s cluster.Status) bool { return s.Phase == phase && s.Code == code && hasAll(s.Reason, naming) })
}

func (w world) becomesReady() cluster.Status {
	w.t.Helper()
	return w.becomes(cluster.Ready, cluster.CodeHealthy)
}

// warns waits for a problem with a code, whose text names whatever else is given.
func (w world) warns(code cluster.Code, naming ...string) cluster.Problem {
	w.t.Helper()
	wanted := func(p cluster.Problem) bool { return p.Code == code && hasAll(p.Text, naming) }
	problems := w.until(func(s cluster.Status) bool { return slices.ContainsFunc(s.Problems, wanted) }).Problems
	return problems[slices.IndexFunc(problems, wanted)]
}

// says waits for a code in an agent's own /status, which is where one that does not lead gives its reason.
func (w world) says(a *rig.Agent, code cluster.Code, naming ...string) {
	w.t.Helper()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: limit}
	w.eventually(func() error {
		reply, err := client.Get(fmt.Sprintf("http://%s:3986/status", a.Address))
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		var s cluster.Status
		err = json.NewDecoder(reply.Body).Decode(&s)
		if err == nil && (s.Code != code || !hasAll(s.Reason, naming)) {
			err = fmt.Errorf("%s says %s: %s", a.Name, s.Code, s.Reason)
		}
		return err
	})
}

// finishes waits for an operation of a kind to be done after a time, and the cluster to be ready.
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

// moment returns a time after every write so far and before any later one. No later pause of the journal can take it in.
func (w world) moment() string {
	w.t.Helper()
	w.journaled() // the journal dates a write by when it sees it
	now := time.Now()
	w.journaled()
	return cluster.FineStamp(now)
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
		if hasAll(line, texts) {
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
