package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// plainPods runs three members without TLS or agents, each also listening on a second port, as older set-ups do.
func (w world) plainPods(version string, programs map[string]string) (kubelets []kubelet) {
	var peers []string
	for range 3 {
		a := w.add()
		peers = append(peers, fmt.Sprintf("%s=http://%s:2380", a.Name, a.Address))
	}
	for _, a := range w.Agents {
		k, peer := w.kubelet(a, programs), fmt.Sprintf("http://%s:2380", a.Address)
		command := []string{
			"etcd", "--name=" + string(a.Name), "--data-dir=/var/lib/etcd", "--initial-cluster=" + strings.Join(peers, ","),
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--advertise-client-urls=" + a.URL(),
			fmt.Sprintf("--listen-client-urls=%s,http://%s:4001", a.URL(), a.Address),
		}
		a.Flags = []string{"--adopt-manifest", w.writeFile(filepath.Join(k.folder, "etcd.yaml"), fmt.Sprintf(
			"kind: Pod\nspec:\n  containers:\n  - command:\n    - %s\n    image: etcd:%s\n"+
				"    volumeMounts: [{mountPath: /var/lib/etcd, name: d}]\n  volumes: [{name: d, hostPath: {path: %s/etcd}}]\n",
			strings.Join(command, "\n    - "), version, a.Dir))}
		kubelets = append(kubelets, k)
	}
	w.serves(apiOf(version))
	return kubelets
}

// plain returns a world whose clients use plain HTTP, and whose agents have CAs all the same.
func plain(t *testing.T) world {
	w := empty(t, rig.Options{Insecure: true})
	w.LeaderMayChange() // one whose member is down gives up the lead
	w.run("pki", "init", "--pki-dir", w.PKI())
	w.Flags = []string{"--insecure=false", "--pki-dir", w.PKI()}
	return w
}

func TestTLSIsEnabledUnderKubernetes(t *testing.T) {
	const version = "3.5.36"
	slow(t)
	programs := map[string]string{"etcd": testenv.Etcd(t, version), "kube-apiserver": testenv.Program(t, "kube-apiserver")}
	w := plain(t)
	kubelets := w.plainPods(version, programs)
	first, last := w.Agents[0], w.Agents[2]
	s := w.openShop(kubelets[0], "--etcd-servers="+first.URL())
	w.run("init", "--members", "3", "--version", version)
	w.start(w.Agents...)
	w.run("wait")
	w.warns(cluster.CodePlainHTTP)
	flags, secure := w.issue("kube-apiserver", first)

	crashed := w.when(func(a *rig.Agent) { a.SignalChild(syscall.SIGKILL) }, "peer URL to https: restarting")
	contains(t, w.step("tls", "enable"), "clients may use either")
	await(w, crashed)
	w.admits("a client without TLS", nil, true)
	w.admits("a client with a certificate", secure, true)
	t.Log(w.becomes(cluster.Blocked, cluster.CodeTLSWaiting, "from http to https", "to etcd-a").Reason)
	w.refused("to etcd-a, connected now", "tls", "enable", "--unused-for", "1ms")
	w.refused("TLS is being enabled", "pki", "rotate")
	s.sells()

	s.restartAPIServer(flags...)
	contains(t, w.lastStep("tls", "enable"), "only TLS")
	s.hasLostNothing()
	equal(t, "the apiserver's starts", s.kubelet.apiServerStarts(), 2)
	contains(t, w.run("tls", "enable"), "uses TLS already")

	// An adopted master, and a blank one in another's place, both start without the plain URLs that are on record.
	w.restart(first)
	w.run("wait")
	since := time.Now()
	must(t, last.Wipe())
	w.start(last)
	w.finishes(cluster.Replace, since)
	w.TLS = secure.Clone()
	pair, _ := secure.GetClientCertificate(nil)
	w.TLS.Certificates = append(w.TLS.Certificates, *pair)
	for _, a := range w.Agents {
		w.keepsWrongCredentialsOut(a, 4001, 2380)
	}
	w.admits("a client without TLS", nil, false)
	equal(t, "the warning about plain HTTP", w.status().Problems.Has(cluster.CodePlainHTTP), false)

	out := t.TempDir()
	w.run("eject", "--out", out, "--yes")
	args := w.readFile(filepath.Join(out, string(first.Name)+".args"))
	contains(t, args, fmt.Sprintf("https://%s:4001", first.Address))
	equal(t, "a plain URL among plain etcd's arguments", strings.Contains(args, "http://"), false)
}

// This is the way of kops' etcd2 clusters: first TLS, and the switchover while the clients have yet to move.
func TestTLSIsEnabledOnEtcd2AcrossASwitchover(t *testing.T) {
	slow(t)
	needs(t, etcd2)
	w := plain(t)
	withCAs := w.Flags
	w.Flags = nil
	must(t, w.Form(3, etcd2))
	w.refused("the agent on etcd-a has no CAs", "tls", "enable")
	writer := w.write(cluster.V2)
	w.Flags = withCAs
	for _, a := range w.Agents {
		w.restart(a)
		w.eventually(func() error { return a.V2().PutV2(t.Context(), "/registry/up", "", false, 0) })
	}
	w.run("wait")
	w.step("tls", "enable")
	_, secure := w.issue("client", w.Agents[0])
	w.admits("a client with a certificate", secure, true)

	since := time.Now()
	w.put("control/etcd-version", linked)
	w.until(func(s cluster.Status) bool {
		return s.Code == cluster.CodeTLSWaiting && s.LastOperation.Kind == cluster.Switchover && s.LastOperation.Ended.After(since)
	})
	w.admits("a client without TLS", nil, true)
	w.admits("a client with a certificate", secure, true)
	written := w.acknowledged(writer)
	w.refused("plain HTTP may still be needed", "tls", "enable")
	w.step("tls", "enable", "--force")
	w.admits("a client without TLS", nil, false)
	w.TLS = secure
	w.holds(cluster.V3, written)
}
