package e2e

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// quicklyJournaled forms a cluster with TLS, whose changes reach the store at once.
func quicklyJournaled(t *testing.T, members int) world {
	w := empty(t, rig.Options{})
	w.put("control/settings.yaml", "journalInterval: 200ms\n")
	must(t, w.Form(members, linked))
	return w
}

// deleteShop loads two namespaces and deletes both. It returns the first, and a time at which they were there.
func (w world) deleteShop(objects int) (shop rig.Data, before string) {
	shop, other := rig.Namespace("shop", objects, 500), rig.Namespace("shop-2", 10, 500)
	must(w.t, errors.Join(w.Load(w.t.Context(), cluster.V3, shop), w.Load(w.t.Context(), cluster.V3, other)))
	before = w.moment()
	must(w.t, errors.Join(w.Delete(w.t.Context(), shop), w.Delete(w.t.Context(), other)))
	return shop, before
}

func TestUndeleteWithAuthentication(t *testing.T) {
	w := quicklyJournaled(t, 1)
	w.enableAuthentication()
	w.run("backup", "now")
	shop, before := w.deleteShop(200)
	w.journaled()

	const summary = "201 objects in namespace shop (Pod 60, Secret 60, ConfigMap 40, Deployment 20, ReplicaSet 20, Namespace 1)"
	contains(t, w.run("log", "--since", "10m", "--deletes"), "Z  delete  "+summary, "11 objects in namespace shop-2")
	deletes := decoded[[]undo.Entry](w, "log", "--since", before, "--namespace", "shop")
	equal(t, "the log", fmt.Sprint(len(deletes), " ", deletes[0].Op, " ", deletes[0].Object), "201 delete ConfigMap shop/app-108")
	contains(t, w.run("diff", "--from", before, "--namespace", "shop"), "deleted: "+summary, "  - ConfigMap shop/app-108\n")
	equal(t, "the growth", decoded[undo.Usage](w, "usage", "--since", before).Total.KeysGrown, -212)

	undelete := []string{"undelete", "--namespace", "shop", "--to-time", before}
	w.refused("to put back: "+summary, undelete...) // there is no terminal to ask on
	equal(t, "the number of keys", len(w.read(cluster.V3)), 0)
	answer := w.run(append(undelete, "--yes")...)
	backups := w.backups()
	equal(t, "the answer", answer, fmt.Sprintf("put back %s. The data from before is in backup %s", summary, backups[len(backups)-1].Name))
	w.holdsExactly(cluster.V3, shop)
	w.until(func(s cluster.Status) bool {
		return s.LastBackup != nil && s.LastBackup.Name == backups[len(backups)-1].Name && s.LastBackup.Verified
	})
	contains(t, w.run("history"), "undeleting namespace shop as of "+before+": put back 201")
	contains(t, w.run(undelete...), "unchanged: 201\nthere is nothing to put back")
	w.refused("the journal does not cover", "undelete", "--prefix", "/", "--to-time", "24h")
}

func TestAChangedValueIsNeverShownAndGoesOnlyWithOverwrite(t *testing.T) {
	slow(t)
	w := quicklyJournaled(t, 1)
	const key = "/registry/secrets/shop/till"
	var times []string
	for _, value := range []string{"first-pin", "second-pin", "third-pin"} {
		must(t, w.Load(t.Context(), cluster.V3, rig.Data{key: value}))
		w.journaled()
		times = append(times, cluster.FineStamp(time.Now()))
		w.journaled()
	}
	equal(t, "the changes up to the second", len(decoded[[]undo.Entry](w, "log", "--until", times[1], "--namespace", "shop")), 2)
	equal(t, "the changes long ago", len(decoded[[]undo.Entry](w, "log", "--until", "2h")), 0)
	undelete := []string{"undelete", "--namespace", "shop", "--to-time", times[0]}
	for _, command := range [][]string{{"log"}, {"diff", "--from", times[0], "--to", times[1]}, append(undelete, "--dry-run")} {
		for _, out := range []string{w.run(command...), w.run(append(command, "--json")...)} {
			if !strings.Contains(out, "shop") || strings.Contains(out, "-pin") || strings.Contains(out, `"value"`) {
				t.Errorf("%s printed %s", command[0], out)
			}
		}
	}
	contains(t, w.run(append(undelete, "--yes")...), "there is nothing to put back")
	w.holdsExactly(cluster.V3, rig.Data{key: "third-pin"})
	contains(t, w.run(append(undelete, "--overwrite", "--yes")...), "1 of them over a later value")
	w.holdsExactly(cluster.V3, rig.Data{key: "first-pin"})
}

