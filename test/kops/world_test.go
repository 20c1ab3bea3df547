// Package kops runs the image as kops does, with kops' own command lines, on masters that are replaced.
// Each test has a network of its own with no route out, and each master a network namespace in it.
package kops

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/cloud"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const (
	etcd35, etcd36 = "3.5.36", "3.6.17"
	// These are earlier patches, whose folders kops fills with the newest.
	alias35, alias36 = "3.5.9", "3.6.5"
	suffix           = ".internal.c.example.com"
	// worker is the address of the test itself. It is not a master's.
	worker = "10.77.0.1"
	// limit bounds every wait. It is a guard against hanging, and no measure of speed.
	limit = 3 * time.Minute
)

var (
	must  = testenv.Must
	zones = []string{"a", "b", "c"}
)

// world is one Kubernetes cluster's masters, and what they stand on.
type world struct {
	t *testing.T
	// image is the unpacked image.
	image    string
	dir      string
	s3       *testenv.Server
	cloud    *cloud.Cloud
	clusters []*etcdCluster
	// masters has the present one of each zone, and all those of the past too.
	masters map[string]*master
	all     []*master
	// managers are the pods that stand in for etcd-manager.
	managers []*pod
}

// newWorld returns nil in the run of a test that only starts the real one.
func newWorld(t *testing.T) *world {
	testenv.Etcd(t, etcd35)
	testenv.Etcd(t, etcd36)
	for _, program := range []string{"umoci", "bwrap", "nsenter", "moto_server"} {
		testenv.Program(t, program)
	}
	t.Parallel()
	if !testenv.OwnNetwork(t) {
		return nil
	}
	w := &world{t: t, dir: t.TempDir(), masters: map[string]*master{}}
	testenv.Mount(t, "run", "/run", 0) // for ip's names of namespaces
	w.run("ip link add vpc type bridge", "ip address add "+worker+"/16 dev vpc", "ip link set vpc up")
	w.unpackImage()
	t.Cleanup(w.keepLogs)
	return w
}

// run runs commands whose arguments have no spaces.
func (w *world) run(commands ...string) (output string) {
	w.t.Helper()
	for _, command := range commands {
		words := strings.Fields(command)
		out, err := exec.Command(words[0], words[1:]...).CombinedOutput()
		if err != nil {
			w.t.Fatalf("%s: %v: %s", command, err, out)
		}
		output = strings.TrimSpace(string(out))
	}
	return output
}

func (w *world) write(path, content string) {
	w.t.Helper()
	must(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(w.t, os.WriteFile(path, []byte(content), 0o644))
}

func (w *world) eventually(check func() error) {
	w.t.Helper()
	testenv.Poll(w.t, limit, 200*time.Millisecond, check)
}

// unpackImage also makes the mount points that a container runtime would.
func (w *world) unpackImage() {
	layout := filepath.Join(testenv.Root(), "dist", "image")
	w.run(fmt.Sprintf("umoci unpack --rootless --image %s:%s %s/bundle", layout, w.run("umoci ls --layout "+layout), w.dir))
	w.image = filepath.Join(w.dir, "bundle", "rootfs")
	for _, dir := range []string{"proc", "dev", "rootfs", "etc/kubernetes/pki/etcd-manager"} {
		must(w.t, os.MkdirAll(filepath.Join(w.image, dir), 0o755))
	}
	w.write(filepath.Join(w.image, "etc/hosts"), "")
	w.write(filepath.Join(w.image, "var/log/etcd.log"), "")
}

func (w *world) keepLogs() {
	kept := filepath.Join(testenv.Root(), ".cache", "logs", w.t.Name())
	for _, m := range w.all {
		for _, p := range m.pods {
			if strings.Contains(p.log(), "testtest") || strings.Contains(p.log(), "PRIVATE KEY") {
				w.t.Errorf("%s has logged a secret", p.dir)
			}
			if w.t.Failed() {
				w.write(filepath.Join(kept, m.namespace+"-"+filepath.Base(p.dir)), p.log())
			}
		}
	}
	if w.t.Failed() {
		w.t.Log("the logs are in " + kept)
	}
}

// onAWS starts EC2 and S3. The bucket is in another region than the masters, and allows them what kops' IAM policy does.
func (w *world) onAWS() {
	w.cloud = cloud.Start(w.t)
	var err error
	w.s3, err = testenv.StartS3(worker)
	must(w.t, err)
	w.t.Cleanup(w.s3.Close)
	w.s3.Intercept(w.bucketPolicy)
}

func (w *world) bucketPolicy(rw http.ResponseWriter, r *http.Request, next http.Handler) {
	region, query := w.s3.Config().Region, r.URL.Query()
	key := strings.Trim(strings.TrimPrefix(r.URL.Path, "/"+testenv.Bucket), "/")
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "/"+region+"/s3/"):
		rw.Header().Set("X-Amz-Bucket-Region", region)
		testenv.Refuse(rw, http.StatusMovedPermanently, "PermanentRedirect")
	case key != "" && !strings.HasPrefix(key, "c.example.com/backups/etcd/"),
		r.Method == http.MethodDelete && query.Has("uploadId"), r.Method == http.MethodPut && key == "":
		w.t.Errorf("kops' IAM policy does not allow %s %s", r.Method, r.URL)
		testenv.Refuse(rw, http.StatusForbidden, "AccessDenied")
	default:
		next.ServeHTTP(rw, r)
	}
}

