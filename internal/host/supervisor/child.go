package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// This file runs the agent as a child process, and starts it again when it ends.

// childMark is set in the agent's environment. It gets the files below after its standard streams.
const childMark = "SUPERVISED_BY_ETCD_PILOT"

const (
	connectionFD = 3 + iota
	lockFD
	programFD
)

const (
	// beat is how often systemd's watchdog is fed. An agent that is silent for mostSilentBeats is killed.
	beat            = 5 * time.Second
	mostSilentBeats = 9
	// After mostFailures in a row, each within steadyAfter of its start, the agent is started only every failingPause.
	mostFailures = 5
	steadyAfter  = time.Minute
	failingPause = 10 * time.Second
)

// Inherited returns the connection to the supervisor that has started this process, or nil if none has.
func Inherited() (*Client, error) {
	if os.Getenv(childMark) == "" {
		return nil, nil
	}
	syscall.CloseOnExec(lockFD)
	_ = syscall.Close(programFD)
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(os.Args[0])), 0) // or ps shows the number of a file
	file := os.NewFile(connectionFD, "the supervisor")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("%s is set, and is only for the agent's own use: %w", childMark, err)
	}
	return NewClient(conn), nil
}

// Options are for [Run].
type Options struct {
	// Lock is the locked data directory. The agent holds it too, so that it is free only once both have gone.
	Lock *os.File
	// Probed is where kubelet asks for /healthz.
	Probed  netip.AddrPort
	Log     *slog.Logger
	EtcdLog func(line string)
}

// parent is a supervisor whose agent is a child process.
type parent struct {
	*Supervisor
	Options
	reload chan os.Signal
	// ready is true once the present agent has said so, and silent counts the beats since it last said anything.
	ready  atomic.Bool
	silent atomic.Int32
}

// Run supervises this same program with the same arguments, until ctx ends or the agent gives up with no etcd running.
// It returns the exit status. SIGHUP replaces the agent with the program that is installed by then.
func Run(ctx context.Context, o Options) (status int, err error) {
	runtime.GOMAXPROCS(1)  // more would only wake each other up for every packet
	runtime.LockOSThread() // the kernel sends Pdeathsig when the thread that forked ends
	p := &parent{Options: o, reload: make(chan os.Signal, 1)}
	signal.Notify(p.reload, syscall.SIGHUP)
	p.Supervisor = New(ctx, o.EtcdLog, p.notified)
	defer p.Close()
	if p.program, err = os.Open("/proc/self/exe"); err != nil {
		return 0, err
	}
	defer p.feedWatchdog()()
	return p.supervise(installedAs())
}

// installedAs returns the path that this program was started by. A link in it may lead to another release later.
func installedAs() string {
	running, _ := os.Executable()
	path, _ := exec.LookPath(os.Args[0])
	path, _ = filepath.Abs(path)
	if resolved, _ := filepath.EvalSymlinks(path); resolved == running {
		return path
	}
	return running
}

func (p *parent) supervise(installed string) (status int, err error) {
	// lastGood is the last program whose agent became ready. It is kept open, since a package upgrade may delete its file.
	lastGood := p.program
	for failures := 0; ; {
		began := time.Now()
		state, reloading, err := p.runAgent()
		status, ready := state.ExitCode(), p.ready.Swap(false)
		if ready && lastGood != p.program {
			_ = lastGood.Close()
			lastGood = p.program
		}
		// Exit status 2 is a panic, unless the agent has yet to get past its arguments.
		gaveUp := err != nil || status == 1 || status == 2 && !ready
		how := state.String()
		if err != nil {
			how = err.Error()
		}
		switch {
		case p.ending():
			return max(status, 0), nil
		case lastGood != p.program && !ready && !reloading:
			p.Log.Error(fmt.Sprintf("%s does not start (%s), so the program from before the reload runs on", installed, how))
			p.replaceProgram(lastGood, lastGood)
			continue
		case gaveUp && len(p.running()) == 0 && !reloading:
			return status, err
		case reloading:
			p.reopen(installed, lastGood)
			continue
		}
		failures++
		if status <= 0 && ready || time.Since(began) > steadyAfter {
			failures = 0
		}
		p.Log.Warn(fmt.Sprintf("the agent has ended (%s), and is started again; etcd runs on", how))
		if failures >= mostFailures && p.standIn() {
			p.reopen(installed, lastGood)
		}
		if p.ending() {
			return 0, nil
		}
	}
}