func TestAnUndeleteOutlivesItsLeader(t *testing.T) {
	slow(t)
	w := quicklyJournaled(t, 3)
	shop, before := w.deleteShop(1000)
	leader := w.leader()
	client, ctx := w.v3()
	now, err := client.Get(ctx, "/")
	must(t, err)
	firstKey := client.Watch(ctx, "/registry/namespaces/shop", clientv3.WithRev(now.Header.Revision+1))
	var killing sync.WaitGroup
	defer killing.Wait()
	killing.Go(func() {
		<-firstKey
		crash(leader)
	})
	w.run("undelete", "--namespace", "shop", "--to-time", before, "--yes")
	killing.Wait()
	if w.leader() == leader {
		t.Fatal("the leader that was killed has finished the undelete")
	}
	w.holdsExactly(cluster.V3, shop)
}

const shopManifest = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: till, namespace: shop}, stringData: {pin: "1234"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: prices, namespace: shop, finalizers: [example.com/hold]}, data: {tea: "3"}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: basket, namespace: shop}, spec: {size: 3}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: stock}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, hostPath: {path: /stock}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: stock-db-0, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
  volumeClaimTemplates: [{metadata: {name: stock}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
`

const appManifest = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: NAME}}
  template: {metadata: {labels: {app: NAME}}, spec: {containers: [{name: app, image: app}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: NAME, namespace: shop}, spec: {type: NodePort, selector: {app: NAME}, ports: [{port: 80}]}}
`

const widgetDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// controlPlane is a real kube-apiserver that encrypts Secrets, and a real kube-controller-manager.
type controlPlane struct {
	world
	master *rig.Agent
}

func startControlPlane(t *testing.T) controlPlane {
	programs := map[string]string{}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager"} {
		programs[name] = testenv.Program(t, name)
	}
	w := quicklyJournaled(t, 1)
	a := w.Agents[0]
	k := controlPlane{w, a}
	folder := w.kubelet(a, programs).folder
	runPod := func(command ...string) {
		quoted, _ := json.Marshal(command)
		w.writeFile(filepath.Join(folder, command[0]+".yaml"), fmt.Sprintf("spec: {containers: [{image: %s, command: %s}]}", command[0], quoted))
	}
	encryption := w.writeFile(filepath.Join(a.Dir, "encryption.yaml"), fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: one, secret: %s}]}}]}]
`, base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))))
	runPod(append([]string{
		"kube-apiserver", "--etcd-servers=" + a.URL(), "--etcd-cafile=" + w.ClientFile("ca.crt"), "--encryption-provider-config=" + encryption,
		"--etcd-certfile=" + w.ClientFile("client.crt"), "--etcd-keyfile=" + w.ClientFile("client.key"),
	}, w.apiserverFlags(a)...)...)
	k.do("get", "--raw", "/readyz")
	k.apply(widgetDefinition) // before the garbage collector first looks what kinds there are
	k.do("wait", "--for=condition=Established", "crd/widgets.example.com")
	kubeconfig := w.writeFile(filepath.Join(a.Dir, "kubeconfig"), fmt.Sprintf(`
{apiVersion: v1, kind: Config, current-context: it, contexts: [{name: it, context: {cluster: it, user: it}}],
 clusters: [{name: it, cluster: {server: "https://%s:6443", insecure-skip-tls-verify: true}}], users: [{name: it, user: {token: open}}]}
