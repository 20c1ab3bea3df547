package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// Each set-up is one that people have. Its old clients are served after adoption as before it, or
// adoption is refused with nothing touched, and works once the refusal's cure has been followed.

func TestSetupAStoreThatIgnoresConditions(t *testing.T) {
	if !isolated(t) {
		return
	}
	w := empty(t, rig.Options{Insecure: true})
	w.put("control/etcd-cluster-spec", `{"memberCount": 1, "etcdVersion": "`+etcd35+`"}`)
	m := w.newMaster(etcd35, nodeIP, nil, nil)
	m.runPod()
	m.servesItsClients()
	w.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("If-Match")
		next.ServeHTTP(rw, r)
	})
	m.refusal("nothing is adopted", "ignores conditional writes")
	m.servesItsClients()
	w.S3.Intercept(nil)
	m.adopt()
}

func TestSetupListeningEverywhere(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd2)
	maps.Copy(m.flags, map[string]string{
		"listen-client-urls": "http://0.0.0.0:2379,http://0.0.0.0:4001", "advertise-client-urls": "http://127.0.0.1:2379",
	})
	for _, name := range []string{"listen-peer-urls", "initial-advertise-peer-urls", "initial-cluster"} {
		m.flags[name] = strings.Replace(m.flags[name], nodeIP, "127.0.0.1", 1)
	}
	m.clients = append(m.clients, oldClient{url: "http://127.0.0.1:2379"}, oldClient{url: "http://" + secondIP + ":4001"})
	m.runPod()
	m.servesItsClients()
	m.adopt()
	m.throughTheForwarder(linked, "set-version", linked)
	m.loseDataDir()
}

func TestSetupACopyOfTheManifest(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd35)
	m.runPod()
	m.writeFile(m.manifest()+".backup", m.readFile(m.manifest()))
	m.writeFile(m.in("manifests/.etcd.yaml.swp"), m.readFile(m.manifest())) // which kubelet passes over
	m.servesItsClients()
	m.follow(m.refusal("etcd.yaml.backup would keep an etcd running"))
	m.adopt()
}

func TestSetupALogFileInThePod(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd35)
	m.flags["log-outputs"] = inPod + "/etcd-output"
	m.runPod()
	m.servesItsClients()
	m.follow(m.refusal("etcd logs to " + inPod))
	m.adopt()
}

func TestSetupAPeerURLOfLocalhost(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, _ := soleSecureMaster(t)
	pod := maps.Clone(m.flags)
	// A restore without flags lists the member as "default", at etcd's default URL.
	maps.Copy(m.flags, map[string]string{
		"name": "default", "initial-cluster": "default=http://localhost:2380", "initial-advertise-peer-urls": "http://localhost:2380",
	})
	stop := m.runUnit()
	m.servesItsClients()
	stop()
	m.flags = pod
	m.runPod()
	m.servesItsClients()
	m.follow(m.refusal("as after a restore by hand", "member update"))
	m.adopt()
	contains(t, m.etcdCommand(), "--listen-peer-urls=https://"+nodeIP+":2380")
}

func TestSetupHTTPOnItsOwnURLs(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, _ := soleSecureMaster(t)
	m.flags["listen-client-http-urls"] = "https://0.0.0.0:2383,http://127.0.0.1:8080"
	m.clients = []oldClient{
		{url: m.URL(), tls: m.TLS}, {url: "https://" + nodeIP + ":2383", tls: m.TLS, overHTTP: true},
		{url: "http://127.0.0.1:8080", overHTTP: true},
	}
	m.runPod()
	m.servesItsClients()
	m.adopt()
	equal(t, "HTTP on the client port", answers(m.TLS, m.URL()), false)
	m.throughTheForwarder("3.4.16", "set-version", "3.4.16") // which lacks the flag
}

// Members ask each other before one stops, on the port that then speaks only gRPC.
func TestSetupHTTPOnItsOwnURLsAsAFlag(t *testing.T) {
	needs(t, "3.6.17")
	w := empty(t, rig.Options{})
	apart := func(a *rig.Agent) string { return fmt.Sprintf("https://%s:2383", a.Address) }
	for range 3 {
		a := w.add()
		a.Flags = []string{"--etcd-flag", "listen-client-http-urls=" + apart(a)}
	}
	must(t, w.Form(3, "3.6.17"))
	data := w.load(cluster.V3, 20)
	w.run("set-version", linked)
	w.holds(cluster.V3, data)
	for _, a := range w.Agents {
		equal(t, "HTTP at its own URL, and on the client port",
			[2]bool{answers(w.TLS, apart(a)), answers(w.TLS, a.URL())}, [2]bool{true, false})
	}
}

func TestSetupEtcdManagersEventsCluster(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd35)
	const token = "events-token"
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	m.writeFile(m.in("data/state"), string(slices.Concat(field(2, field(5, []byte(token))), field(3, []byte(etcd35)))))
	peer := "http://" + nodeIP + ":2381"
	maps.Copy(m.flags, map[string]string{
		"data-dir": inPod + "/data/data/" + token, "listen-client-urls": "http://0.0.0.0:4002",
		"advertise-client-urls": "http://" + nodeIP + ":4002",
		"listen-peer-urls":      "http://0.0.0.0:2381", "initial-advertise-peer-urls": peer,
		"initial-cluster": "etcd-a=" + peer, "listen-client-http-urls": "http://127.0.0.1:8082",
	})
	m.clients = []oldClient{
		{url: "http://127.0.0.1:4002"}, {url: "http://" + secondIP + ":4002"}, {url: "http://127.0.0.1:8082", overHTTP: true},
	}
	mains, mainsErr := net.Listen("tcp", ":3996")
	own, ownErr := net.Listen("tcp", ":3997")
	must(t, errors.Join(mainsErr, ownErr))
	defer mains.Close()
	stop := m.runUnit()
	m.servesItsClients()

	m.follow(m.refusal(nodeIP+":3996", "--gossip-port 3997"))
	m.refusal("stop etcd-manager on this master")
	m.servesItsClients()
	stop()
	must(t, own.Close())
	m.adopt()
}

func TestSetupAPinnedDownload(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd2)
	archive := releaseArchive(t, etcd2)
	mirror := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2.3.8/etcd-v2.3.8-linux-"+runtime.GOARCH+".tar.gz" {
			http.NotFound(rw, r)
			return
		}
		_, _ = rw.Write(archive)
	}))
	t.Cleanup(mirror.Close)
	m.EtcdDirs = []string{t.TempDir()}
	m.give("--etcd-mirror", mirror.URL)
	m.runPod()
	m.servesItsClients()
	pin := func(content []byte) {
		m.put("control/settings.yaml", fmt.Sprintf("etcdChecksums:\n  2.3.8: %x\n", sha256.Sum256(content)))
	}
	pin([]byte("another archive"))
	m.refusal("download etcd 2.3.8")
	pin(archive)
	m.adopt()
}
