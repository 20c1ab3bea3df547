// Package e2e runs the built program as an operator would, with real agents, etcd and S3.
package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

const (
	etcd2 = "2.3.8"
	// limit bounds every wait. It is a guard against hanging, and no measure of speed.
	limit = 2 * time.Minute
)

var (
	linked = etcd.LinkedVersion.String()
	must   = testenv.Must
	// program may be set to one built with the race detector.
	program = os.Getenv("PILOT_TEST_PROGRAM")
)

func TestMain(m *testing.M) {
	if program == "" {
		build := exec.Command("go", "build", "-o", "bin/etcd-pilot", "./cmd/etcd-pilot")
		build.Dir, build.Env = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			fmt.Printf("%s%v\n", out, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

// world is one test's cluster.
type world struct {
	*rig.Cluster
	t *testing.T
}

// empty makes a world with no spec and no agent. It uses TLS and an S3 server unless told otherwise.
func empty(t *testing.T, o rig.Options) world {
	t.Helper()
	t.Parallel()
	return another(t, o)
}

// another is for a test's second cluster.
func another(t *testing.T, o rig.Options) world {
	t.Helper()
	o.Dir, o.Program = t.TempDir(), program
	if o.S3 == nil {
		o.S3 = testenv.S3(t)
	}
	c, err := rig.New(o)
	must(t, err)
	w := world{c, t}
	t.Cleanup(w.end)
	return w
}

func formed(t *testing.T, members int, version string, flags ...string) world {
	t.Helper()
	needs(t, version)
	w := empty(t, rig.Options{Flags: flags})
	must(t, w.Form(members, version))
	return w
}

func needs(t *testing.T, versions ...string) {
	t.Helper()
	for _, version := range versions {
		if version != linked {
			testenv.Etcd(t, version)
		}
	}
}

func slow(t *testing.T) {
	t.Helper()
	testenv.Full(t, "more time than make test should take")
}

// end shows the agents' own lines of a test that failed, and keeps the whole logs.
func (w world) end() {
	w.Close()
	for _, a := range w.Agents {
		log := w.log(a)
		for _, never := range []string{"DATA RACE", "PRIVATE KEY", "AGE-SECRET-KEY", "testtest", "pkg/agent.(*agent)"} {
			if strings.Contains(log, never) {
				w.t.Errorf("%s logged %q", a.Name, never)
			}
		}
	}
	if !w.t.Failed() {
		return
	}
	var lines []string
	kept := filepath.Join(testenv.Root(), ".cache", "logs", strings.ReplaceAll(w.t.Name(), "/", "-"), filepath.Base(w.Dir))
	_ = os.MkdirAll(kept, 0o700)
	for _, a := range w.Agents {
		_ = os.WriteFile(filepath.Join(kept, filepath.Base(a.Dir)), []byte(w.log(a)), 0o600)
		for line := range strings.Lines(w.log(a)) {
			if stamp, rest, _ := strings.Cut(line, " "); strings.HasPrefix(line, "time=") {
				lines = append(lines, fmt.Sprintf("%s %s %.300s", stamp[min(len(stamp), 16):], a.Name, strings.TrimSpace(rest)))
			}
		}
	}
	slices.Sort(lines)
	w.t.Logf("the logs are in %s, and end:\n%s", kept, strings.Join(lines[max(0, len(lines)-40):], "\n"))
}

func (w world) log(a *rig.Agent) string {
	log, _ := os.ReadFile(a.LogFile())
	return string(log)
}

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

func (w world) logs(a *rig.Agent, saying string) {
	w.t.Helper()
	w.eventually(func() error {
		if !strings.Contains(w.log(a), saying) {
			return fmt.Errorf("%s has not logged %q", a.Name, saying)
		}
		return nil
	})
}

func (w world) prefix() string { return strings.TrimPrefix(w.Store, "s3://"+testenv.Bucket+"/") + "/" }

// put writes an object as an operator's own tools would.
func (w world) put(key, content string) {
	w.t.Helper()
	_, err := w.S3.S3().PutObject(w.t.Context(), &s3.PutObjectInput{Bucket: new(testenv.Bucket), Key: new(w.prefix() + key), Body: strings.NewReader(content)})
	must(w.t, err)
}

func (w world) get(key string) string {
	w.t.Helper()
	out, err := w.S3.S3().GetObject(w.t.Context(), &s3.GetObjectInput{Bucket: new(testenv.Bucket), Key: new(w.prefix() + key)})
	must(w.t, err)
	defer out.Body.Close()
	content, err := io.ReadAll(out.Body)
	must(w.t, err)
	return string(content)
}

func (w world) keys(prefix string) (keys []string) {
	w.t.Helper()
	out, err := w.S3.S3().ListObjectsV2(w.t.Context(), &s3.ListObjectsV2Input{Bucket: new(testenv.Bucket), Prefix: new(w.prefix() + prefix)})
	must(w.t, err)
	for _, o := range out.Contents {
		keys = append(keys, strings.TrimPrefix(*o.Key, w.prefix()))
	}
	return keys
}

func (w world) remove(prefix string) {
	w.t.Helper()
	for _, key := range w.keys(prefix) {
		_, err := w.S3.S3().DeleteObject(w.t.Context(), &s3.DeleteObjectInput{Bucket: new(testenv.Bucket), Key: new(w.prefix() + key)})
		must(w.t, err)
	}
}

func (w world) add(flags ...string) *rig.Agent {
	w.t.Helper()
	a, err := w.Add()
	must(w.t, err)
	a.Flags = flags
	return a
}

func (w world) start(agents ...*rig.Agent) {
	w.t.Helper()
	for _, a := range agents {
		must(w.t, a.Start())
	}
}

func (w world) load(api cluster.API, n int) rig.Data {
	w.t.Helper()
	data := rig.Objects(n, 500)
	must(w.t, w.Load(w.t.Context(), api, data))
	return data
}

func (w world) write(api cluster.API) *rig.Writer {
	w.t.Helper()
	writer, err := w.Write(api, 2*time.Second)
	w.t.Cleanup(func() { writer.Stop() })
	must(w.t, err)
	return writer
}

// watchOver starts a writer. What it returns stops that, and checks that no write failed and no member was restarted.
func (w world) watchOver(api cluster.API) (undisturbed func() rig.Data) {
	w.t.Helper()
	members := func() (pids []int) {
		for _, a := range w.Agents {
			pids = append(pids, a.Etcds()...)
		}
		return pids
	}
	before := members()
	writer, err := w.Write(api, limit) // a slow disk is no disturbance
	w.t.Cleanup(func() { writer.Stop() })
	must(w.t, err)
	return func() rig.Data {
		w.t.Helper()
		written, after := w.acknowledged(writer), members()
		equal(w.t, "the number of failed writes", writer.Stop().Failed, 0)
		equal(w.t, "a restart", slices.ContainsFunc(before, func(pid int) bool { return !slices.Contains(after, pid) }), false)
		return written
	}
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

// everyMemberHasIt returns once every write so far is in each member's database file, which asking for a snapshot sees to.
func (w world) everyMemberHasIt() {
	w.t.Helper()
	for _, a := range w.Agents {
		client, err := etcd.Dial(a.URL(), etcd.LinkedVersion, w.TLS)
		must(w.t, err)
		must(w.t, client.Snapshot(w.t.Context(), io.Discard))
		client.Close()
	}
}

// acknowledged stops a writer, once it has shown that the cluster still takes writes.
func (w world) acknowledged(writer *rig.Writer) rig.Data {
	w.t.Helper()
	must(w.t, writer.Await())
	return writer.Stop().Acknowledged
}

func (w world) read(api cluster.API) rig.Data {
	w.t.Helper()
	got, err := w.Read(w.t.Context(), api)
	must(w.t, err)
	return got
}

func (w world) holds(api cluster.API, want ...rig.Data) {
	w.t.Helper()
	if lost := w.read(api).Missing(want...); len(lost) > 0 {
		w.t.Fatalf("%d keys are lost: %s", len(lost), cluster.Some(lost))
	}
}

func (w world) holdsExactly(api cluster.API, want rig.Data) {
	w.t.Helper()
	got := w.read(api)
	if lost, extra := got.Missing(want), want.Missing(got); len(lost)+len(extra) > 0 {
		w.t.Fatalf("lost: %s; extra: %s", cmp.Or(cluster.Some(lost), "none"), cmp.Or(cluster.Some(extra), "none"))
	}
}

// v3 returns a client, and a context that bounds its calls.
func (w world) v3() (*clientv3.Client, context.Context) {
	w.t.Helper()
	client, err := w.V3()
	must(w.t, err)
	ctx, cancel := context.WithTimeout(w.t.Context(), 3*limit)
	w.t.Cleanup(func() { cancel(); _ = client.Close() })
	return client, ctx
}

func (w world) putV2(key, value string, ttl int64) {
	w.t.Helper()
	must(w.t, w.Agents[0].V2().PutV2(w.t.Context(), key, value, false, ttl))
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

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}
