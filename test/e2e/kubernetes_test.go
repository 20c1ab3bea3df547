package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const suffix = ".internal.example.test"

// kopsPod is an unmanaged etcd2 as protokube writes it: variables, a shell string, and a link into the volume.
func (w world) kopsPod(k kubelet, a *rig.Agent, peerPort int, version string) (link, data string) {
	var peers []string
	for _, peer := range w.Agents {
		peers = append(peers, fmt.Sprintf("%s=http://%[1]s%s:%d", peer.Name, suffix, peerPort))
	}
	volume, host := filepath.Join(a.Dir, "volume"), string(a.Name)+suffix
	var env string
	for pair := range slices.Chunk([]string{
		"NAME", string(a.Name), "DATA_DIR", "/var/etcd/data", "INITIAL_CLUSTER", strings.Join(peers, ","),
		"INITIAL_CLUSTER_STATE", "new", "ELECTION_TIMEOUT", "1200",
		"LISTEN_PEER_URLS", fmt.Sprintf("http://%s:%d", a.Address, peerPort), "LISTEN_CLIENT_URLS", a.URL(),
		"INITIAL_ADVERTISE_PEER_URLS", fmt.Sprintf("http://%s:%d", host, peerPort),
		"ADVERTISE_CLIENT_URLS", fmt.Sprintf("http://%s:%d", host, a.Port),
	}, 2) {
		env += fmt.Sprintf("    - name: ETCD_%s\n      value: %q\n", pair[0], pair[1])
	}
	link, data = filepath.Join(k.folder, string(a.Name)+".manifest"), filepath.Join(volume, "var/etcd/data")
	must(w.t, os.MkdirAll(data, 0o700))
	must(w.t, os.Symlink(w.writeFile(filepath.Join(volume, "k8s.io/manifests/etcd.manifest"), `apiVersion: v1
kind: Pod
spec:
  containers:
  - command:
    - /bin/sh
    - -c
    - exec /usr/local/bin/etcd 2>&1
    env:
`+env+`    image: etcd:`+version+`
    volumeMounts:
    - {mountPath: /var/etcd/data, name: varetcdata}
  volumes:
  - {name: varetcdata, hostPath: {path: `+data+"}}\n"), link))
	return link, data
}

func (w world) serves(api cluster.API) {
	w.t.Helper()
	for _, a := range w.Agents {
		w.eventually(func() error {
			if api == cluster.V2 {
				return a.V2().PutV2(w.t.Context(), "/registry/up", "", false, 0)
			}
			ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
			defer cancel()
			_, err := w.Read(ctx, api)
			return err
		})
	}
}

// kops is three masters as kops laid them out, with main and events on etcd2, and no agent running yet.
type kops struct {
	main, events world
	kubelets     []kubelet
	// Each master has an apiserver's manifest with its original text, and a link to main's pod with its data.
	manifests, originals, links, oldData []string
}

// kopsMasters runs the programs on the first master, and only etcd on the others: one real apiserver is enough.
// The apiserver function gives its flags and the rest of its container.
func kopsMasters(t *testing.T, version string, programs map[string]string,
	apiserver func(world, *rig.Agent) (flags []string, rest string)) kops {
	w := empty(t, rig.Options{Insecure: true, Flags: []string{"--dns-suffix", suffix}})
	events := another(t, rig.Options{
		S3: w.S3, Insecure: true,
		Flags: []string{"--standby-client-port=3995", "--standby-peer-port=3985", "--gossip-port=3997", "--http-port=3987"},
	})
	c, hosts := kops{main: w, events: events}, "127.0.0.1 localhost\n"
	for i := range 3 {
		a, e := w.add(), events.add()
		a.Port, a.Unnamed = 4001, true
		e.Port, e.Unnamed, e.Address, e.Name = 4002, true, a.Address, cluster.Name(fmt.Sprintf("etcd-events-%c", 'a'+i))
		hosts += fmt.Sprintf("%s %s%s %s%[3]s\n", a.Address, a.Name, suffix, e.Name)
	}
	for i, a := range w.Agents {
		e := events.Agents[i]
		w.writeFile(a.HostsFile(), hosts)
		w.ownHosts(a)
		k := w.kubelet(a, programs)
		programs = map[string]string{"etcd": programs["etcd"]}
		link, data := w.kopsPod(k, a, 2380, version)
		eventsLink, _ := events.kopsPod(k, e, 2381, version)
		flags, rest := apiserver(w, a)
		original := fmt.Sprintf("kind: Pod # of kops\nspec:\n  containers:\n  - command:\n    - /bin/sh\n    - -c\n"+
			"    - mkfifo pipe; (tee -a api.log < pipe & ) ; exec /usr/local/bin/kube-apiserver\n"+
			"      --etcd-servers-overrides=/events#%s --etcd-servers=%s\n      %s\n      --storage-backend=etcd2 --v=2 > pipe 2>&1\n    %s\n",
			e.URL(), a.URL(), strings.Join(flags, " "), rest)
		manifest := w.writeFile(filepath.Join(k.folder, "kube-apiserver.manifest"), original)
		c.kubelets, c.manifests, c.originals = append(c.kubelets, k), append(c.manifests, manifest), append(c.originals, original)
		c.links, c.oldData = append(c.links, link), append(c.oldData, data)
		a.Flags = []string{"--adopt-manifest", link, "--apiserver-manifest", manifest}
		e.Flags, e.Wrap = []string{"--adopt-manifest", eventsLink, "--hosts-file", a.HostsFile()}, a.Wrap
	}
	w.serves(cluster.V2)
	events.serves(cluster.V2)
	return c
}

