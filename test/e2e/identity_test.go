package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The tests in this file have masters that are not what their names say.

// onDirectory forms three members on a directory store, which masters in a closed network can reach too.
func onDirectory(t *testing.T) world {
	slow(t)
	t.Parallel()
	w := exactly(t, rig.Options{Insecure: true})
	must(t, w.Form(3, linked))
	return w
}

// twins makes a second set of masters with the same names and store, at new addresses in a network namespace of their own.
func (w world) twins() world {
	network := exec.CommandContext(w.t.Context(), testenv.Program(w.t, "unshare"), "--map-root-user", "--net", "sh", "-c",
		testenv.Program(w.t, "ip")+" link set lo up && echo && exec sleep 1000")
	network.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ready, err := network.StdoutPipe()
	must(w.t, errors.Join(err, network.Start()))
	w.t.Cleanup(func() { _ = network.Wait() })
	_, err = ready.Read(make([]byte, 1))
	must(w.t, err)
	twins := exactly(w.t, rig.Options{Insecure: true})
	twins.Store = w.Store
	for range w.Agents {
		twins.add().Wrap = []string{
			testenv.Program(w.t, "nsenter"), "--target", fmt.Sprint(network.Process.Pid), "--user", "--net", "--preserve-credentials",
		}
	}
	return twins
}

// signalAgents signals every agent, and not its etcd.
func (w world) signalAgents(s syscall.Signal) {
	for _, a := range w.Agents {
		a.SignalChild(s)
	}
}

func TestCopiesOfTheMastersDoNotTakeTheirPlace(t *testing.T) {
	w := onDirectory(t)
	data, copies := w.load(cluster.V3, 20), w.twins()
	for i, disk := range w.snapshotDisks() {
		must(t, errors.Join(os.Remove(copies.Agents[i].DataDir()), os.Rename(disk, copies.Agents[i].DataDir())))
	}
	undisturbed := w.watchOver(cluster.V3)
	copies.start(copies.Agents...)
	copies.logs(copies.Agents[0], "these masters have moved, or are copies")
	time.Sleep(cluster.SilentAfter + cluster.Heartbeat)
	for _, a := range copies.Agents {
		equal(t, "a copy's leading", strings.Contains(copies.log(a), "this agent is the leader"), false)
	}
	w.holds(cluster.V3, data, undisturbed())
}

func TestCopiesAtTheSameAddressesDoNotTakeTheLead(t *testing.T) {
	w := onDirectory(t)
	data, copies := w.load(cluster.V3, 20), w.twins()
	for i, disk := range w.snapshotDisks() {
		copies.Agents[i].Address = w.Agents[i].Address
		must(t, errors.Join(os.Remove(copies.Agents[i].DataDir()), os.Rename(disk, copies.Agents[i].DataDir())))
	}
	undisturbed := w.watchOver(cluster.V3)
	copies.start(copies.Agents...)
	for _, a := range copies.Agents {
		copies.logs(a, "these masters have been rebooted, or are copies")
	}
	time.Sleep(cluster.Heartbeat)
	for _, a := range copies.Agents {
		equal(t, "a copy's leading", strings.Contains(copies.log(a), "this agent is the leader"), false)
	}
	w.holds(cluster.V3, data, undisturbed())
}

func TestMembersThatServeObeyNoRecordThatGivesTheirPlaceAway(t *testing.T) {
	w := onDirectory(t)
	data, copies := w.load(cluster.V3, 20), w.twins()
	w.flushEveryMember()
	for i, disk := range w.snapshotDisks() {
		must(t, errors.Join(os.Remove(copies.Agents[i].DataDir()), os.Rename(disk, copies.Agents[i].DataDir())))
	}
	w.signalAgents(syscall.SIGSTOP) // to the store, that is just as if the masters had moved
	undisturbed := w.watchOver(cluster.V3)
	copies.start(copies.Agents...)
	copies.finishes(cluster.Regroup, time.Time{})
	w.signalAgents(syscall.SIGKILL) // their next runs read that record before they have probed their members
	for _, a := range w.Agents {
		w.says(a, cluster.CodeNameContested, string(a.Name))
	}
	written := undisturbed()
	w.restart(w.Agents[0])

	copies.Close()
	must(t, os.Remove(filepath.Join(strings.TrimPrefix(w.Store, "file://"), "pilot", "record.json")))
	w.becomes(cluster.Blocked, cluster.CodeDisksRewound, "generation 2") // which may have taken writes
	w.run("accept", "--yes")
	equal(t, "the generation", w.until(func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && s.Members[0].Address == w.Agents[0].Address.String()
	}).Generation, 1)
	w.holds(cluster.V3, data, written)
}

