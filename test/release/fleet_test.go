package release

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const (
	etcd2, etcd35, etcd36 = "2.3.8", "3.5.36", "3.6.17"
	// limit bounds every wait. It guards against hanging, and is no measure of speed.
	limit = 5 * time.Minute
	// quickJournal keeps the waits for the journal short.
	quickJournal = "journalInterval: 200ms\n"
)

// fleet is a cluster whose agents and commands may each be of either release.
type fleet struct {
	*rig.Cluster
	t *testing.T
}

// newFleet has no spec and no agent yet. Its agents will run the program p until they are replaced.
func newFleet(t *testing.T, p program, o rig.Options) fleet {
	t.Helper()
	needsRelease(t)
	for _, version := range []string{etcd2, etcd35, etcd36} {
		testenv.Etcd(t, version)
	}
	o.Dir, o.Program = t.TempDir(), string(p)
	c, err := rig.New(o)
	must(t, err)
	f := fleet{c, t}
	t.Cleanup(f.end)
	return f
}

// formAlone forms a cluster of one member, without TLS, on a directory store.
func formAlone(t *testing.T, p program, version string) fleet {
	t.Helper()
	f := newFleet(t, p, rig.Options{Insecure: true})
	must(t, os.Mkdir(filepath.Join(f.Dir, "store"), 0o700)) // so that there can be settings before there is a spec
	f.put("control/settings.yaml", quickJournal)
	must(t, f.Form(1, version))
	return f
}

// end stops the agents, and shows the end of their logs if the test has failed.
func (f fleet) end() {
	f.Close()
	if !f.t.Failed() {
		return
	}
	for _, a := range f.Agents {
		log, _ := os.ReadFile(a.LogFile())
		lines := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool { return !strings.HasPrefix(line, "time=") })
		f.t.Logf("the log of %s ends:\n%s", a.Name, strings.Join(lines[max(0, len(lines)-25):], "\n"))
	}
}

// open opens the store. For one on an S3 server, the test must have set its environment.
func (f fleet) open() store.Store {
	f.t.Helper()
	s, err := store.Open(f.t.Context(), f.Store)
	must(f.t, err)
	return s
}

func (f fleet) put(key store.Key, content string) {
	f.t.Helper()
	must(f.t, f.open().Put(f.t.Context(), key, []byte(content)))
}

// try runs a command that waits for the leader.
func (f fleet) try(p program, args ...string) (string, error) {
	return f.RunProgram(string(p), append(args, "--timeout", limit.String())...)
}

// run is try for a command that must succeed.
func (f fleet) run(p program, args ...string) string {
	f.t.Helper()
	out, err := f.try(p, args...)
	must(f.t, err)
	return out
}

// refused runs a command that must exit with 1, say so much, and leave the generation as it is.
func (f fleet) refused(p program, saying string, args ...string) {
	f.t.Helper()
	before := f.status().Generation
	out, err := f.try(p, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		f.t.Fatalf("%v: want exit status 1, got %q, %v", args, out, err)
	}
	contains(f.t, err.Error(), saying)
	if after := f.status().Generation; after != before {
		f.t.Fatalf("%v was refused, and yet generation %d became %d", args, before, after)
	}
}

func (f fleet) status() cluster.Status {
	f.t.Helper()
	s, err := f.Status()
	must(f.t, err)
	return s
}

func (f fleet) until(test func(cluster.Status) bool) {
	f.t.Helper()
	testenv.Eventually(f.t, limit, func() error {
		if s := f.status(); s.Stale || !test(s) {
			time.Sleep(100 * time.Millisecond)
			return fmt.Errorf("the status is %s: %s %q", s.Phase, s.Reason, s.Warnings)
		}
		return nil
	})
}

func (f fleet) leader() *rig.Agent { return f.Agent(f.status().Leader) }

// followers are the agents that do not lead.
func (f fleet) followers() []*rig.Agent {
	leader := f.leader()
	return slices.DeleteFunc(slices.Clone(f.Agents), func(a *rig.Agent) bool { return a == leader })
}

// replace restarts an agent with another program, as a package upgrade does, and waits until the cluster is ready.
func (f fleet) replace(a *rig.Agent, p program) {
	f.t.Helper()
	<-a.Signal(syscall.SIGTERM)
	a.Program = string(p)
	must(f.t, a.Start())
	// Until the leader has noticed the restart, it still says "ready".
	testenv.Eventually(f.t, limit, func() error {
		if len(a.Etcds()) == 0 {
			return fmt.Errorf("%s has not started etcd", a.Name)
		}
		return nil
	})
	f.run(p, "wait")
}

// mix replaces agents until the leader runs one program and the others run another.
// A released agent sometimes takes the lead as it starts, so it looks again after each.
func (f fleet) mix(leader, others program) {
	f.t.Helper()
	for range 4 * len(f.Agents) {
		leading := f.leader()
		wanted := func(a *rig.Agent) program { return map[bool]program{true: leader, false: others}[a == leading] }
		i := slices.IndexFunc(f.Agents, func(a *rig.Agent) bool { return program(cmp.Or(a.Program, f.Program)) != wanted(a) })
		if i < 0 {
			return
		}
		f.replace(f.Agents[i], wanted(f.Agents[i]))
	}
	f.t.Fatal("the lead keeps moving")
}

// load writes a few keys, each in a transaction of its own.
func (f fleet) load(api cluster.API, prefix string) rig.Data {
	f.t.Helper()
	data := rig.Data{}
	for i := range 3 {
		one := rig.Data{fmt.Sprintf("/registry/%s/%d", prefix, i): prefix}
		must(f.t, f.Load(f.t.Context(), api, one))
		maps.Copy(data, one)
	}
	return data
}

// journaled returns a time after every write so far, once the cluster can be restored to it.
func (f fleet) journaled() time.Time {
	f.t.Helper()
	time.Sleep(250 * time.Millisecond) // a change carries the time at which the leader learned of it
	now := time.Now().Truncate(time.Millisecond)
	f.until(func(s cluster.Status) bool {
		f.run(today, "wait") // this has the leader publish a fresh status
		return s.JournalThrough.After(now)
	})
	return now
}

func (f fleet) write(api cluster.API) *rig.Writer {
	f.t.Helper()
	writer, err := f.Write(api, 2*time.Second)
	f.t.Cleanup(func() { writer.Stop() })
	must(f.t, err)
	return writer
}

// acknowledged stops a writer, once it has shown that the cluster still takes writes.
func (f fleet) acknowledged(writer *rig.Writer) rig.Data {
	f.t.Helper()
	must(f.t, writer.Await())
	return writer.Stop().Acknowledged
}

func (f fleet) read(api cluster.API) rig.Data {
	f.t.Helper()
	got, err := f.Read(f.t.Context(), api)
	must(f.t, err)
	return got
}

func (f fleet) holds(want ...rig.Data) {
	f.t.Helper()
	if lost := f.read(cluster.V3).Missing(want...); len(lost) > 0 {
		f.t.Fatalf("%d keys are lost: %s", len(lost), cluster.Some(lost))
	}
}

func (f fleet) holdsExactly(want ...rig.Data) {
	f.t.Helper()
	all := rig.Data{}
	for _, data := range want {
		maps.Copy(all, data)
	}
	got := f.read(cluster.V3)
	if lost, extra := got.Missing(all), all.Missing(got); len(lost)+len(extra) > 0 {
		f.t.Fatalf("lost: [%s]; extra: [%s]", cluster.Some(lost), cluster.Some(extra))
	}
}
