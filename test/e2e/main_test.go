// Package e2e runs the built program as an operator would, with real agents, etcd and S3.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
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
	if o.S3 == nil {
		o.S3 = testenv.S3(t)
	}
	return exactly(t, o)
}

// exactly adds no S3 server, so that the store can be a directory.
func exactly(t *testing.T, o rig.Options) world {
	t.Helper()
	o.Dir, o.Program = t.TempDir(), program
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
	for _, change := range w.UnprovokedLeaderChanges() {
		w.t.Errorf("the leader changed, and the test gave no cause: %s", change)
	}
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
		pods, _ := filepath.Glob(filepath.Join(a.Dir, "*.log"))
		for _, path := range pods {
			log, _ := os.ReadFile(path)
			_ = os.WriteFile(filepath.Join(kept, filepath.Base(a.Dir)+"-"+filepath.Base(path)), log, 0o600)
		}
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

func (w world) restart(agents ...*rig.Agent) {
	w.t.Helper()
	for _, a := range agents {
		await(w, a.Signal(syscall.SIGTERM))
	}
	w.start(agents...)
}