// An apiserver of today cannot start on etcd2, but must read what one of 2018 wrote.
func TestKopsIsAdoptedAndSwitchedUnderKubernetes(t *testing.T) {
	slow(t)
	programs := map[string]string{"etcd": testenv.Etcd(t, etcd2), "kube-apiserver": testenv.Program(t, "kube-apiserver")}
	c := kopsMasters(t, etcd2, programs, func(w world, a *rig.Agent) ([]string, string) {
		return w.apiserverFlags(a), "image: kube-apiserver:v1.11.10"
	})
	w, events, manifests, originals, links, oldData := c.main, c.events, c.manifests, c.originals, c.links, c.oldData
	object := func(kind, name, rest string) string {
		return fmt.Sprintf(`{"kind":%q,"apiVersion":"v1","metadata":{"name":%q,"uid":"%[2]s-1","creationTimestamp":"2018-01-01T00:00:00Z"%s}`,
			kind, name, rest)
	}
	w.putV2("/registry/namespaces/shop", object("Namespace", "shop", `},"status":{"phase":"Active"}`), 0)
	w.putV2("/registry/configmaps/shop/prices", object("ConfigMap", "prices", `,"namespace":"shop"},"data":{"tea":"3"}`), 0)
	w.putV2("/registry/secrets/shop/till", object("Secret", "till", `,"namespace":"shop"},"data":{"pin":"MTIzNA=="}`), 0)
	events.putV2("/registry/events/shop/opened", object("Event", "opened", `,"namespace":"shop"},"reason":"Opened"`), 3600)
	members, err := w.Agents[0].V2().Members(t.Context())
	must(t, err)
	writer := w.write(cluster.V2)

	first := w.Agents[0]
	w.start(first)
	w.logs(first, `run "etcd-pilot init --members 3"`)
	await(w, first.Signal(0))
	w.run("init", "--members", "3", "--version", etcd2)
	events.run("init", "--members", "3", "--version", etcd2)
	w.start(first)
	s := w.becomes(cluster.Forming, cluster.CodeAdoptionIncomplete, "etcd-b and etcd-c")
	equal(t, "the members still to do", cluster.List(s.Unmanaged), "etcd-b and etcd-c")
	w.warns(cluster.CodePlainHTTP)
	contains(t, w.run("backup", "now"), "Z-0")
	w.refused("etcd-b and etcd-c are adopted too", "set-version", linked)
	w.refused("etcd-b and etcd-c are adopted too", "restore", "latest", "--yes")
	w.start(w.Agents...) // they take turns
	events.start(events.Agents...)
	w.run("wait")
	events.run("wait")
	after, err := first.V2().Members(t.Context())
	must(t, err)
	equal(t, "the member list", fmt.Sprint(after), fmt.Sprint(members))
	contains(t, w.readFile(oldData[0]), "has adopted")
	equal(t, "etcd's flags", strings.Contains(w.readFile(fmt.Sprintf("/proc/%d/cmdline", first.Etcds()[0])),
		"--election-timeout=1200"), true)
	must(t, os.Symlink(filepath.Join(first.Dir, "volume/k8s.io/manifests/etcd.manifest"), links[0]))
	w.warns(cluster.CodeOldPodBack, "--manage-etcd=false")
	must(t, os.Remove(links[0]))

	w.put("control/etcd-version", linked)
	w.becomes(cluster.Blocked, cluster.CodeAPIServerOverrideBehind, ":4002")
	plan, _ := w.try("plan")
	contains(t, plan, "etcd-c: "+manifests[2]+", line 10\n  - --storage-backend=etcd2\n  + --storage-backend=etcd3",
		"until kubelet has restarted kube-apiserver")
	events.put("control/etcd-version", linked)
	w.finishes(cluster.Switchover, time.Time{})
	w.holds(cluster.V3, w.acknowledged(writer))
	for i, manifest := range manifests {
		equal(t, "the manifest", w.readFile(manifest), strings.Replace(originals[i], "=etcd2", "=etcd3", 1))
	}
	w.until(func(s cluster.Status) bool { return s.Members[0].APIServer != nil && s.Members[0].APIServer.Healthy })
	down := w.warns(cluster.CodeAPIServerDown, "etcd-c: ").Text
	saved := down[strings.LastIndex(down, " ")+1:]
	equal(t, "the saved manifest", w.readFile(saved), originals[2])

	equal(t, "the objects", w.kubectl(first, "get", "-n", "shop", "-o", "name", "configmaps,secrets,events"),
		"configmap/prices\nsecret/till\nevent/opened")
	watch := w.kubectlCommand(first, "get", "-n", "shop", "configmap", "prices", "--watch", "-o", `jsonpath={.data.tea}{"\n"}`)
	pipe, _ := watch.StdoutPipe()
	must(t, watch.Start())
	t.Cleanup(func() { _ = watch.Wait() })
	seen := make(chan string, 10)
	go func() {
		for lines := bufio.NewScanner(pipe); lines.Scan(); {
			seen <- lines.Text()
		}
	}()
	equal(t, "the price", await(w, seen), "3")
	w.kubectl(first, "patch", "-n", "shop", "configmap", "prices", "-p", `{"data":{"tea":"4"}}`)
	equal(t, "the patched price", await(w, seen), "4")

	w.run("rollback", "--yes", "--with", events.Store, "--no-wait") // this apiserver cannot start on etcd2, and would be waited for
	for i, manifest := range manifests {
		w.logs(w.Agents[i], "set kube-apiserver's storage backend to etcd2")
		equal(t, "the manifest after a rollback", w.readFile(manifest), originals[i])
	}
}

