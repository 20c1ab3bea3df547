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

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/footprint"
)

// Process is a running etcd. It dies with the process that started it.
type Process struct {
	Version cluster.Version
	// Dropped names the operator's flags that this version does not have.
	Dropped []string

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
		p.Dropped = dropped
	}
	return p, err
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
	p, started := &Process{Version: b.Version, done: make(chan struct{})}, make(chan error)
	go func() {
		defer r.Close()
		// The kernel sends Pdeathsig when the thread that forked ends, so this one must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		footprint.ExactTimers()
		err := cmd.Start()
		p.os = cmd.Process
		if started <- err; err != nil {
			return
		}
		words := make(chan string, 1)
		go func() { words <- lastWords(r, output) }()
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

// Stop asks etcd to exit, and kills it after grace: it is crash-safe, and may linger for an open watch.
func (p *Process) Stop(grace time.Duration) cluster.Exit {
	_ = p.os.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(grace):
		_ = p.os.Kill()
	}
	return p.Exit()
}

// Halt kills etcd, and returns as soon as it can write nothing more. That is long before a large
// one has given back its memory and gone.
func (p *Process) Halt() {
	select {
	case <-p.done: // its number may be another's by now
		return
	default:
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
