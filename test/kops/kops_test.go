package kops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
	"github.com/etcd-pilot/etcd-pilot/internal/test/cloud"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func allHealthy(s cluster.Status) bool {
	return len(s.Members) == len(zones) && !slices.ContainsFunc(s.Members, func(m cluster.MemberStatus) bool { return !m.Healthy })
}

func TestARollFromEtcdManagerAndBack(t *testing.T) {
	w := newWorld(t)
	if w == nil {
		return
	}
	w.onAWS()
	main, events := w.addMain(), w.addEvents(true)
	recorded := os.Getenv("PILOT_TEST_ETCD_MANAGER")
	main.seedAsManager(etcd35, recorded)
	events.seedAsManager(alias35, "")
	for _, zone := range zones {
		w.launch(zone, startManager)
	}
	writers := []*writer{main.startWriter(), events.startWriter()}

	// After the first master, one of etcd-manager's moves too, and only EC2 can tell the agent where to.
	w.replace("a", kops130.startImage, writers...)
	main.until("adopting", func(s cluster.Status) bool { return len(s.Unmanaged) == 2 })
	w.replace("c", startManager, writers...)
	w.masters["a"].pods[0].awaitName("etcd-c", w.masters["c"])
	w.replace("b", kops134.startImage, writers...)
	w.replace("c", kops136.startImage, writers...)
	main.untilReady(etcd35)
	events.untilReady(etcd35)
	if list := main.operator("backup", "list"); recorded != "" && !strings.Contains(list, "2026-12-25T03:11:52Z-000001") {
		t.Errorf("etcd-manager's backup is not among:\n%s", list)
	}

	// An edit of the spec wins over a version key from before.
	main.operator("set-version", etcd35)
	main.setSpec(alias36)
	main.untilReady(etcd36)

	for _, zone := range zones {
		w.replace(zone, startManager, writers...)
		if log := w.masters[zone].pods[0].log(); !strings.Contains(log, `"etcd-version":"`+etcd36) {
			t.Errorf("the state that was left for etcd-manager does not start %s:\n%s", etcd36, log)
		}
		if zone != "c" {
			w.masters["c"].pods[0].awaitName("etcd-"+zone, w.masters[zone])
		}
	}
	for _, writer := range writers {
		writer.finish()
	}
}

// awaitName waits until the container resolves a member's name to a master.
func (p *pod) awaitName(member string, m *master) {
	p.t.Helper()
	p.eventually(func() error {
		hosts, _ := os.ReadFile(p.dir + "/hosts")
		if !strings.Contains(string(hosts), fmt.Sprintf("%s\t%s%s\n", m.address, member, suffix)) {
			return fmt.Errorf("%s is not at %s in:\n%s", member, m.address, hosts)
		}
		return nil
	})
}