func TestKubeadmIsAdoptedUpgradedAndRestoredUnderKubernetes(t *testing.T) {
	needs(t, "3.4.16", "3.5.36", "3.6.17")
	programs := map[string]string{"etcd": testenv.Etcd(t, "3.4.16"), "kube-apiserver": testenv.Program(t, "kube-apiserver")}
	w := empty(t, rig.Options{})
	for _, file := range []string{".crt", ".key"} { // kubeadm has one CA
		in := func(name string) string { return filepath.Join(w.PKI(), name+file) }
		must(t, errors.Join(os.Rename(in("etcd-clients-ca"), in("ca")), os.Remove(in("etcd-peers-ca")), os.Remove(in("etcd-manager-ca"))))
	}
	var peers, urls []string
	for range 3 {
		a := w.add()
		peers, urls = append(peers, fmt.Sprintf("%s=https://%s:2380", a.Name, a.Address)), append(urls, a.URL())
	}
	pod := func(image string, mounts string, command ...string) string {
		return fmt.Sprintf("apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command:\n    - %s\n    image: registry.example/%s\n%s",
			strings.Join(command, "\n    - "), image, mounts)
	}
	var kubelets []kubelet
	for _, a := range w.Agents {
		_, err := pki.NewKeeper(w.PKI(), filepath.Join(a.Dir, "pki"),
			pki.Identity{Name: string(a.Name), Address: a.Address}, 365*24*time.Hour)
		must(t, err)
		k, peer, in := w.kubelet(a, programs), fmt.Sprintf("https://%s:2380", a.Address), "/etc/kubernetes/pki/etcd/"
		a.Unnamed, kubelets = true, append(kubelets, k)
		a.Flags = []string{"--adopt-manifest", w.writeFile(filepath.Join(k.folder, "etcd.yaml"), pod("etcd:3.4.16-0",
			fmt.Sprintf("    volumeMounts: [{mountPath: /var/lib/etcd, name: d}, {mountPath: /etc/kubernetes/pki/etcd, name: c}]\n"+
				"  volumes: [{name: d, hostPath: {path: %s/etcd}}, {name: c, hostPath: {path: %[1]s/pki}}]\n", a.Dir),
			"etcd", "--advertise-client-urls="+a.URL(), "--cert-file="+in+"server.crt", "--client-cert-auth=true", "--data-dir=/var/lib/etcd",
			"--experimental-initial-corrupt-check=true", "--initial-advertise-peer-urls="+peer,
			"--initial-cluster="+strings.Join(peers, ","), "--key-file="+in+"server.key",
			"--listen-client-urls="+a.URL(), fmt.Sprintf("--listen-metrics-urls=http://%s:2381", a.Address),
			"--listen-peer-urls="+peer, "--name="+string(a.Name),
			"--peer-cert-file="+in+"peer.crt", "--peer-client-cert-auth=true",
			"--peer-key-file="+in+"peer.key", "--peer-trusted-ca-file="+in+"peer-ca.crt",
			"--snapshot-count=10000", "--trusted-ca-file="+in+"client-ca.crt"))}
	}
	w.serves(cluster.V3)
	first := w.Agents[0]
	original := pod("kube-apiserver:v1.34.3", "", append([]string{
		"kube-apiserver", "--etcd-servers=" + strings.Join(urls, ","), "--etcd-cafile=" + w.ClientFile("ca.crt"),
		"--etcd-certfile=" + w.ClientFile("client.crt"), "--etcd-keyfile=" + w.ClientFile("client.key"),
	}, w.apiserverFlags(first)...)...)
	manifest := w.writeFile(filepath.Join(kubelets[0].folder, "kube-apiserver.yaml"), original)
	first.Flags = append(first.Flags, "--apiserver-manifest", manifest)
	w.kubectl(first, "get", "--raw", "/readyz") // until then, a hook that loses its connection to etcd ends the apiserver
	starts := kubelets[0].apiServerStarts()
	w.kubectl(first, "create", "namespace", "shop")

	var created []string
	var loop sync.WaitGroup
	looping, stop := context.WithCancel(t.Context())
	defer loop.Wait()
	defer stop()
	loop.Go(func() {
		for i := 0; looping.Err() == nil; i++ {
			name := fmt.Sprintf("order-%04d", i)
			if w.kubectlCommand(first, "create", "-n", "shop", "configmap", name, "--request-timeout=5s").Run() == nil {
				created = append(created, "configmap/"+name)
			}
			time.Sleep(300 * time.Millisecond)
		}
	})
	w.run("init", "--members", "3", "--version", "3.4.16")
	w.start(w.Agents...)
	w.run("wait")
	w.run("set-version", "3.6.17")
	stop()
	loop.Wait()
	list := func() string { return w.kubectl(first, "get", "-n", "shop", "configmaps", "-o", "name") }
	before := list()
	contains(t, before, created...)
	if len(created) < 5 {
		t.Fatalf("the loop made only %v", created)
	}
	conn, err := tls.Dial("tcp", first.Address.String()+":2379", w.TLS)
	must(t, err)
	defer conn.Close()
	served := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: conn.ConnectionState().PeerCertificates[0].Raw})
	equal(t, "the server's certificate", string(served), w.readFile(filepath.Join(first.Dir, "pki/server.crt")))

	backup := w.run("backup", "now")
	w.kubectl(first, "delete", "-n", "shop", created[0])
	w.kubectl(first, "create", "-n", "shop", "configmap", "late")
	w.run("restore", backup, "--yes")
	equal(t, "the list", list(), before)
	w.eventually(func() error { // a list at any version comes from the cache, which has until now to start over
		cached := w.kubectl(first, "get", "--raw", "/api/v1/namespaces/shop/configmaps?resourceVersion=0")
		if strings.Contains(cached, `"late"`) {
			return errors.New("the apiserver's cache is stale")
		}
		return nil
	})
	equal(t, "the apiserver's starts", kubelets[0].apiServerStarts(), starts)
	equal(t, "its manifest", w.readFile(manifest), original)

	// A master that loses its disk joins again with the flag left on, and a certificate from kubeadm's CA.
	since, last := time.Now(), w.Agents[2]
	must(t, last.Wipe())
	last.Unnamed = false
	w.start(last)
	w.finishes(cluster.Replace, since)
}
