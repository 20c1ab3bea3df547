package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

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

	// clientPorts are the ports that it serves clients on.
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
	// etcd gets its own process group, so that Ctrl-C reaches only the agent, which then stops etcd gracefully.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p := &Process{Version: b.Version, CachesHosts: b.cachesHosts, Started: time.Now(), done: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer r.Close()
		// The kernel sends Pdeathsig when the thread that forked ends, so this one must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		p.os = cmd.Process
		started <- err
		if err != nil {
			return
		}
		message := make(chan string, 1)
		go func() { message <- exitMessage(r, output) }()
		_ = cmd.Wait()
		// If the binary is a wrapper script, the real etcd may still be running.
		orphans := syscall.Kill(-p.os.Pid, syscall.SIGKILL) == nil
		_ = r.SetReadDeadline(time.Now().Add(time.Second))
		p.exit = explainExit(cmd, <-message)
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

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit waits for the process to exit, and says how it did.
func (p *Process) Exit() cluster.Exit {
	<-p.done
	return p.exit
}

// gracefulExitTimeout bounds the wait for a version that should not be killed. The exit takes milliseconds
// once its clients are cut off, and 7 s where the kernel does not allow that.
const gracefulExitTimeout = 20 * time.Second

// Stop sends SIGTERM, and waits for grace. etcd may take longer than that if a watch is open. Most versions are then
// killed. Those that must exit gracefully have their clients cut off first: 3.1 and 3.2 hand over raft's leadership
// only after the last client has gone, and some patches of 3.5 are not crash-safe.
func (p *Process) Stop(grace time.Duration) cluster.Exit {
	_ = p.os.Signal(syscall.SIGTERM)
	handsOverLast := p.Version.AtLeast(3, 1) && !p.Version.AtLeast(3, 3)
	if !p.endsWithin(grace) && (handsOverLast || !p.Version.CrashSafe()) {
		p.CutOffClients()
		p.endsWithin(gracefulExitTimeout)
	}
	_ = p.os.Kill()
	return p.Exit()
}

// CutOffClients ends every client's connection and lets no other in, for an etcd that is about to stop.
// It reports false where the kernel does not allow that.
func (p *Process) CutOffClients() bool {
	if p.gone() { // its PID may have been reused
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

// Halt kills etcd, and returns as soon as it can write nothing more. For a large etcd, that is long before
// the kernel has freed its memory. A version that is not crash-safe is stopped gracefully instead.
func (p *Process) Halt() {
	if p.gone() { // its PID may have been reused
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
	const exitingFlag = 0x4 // PF_EXITING
	threads, _ := procfs.AllThreads(p.os.Pid)
	for _, thread := range threads {
		stat, err := thread.Stat()
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
			continue
		}
		if err != nil || stat.Flags&exitingFlag == 0 {
			return false
		}
	}
	return len(threads) > 0
}
