package kops

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/test/cloud"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// master is one machine. A roll replaces it with another, which has a new address and nothing on its root disk.
type master struct {
	*world
	zone, namespace, root string
	address               netip.Addr
	instance              *cloud.Instance
	// aws is where it reaches EC2 and its metadata, on its own loopback.
	aws  string
	pods []*pod
	// unprivileged keeps its pods from writing nftables rules.
	unprivileged bool
}

func (w *world) newMaster(zone string) *master {
	m := &master{world: w, zone: zone, namespace: fmt.Sprint("master", len(w.all), zone), root: w.t.TempDir()}
	m.address = netip.AddrFrom4([4]byte{10, 77, byte(1 + slices.Index(zones, zone)), byte(10 + len(w.all))})
	w.all, w.masters[zone] = append(w.all, m), m
	ip := "ip -n " + m.namespace
	w.run("ip netns add "+m.namespace, fmt.Sprintf("ip link add %s type veth peer name eth0 netns %[1]s", m.namespace),
		"ip link set "+m.namespace+" master vpc up", fmt.Sprintf("%s address add %s/16 dev eth0", ip, m.address),
		ip+" link set eth0 up", ip+" link set lo up")
	if w.cloud != nil {
		m.instance = w.cloud.RunInstance(zone, m.address)
		l := m.listen("127.0.0.1:0")
		server := &http.Server{Handler: m.instance}
		go server.Serve(l) //nolint:errcheck // it ends with Close
		w.t.Cleanup(func() { _ = server.Close() })
		m.aws = "http://" + l.Addr().String()
	}
	return m
}

