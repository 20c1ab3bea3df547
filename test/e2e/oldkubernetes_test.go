package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/net/http2"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// startingEtcd2 returns the directory and version of the etcd2 to start from.
// PILOT_TEST_ETCD2 may name a binary at DIR/VERSION/etcd.
func startingEtcd2(t *testing.T) (dir, version string) {
	path := cmp.Or(os.Getenv("PILOT_TEST_ETCD2"), testenv.Etcd(t, etcd2))
	return filepath.Dir(filepath.Dir(path)), filepath.Base(filepath.Dir(path))
}

// eventTTL is kube-apiserver's default, in seconds.
const eventTTL = 3600

func TestKubernetesOnEtcd2IsAdoptedSwitchedOverAndRolledBack(t *testing.T) {
	const etcd3 = "3.5.36"
	needs(t, etcd3)
	dir, version := startingEtcd2(t)
	programs := map[string]string{"etcd": filepath.Join(dir, version, "etcd")}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager"} {
		programs[name] = testenv.Program(t, "kubernetes-1.9.8/"+name)
	}
	c := kopsMasters(t, version, programs, func(_ world, a *rig.Agent) ([]string, string) {
		return oldAPIServerFlags(a), "image: kube-apiserver:v1.9.8\n    livenessProbe: {httpGet: {path: /healthz, port: 8080}}"
	})
	w, events, first := c.main, c.events, c.main.Agents[0]
	k := kubeAPI{w, fmt.Sprintf("http://%s:8080", first.Address)}
	k.do(http.MethodGet, "/healthz", "")
	controllers := filepath.Join(c.kubelets[0].folder, "kube-controller-manager.manifest")
	startControllers := func() {
		w.writeFile(controllers, fmt.Sprintf("spec:\n  containers:\n  - image: kube-controller-manager:v1.9.8\n"+
			"    command: [kube-controller-manager, '--master=%s', '--address=%s', '--leader-elect=false']\n", k.url, first.Address))
	}
	startControllers()
	k.openShop()
	k.scale(3)
	original := k.settledObjects()
	t.Logf("etcd %s holds %d objects", version, len(original))
	events.eventsExpireInV2()

	for _, pilot := range []world{w, events} {
		pilot.run("init", "--members", "3", "--version", version)
		for _, a := range pilot.Agents {
			a.EtcdDirs = append(a.EtcdDirs, dir)
		}
		pilot.start(pilot.Agents...)
	}
	w.run("wait")
	events.run("wait")
	must(t, differences(k.objects(), original))

	type list struct {
		Metadata struct{ ResourceVersion string }
	}
	const pods = "/api/v1/namespaces/shop/pods"
	oldWatch := pods + "?watch=true&resourceVersion=" + fetched[list](k, pods).Metadata.ResourceVersion
	watch, stopWriting, restarts := k.watch(oldWatch), k.keepWriting("switchover"), c.watchRestarts()
	w.put("control/etcd-version", etcd3)
	events.put("control/etcd-version", etcd3)
	w.finishes(cluster.Switchover, time.Time{})
	events.finishes(cluster.Switchover, time.Time{})
	written, gap := stopWriting()
	t.Logf("in the switchover, Kubernetes could not write for %s; etcd's own gap was %d ms",
		gap.Round(100*time.Millisecond), w.status().LastOperation.WriteGapMs)
	restarts.followedTheAPIServer()
	await(w, watch)
	await(w, k.watch(oldWatch))
	must(t, differences(k.objects(), original))
	configMaps := string(k.do(http.MethodGet, "/api/v1/namespaces/default/configmaps", ""))
	for _, name := range written {
		contains(t, configMaps, `"`+name+`"`)
	}
	events.eventsExpireInV3()
	k.scale(5)

	w.refused("its cluster at http://", "rollback", "--yes")
	events.refused("its main cluster", "rollback", "--yes")
	equal(t, "the last operation", events.status().LastOperation.Kind, cluster.Switchover)
	watch, stopWriting, restarts = k.watch(pods+"?watch=true"), k.keepWriting("rollback"), c.watchRestarts()
	must(t, os.Remove(controllers)) // as the command says
	w.eventually(func() error {
		conn, err := net.Dial("tcp", first.Address.String()+":10252")
		if errors.Is(err, syscall.ECONNREFUSED) {
			return nil
		}
		if err == nil {
			_ = conn.Close()
		}
		return errors.New("the controller manager is still running")
	})
	w.run("rollback", "--yes", "--with", events.Store)
	startControllers()
	_, gap = stopWriting()
	t.Logf("in the rollback, Kubernetes could not write for %s", gap.Round(100*time.Millisecond))
	restarts.followedTheAPIServer()
	await(w, watch)
	w.run("wait", "--version", version)
	events.run("wait", "--version", version)
	must(t, differences(k.objects(), original))
	events.eventsExpireInV2()
	k.scale(4)

	// One cluster that is changed alone shuts Kubernetes out of events, and neither is ready then.
	events.run("rollback", "--yes", "--alone")
	events.becomes(cluster.Blocked, cluster.CodeAPIServerBackendSplit)
	w.becomes(cluster.Blocked, cluster.CodeAPIServerBackendSplit, events.Agents[0].URL())
	events.run("rollback", "--yes")
	w.becomesReady()
	events.becomesReady()
	k.scale(2)
}