var rescuedIn = regexp.MustCompile(`backup serve ([^\\"]+)`)

// rescued waits until a master has saved what its old member held, and returns the backup.
func (w world) rescued(a *rig.Agent) string {
	w.t.Helper()
	w.logs(a, string(a.Name)+": its member missed the end of generation 1, and may have acknowledged writes")
	return rescuedIn.FindStringSubmatch(w.log(a))[1]
}

func TestBlankMastersWithTheSameNamesDoNotStandForMembersThatServe(t *testing.T) {
	w := onDirectory(t)
	w.load(cluster.V3, 20)
	w.run("backup", "now")
	w.signalAgents(syscall.SIGSTOP)
	// These writes come first, since on a slow machine the supervisors restart the agents before the recovery has ended.
	meanwhile := w.loadUnder(cluster.V3, "meanwhile", 10)
	w.flushEveryMember()
	blank := w.twins()
	blank.start(blank.Agents...)
	blank.refused("add --gone etcd-a,etcd-b,etcd-c", "recover", "--yes")

	// The operator's word is untrue. The old members stop when they learn of it, and what they took meanwhile is kept.
	blank.run("recover", "--yes", "--gone", "etcd-a,etcd-b,etcd-c")
	w.signalAgents(syscall.SIGCONT)
	backup := w.rescued(w.Agents[0])
	for _, a := range w.Agents {
		w.rescued(a)
		equal(t, "the number of old members that run", len(a.Etcds()), 0)
	}
	blank.Close()
	w.run("restore", backup, "--yes", "--gone", "etcd-a,etcd-b,etcd-c")
	w.holds(cluster.V3, meanwhile)
}

func TestGoneMastersRejoinAClusterThatWasRecoveredWithoutARecord(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	data := w.load(cluster.V3, 20)
	w.run("backup", "now")
	w.Close()
	must(t, w.Agents[0].Wipe())
	w.remove("pilot/record.json")
	w.start(w.Agents[0])
	w.run("recover", "--yes", "--gone", "etcd-b,etcd-c")
	w.start(w.Agents...)
	w.becomesReady()
	w.rescued(w.Agents[1])
	w.holds(cluster.V3, data, w.acknowledged(w.write(cluster.V3)))
}

func TestNoWriteIsTakenBeforeTheMarkerIsStored(t *testing.T) {
	slow(t)
	w := empty(t, rig.Options{})
	w.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "etcd-cluster-created") {
			unavailable(rw, r, next)
		} else {
			next.ServeHTTP(rw, r)
		}
	})
	a := w.add()
	w.run("init", "--members", "1", "--version", linked)
	w.start(a)
	w.warns(cluster.CodeMarkerMissing)
	equal(t, "the member's having started", strings.Contains(w.log(a), `msg="starting etcd`), false)
	w.S3.Intercept(nil)
	w.run("wait")
}

func TestAgentsSayWhyAFreezeOutlastsItsLeader(t *testing.T) {
	slow(t)
	w := formed(t, 3, etcd2)
	data, leader := w.load(cluster.V2, 20), w.leader()
	w.onRecord(`"previous"`, func(rw http.ResponseWriter, _ string, _ func(http.ResponseWriter)) { // the commit
		w.S3.Intercept(unavailable)
		crash(leader)
		unavailable(rw, nil, nil)
	})
	follower := w.follower()
	w.run("set-version", linked, "--no-wait")
	w.says(follower, cluster.CodeCommitUndecided, string(leader.Name))
	w.S3.Intercept(nil)
	w.start(leader)
	w.run("wait", "--version", linked)
	w.holdsExactly(cluster.V3, data)
}