// inside makes sockets in the master's network namespace.
func (m *master) inside(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		own, _ := os.Open("/proc/thread-self/ns/net")
		defer own.Close()
		its, _ := os.Open("/run/netns/" + m.namespace)
		defer its.Close()
		err := unix.Setns(int(its.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = work()
		}
		// A thread that ended would take with it the pods that it has started.
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func (m *master) listen(at string) (l net.Listener) {
	must(m.t, m.inside(func() (err error) {
		l, err = net.Listen("tcp", at)
		return err
	}))
	return l
}

// shutDown stops the pods as kubelet does.
func (m *master) shutDown() {
	for _, p := range m.pods {
		select {
		case <-p.ended: // its process ID may be another's by now
		default:
			_ = syscall.Kill(p.pid, syscall.SIGTERM)
		}
	}
	for _, p := range m.pods {
		p.awaitEnd()
	}
}

// pod is a running container.
type pod struct {
	*master
	dir string
	// pid is that of its command.
	pid   int
	ended chan struct{}
	exit  error
}

func (p *pod) log() string {
	log, _ := os.ReadFile(filepath.Join(p.dir, "etcd.log"))
	return string(log)
}

func (p *pod) awaitLog(text string) {
	p.t.Helper()
	p.eventually(func() error {
		if !strings.Contains(p.log(), text) {
			return fmt.Errorf("%q is not in:\n%s", text, p.log())
		}
		return nil
	})
}

func (p *pod) awaitEnd() {
	select {
	case <-p.ended:
	case <-time.After(limit):
		p.t.Fatalf("the pod in %s does not end", p.dir)
	}
}

// release is a generation of kops.
type release struct {
	// command returns the container's command, for etcd-manager's flags.
	command func(flags []string) []string
	// etcd is the path of the program within the folder of its version.
	etcd string
	env  []string
}

func script(program string) func([]string) []string {
	return func(flags []string) []string {
		return []string{"/bin/sh", "-c", "mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec " +
			program + " " + strings.Join(flags, " ") + " > /tmp/pipe 2>&1"}
	}
}

var (
	kops130 = release{command: script("/etcd-manager"), etcd: "etcd"}
	kops134 = release{command: script("/ko-app/etcd-manager"), etcd: "etcd"}
	kops136 = release{
		command: func(flags []string) []string {
			return append([]string{"/go-runner", "--log-file=/var/log/etcd.log", "--also-stdout", "/ko-app/etcd-manager"}, flags...)
		},
		etcd: "usr/local/bin/etcd", env: []string{"AWS_REGION=" + cloud.Region},
	}
	releases = []release{kops130, kops134, kops136}
)

// startImage runs a cluster's pod as a release of kops writes it.
func (r release) startImage(m *master, c *etcdCluster) { m.startPod(c, r, r.command(c.flags())) }

// startPod gives the container kops' mounts. The test's volumes are not block devices, so it finds its own already mounted.
func (m *master) startPod(c *etcdCluster, r release, command []string, env ...string) *pod {
	p := &pod{master: m, dir: filepath.Join(m.root, "pods", fmt.Sprint(c.key, len(m.pods))), ended: make(chan struct{})}
	m.write(p.dir+"/hosts", "127.0.0.1 localhost\n")
	m.write(p.dir+"/etcd.log", "")
	args := []string{
		"--net=/run/netns/" + m.namespace, "bwrap", "--die-with-parent", "--cap-add", "ALL", "--info-fd", "3",
		"--ro-bind", m.image, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/opt", "--bind", m.root, "/rootfs",
		"--bind", p.dir + "/hosts", "/etc/hosts", "--bind", p.dir + "/etcd.log", "/var/log/etcd.log",
		"--bind", c.PKI(), "/etc/kubernetes/pki/etcd-manager",
	}
	if m.unprivileged {
		args = append(args, "--cap-drop", "CAP_NET_ADMIN")
	}
	for folder, version := range map[string]string{alias35: etcd35, etcd35: etcd35, alias36: etcd36, etcd36: etcd36} {
		args = append(args, "--ro-bind", testenv.Etcd(m.t, version), "/opt/etcd-v"+folder+"/"+r.etcd)
	}
	if m.cloud != nil {
		args = append(args, "--bind", c.volumes[m.zone].dir, "/rootfs/mnt/master-"+c.volumes[m.zone].id)
		env = slices.Concat(env, cloud.Env(m.aws), []string{"AWS_ENDPOINT_URL_S3=" + m.s3.URL})
	} else {
		env = append(env, "AWS_EC2_METADATA_DISABLED=true")
	}
	cmd := exec.Command("nsenter", slices.Concat(args, []string{"--"}, command)...)
	cmd.Env = slices.Concat([]string{"PATH=/usr/bin", "ETCD_MANAGER_DAILY_BACKUPS_RETENTION=90d"}, r.env, c.env, env)
	p.start(cmd)
	return p
}

func (p *pod) start(cmd *exec.Cmd) {
	info, infoWriter, err := os.Pipe()
	must(p.t, err)
	defer info.Close()
	errorLog, err := os.OpenFile(p.dir+"/etcd.log", os.O_WRONLY|os.O_APPEND, 0)
	must(p.t, err)
	defer errorLog.Close()
	cmd.Stderr, cmd.ExtraFiles = errorLog, []*os.File{infoWriter}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(p.t, cmd.Start())
	_ = infoWriter.Close()
	go func() {
		p.exit = cmd.Wait()
		close(p.ended)
	}()
	p.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.ended
	})
	p.pods = append(p.pods, p)
	var started struct {
		PID int `json:"child-pid"`
	}
	if err := json.NewDecoder(info).Decode(&started); err != nil {
		p.t.Fatalf("the container did not start: %v\n%s", err, p.log())
	}
	p.pid = started.PID
}

// starter starts one cluster's pod on a master.
type starter func(*master, *etcdCluster)

func (w *world) launch(zone string, start starter) *master {
	m := w.newMaster(zone)
	w.publishNames()
	for _, c := range w.clusters {
		start(m, c)
	}
	return m
}

// replace is one step of a rolling update. The other two masters must take writes meanwhile, and the new one afterwards.
func (w *world) replace(zone string, start starter, writers ...*writer) {
	w.t.Helper()
	old := w.masters[zone]
	old.shutDown()
	old.instance.Terminate()
	w.run("ip link delete " + old.namespace)
	for _, writer := range writers {
		writer.leave(old)
		writer.awaitWrites()
	}
	m := w.launch(zone, start)
	for _, writer := range writers {
		writer.join(m)
	}
}
