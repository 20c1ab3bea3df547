package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// shop is a real kube-apiserver that knows only its own master's etcd, and a client that keeps creating objects through it.
type shop struct {
	world
	kubelet kubelet
	flags   []string
	stop    func()

	mu      sync.Mutex
	created []string
}

func (w world) openShop(k kubelet, etcdFlags ...string) *shop {
	s := &shop{world: w, kubelet: k, flags: w.apiserverFlags(k.master)}
	s.restartAPIServer(etcdFlags...)
	w.kubectl(k.master, "create", "namespace", "shop")
	ctx, cancel := context.WithCancel(w.t.Context())
	var loop sync.WaitGroup
	s.stop = func() { cancel(); loop.Wait() }
	w.t.Cleanup(s.stop)
	loop.Go(func() {
		transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
		defer transport.CloseIdleConnections()
		for i := 0; ctx.Err() == nil; i++ {
			s.create(ctx, &http.Client{Transport: transport, Timeout: 10 * time.Second}, fmt.Sprintf("order-%05d", i))
			time.Sleep(100 * time.Millisecond)
		}
	})
	return s
}

func (s *shop) create(ctx context.Context, client *http.Client, name string) {
	url := fmt.Sprintf("https://%s:6443/api/v1/namespaces/shop/configmaps", s.kubelet.master.Address)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(`{"metadata":{"name":"`+name+`"}}`))
	request.Header = http.Header{"Authorization": {"Bearer open"}, "Content-Type": {"application/json"}}
	reply, err := client.Do(request)
	if err != nil {
		return
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusCreated {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.created = append(s.created, "configmap/"+name)
	}
}

// restartAPIServer returns once the new one is ready.
func (s *shop) restartAPIServer(etcdFlags ...string) {
	s.t.Helper()
	starts := s.kubelet.apiServerStarts()
	s.writeFile(filepath.Join(s.kubelet.folder, "kube-apiserver.yaml"), fmt.Sprintf(
		"kind: Pod # start %d\nspec:\n  containers:\n  - command:\n    - kube-apiserver\n    - %s\n    image: kube-apiserver:v1.34.3\n",
		starts, strings.Join(append(etcdFlags, s.flags...), "\n    - ")))
	s.eventually(func() error {
		if s.kubelet.apiServerStarts() == starts {
			return fmt.Errorf("kube-apiserver has been started %d times", starts)
		}
		return nil
	})
	s.kubectl(s.kubelet.master, "get", "--raw", "/readyz")
}

// sells waits for one more object to be created.
func (s *shop) sells() {
	s.t.Helper()
	count := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.created)
	}
	before := count()
	s.eventually(func() error {
		if count() < before+2 { // one may have been on its way
			return fmt.Errorf("kube-apiserver has stopped at %d objects", before)
		}
		return nil
	})
}

func (s *shop) hasLostNothing() {
	s.t.Helper()
	s.sells()
	s.stop()
	contains(s.t, s.kubectl(s.kubelet.master, "get", "-n", "shop", "configmaps", "-o", "name"), s.created...)
	s.t.Logf("%d objects were created, and all are there", len(s.created))
}

// issue runs "pki client", and returns kube-apiserver's flags for the files, and a client's configuration from them.
func (w world) issue(name string, master *rig.Agent) ([]string, *tls.Config) {
	in := func(file string) string { return filepath.Join(w.Dir, name, file) }
	w.run("pki", "client", "--pki-dir", w.PKI(), "--name", name, "--out", in(""))
	pair, err := tls.LoadX509KeyPair(in("client.crt"), in("client.key"))
	must(w.t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &pair, nil
	}}
	config.RootCAs.AppendCertsFromPEM([]byte(w.readFile(in("ca.crt"))))
	return []string{
		fmt.Sprintf("--etcd-servers=https://%s:%d", master.Address, master.Port),
		"--etcd-cafile=" + in("ca.crt"), "--etcd-certfile=" + in("client.crt"), "--etcd-keyfile=" + in("client.key"),
	}, config
}

// step runs a command that takes one step of a change, and logs what it has printed.
func (w world) step(args ...string) string {
	w.t.Helper()
	out := w.run(append(args, "--timeout", limit.String())...)
	w.t.Logf("$ etcd-pilot %s\n%s", strings.Join(args, " "), out)
	return out
}

