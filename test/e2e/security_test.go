package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

func answers(config *tls.Config, url string) bool {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: 10 * time.Second}
	reply, err := client.Get(url + "/version")
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

// keepsWrongCredentialsOut tries a client port and a peer port with every wrong credential, and then with the right one.
func (w world) keepsWrongCredentialsOut(a *rig.Agent, clientPort, peerPort int) {
	w.t.Helper()
	outsider, err := rig.New(rig.Options{Dir: w.t.TempDir(), Program: program})
	must(w.t, err)
	peer, err := tls.LoadX509KeyPair(filepath.Join(a.DataDir(), "pilot-pki", "peer.crt"),
		filepath.Join(a.DataDir(), "pilot-pki", "peer.key"))
	must(w.t, err)
	for port, right := range map[int]string{clientPort: "a client's", peerPort: "a peer's"} {
		for kind, certificates := range map[string][]tls.Certificate{
			"no": {{}}, "another CA's": outsider.TLS.Certificates, "a client's": w.TLS.Certificates, "a peer's": {peer},
		} {
			// The certificate is sent even if the server does not ask for its kind.
			config := &tls.Config{
				InsecureSkipVerify:   true,
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificates[0], nil },
			}
			if got := answers(config, fmt.Sprintf("https://%s:%d", a.Address, port)); got != (kind == right) {
				w.t.Errorf("port %d with %s certificate: entry is %v", port, kind, got)
			}
		}
		if answers(nil, fmt.Sprintf("http://%s:%d", a.Address, port)) {
			w.t.Errorf("port %d answers plain HTTP", port)
		}
	}
}

func TestEveryVersionFormsAndKeepsWrongCredentialsOut(t *testing.T) {
	t.Parallel()
	for _, version := range append([]string{etcd2}, etcdtest.V3Versions...) {
		t.Run(version, func(t *testing.T) {
			w := formed(t, 1, version)
			w.keepsWrongCredentialsOut(w.Agents[0], 2379, 2380)
			data := w.load(apiOf(version), 10)
			must(t, syscall.Kill(w.Agents[0].Etcds()[0], syscall.SIGKILL))
			w.logs(w.Agents[0], "etcd ended: signal: killed")
			w.run("wait")
			w.holdsExactly(apiOf(version), data)
		})
	}
}

func TestStandbyPortsAndSecrets(t *testing.T) {
	w := formed(t, 1, etcd2)
	a, held, release := w.Agents[0], make(chan bool, 10), make(chan bool)
	w.onRecord(`"freeze"`, func(rw http.ResponseWriter, _ string, pass func(http.ResponseWriter)) {
		select {
		case held <- true:
		default: // a request that is held long is sent again
		}
		<-release
		pass(rw)
	})
	w.put("control/etcd-version", linked)
	await(w, held)
	w.keepsWrongCredentialsOut(a, 3994, 3984)
	var seen strings.Builder
	for _, pid := range a.Etcds() {
		for _, file := range []string{"cmdline", "environ"} {
			content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
			seen.Write(content)
		}
	}
	close(release)
	w.run("wait", "--version", linked)
	for _, key := range w.keys("") {
		if !strings.HasSuffix(key, ".zst") { // pruned at any moment, and made of etcd's data alone
			seen.WriteString(w.get(key))
		}
	}
	contains(t, seen.String(), "--key-file")
	if strings.Contains(seen.String(), "PRIVATE KEY") || strings.Contains(seen.String(), "testtest") {
		t.Error("a secret is in the store, or in etcd's arguments or environment")
	}
	for _, dir := range []string{w.PKI(), w.ClientFile(""), filepath.Join(a.DataDir(), "pilot-pki")} {
		must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %s", path, info.Mode())
			}
			return err
		}))
	}
}

func TestAnAgentWithAnotherKeyCannotJoin(t *testing.T) {
	w := formed(t, 1, linked)
	outsider := w.add("--pki-dir", t.TempDir())
	w.run("pki", "init", "--pki-dir", outsider.Flags[1])
	w.start(outsider)
	w.logs(outsider, "it has another gossip key")
	w.run("wait")
	if s := w.status(); len(s.Spares) > 0 || s.Leader != w.Agents[0].Name {
		t.Fatalf("the status is %+v", s)
	}
}

func TestCertificatesAreRenewedWhileRunning(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcd2, "3.1.12", "3.2.21", linked} {
		t.Run(version, func(t *testing.T) {
			slow(t)
			lifetime, restarts := 30*time.Second, !cluster.MustVersion(version).AtLeast(3, 2)
			if restarts { // half of it must cover three restarts, and a read that meets an election waits 6 s
				lifetime = time.Minute
			}
			w, api := formed(t, 3, version, "--cert-lifetime", lifetime.String()), apiOf(version)
			// Each write is on a new connection, from a client that tries the next master if it cannot connect.
			written, serials := rig.Data{}, map[string]bool{}
			config := w.TLS.Clone()
			config.VerifyConnection = func(c tls.ConnectionState) error {
				serials[c.PeerCertificates[0].SerialNumber.String()] = true
				return nil
			}
			for i, end := 0, time.Now().Add(3*lifetime/2); time.Now().Before(end); i++ {
				key, tries := fmt.Sprint("/registry/", i), 1
				if restarts {
					tries = 2 * len(w.Agents)
				}
				err := errors.New("not tried")
				for try := 0; try < tries && err != nil; try++ {
					err = putAfresh(w.Agents[(i+try)%3].URL(), cluster.MustVersion(version), config, key)
				}
				must(t, err)
				written[key] = "x"
				time.Sleep(200 * time.Millisecond)
			}
			var held rig.Data
			w.eventually(func() (err error) { // the renewals go on, so a read may meet a restart
				held, err = w.Read(t.Context(), api)
				return err
			})
			equal(t, "the number of keys lost", len(held.Missing(written)), 0)
			w.run("wait")
			restarted := strings.Contains(w.run("history"), "cannot load renewed certificates")
			if len(serials) < 3*len(w.Agents) || restarted != restarts {
				t.Fatalf("saw %d certificates; restarted: %v", len(serials), restarted)
			}
		})
	}
}

