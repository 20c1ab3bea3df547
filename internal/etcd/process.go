package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Command is all that it takes to run an etcd. It is plain data, so that one process can make it and another run it.
type Command struct {
	Version cluster.Version
	// Path is empty for the linked-in etcd.
	Path, Dir string
	Args      []string
}

// Command returns the command for a member, and the operator's flags that this version does not have.
func (c Config) Command(ctx context.Context, b Binary) (command Command, dropped []string, err error) {
	args, dropped, err := c.args(ctx, b)
	return Command{Version: b.Version, Path: b.path, Dir: c.DataDir, Args: args}, dropped, err
}

// Process is a running etcd. It dies with the process that started it.
type Process struct {
	Version cluster.Version

	os   *os.Process
	done chan struct{}
	exit cluster.Exit

	dataDir       string
	announcements announcements
}

// Start runs a member.
func Start(ctx context.Context, b Binary, c Config) (*Process, error) {
	command, _, err := c.Command(ctx, b)
	if err != nil {
		return nil, err
	}
	return command.Start(nil, c.Output)
}

// Start runs the command, and gives output each line that etcd logs. The linked-in etcd is run from program, or from this
// process's own executable if program is nil.
func (c Command) Start(program *os.File, output func(string)) (*Process, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	cmd := Binary{Version: c.Version, path: c.Path}.command(context.Background(), c.Args...)
	if c.Path == "" && program != nil {
		cmd.Path, cmd.ExtraFiles = "/proc/self/fd/3", []*os.File{program}
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, w, w
	// etcd gets its own process group, so that Ctrl-C does not reach it before it has handed over.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p := &Process{Version: c.Version, done: make(chan struct{}), dataDir: c.Dir}
	logged := func(line string) {
		p.announcements.saw(line, time.Now())
		if output != nil {
			output(line)
		}
	}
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
		go func() { message <- exitMessage(r, logged) }()
		_ = cmd.Wait()
		// If the binary is a wrapper script, the real etcd may still be running.
		orphans := syscall.Kill(-p.os.Pid, syscall.SIGKILL) == nil
		_ = r.SetReadDeadline(time.Now().Add(time.Second))
		p.exit = explainExit(cmd, <-message)
		p.exit.Graceful = p.exit.Graceful && !orphans
		close(p.done)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start etcd %s: %w", c.Version, err)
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
// once its clients have gone, and 7 s if one keeps a watch open.
const gracefulExitTimeout = 20 * time.Second

// Stop is Terminate and then End.
func (p *Process) Stop(grace time.Duration) cluster.Exit {
	p.Terminate()
	return p.End(grace)
}

// Terminate has etcd begin to shut down, even if a signal has stopped it.
func (p *Process) Terminate() {
	_ = p.os.Signal(syscall.SIGTERM)
	_ = p.os.Signal(syscall.SIGCONT)
}

// End waits for grace, and then kills most versions. It waits longer for those that must exit gracefully: 3.1 and 3.2
// hand over raft's leadership only after the last client has gone, and some patches of 3.5 are not crash-safe.
func (p *Process) End(grace time.Duration) cluster.Exit {
	if handsOverLast := p.Version.AtLeast(3, 1) && !p.Version.AtLeast(3, 3); handsOverLast || !p.Version.CrashSafe() {
		grace = max(grace, gracefulExitTimeout)
	}
	select {
	case <-p.done:
	case <-time.After(grace):
	}
	_ = p.os.Kill()
	return p.Exit()
}

// Exited reports whether the process has exited, without waiting.
func (p *Process) Exited() bool {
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
	if p.Exited() { // its PID may have been reused
		return
	}
	if !p.Version.CrashSafe() {
		p.Stop(0)
		return
	}
	_ = syscall.Kill(-p.os.Pid, syscall.SIGKILL)
	for !p.exiting() {
		select {
		case <-p.done:
			return
		case <-time.After(200 * time.Microsecond):
		}
	}
	_ = syscall.Setpriority(syscall.PRIO_PGRP, p.os.Pid, haltedNice)
}

// haltedNice has the kernel free a killed etcd's memory with the processor time that the next generation leaves.
// It is not the lowest priority, since etcd can start again in that directory only afterwards.
const haltedNice = 10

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

// Suspended reports whether a signal has stopped the process with an ID.
func Suspended(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, _ := process.Stat()
	return stat.State == "T"
}
