package e2e

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// withholdCommit begins a switchover whose commit the store does not take, and returns that record.
func (w world) withholdCommit() string {
	w.t.Helper()
	commits := make(chan string, 100)
	w.onRecord(`"previous"`, func(rw http.ResponseWriter, commit string, _ func(http.ResponseWriter)) {
		commits <- commit
		unavailable(rw, nil, nil)
	})
	w.put("control/etcd-version", linked)
	return await(w, commits)
}

// A commit that is held up can land if the store goes back to the frozen record meanwhile.
func TestACommitThatLandsAfterItsAbortIsNotObeyed(t *testing.T) {
	slow(t)
	w := formed(t, 3, etcd2)
	data, writer, leader := w.load(cluster.V2, 100), w.write(cluster.V2), w.leader()
	commit := w.withholdCommit()
	leader.Kill()
	w.until(func(s cluster.Status) bool { return s.Leader != leader.Name })
	must(t, writer.Await())
	w.S3.Intercept(nil)
	overruled := w.when(func(*rig.Agent) {}, "the commit of generation 2, which was aborted")
	w.put("pilot/record.json", commit)
	await(w, overruled)
	must(t, writer.Await())
	w.start(leader)
	w.run("wait", "--version", linked)
	w.holds(cluster.V3, data, w.acknowledged(writer))
}

func TestOneAgentsAbortGivesTheOldGenerationNoQuorum(t *testing.T) {
	slow(t)
	w := formed(t, 3, etcd2)
	data, writer, leader := w.load(cluster.V2, 100), w.write(cluster.V2), w.leader()
	commit := w.withholdCommit()
	frozen, err := control.DecodeRecord([]byte(w.get("pilot/record.json")))
	must(t, err)
	// The etcd of the leader's partner in the bare quorum goes on voting, while its agent hears nothing.
	partner := w.Agent(frozen.Current.Names(func(a cluster.Assignment) bool { return !a.Stopped && a.Name != leader.Name })[0])
	partner.Signal(syscall.SIGSTOP)
	partner.SignalChild(syscall.SIGSTOP)
	leader.Kill()
	w.becomes(cluster.Down, cluster.CodeNoQuorum, "stays stopped until a quorum of the agents")

	defer w.LeaderMayChange()() // each outcome has a leader, until the partner has taken a side
	w.S3.Intercept(nil)
	w.put("pilot/record.json", commit)
	partner.SignalChild(syscall.SIGCONT)
	partner.Signal(syscall.SIGCONT)
	w.start(leader)
	w.run("wait", "--version", linked)
	w.holds(cluster.V3, data, w.acknowledged(writer))
}