func putAfresh(url string, version cluster.Version, config *tls.Config, key string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", strings.TrimPrefix(url, "https://"))
	if err != nil {
		return err
	}
	_ = conn.Close()
	config = config.Clone()
	config.VerifyConnection = nil
	client, err := etcd.Dial(url, version, config)
	if err != nil {
		return err
	}
	defer client.Close()
	if version.IsV2() {
		return client.PutV2(ctx, key, "x", false, 0)
	}
	_, err = client.V3.Put(ctx, key, "x")
	return err
}

func TestAChangedCAIsARollingRestart(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	writer := w.write(cluster.V3)
	next, err := rig.New(rig.Options{Dir: t.TempDir(), Program: program})
	must(t, err)
	bundle, err := os.OpenFile(filepath.Join(w.PKI(), "etcd-clients-ca.crt"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	added, _ := os.ReadFile(next.ClientFile("ca.crt"))
	_, err = bundle.Write(added)
	must(t, errors.Join(err, bundle.Close()))
	next.TLS.RootCAs = w.TLS.RootCAs
	w.run("wait")
	w.admits("a client of the added CA", next.TLS, true)
	contains(t, w.run("history"), "the trusted CAs have changed")
	w.holds(cluster.V3, w.acknowledged(writer))
}

func TestSeeingPausingAndStopping(t *testing.T) {
	w := formed(t, 3, etcd2, "--log-format", "json")
	w.run("pause")
	w.put("control/etcd-version", linked)
	w.becomes(cluster.Blocked, cluster.CodePaused)
	w.run("backup", "now")
	equal(t, "the generation while paused", w.status().Generation, 1)
	w.run("resume")
	w.run("wait", "--version", linked)

	leader, follower := w.leader(), w.follower()
	at := func(a *rig.Agent, path string) string { return fmt.Sprintf("http://%s:3986%s", a.Address, path) }
	w.eventually(func() error {
		_, metrics := w.httpGet(at(follower, "/metrics"))
		for _, row := range append(monitor.Reference(), [3]string{`etcd_pilot_phase{phase="ready"} 1`},
			[3]string{`etcd_pilot_write_gap_seconds{kind="switchover"} `}) {
			// These need a problem, a second store or a drill. The dashboard's test has them.
			if !strings.Contains(metrics, "\n"+row[0]) && !regexp.MustCompile(`_(problem|copy_|drill_)`).MatchString(row[0]) {
				return fmt.Errorf("no %s in:\n%s", row[0], metrics)
			}
		}
		return nil
	})
	_, status := w.httpGet(at(follower, "/status"))
	contains(t, status, `"phase":"ready"`, `"stale":false`, `"leader":"`+string(leader.Name))
	code, _ := w.httpGet(at(follower, "/readyz"))
	equal(t, "readiness", code, http.StatusOK)
	posted, err := http.Post(at(leader, "/status"), "", nil)
	must(t, err)
	must(t, posted.Body.Close())
	equal(t, "the answer to a POST", posted.StatusCode, http.StatusMethodNotAllowed)

	own := func() (lines int) {
		for line := range strings.Lines(w.log(leader)) {
			var entry struct{ Msg, Source string }
			must(t, json.Unmarshal([]byte(line), &entry))
			if entry.Source == "" {
				lines++
			}
		}
		return lines
	}
	before := own()
	time.Sleep(3 * time.Second)
	equal(t, "the number of lines after a quiet time", own(), before)

	// Whichever leads raft goes by SIGTERM, and the others hold no election of their own.
	for _, m := range w.status().Members {
		if a := w.Agent(m.Name); m.RaftLeader {
			await(w, a.Signal(syscall.SIGTERM))
			contains(t, w.log(a), "leadership transfer starting", "local server is not leader", "the agent ended: <nil>")
			w.start(a)
		}
	}
	w.run("wait")
	leader = w.leader()
	await(w, leader.Signal(syscall.SIGTERM))
	contains(t, w.log(leader), "gives up the lead, because it is shutting down")
	w.becomes(cluster.Degraded, cluster.CodeMemberDown, string(leader.Name))
	for _, a := range w.Agents {
		await(w, a.Signal(syscall.SIGTERM))
	}
	equal(t, "being stale", w.status().Stale, true)
}

func TestSystemdIsNotified(t *testing.T) {
	name := fmt.Sprintf("@etcd-pilot-test-%d", os.Getpid())
	socket, err := net.ListenPacket("unixgram", name)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	w := empty(t, rig.Options{Env: []string{"NOTIFY_SOCKET=" + name}})
	w.S3.Intercept(unavailable) // neither may wait for the store or for a cluster
	w.start(w.add())
	must(t, socket.SetReadDeadline(time.Now().Add(limit)))
	var received string
	for message := make([]byte, 1000); strings.Count(received, "WATCHDOG=1") < 2; {
		n, _, err := socket.ReadFrom(message)
		must(t, err)
		received += string(message[:n]) + "\n"
	}
	contains(t, received, "READY=1\n", "STATUS=")
}