func TestANewCluster(t *testing.T) {
	w := newWorld(t)
	if w == nil {
		return
	}
	w.onAWS()
	main, events := w.addMain(), w.addEvents(false)
	main.env = []string{"ETCD_QUOTA_BACKEND_BYTES=8589934592", "ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:8081"}
	// A store that is not on AWS has keys of its own, which EC2 must not be given.
	events.env = []string{"S3_ENDPOINT=" + w.s3.URL, "S3_ACCESS_KEY_ID=other", "S3_SECRET_ACCESS_KEY=testtest"}
	w.cloud.CreateVolume("a", "k8s.io/etcd/main=a/a", "k8s.io/role/control-plane=1", "kubernetes.io/cluster/other.example.com=owned")
	main.setSpec(etcd35)
	events.setSpec(alias35)
	for i, zone := range zones {
		m := w.newMaster(zone)
		w.cloud.Tag(m.instance.Volumes()[cloud.RootDevice], main.tags("root")...)
		releases[i].startImage(m, main)
		releases[i].startImage(m, events)
	}
	main.untilReady(etcd35)
	events.untilReady(etcd35)
	writers := []*writer{main.startWriter(), events.startWriter()}

	for i, zone := range zones {
		w.replace(zone, releases[(i+1)%len(releases)].startImage, writers...)
		m := w.masters[zone]
		attached := slices.Collect(maps.Values(m.instance.Volumes()))
		if len(attached) != 3 || !slices.Contains(attached, main.volumes[zone].id) || !slices.Contains(attached, events.volumes[zone].id) {
			t.Fatalf("%s has the volumes %v", m.namespace, attached)
		}
		for _, old := range w.all[i].pods {
			if old.exit != nil {
				t.Errorf("a pod did not end in order: %v", old.exit)
			}
		}
	}
	for _, c := range w.clusters {
		s := c.until("whole", func(s cluster.Status) bool { return s.Phase == cluster.Ready && allHealthy(s) })
		if name := s.Members[1].Name; name != cluster.Name(c.name+"-b") || s.Problems.Has(cluster.CodeStandbyPortsOpen) {
			t.Errorf("the status is %+v", s)
		}
	}
	a := w.masters["a"]
	if metrics := w.get(a, 8081, "/metrics"); !strings.Contains(metrics, "etcd_server_quota_backend_bytes 8.589934592e+09") {
		t.Error("the quota has not reached etcd")
	}
	must(t, a.inside(func() error { return connect("127.0.0.1", main.client) })) // as kube-apiserver does
	writers[1].finish()
	hasNoSideDoor(events)

	// A master that is started too early waits for its volume, and a member starts while the store is away.
	a.shutDown()
	writers[0].leave(a)
	w.s3.Intercept(func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
		testenv.Refuse(rw, http.StatusServiceUnavailable, "ServiceUnavailable")
	})
	early := w.launch("a", kops136.startImage)
	early.pods[0].awaitLog("none is free in us-west-2a")
	a.instance.Terminate()
	writers[0].join(early)

	// A pod that restarts needs EC2 no more than the store.
	early.shutDown()
	writers[0].leave(early)
	early.instance.EC2Down.Store(true)
	kops136.startImage(early, main)
	kops136.startImage(early, events)
	writers[0].join(early)
	early.instance.EC2Down.Store(false)
	w.s3.Intercept(w.bucketPolicy)

	// etcd-manager can take over a cluster that it did not make, in a generation that it did not make.
	writers[1] = events.startWriter()
	w.replace("b", startManager, writers...)
	for _, writer := range writers {
		writer.finish()
	}
}

func connect(host string, port int) error {
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(host, strconv.Itoa(port)), 5*time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}

// hasNoSideDoor tries a master's standby ports all through a restore, from another master and from a worker.
func hasNoSideDoor(c *etcdCluster) {
	target := c.masters["a"].address.String()
	ctx, stop := context.WithCancel(c.t.Context())
	var trying sync.WaitGroup
	for _, port := range []int{c.quarantine, c.standbyPeer} {
		trying.Go(func() {
			served := false
			for pause.For(ctx, 20*time.Millisecond) {
				served = served || c.masters["b"].inside(func() error { return connect(target, port) }) == nil
				if err := connect(target, port); !errors.Is(err, syscall.ECONNREFUSED) {
					c.t.Errorf("port %d does not refuse a worker: %v", port, err)
					return
				}
			}
			if !served {
				c.t.Errorf("port %d was never open to a master, so nothing is shown", port)
			}
		})
	}
	defer trying.Wait()
	defer stop()
	c.operator("backup", "now")
	c.operator("restore", "latest", "--yes")
	c.untilReady(etcd35)
}