// An orderly stop of etcd leaves this apiserver's busy connections hanging, but only now and then.
// So a connection of the test's own shows whether the agent has cut them first.
func TestKubernetesOfEtcd2sDayOutlivesItsMembersRestarts(t *testing.T) {
	needs(t, "3.2.21", "3.3.15", "3.4.16", "3.5.36")
	programs := map[string]string{"kube-apiserver": testenv.Program(t, "kubernetes-1.9.8/kube-apiserver")}
	w := empty(t, rig.Options{Insecure: true})
	a := w.add()
	manifest := filepath.Join(w.kubelet(a, programs).folder, "kube-apiserver.manifest")
	a.Flags = []string{"--apiserver-manifest", w.writeFile(manifest, fmt.Sprintf(
		"kind: Pod\nspec:\n  containers:\n  - image: kube-apiserver:v1.9.8\n    command: [kube-apiserver, '--etcd-servers=%s', '%s']\n",
		a.URL(), strings.Join(oldAPIServerFlags(a), "', '")))}
	must(t, w.Form(3, "3.2.21"))
	k := kubeAPI{w, fmt.Sprintf("http://%s:8080", a.Address)}
	k.do(http.MethodGet, "/api/v1/namespaces/default", "")
	var writers []func() ([]string, time.Duration)
	for i := range 4 {
		writers = append(writers, k.keepWriting(fmt.Sprint(i)))
	}
	var connections []*http2.Framer
	for _, agent := range w.Agents {
		connections = append(connections, w.dialHTTP2(agent))
	}
	w.run("set-version", "3.5.36")
	for _, connection := range connections {
		w.endedWithoutGoAway(connection)
	}
	for _, stop := range writers {
		stop()
	}
}

// dialHTTP2 begins a connection to a client port as gRPC does.
func (w world) dialHTTP2(a *rig.Agent) *http2.Framer {
	w.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(a.URL(), "http://"))
	must(w.t, err)
	w.t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, http2.ClientPreface)
	must(w.t, err)
	frames := http2.NewFramer(conn, conn)
	must(w.t, frames.WriteSettings())
	_, err = frames.ReadFrame()
	must(w.t, err)
	return frames
}

// endedWithoutGoAway reads what is left of a connection whose member has been restarted.
func (w world) endedWithoutGoAway(frames *http2.Framer) {
	w.t.Helper()
	for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
		if frame.Header().Type == http2.FrameGoAway {
			w.t.Fatal("etcd's GOAWAY reached a client")
		}
	}
}

func oldAPIServerFlags(a *rig.Agent) []string {
	return []string{
		"--advertise-address=" + a.Address.String(), "--bind-address=" + a.Address.String(), "--insecure-bind-address=" + a.Address.String(),
		"--cert-dir=" + filepath.Join(a.Dir, "certs"), "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
	}
}