// lastStep repeats a command for as long as it is refused because of the clients.
func (w world) lastStep(args ...string) (out string) {
	w.t.Helper()
	w.eventually(func() (err error) {
		out, err = w.try(append(args, "--unused-for", "2s", "--timeout", limit.String())...)
		if err != nil && !strings.Contains(err.Error(), "add --force") {
			w.t.Fatal(err)
		}
		return err
	})
	w.t.Logf("$ etcd-pilot %s\n%s", strings.Join(args, " "), out)
	return out
}

// admits checks whether every member lets a client in.
func (w world) admits(who string, config *tls.Config, want bool) {
	w.t.Helper()
	scheme := cluster.HTTPS
	if config == nil {
		scheme = cluster.HTTP
	}
	for _, a := range w.Agents {
		got := answers(config, fmt.Sprintf("%s://%s:%d", scheme, a.Address, a.Port))
		equal(w.t, fmt.Sprintf("the entry of %s on %s", who, a.Name), got, want)
	}
}

func TestTheCAsAreRotatedUnderKubernetes(t *testing.T) {
	slow(t)
	programs := map[string]string{"kube-apiserver": testenv.Program(t, "kube-apiserver")}
	w := empty(t, rig.Options{})
	w.LeaderMayChange() // one whose member is down gives up the lead
	first, apart := w.add(), t.TempDir()
	must(t, os.CopyFS(apart, os.DirFS(w.PKI())))
	late := w.add("--pki-dir", apart) // the other two share a directory
	must(t, w.Form(3, linked))
	flags, before := w.issue("kube-apiserver", first)
	s := w.openShop(w.kubelet(first, programs), flags...)

	w.refused("no master has new CAs", "pki", "rotate")
	contains(t, w.step("pki", "rotate", "--pki-dir", w.PKI()), "copy that folder")
	w.refused("etcd-b has no new CAs", "pki", "rotate", "--pki-dir", w.PKI())
	w.warns(cluster.CodeCAFilesUnused, "etcd-a", "etcd-pilot pki rotate")
	must(t, os.CopyFS(filepath.Join(apart, "next"), os.DirFS(filepath.Join(w.PKI(), "next"))))
	w.step("pki", "rotate", "--no-wait")
	w.until(func(s cluster.Status) bool { return s.Operation != nil || s.Phase == cluster.Blocked })
	w.refused("restart every kube-apiserver", "wait")
	for _, a := range w.Agents {
		equal(t, "the starts of etcd by the time that wait returned", strings.Count(w.log(a), "starting etcd "+linked), 2)
	}
	t.Log(w.becomes(cluster.Blocked, cluster.CodeRotationWaiting, `"kube-apiserver"`).Reason)

	// New files are not enough: the apiserver keeps its connections, and the CA that it read when it started.
	_, after := w.issue("kube-apiserver", first)
	w.admits("a client of the old CA", before, true)
	w.admits("a client of the new CA", after, true)
	w.refused("to etcd-a, connected now", "pki", "rotate", "--unused-for", "1ms")
	s.sells()
	s.restartAPIServer(flags...)
	w.refused("unused for 10m", "pki", "rotate")

	crashed := w.when(func(a *rig.Agent) { a.SignalChild(syscall.SIGKILL) }, "stop trusting the old CAs: restarting")
	contains(t, w.lastStep("pki", "rotate"), "no longer trusted")
	await(w, crashed)
	w.admits("a client of the old CA", before, false)
	w.admits("a client of the new CA", after, true)
	t.Log(w.warns(cluster.CodeCAFilesUnused, "mv next/* .").Text)
	for _, dir := range []string{w.PKI(), apart} {
		tidy := exec.Command("sh", "-c", "mv next/* . && rmdir next")
		tidy.Dir = dir
		must(t, tidy.Run())
	}
	w.restart(late) // it now knows only the new key for gossip
	w.until(func(s cluster.Status) bool { return s.Phase == cluster.Ready && len(s.Problems) == 0 })
	w.run("wait")
	unrestarted := after.Clone()
	unrestarted.RootCAs = before.RootCAs
	w.admits("a client that has a new certificate, and trusts only the old CA", unrestarted, true)
	s.hasLostNothing()
	equal(t, "the apiserver's starts", s.kubelet.apiServerStarts(), 2)
	for _, key := range w.keys("pilot/") {
		if strings.HasSuffix(key, ".json") && strings.Contains(w.get(key), "PRIVATE KEY") {
			t.Errorf("%s holds a private key", key)
		}
	}
}