// etcdCluster is one entry of etcdClusters in kops' cluster spec. Its rig has the CAs, and runs the operator's commands.
type etcdCluster struct {
	*rig.Cluster
	*world
	key, name                                   string
	client, peer, grpc, quarantine, standbyPeer int
	// env is manager.env.
	env     []string
	volumes map[string]disk
}

// disk is an EBS volume, whose file system is at dir.
type disk struct{ id, dir string }

func (w *world) addMain() *etcdCluster {
	return w.add(&etcdCluster{key: "main", name: "etcd", client: 4001, peer: 2380, grpc: 3996, quarantine: 3994, standbyPeer: 3971}, true)
}

func (w *world) addEvents(withTLS bool) *etcdCluster {
	c := &etcdCluster{key: "events", name: "etcd-events", client: 4002, peer: 2381, grpc: 3997, quarantine: 3995, standbyPeer: 3972}
	return w.add(c, withTLS)
}

func (w *world) add(c *etcdCluster, withTLS bool) *etcdCluster {
	c.world, c.volumes, w.clusters = w, map[string]disk{}, append(w.clusters, c)
	var err error
	c.Cluster, err = rig.New(rig.Options{Dir: w.t.TempDir(), Program: filepath.Join(w.image, "usr/bin/etcd-pilot"), S3: w.s3})
	must(w.t, err)
	c.Store = "s3://" + testenv.Bucket + "/" + c.prefix()
	if !withTLS {
		c.TLS = nil
	}
	for i := 0; w.cloud != nil && i < len(zones); i++ {
		d := disk{w.cloud.CreateVolume(zones[i], c.tags(zones[i])...), w.t.TempDir()}
		testenv.Mount(w.t, "volume", d.dir, 0)
		c.volumes[zones[i]] = d
	}
	return c
}

func (c *etcdCluster) tags(zone string) []string {
	return []string{
		"k8s.io/etcd/" + c.key + "=" + zone + "/a,b,c", "k8s.io/role/control-plane=1", "k8s.io/role/master=1",
		"kubernetes.io/cluster/c.example.com=owned", "KubernetesCluster=c.example.com",
	}
}

func (c *etcdCluster) prefix() string { return "c.example.com/backups/etcd/" + c.key }

func (c *etcdCluster) scheme() string {
	if c.TLS == nil {
		return "http"
	}
	return "https"
}

// flags are those that kops passes on AWS, in its order.
func (c *etcdCluster) flags() []string {
	insecure := ""
	if c.TLS == nil {
		insecure = "--etcd-insecure=true"
	}
	return strings.Fields(fmt.Sprintf(`--backup-store=%[1]s --client-urls=%[2]s://__name__:%[3]d --cluster-name=%[4]s --containerized=true
		--dns-suffix=%[5]s %[6]s --grpc-port=%[7]d --peer-urls=%[2]s://__name__:%[8]d --quarantine-client-urls=%[2]s://__name__:%[9]d --v=6
		--volume-name-tag=k8s.io/etcd/%[10]s --volume-provider=aws --volume-tag=k8s.io/etcd/%[10]s
		--volume-tag=k8s.io/role/control-plane=1 --volume-tag=kubernetes.io/cluster/c.example.com=owned`,
		c.Store, c.scheme(), c.client, c.name, suffix, insecure, c.grpc, c.peer, c.quarantine, c.key))
}

func (c *etcdCluster) put(key, content string) {
	c.t.Helper()
	object := &s3.PutObjectInput{Bucket: new(testenv.Bucket), Key: new(c.prefix() + "/" + key), Body: strings.NewReader(content)}
	_, err := c.s3.S3().PutObject(c.t.Context(), object)
	must(c.t, err)
}

// setSpec does what "kops update cluster" does.
func (c *etcdCluster) setSpec(version string) {
	c.put("control/etcd-cluster-spec", fmt.Sprintf("{\n  \"memberCount\": 3,\n  \"etcdVersion\": %q\n}", version))
}

func (c *etcdCluster) operator(args ...string) string {
	c.t.Helper()
	out, err := c.Run(args...)
	must(c.t, err)
	return out
}

func (c *etcdCluster) until(what string, holds func(cluster.Status) bool) (s cluster.Status) {
	c.t.Helper()
	testenv.Poll(c.t, limit, time.Second, func() (err error) {
		if s, err = c.Status(); err == nil && (s.Stale || !holds(s)) {
			return fmt.Errorf("%s is not %s: %+v", c.key, what, s)
		}
		return err
	})
	return s
}

func (c *etcdCluster) untilReady(version string) {
	c.t.Helper()
	c.until("ready at "+version, func(s cluster.Status) bool { return s.Phase == cluster.Ready && s.Version.String() == version })
}

// get reads a page of a master, as a worker.
func (w *world) get(m *master, port int, path string) string {
	w.t.Helper()
	response, err := http.Get(fmt.Sprintf("http://%s:%d%s", m.address, port, path))
	must(w.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(w.t, err)
	return string(page)
}