// openShop makes objects of many kinds, and the controllers make more from them.
func (k kubeAPI) openShop() {
	const core = "/api/v1/namespaces/shop/"
	const pod = `"template":{"metadata":{"labels":{"app":"%s"}},"spec":{%s"containers":[{"name":"c","image":"c"}]}}`
	workload := func(name, more string) string {
		return fmt.Sprintf(`{"metadata":{"name":%q},"spec":{%s"selector":{"matchLabels":{"app":%[1]q}},`, name, more) +
			fmt.Sprintf(pod, name, "") + "}}"
	}
	k.do(http.MethodPost, "/api/v1/namespaces", `{"metadata":{"name":"shop"}}`)
	k.do(http.MethodPost, core+"configmaps", `{"metadata":{"name":"prices"},"data":{"tea":"3 € <&>"}}`)
	k.do(http.MethodPost, core+"secrets", `{"metadata":{"name":"till"},"data":{"pin":"AP8xMjM0"}}`)
	k.do(http.MethodPost, core+"services",
		`{"metadata":{"name":"web"},"spec":{"type":"NodePort","selector":{"app":"web"},"ports":[{"port":80}]}}`)
	k.do(http.MethodPost, core+"resourcequotas", `{"metadata":{"name":"most"},"spec":{"hard":{"secrets":"10"}}}`)
	k.do(http.MethodPost, "/apis/apps/v1/namespaces/shop/deployments", workload("web", ""))
	k.do(http.MethodPost, "/apis/apps/v1/namespaces/shop/statefulsets", workload("db", `"serviceName":"db",`))
	k.do(http.MethodPost, "/apis/batch/v1/namespaces/shop/jobs",
		`{"metadata":{"name":"count"},"spec":{`+fmt.Sprintf(pod, "count", `"restartPolicy":"Never",`)+"}}")
	k.do(http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles",
		`{"metadata":{"name":"clerk"},"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]}`)
	k.do(http.MethodPost, "/apis/apiextensions.k8s.io/v1beta1/customresourcedefinitions",
		`{"metadata":{"name":"teas.shop.example"},"spec":{"group":"shop.example","version":"v1",`+
			`"scope":"Namespaced","names":{"plural":"teas","kind":"Tea"}}}`)
	k.do(http.MethodPost, "/apis/shop.example/v1/namespaces/shop/teas",
		`{"apiVersion":"shop.example/v1","kind":"Tea","metadata":{"name":"green"},"grams":100}`)
}

// scale returns once the controllers have made that many pods of the Deployment, and an event that says so.
func (k kubeAPI) scale(replicas int) {
	k.t.Helper()
	k.do(http.MethodPatch, "/apis/apps/v1/namespaces/shop/deployments/web", fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
	k.eventually(func() error {
		time.Sleep(200 * time.Millisecond)
		pods := fetched[struct{ Items []json.RawMessage }](k, "/api/v1/namespaces/shop/pods?labelSelector=app%3Dweb").Items
		announced := strings.Contains(string(k.do(http.MethodGet, "/api/v1/namespaces/shop/events", "")), fmt.Sprintf(` to %d"`, replicas))
		if len(pods) != replicas || !announced {
			return fmt.Errorf("the Deployment has %d of %d pods; an event says so: %v", len(pods), replicas, announced)
		}
		return nil
	})
}

func (w world) eventsExpireInV2() {
	w.t.Helper()
	var reply struct {
		Node struct{ Nodes []struct{ TTL int64 } }
	}
	_, body := w.httpGet(w.Agents[0].URL() + "/v2/keys/registry/events/shop")
	must(w.t, json.Unmarshal([]byte(body), &reply))
	equal(w.t, "the presence of events", len(reply.Node.Nodes) > 0, true)
	for _, event := range reply.Node.Nodes {
		w.expires(event.TTL)
	}
}

func (w world) eventsExpireInV3() {
	w.t.Helper()
	client, ctx := w.v3()
	events, err := client.Get(ctx, "/registry/events/shop/", clientv3.WithPrefix())
	must(w.t, err)
	equal(w.t, "the presence of events", events.Count > 0, true)
	for _, event := range events.Kvs {
		lease, err := client.TimeToLive(ctx, clientv3.LeaseID(event.Lease))
		must(w.t, err)
		w.expires(lease.TTL)
	}
}

// expires allows for the age of the test, and for a lease being late by 1% and 5 s.
func (w world) expires(ttl int64) {
	w.t.Helper()
	if ttl < eventTTL/2 || ttl > eventTTL+eventTTL/100+5 {
		w.t.Fatalf("an event has a TTL of %d s", ttl)
	}
}

// restartWatch notes what the apiserver was doing at each restart of main's member on its master.
type restartWatch struct {
	kops
	mu           sync.Mutex
	seen, unsafe int
}

func (c kops) watchRestarts() *restartWatch {
	watch, first, starts := &restartWatch{kops: c}, c.main.Agents[0], c.kubelets[0].apiServerStarts()
	k := kubeAPI{c.main, fmt.Sprintf("http://%s:8080", first.Address)}
	c.main.OnLine.Store(new(func(_ *rig.Agent, line string) {
		if !strings.Contains(line, "restarting "+string(first.Name)+" in its final place") {
			return
		}
		_, err := k.call(limit, http.MethodGet, "/version", "")
		watch.mu.Lock()
		defer watch.mu.Unlock()
		watch.seen++
		if err != nil || c.kubelets[0].apiServerStarts() == starts {
			watch.unsafe++
		}
	}))
	return watch
}

func (r *restartWatch) followedTheAPIServer() {
	r.main.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == 0 || r.unsafe > 0 {
		r.main.t.Fatalf("of %d restarts of the member, %d came before the apiserver was back", r.seen, r.unsafe)
	}
}
