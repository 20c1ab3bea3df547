package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Process is a running etcd. It dies with the process that started it.
type Process struct {
	Version cluster.Version
	// Dropped names the operator's flags that this version does not have.
	Dropped []string
	// CachesHosts is true if it reads the hosts file only once in [HostsCachedFor], from Started on.
	CachesHosts bool
	Started     time.Time

	// clientPorts are those that it serves clients on.
	clientPorts []int

	os   *os.Process
	done chan struct{}
	exit cluster.Exit
}

// Start runs a member.
func Start(ctx context.Context, b Binary, c Config) (*Process, error) {
	args, dropped, err := c.args(ctx, b)
	if err != nil {
		return nil, err
	}
	p, err := start(b, args, c.DataDir, c.Output)
	if err == nil {
		p.Dropped, p.clientPorts = dropped, clientPorts(args)
	}
	return p, err
}

func clientPorts(args []string) (ports []int) {
	for _, arg := range args {
		flag, urls, _ := strings.Cut(arg, "=")
		if flag != "--listen-client-urls" && flag != "--listen-client-http-urls" {
			continue
		}
		for url := range strings.SplitSeq(urls, ",") {
			port, _ := strconv.Atoi(url[strings.LastIndexByte(url, ':')+1:])
			ports = append(ports, port)
		}
	}
	return ports
}

func start(b Binary, args []string, dir string, output func(string)) (*Process, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	cmd := b.command(context.Background(), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, w, w
	// In a group of its own, Ctrl-C reaches only the agent, which stops etcd in good order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p, started := &Process{Version: b.Version, CachesHosts: b.cachesHosts, Started: time.Now(), done: make(chan struct{})}, make(chan error)
	go func() {
		defer r.Close()
		// The kernel sends Pdeathsig when the thread that forked ends, so this one must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		p.os = cmd.Process
		if started <- err; err != nil {
			return
		}
		words := make(chan string, 1)
		go func() { words <- exitMessage(r, output) }()
		_ = cmd.Wait()
		// A script in etcd's place may have left the real one behind.
		orphans := syscall.Kill(-p.os.Pid, syscall.SIGKILL) == nil
		_ = r.SetReadDeadline(time.Now().Add(time.Second))
		p.exit = explainExit(cmd, <-words)
		p.exit.Graceful = p.exit.Graceful && !orphans
		close(p.done)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start etcd %s: %w", b.Version, err)
	}
	return p, nil
}

// PID is the process's ID.
func (p *Process) PID() int { return p.os.Pid }

// Done is closed when the process has gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit waits for the process to go, and says how it went.
func (p *Process) Exit() cluster.Exit {
	<-p.done
	return p.exit
}

// orderlyExitWithin bounds the wait for a version that should not be killed. It takes milliseconds
// once its clients are cut off, and 7 s where the kernel does not allow that.
const orderlyExitWithin = 20 * time.Second

// Stop asks etcd to exit, and ends it after grace, since it may linger for an open watch. Most versions
// are then killed. Those that must exit in order have their clients cut off: 3.1 and 3.2 hand over raft's
// leadership only after the last client has gone, and some 3.5 are not crash-safe.
func (p *Process) Stop(grace time.Duration) cluster.Exit {
	_ = p.os.Signal(syscall.SIGTERM)
	handsOverLast := p.Version.AtLeast(3, 1) && !p.Version.AtLeast(3, 3)
	if !p.endsWithin(grace) && (handsOverLast || !p.Version.CrashSafe()) {
		p.CutOffClients()
		p.endsWithin(orderlyExitWithin)
	}
	_ = p.os.Kill()
	return p.Exit()
}

// CutOffClients ends every client's connection and lets no other in, for an etcd that is about to stop.
// It reports false where the kernel does not allow that.
func (p *Process) CutOffClients() bool {
	if p.gone() { // its number may be another's by now
		return true
	}
	found := socketsOf(p.os.Pid).on(p.clientPorts)
	found.cutOff()
	socketsOf(p.os.Pid).on(p.clientPorts).cutOff() // those that came in meanwhile
	return len(found) > 0
}

func (p *Process) endsWithin(d time.Duration) bool {
	select {
	case <-p.done:
	case <-time.After(d):
	}
	return p.gone()
}

func (p *Process) gone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Halt kills etcd, and returns as soon as it can write nothing more. That is long before a large
// one has given back its memory and gone. A version that is not crash-safe is stopped in order.
func (p *Process) Halt() {
	if p.gone() { // its number may be another's by now
		return
	}
	if !p.Version.CrashSafe() {
		p.Stop(0)
		return
	}
	defer socketsOf(p.os.Pid).hangUp()
	_ = syscall.Kill(-p.os.Pid, syscall.SIGKILL)
	for !p.exiting() {
		select {
		case <-p.done:
			return
		case <-time.After(200 * time.Microsecond):
		}
	}
}

// exiting reports whether every thread has entered the kernel's exit path, from which none returns.
func (p *Process) exiting() bool {
	const flagsField, exitingFlag = 6, 0x4 // counted from after the command's name; PF_EXITING
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.os.Pid))
	for _, path := range threads {
		stat, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
			continue
		}
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) <= flagsField {
			return false
		}
		if flags, _ := strconv.ParseUint(fields[flagsField], 10, 64); flags&exitingFlag == 0 {
			return false
		}
	}
	return len(threads) > 0
}
