package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// Agent is one master. Its fields may be changed between runs.
type Agent struct {
	Name    cluster.Name
	Address netip.Addr
	// Dir holds its data directory, hosts file and log.
	Dir      string
	EtcdDirs []string
	Flags    []string
	// Port is its client port. Unnamed leaves --name and --address out of its flags.
	Port    uint16
	Unnamed bool
	// Wrap is a command to run the agent under, such as "ip netns exec NAME".
	Wrap []string
	// Program, if set, runs in place of the cluster's.
	Program string

	cluster *Cluster
	mu      sync.Mutex // guards the two below
	process *os.Process
	gone    chan struct{}
	// signalled is true from a signal that ends or stops it until it is started or continued.
	signalled atomic.Bool
}

// Add makes the next master, and does not start it.
func (c *Cluster) Add() (*Agent, error) {
	name := fmt.Sprintf("etcd-%c", 'a'+len(c.Agents))
	a := &Agent{
		Name: cluster.Name(name), Dir: filepath.Join(c.Dir, name), EtcdDirs: []string{testenv.EtcdDir()}, Port: 2379, cluster: c,
	}
	var err error
	a.Address, err = testenv.Loopback()
	c.Agents = append(c.Agents, a)
	return a, errors.Join(err, os.MkdirAll(a.DataDir(), 0o700), os.WriteFile(a.HostsFile(), []byte("127.0.0.1 localhost\n"), 0o644))
}

// DataDir is its --data-dir.
func (a *Agent) DataDir() string { return filepath.Join(a.Dir, "data") }

// HostsFile is its --hosts-file.
func (a *Agent) HostsFile() string { return filepath.Join(a.Dir, "hosts") }

// LogFile has what it and its etcd have logged, over all runs.
func (a *Agent) LogFile() string { return filepath.Join(a.Dir, "log") }

// URL is its real client port.
func (a *Agent) URL() string {
	if a.cluster.TLS == nil {
		return fmt.Sprintf("http://%s:%d", a.Address, a.Port)
	}
	return fmt.Sprintf("https://%s:%d", a.Address, a.Port)
}

// Args are the agent's flags.
func (a *Agent) Args() []string {
	var args []string
	if !a.Unnamed {
		args = append(args, "--name", string(a.Name), "--address", a.Address.String())
	}
	args = append(args, "--data-dir", a.DataDir(), "--hosts-file", a.HostsFile(), "--etcd-mirror", "off")
	if a.cluster.TLS != nil {
		args = append(args, "--pki-dir", a.cluster.PKI())
	} else {
		args = append(args, "--insecure")
	}
	for _, dir := range a.EtcdDirs {
		args = append(args, "--etcd-dir", dir)
	}
	return slices.Concat(args, a.cluster.Flags, a.Flags)
}

// Start runs the agent, unless it is running already.
func (a *Agent) Start() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running() {
		return nil
	}
	log, err := os.OpenFile(a.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd := a.cluster.command(cmp.Or(a.Program, a.cluster.Program), append([]string{"agent"}, a.Args()...))
	if len(a.Wrap) > 0 {
		cmd.Args = append(slices.Clone(a.Wrap), cmd.Args...)
		cmd.Path, cmd.Err = exec.LookPath(a.Wrap[0])
	}
	cmd.SysProcAttr.Setpgid = true // Ctrl-C must reach only the program that owns the rig.
	output, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		return errors.Join(err, log.Close())
	}
	gone := make(chan struct{})
	a.process, a.gone = cmd.Process, gone
	a.signalled.Store(false)
	go func() {
		defer close(gone)
		defer log.Close()
		lines := bufio.NewScanner(output)
		lines.Buffer(nil, 1<<20)
		for lines.Scan() {
			a.cluster.leaders.saw(a, lines.Text(), a.signalled.Load())
			if hook := a.cluster.OnLine.Load(); hook != nil {
				(*hook)(a, lines.Text())
			}
			fmt.Fprintln(log, lines.Text())
		}
		a.cluster.leaders.disturb(a)
		fmt.Fprintln(log, "rig: the agent ended:", cmd.Wait())
	}()
	return nil
}

func (a *Agent) running() bool {
	select {
	case <-a.gone:
		return false
	default:
		return a.process != nil
	}
}

// Running reports whether the agent's process is alive.
func (a *Agent) Running() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.running()
}

// PID returns the ID of the process that was last started, which is the supervisor.
func (a *Agent) PID() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.process.Pid
}

// Child returns the ID of the process that the supervisor runs the agent in, or zero.
func (a *Agent) Child() int {
	for _, pid := range a.children() {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if bytes.Contains(environment, []byte("SUPERVISED_BY_ETCD_PILOT=")) {
			return pid
		}
	}
	return 0
}

// Processes returns the IDs of all that run on the master: etcd, the agent and their supervisor.
func (a *Agent) Processes() []int { return append(a.children(), a.PID()) }

// SignalChild signals the agent alone, and reports whether one was running.
func (a *Agent) SignalChild(s syscall.Signal) bool {
	pid := a.Child()
	a.signalled.Store(s == syscall.SIGSTOP)
	a.cluster.leaders.disturb(a)
	return pid != 0 && syscall.Kill(pid, s) == nil
}

// Signal signals the process that was started, and returns a channel that is closed once that has exited.
func (a *Agent) Signal(s syscall.Signal) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.process == nil {
		gone := make(chan struct{})
		close(gone)
		return gone
	}
	if s != 0 {
		a.signalled.Store(s != syscall.SIGCONT && s != syscall.SIGHUP)
		a.cluster.leaders.disturb(a)
	}
	_ = a.process.Signal(s)
	return a.gone
}

// Etcds returns the process IDs of the members that the agent runs. It leaves out an etcd that is only being asked
// for its version or its flags, and a child that has not called exec yet.
func (a *Agent) Etcds() []int {
	return slices.DeleteFunc(a.children(), func(pid int) bool {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return !bytes.Contains(args, []byte("\x00--initial-cluster-token="))
	})
}

func (a *Agent) children() (pids []int) {
	if !a.Running() {
		return nil
	}
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == a.PID() && stat.State != "Z" {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Kill crashes the supervisor with SIGKILL. It returns once the agent and etcd have exited too.
func (a *Agent) Kill() {
	children := a.children()
	<-a.Signal(syscall.SIGKILL)
	deadline := time.Now().Add(10 * time.Second)
	for _, pid := range children {
		// A dead process has at most one thread left, which waits to be reaped.
		for threads := 2; threads > 1 && time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
			list, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
			threads = len(list)
		}
	}
}

// SnapshotDisk copies a master's disk as a volume snapshot would. If the master runs, the copy is what a crash at that
// moment would leave.
func (a *Agent) SnapshotDisk(to string) (err error) {
	var pids []int
	if a.Running() { // Otherwise its process ID may belong to another program by now.
		pids = a.Processes()
	}
	signal := func(s syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, s)
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	// A system call that was in progress may still remove a file that cp has listed, so retry.
	for range 10 {
		if err := os.RemoveAll(to); err != nil {
			return err
		}
		// etcd's log files are mostly preallocated space.
		out, failure := exec.Command("cp", "--archive", "--sparse=always", a.DataDir(), to).CombinedOutput()
		if failure == nil {
			return nil
		}
		err = fmt.Errorf("copy the disk of %s: %w: %s", a.Name, failure, out)
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

// Wipe kills the agent, and empties its data directory.
func (a *Agent) Wipe() error {
	a.Kill()
	return errors.Join(os.RemoveAll(a.DataDir()), os.Mkdir(a.DataDir(), 0o700))
}