`, a.Address))
	runPod("kube-controller-manager", "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--root-ca-file="+w.ClientFile("ca.crt"), "--flex-volume-plugin-dir="+filepath.Join(a.Dir, "plugins"))
	return k
}

func (k controlPlane) do(args ...string) string {
	k.t.Helper()
	return k.kubectl(k.master, args...)
}

func (k controlPlane) apply(manifest string) {
	k.t.Helper()
	k.do("apply", "--server-side", "-f", k.writeFile(filepath.Join(k.master.Dir, "apply.yaml"), manifest))
}

// shop returns the UID of the namespace and of each object in it, in order. For an EndpointSlice it gives that of its
// Service: the controller makes another as soon as it sees the Service, and then keeps either of the two.
func (k controlPlane) shop() []string {
	k.t.Helper()
	const kinds = "deployments,replicasets,statefulsets,controllerrevisions,pods,services,endpoints,secrets,configmaps," +
		"serviceaccounts,persistentvolumeclaims,widgets"
	all := k.do("get", kinds, "-n", "shop", "-o", `jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid}{"\n"}{end}`)
	owners := strings.Fields(k.do("get", "endpointslices", "-n", "shop", "-o", "jsonpath={.items[*].metadata.ownerReferences[0].uid}"))
	for _, uid := range slices.Sorted(slices.Values(owners)) {
		all += "\nEndpointSlice of " + uid
	}
	lines := strings.Split(all+"\nNamespace shop "+k.do("get", "namespace", "shop", "-o", "jsonpath={.metadata.uid}"), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Warning") })
}

func (k controlPlane) claimIsBound() error {
	if phase := k.do("get", "pv/stock", "pvc/stock-db-0", "-n", "shop", "-o", "jsonpath={.items[*].status.phase}"); phase != "Bound Bound" {
		return fmt.Errorf("the volume and its claim are %s", phase)
	}
	return nil
}

// keepCreating makes ConfigMaps in the namespace shop-2. What it returns gives their names.
func (k controlPlane) keepCreating() (stop func() []string) {
	var created []string
	var loop sync.WaitGroup
	looping, cancel := context.WithCancel(k.t.Context())
	k.t.Cleanup(loop.Wait)
	k.do("create", "namespace", "shop-2")
	loop.Go(func() {
		for i := 0; looping.Err() == nil; i++ {
			name := fmt.Sprintf("order-%04d", i)
			out, err := k.kubectlCommand(k.master, "create", "-n", "shop-2", "configmap", name).CombinedOutput()
			if err != nil && k.t.Context().Err() == nil {
				k.t.Errorf("a request in another namespace failed: %s", out)
			}
			created = append(created, "configmap/"+name)
			time.Sleep(500 * time.Millisecond)
		}
	})
	return func() []string {
		cancel()
		loop.Wait()
		return created
	}
}

// shown runs a command, and logs it with all that it printed. docs/undo.md is made from that.
func (k controlPlane) shown(args ...string) (string, error) {
	out, err := k.Command(args...).CombinedOutput()
	k.t.Logf("\n$ etcd-pilot %s\n%s", strings.Join(args, " "), out)
	return string(out), err
}

func (k controlPlane) succeeds(args ...string) string {
	k.t.Helper()
	out, err := k.shown(args...)
	must(k.t, err)
	return out
}

func TestANamespaceIsUndeletedUnderKubernetes(t *testing.T) {
	k := startControlPlane(t)
	k.apply(shopManifest + strings.ReplaceAll(appManifest, "NAME", "web") + strings.ReplaceAll(appManifest, "NAME", "cart"))
	basket := k.do("get", "widget/basket", "-n", "shop", "-o", "jsonpath={.metadata.uid}")
	k.apply(`{apiVersion: v1, kind: Secret, metadata: {name: owned, namespace: shop, ownerReferences: ` +
		`[{apiVersion: example.com/v1, kind: Widget, name: basket, uid: ` + basket + `}]}}`)
	var before []string
	k.eventually(func() error {
		last := before
		time.Sleep(time.Second)
		before = k.shop()
		if want := 25; len(before) != want || !slices.Equal(before, last) {
			return fmt.Errorf("the controllers have not settled on %d objects: %q", want, before)
		}
		return k.claimIsBound()
	})
	client, ctx := k.v3()
	stored, err := client.Get(ctx, "/registry/secrets/shop/till")
	must(t, err)
	contains(t, string(stored.Kvs[0].Value), "k8s:enc:aesgcm:")
	stop := k.keepCreating()
	events := func() string { return k.do("get", "events", "-n", "shop", "-o", "jsonpath={.items[*].metadata.uid}") }
	eventsBefore := strings.Fields(events())

	k.do("delete", "namespace", "shop", "--wait=false")
	k.journaled()
	out, err := k.shown("undelete", "--namespace", "shop", "--to-time", "0s", "--yes", "--timeout", limit.String())
	lastGood := regexp.MustCompile(`already being deleted .* --to-time (\S+)`).FindStringSubmatch(out)
	if err == nil || lastGood == nil {
		t.Fatal("a time at which the namespace was terminating was not refused")
	}
	undelete := []string{"undelete", "--namespace", "shop", "--to-time", lastGood[1], "--timeout", limit.String()}
	contains(t, k.run(append(undelete, "--dry-run")...), "Kubernetes is still deleting namespace shop")
	k.do("patch", "configmap/prices", "-n", "shop", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	contains(t, k.succeeds(append(undelete, "--yes")...), "+ Namespace shop") // this waits for the deletion to end

	// For a moment, a ReplicaSet that is back before its Pods has new ones too.
	asBefore := func() error {
		if now := k.shop(); !slices.Equal(now, before) {
			return fmt.Errorf("the namespace has\n%s\nand had\n%s", strings.Join(now, "\n"), strings.Join(before, "\n"))
		}
		return k.claimIsBound()
	}
	testenv.Poll(t, limit, time.Second, asBefore)
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Second) {
		must(t, asBefore())
	}
	must(t, asBefore())
	contains(t, events(), eventsBefore...)
	pin := k.do("get", "secret/till", "-n", "shop", "-o", "jsonpath={.data.pin}")
	equal(t, "the Secret", pin, base64.StdEncoding.EncodeToString([]byte("1234")))
	created := stop()
	contains(t, k.do("get", "configmaps", "-n", "shop-2", "-o", "name"), created...)
	contains(t, k.succeeds("log", "--since", "10m", "--deletes"), "objects in namespace shop (")
	contains(t, k.succeeds("usage"), "\nshop-2 ")
	contains(t, k.succeeds("history"), "undelete")

	// The garbage collector itself deletes what a Deployment owned, and remembers that its UID is gone.
	good := k.moment()
	k.do("delete", "deployment/web", "-n", "shop")
	k.do("wait", "--for=delete", "pods", "-l", "app=web", "-n", "shop")
	contains(t, k.succeeds("undelete", "--namespace", "shop", "--to-time", good, "--yes", "--timeout", limit.String()),
		"put back 4 objects in namespace shop (Pod 2, Deployment 1, ReplicaSet 1)")
	testenv.Poll(t, limit, time.Second, asBefore)

	// Then what cannot be mended: another Service takes an address and a port, and a volume and a definition go.
	taken := strings.Fields(k.do("get", "service/web", "-n", "shop", "-o", "jsonpath={.spec.clusterIP} {.spec.ports[0].nodePort}"))
	good = k.moment()
	k.do("delete", "-n", "shop", "service/web", "statefulset/db", "pvc/stock-db-0", "pv/stock", "crd/widgets.example.com")
	k.apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: new, namespace: shop-2}, `+
		`spec: {type: NodePort, clusterIP: %s, ports: [{port: 80, nodePort: %s}]}}`, taken[0], taken[1]))
	k.journaled()
	contains(t, k.succeeds("diff", "--from", good, "--namespace", "shop"), "- widgets.example.com shop/basket")
	contains(t, k.succeeds("undelete", "--namespace", "shop", "--to-time", good, "--dry-run", "--timeout", limit.String()),
		"Service shop-2/new has its address "+taken[0], "and its node port "+taken[1],
		"CustomResourceDefinition widgets.example.com is gone", "shop/stock-db-0 has lost PersistentVolume stock")
	contains(t, k.run("undelete", "--prefix", "/registry/persistentvolumes/", "--to-time", good, "--dry-run"),
		"PersistentVolume stock has lost PersistentVolumeClaim shop/stock-db-0")
	log := k.readFile(filepath.Join(k.master.Dir, "kube-controller-manager.log"))
	equal(t, "the controller manager's starts", strings.Count(log, "kubelet: starting"), 1)
	equal(t, "the apiserver's starts", kubelet{master: k.master}.apiServerStarts(), 1)
}
