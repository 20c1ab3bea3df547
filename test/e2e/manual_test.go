package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// restoreByTheManual stops the one master, runs one of the blocks of "Without etcd-pilot" on a backup, and starts plain etcd.
func (w world) restoreByTheManual(backup string, block int, version string, flags ...string) {
	w.t.Helper()
	_, section, _ := strings.Cut(w.readFile(filepath.Join(testenv.Root(), "docs", "backups.md")), "## Without etcd-pilot")
	a := w.Agents[0]
	await(w, a.Signal(syscall.SIGTERM))
	w.writeFile(filepath.Join(w.Dir, "etcd.backup.gz"), w.get(backup+"/etcd.backup.gz"))
	peer := "http://" + a.Address.String() + ":2380"
	steps := exec.Command("sh", "-ec", regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)[block][1])
	steps.Dir, steps.Env = w.Dir, []string{
		"PATH=" + filepath.Dir(testenv.Program(w.t, "etcdutl")) + ":" + os.Getenv("PATH"), "NAME=a", "PEER_URL=" + peer, "CLUSTER=a=" + peer,
	}
	if out, err := steps.CombinedOutput(); err != nil {
		w.t.Fatalf("%s%v", out, err)
	}
	w.runArgs(w.writeFile(filepath.Join(w.Dir, "args"), strings.Join(append([]string{
		testenv.Etcd(w.t, version), "--name=a", "--data-dir=" + filepath.Join(w.Dir, "data"), "--listen-peer-urls=" + peer,
		"--listen-client-urls=" + a.URL(), "--advertise-client-urls=" + a.URL(),
	}, flags...), "\n")))
	w.serves(apiOf(version))
}

func TestRestoringWithoutEtcdPilot(t *testing.T) {
	const version = "3.6.17"
	testenv.Program(t, "etcdutl")
	w := empty(t, rig.Options{Insecure: true})
	must(t, w.Form(1, version))
	data := w.load(cluster.V3, 20)
	backup := w.run("backup", "now")
	client, ctx := w.v3()
	later, err := client.Put(ctx, "/registry/later", "")
	must(t, err)
	w.restoreByTheManual(backup, 0, version)
	w.holdsExactly(cluster.V3, data)
	// An apiserver goes on watching from the last revision that it saw, and must be told to list again.
	reply := await(w, client.Watch(ctx, "/registry/", clientv3.WithPrefix(), clientv3.WithRev(later.Header.Revision+1)))
	equal(t, "the old watch's error", reply.Err(), rpctypes.ErrCompacted)
}

func TestRestoringEtcd2WithoutEtcdPilot(t *testing.T) {
	testenv.Program(t, "etcdutl")
	w := empty(t, rig.Options{Insecure: true})
	must(t, w.Form(1, etcd2))
	data := w.load(cluster.V2, 20)
	w.restoreByTheManual(w.run("backup", "now"), 1, etcd2, "--force-new-cluster")
	w.holds(cluster.V2, data)
}