// ending is true once the supervisor has been told to stop.
func (p *parent) ending() bool { return p.ctx.Err() != nil }

func (p *parent) reopen(installed string, lastGood *os.File) {
	program, err := os.Open(installed)
	if err != nil {
		p.Log.Error("cannot reload, so the same program runs on: " + err.Error())
		return
	}
	p.Log.Info("starting the agent again from " + installed + "; etcd runs on")
	p.replaceProgram(program, lastGood)
}

func (p *parent) replaceProgram(program, lastGood *os.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.program != lastGood {
		_ = p.program.Close()
	}
	p.program = program
}

// runAgent returns once one run of the agent has ended, and all that it had asked for has been done.
func (p *parent) runAgent() (state *os.ProcessState, reloading bool, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, false, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "the agent"), os.NewFile(uintptr(pair[1]), "the supervisor")
	defer ours.Close()
	cmd := &exec.Cmd{
		Path: fmt.Sprint("/proc/self/fd/", programFD), Args: os.Args, Env: append(os.Environ(), childMark+"=1"),
		Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs, p.Lock, p.program},
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true},
	}
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return nil, false, err
	}
	p.silent.Store(0)
	ended, beats := make(chan struct{}), time.NewTicker(beat)
	defer beats.Stop()
	go func() {
		defer close(ended)
		p.Serve(ours)
		_ = cmd.Wait()
	}()
	for stop := p.ctx.Done(); ; {
		select {
		case <-ended:
			return cmd.ProcessState, reloading, nil
		case <-stop:
			stop = nil
			_, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Process.Signal(syscall.SIGCONT)
		case <-p.reload:
			if !reloading && stop != nil { // a second signal would end the agent at once
				reloading = true
				_ = cmd.Process.Signal(syscall.SIGTERM)
			}
		case <-beats.C:
			if p.ready.Load() && p.silent.Add(1) == mostSilentBeats {
				p.Log.Error("the agent is stuck, and is killed")
				_ = cmd.Process.Kill()
			}
		}
	}
}

// notified takes a state from the agent as a sign of life, and passes it on to systemd, unless it is only for the watchdog.
func (p *parent) notified(state string) {
	p.silent.Store(0)
	if state == daemon.SdNotifyReady {
		p.ready.Store(true)
	}
	if state != daemon.SdNotifyWatchdog {
		_, _ = daemon.SdNotify(false, state)
	}
}

// feedWatchdog feeds systemd's watchdog whatever state the agent is in, since systemd would end etcd along with a stuck
// agent.
func (p *parent) feedWatchdog() (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for ; ctx.Err() == nil; pause.For(ctx, beat) {
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		}
	}()
	return stop
}

// standIn waits before the next start of an agent that keeps failing, and reports whether SIGHUP has cut that short.
// It answers kubelet's liveness probe meanwhile, since a restart of the pod would end etcd.
func (p *parent) standIn() (reloading bool) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "the agent keeps failing, and etcd runs on without it")
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
	defer server.Close()
	if listener, err := net.Listen("tcp", p.Probed.String()); err == nil {
		defer listener.Close()
		go server.Serve(listener) //nolint:errcheck // it ends with Close
	}
	select {
	case <-p.reload:
		return true
	case <-p.ctx.Done():
	case <-time.After(failingPause):
	}
	return false
}
