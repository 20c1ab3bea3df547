package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// runArgs starts an etcd by a file that has its command line.
func (w world) runArgs(path string) {
	w.t.Helper()
	args := strings.Split(strings.TrimSpace(w.readFile(path)), "\n")
	plain := exec.Command(args[0], args[1:]...)
	plain.Env, plain.SysProcAttr = []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(w.t, plain.Start())
	w.t.Cleanup(func() {
		_ = plain.Process.Kill()
		_ = plain.Wait()
	})
}

func (w world) awaitQuorumReadOn(a *rig.Agent) {
	w.t.Helper()
	w.eventually(func() error {
		client, ctx := w.v3()
		defer client.Close()
		client.SetEndpoints(a.URL())
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_, err := client.Get(ctx, "health")
		return err
	})
}

func TestEjectUnderKubernetes(t *testing.T) {
	const version = "3.6.17"
	programs := map[string]string{"kube-apiserver": testenv.Program(t, "kube-apiserver"), "etcd": testenv.Etcd(t, version)}
	w := formed(t, 3, version)
	defer w.LeaderMayChange()()
	first, out := w.Agents[0], filepath.Join(w.Dir, "plain")
	folder := w.kubelet(first, programs).folder
	command, _ := json.Marshal(append([]string{
		"kube-apiserver", "--etcd-servers=" + first.URL(), "--etcd-cafile=" + w.ClientFile("ca.crt"),
		"--etcd-certfile=" + w.ClientFile("client.crt"), "--etcd-keyfile=" + w.ClientFile("client.key"),
	}, w.apiserverFlags(first)...))
	w.writeFile(filepath.Join(folder, "kube-apiserver.yaml"),
		fmt.Sprintf("spec: {containers: [{image: kube-apiserver, command: %s}]}", command))
	w.put("control/settings.yaml", "etcdFlags: {max-txn-ops: 256}")
	w.finishes(cluster.Restart, time.Time{})
	w.kubectl(first, "get", "--raw", "/readyz")
	writer := w.write(cluster.V3)

	// It can be taken back.
	w.run("eject", "--out", out)
	w.becomes(cluster.Blocked, cluster.CodeEjected)
	w.refused("the cluster is ejected", "member", "restart", string(first.Name))
	w.run("resume")
	w.run("wait")

	contains(t, w.run("eject", "--out", out), "its certificates expire at")
	var created []string
	for _, a := range w.Agents {
		created = append(created, "configmap/before-"+string(a.Name))
		w.kubectl(first, "create", "configmap", "before-"+string(a.Name))
		files := filepath.Join(out, string(a.Name))
		contains(t, w.readFile(files+".args"), "\n--max-txn-ops=256\n", a.DataDir()+"/plain-etcd/")
		contains(t, w.readFile(files+".service"), "--max-txn-ops=256")
		await(w, a.Signal(syscall.SIGTERM))
		if a == first {
			must(t, os.Rename(files+".yaml", filepath.Join(folder, "etcd.yaml")))
		} else {
			w.runArgs(files + ".args")
		}
		w.awaitQuorumReadOn(a)
	}
	w.kubectl(first, "create", "configmap", "after")
	contains(t, w.kubectl(first, "get", "configmaps", "-o", "name"), append(created, "configmap/after")...)
	w.holds(cluster.V3, w.acknowledged(writer))
	if said, err := exec.Command(testenv.Program(t, "systemd-analyze"), "verify", filepath.Join(out, string(first.Name)+".service")).
		CombinedOutput(); err != nil {
		t.Fatalf("the unit is not sound: %v: %s", err, said)
	}
}

func TestTheLinkedInEtcdIsEjectedToo(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	data, a := w.load(cluster.V3, 20), w.Agents[0]
	w.run("eject", "--out", w.Dir)
	await(w, a.Signal(syscall.SIGTERM))
	w.runArgs(filepath.Join(w.Dir, string(a.Name)+".args"))
	w.awaitQuorumReadOn(a)
	w.holdsExactly(cluster.V3, data)
}
