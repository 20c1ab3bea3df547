package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// replaceChild does something that ends an agent's child process, and waits until the next one serves the cluster.
func (w world) replaceChild(a *rig.Agent, end func()) {
	w.t.Helper()
	before := a.Child()
	end()
	w.eventually(func() error {
		if now := a.Child(); now == 0 || now == before {
			return errors.New("no other agent has started")
		}
		return nil
	})
	w.says(a, cluster.CodeHealthy)
}

func TestEtcdOutlivesTheAgent(t *testing.T) {
	w := formed(t, 3, linked)
	undisturbed := w.watchOver(cluster.V3)
	leader := w.leader()
	w.replaceChild(leader, func() { leader.SignalChild(syscall.SIGKILL) })
	w.replaceChild(leader, func() { leader.SignalChild(syscall.SIGTERM) })
	w.replaceChild(leader, func() {
		for _, a := range w.Agents {
			a.SignalChild(syscall.SIGABRT) // which ends a Go program as a panic does
		}
	})
	w.run("wait")
	name := w.run("backup", "now")
	written := undisturbed()

	// The next agent stops and starts what an earlier one has left running.
	w.run("restore", name, "--yes")
	equal(t, "the keys that the backup has", len(w.read(cluster.V3).Missing(written)) < len(written), true)
	etcd := leader.Etcds()[0]
	await(w, leader.Signal(syscall.SIGTERM))
	equal(t, "signalling etcd after the supervisor has ended", syscall.Kill(etcd, 0), error(syscall.ESRCH))
}

func TestReloadStartsTheInstalledProgram(t *testing.T) {
	w := empty(t, rig.Options{})
	a, link := w.add(), filepath.Join(w.Dir, "etcd-pilot")
	install := func(program string) {
		_ = os.Remove(link)
		must(t, os.Symlink(program, link))
	}
	running := func() string { return w.programOf(a.Child()) }
	install(w.Program)
	a.Program = link
	must(t, w.Form(1, linked))
	undisturbed, first := w.watchOver(cluster.V3), running()

	next := w.writeFile(filepath.Join(w.Dir, "next"), "")
	syscall.ForkLock.Lock() // a child forked meanwhile would hold the file open, and it could not be run
	err := cmp.Or(os.WriteFile(next, []byte(w.readFile(w.Program)), 0), os.Chmod(next, 0o700))
	syscall.ForkLock.Unlock()
	must(t, err)
	install(next)
	w.replaceChild(a, func() { a.SignalChild(syscall.SIGKILL) })
	equal(t, "the program after a crash", running(), first)
	w.replaceChild(a, func() { a.Signal(syscall.SIGHUP) })
	equal(t, "the program after a reload", running(), next)

	install("/bin/false")
	w.replaceChild(a, func() { a.Signal(syscall.SIGHUP) })
	w.logs(a, "so the program from before the reload runs on")
	equal(t, "the program after a reload that failed", running(), next)
	w.holds(cluster.V3, undisturbed())
}

func (w world) programOf(pid int) string {
	path, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	must(w.t, err)
	return path
}

// kubelet would restart a pod that fails its liveness probe, and so end etcd.
func TestAnAgentThatKeepsFailingLeavesThePodAlive(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	a, undisturbed := w.Agents[0], w.watchOver(cluster.V3)
	state := filepath.Join(a.DataDir(), "pilot.json")
	a.SignalChild(syscall.SIGSTOP)
	good := w.readFile(state)
	w.writeFile(state, "garbled")
	a.SignalChild(syscall.SIGKILL)
	w.eventually(func() error {
		reply, err := http.Get(fmt.Sprintf("http://%s:3986/healthz", a.Address))
		if err == nil {
			equal(t, "the probe's status", reply.StatusCode, http.StatusOK)
			err = reply.Body.Close()
		}
		return err
	})
	w.writeFile(state, good)
	w.says(a, cluster.CodeHealthy)
	w.holds(cluster.V3, undisturbed())
}