func TestBareMetal(t *testing.T) {
	w := newWorld(t)
	if w == nil {
		return
	}
	const name = "c.example.com--main--0"
	c, m := w.addMain(), w.newMaster("a")
	w.run("ip -n " + m.namespace + " route add default via " + worker) // which has no route out
	disk := filepath.Join(m.root, "mnt/disks", name, "mnt")
	c.Store = "file://" + filepath.Join(m.root, "mnt/disks/backups/etcd")
	start := func(r release, version string) *pod {
		static := fmt.Sprintf(`{"etcdVersion":%q,"nodes":[{"id":%q,"ip":["node0.main.c.example.com"]}]}`, version, name)
		return m.startPod(c, r, r.command(strings.Fields(`--backup-store=file:///mnt/disks/backups --client-urls=https://__name__:4001
			--cluster-name=etcd --containerized=true --dns-suffix=`+suffix+` --grpc-port=3996 --peer-urls=https://__name__:2380
			--quarantine-client-urls=https://__name__:3994 --static-config=`+strconv.Quote(static)+` --v=6 --volume-provider=external
			--volume-tag=c.example.com--main--`)))
	}

	must(t, os.MkdirAll(filepath.Dir(disk), 0o755))
	p := start(kops134, etcd35)
	p.awaitEnd()
	p.awaitLog("mount the member's disk")

	must(t, os.Mkdir(disk, 0o755))
	p = start(kops134, etcd35)
	p.awaitLog("please-create-new-cluster")
	c.until("waiting for a spec", func(s cluster.Status) bool { return s.Code == cluster.CodeSpecMissing })
	m.shutDown()

	w.write(filepath.Join(disk, "please-create-new-cluster"), "")
	start(kops134, etcd35)
	c.untilReady(etcd35)
	if _, err := os.Stat(filepath.Join(disk, "please-create-new-cluster")); err == nil {
		t.Error("an etcd-manager that came back would create a second cluster")
	}
	writer := c.startWriter()
	writer.awaitWrites()
	m.shutDown()
	start(kops136, etcd36)
	c.untilReady(etcd36)
	m.shutDown()

	// etcd-manager comes back and restores a backup, which gives the data a new token.
	state, err := os.ReadFile(filepath.Join(disk, "state"))
	must(t, err)
	token := string(field(field(state, 2)[0], 5)[0])
	must(t, os.Rename(filepath.Join(disk, "data", token), filepath.Join(disk, "data", strings.ToUpper(token))))
	w.write(filepath.Join(disk, "state"), strings.ReplaceAll(string(state), token, strings.ToUpper(token)))
	p = start(kops136, etcd36)
	p.awaitEnd()
	p.awaitLog("delete file:///rootfs/mnt/disks/backups/etcd/pilot/")
	must(t, os.RemoveAll(filepath.Join(m.root, "mnt/disks/backups/etcd/pilot")))
	start(kops136, etcd36).awaitLog("adopted afresh")
	c.untilReady(etcd36)
	writer.finish()
}

func TestWithoutNftables(t *testing.T) {
	w := newWorld(t)
	if w == nil {
		return
	}
	m := w.newMaster("a")
	m.unprivileged = true
	start := func(c *etcdCluster, more ...string) *pod {
		c.Store = "file://" + filepath.Join(m.root, c.key, "store")
		c.operator("init", "--members", "1", "--version", etcd36)
		flags := slices.DeleteFunc(c.flags(), func(flag string) bool { return strings.HasPrefix(flag, "--volume-") })
		flags = append(flags, "--backup-store=file:///rootfs/"+c.key+"/store", "--data-dir=/rootfs/"+c.key+"/data")
		flags = append(flags, "--address="+m.address.String())
		return m.startPod(c, kops136, kops136.command(append(flags, more...)), "ETCD_PILOT_NAME="+c.name+"-a")
	}
	main, events := w.addMain(), w.addEvents(false)
	start(main)
	main.until("warning", func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && s.Problems.Has(cluster.CodeStandbyPortsOpen)
	})
	p := start(events)
	p.awaitEnd()
	p.awaitLog("on plain HTTP nothing else guards them")
	w.write(filepath.Join(m.root, "env"), "ETCD_PILOT_GUARD_STANDBY_PORTS=false\r\n")
	events.env = []string{"ETCD_LISTEN_CLIENT_HTTP_URLS=http://0.0.0.0:8383"} // manager.listenClientHTTPURLs
	start(events, "--env-file=/rootfs/env")
	events.untilReady(etcd36)
	if page := w.get(m, 8383, "/version"); !strings.Contains(page, etcd36) {
		t.Errorf("the HTTP port answers %q", page)
	}
}
