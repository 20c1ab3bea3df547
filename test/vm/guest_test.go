// Package vm runs the packages and the image on a master with a real systemd, kubelet, containerd and kubeadm.
// The master is a Debian guest of qemu, with its own kernel and no route out: none of those starts on this machine.
package vm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var (
	enabled = flag.Bool("vm", false, "run the tests that need a guest")
	keep    = flag.String("keep", "", "leave the guest running, with its files in this directory, and use it again next time")
	must    = testenv.Must
)

// mainAgent is where the first master's agent of the main cluster serves HTTP.
const mainAgent = "10.77.0.1:3986"

// patience bounds each command and each wait. Emulation is slow, and slower on a busy machine.
const patience = 20 * time.Minute

// guest is a running qemu. Its directory has its disks, its console's log, and ssh_config.
type guest struct{ dir string }

func (g guest) file(name string) string { return filepath.Join(g.dir, name) }

func inRoot(path string) string { return filepath.Join(testenv.Root(), path) }

// onHost runs a program on this machine.
func onHost(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
}

// boot starts a fresh guest with the deb installed. It ends with the test.
func boot(t *testing.T) guest {
	if !*enabled {
		t.Skip("needs qemu and a guest: run make test-vm")
	}
	g := guest{dir: *keep}
	if g.dir == "" {
		g.dir = t.TempDir()
	} else if _, err := g.try(t, "true"); err == nil {
		return g
	}
	must(t, os.MkdirAll(g.dir, 0o700))
	g.makeDisks(t)
	port := freePort(t)
	must(t, os.WriteFile(g.file("ssh_config"), fmt.Appendf(nil, sshConfig, port, g.dir), 0o600))

	// With -icount, the guest's clock counts a nanosecond for each instruction, and runs in real time only while the
	// guest is idle. So however slow or busy this machine is, no time-out of etcd, systemd or kubelet is spent on that.
	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-icount", "shift=0", "-cpu", "Nehalem", "-m", "4096",
		"-nodefaults", "-display", "none", "-serial", "file:"+g.file("console.log"), "-device", "virtio-rng-pci",
		"-kernel", inRoot(".cache/guest/kernel"), "-initrd", inRoot(".cache/guest/initrd"),
		"-append", `root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet net.ifnames=0 mitigations=off apparmor=0 `+
			`selinux=0 audit=0 init_on_alloc=0 init=/bin/sh -- -c "mount /dev/vdb /opt && exec /opt/guest/init"`,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+inRoot(".cache/guest/root.img"),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+g.file("opt.img"),
		"-nic", "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:"+strconv.Itoa(port)+"-10.0.2.15:22")
	if *keep == "" {
		qemu.Stderr, qemu.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	}
	must(t, qemu.Start())
	t.Cleanup(func() {
		if t.Failed() {
			g.explain(t)
		}
		if *keep != "" {
			t.Logf("qemu runs on as process %d: ssh -F %s guest", qemu.Process.Pid, g.file("ssh_config"))
			return
		}
		_, _ = qemu.Process.Kill(), qemu.Wait()
	})
	g.await(t, "true")
	g.run(t, "dpkg --install /opt/etcd-pilot.deb")
	return g
}

const sshConfig = `Host guest
HostName 127.0.0.1
Port %d
User root
IdentityFile %[2]s/key
UserKnownHostsFile %[2]s/known_hosts
StrictHostKeyChecking accept-new
BatchMode yes
LogLevel ERROR
ConnectTimeout 30
ServerAliveInterval 40
ControlMaster auto
ControlPath %[2]s/ssh
ControlPersist 60
`

func freePort(t *testing.T) int {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

// makeDisks makes the disk that the guest has at /opt.
func (g guest) makeDisks(t *testing.T) {
	opt := t.TempDir()
	debs, _ := filepath.Glob(inRoot("dist/etcd-pilot_*_amd64.deb"))
	if len(debs) != 1 {
		t.Fatalf("want one deb in dist/, not %v: run make test-vm", debs)
	}
	_ = os.Remove(g.file("key"))
	onHost(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", g.file("key"))
	files := map[string]string{
		"key.pub": g.file("key.pub"), "guest": inRoot("test/vm/guest"), "etcd-pilot.deb": debs[0],
		"etcd-pilot.tar": inRoot("dist/image.tar"), "kubernetes/kubectl": inRoot(".cache/bin/kubectl"),
		etcd2: inRoot(".cache/etcd/" + etcd2), etcd3: inRoot(".cache/etcd/" + etcd3),
	}
	for _, name := range []string{"kubeadm", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		files["kubernetes/"+name] = inRoot(".cache/conda/kube-apiserver/bin/" + name)
	}
	for to, from := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(opt, to)), 0o755))
		onHost(t, "cp", "--recursive", "--dereference", from, filepath.Join(opt, to))
	}
	onHost(t, "mke2fs", "-q", "-F", "-t", "ext4", "-d", opt, g.file("opt.img"), "2G")
}

// try runs a script in the guest, which stops at the first command that fails, and returns what it printed.
func (g guest) try(t *testing.T, script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "ssh", "-F", g.file("ssh_config"), "guest", `bash --norc -euo pipefail -c "$(cat)"`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(script), &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return "", fmt.Errorf("%s\n%w\n%s%s", script, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (g guest) run(t *testing.T, script string) string {
	t.Helper()
	out, err := g.try(t, script)
	must(t, err)
	return out
}

// await runs a script until it succeeds.
func (g guest) await(t *testing.T, script string) (out string) {
	t.Helper()
	eventually(t, func() (err error) {
		out, err = g.try(t, script)
		return err
	})
	return out
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	testenv.Poll(t, patience, 5*time.Second, check)
}

// awaitReady waits until the agent at an address and port says that all of so many members are healthy and run a version.
func (g guest) awaitReady(t *testing.T, address, version string, members int) {
	t.Helper()
	eventually(t, func() error {
		out, err := g.try(t, "curl -sSf http://"+address+"/status")
		if err != nil {
			return err
		}
		var status cluster.Status
		must(t, json.Unmarshal([]byte(out), &status))
		if status.Stale || status.Phase != cluster.Ready || status.Version.String() != version || len(status.Members) != members {
			return fmt.Errorf("want %d ready members of etcd %s: %s", members, version, out)
		}
		return nil
	})
}

func (g guest) reboot(t *testing.T) {
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := g.run(t, bootID)
	_, _ = g.try(t, "systemctl reboot") // it may take the connection with it
	g.await(t, fmt.Sprintf(`[ "$(%s)" != %s ]`, bootID, before))
}

// explain logs what the guest has to say of a failure.
func (g guest) explain(t *testing.T) {
	logs, err := g.try(t, `journalctl --no-pager --lines 60 --unit 'etcd-pilot*' --unit kubelet | cut -c-300
		tail --lines 30 /var/log/pods/*etcd*/*/*.log 2>/dev/null | cut -c-300 || true`)
	if err != nil {
		console, _ := os.ReadFile(g.file("console.log"))
		logs = string(console)
	}
	t.Log(logs)
}

// step runs one part of a story, which ends at the first part that fails.
func step(t *testing.T, name string, part func(*testing.T)) {
	t.Helper()
	if !t.Run(name, part) {
		t.FailNow()
	}
}
