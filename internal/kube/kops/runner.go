package kops

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// kops starts etcd-manager through a program that copies its output to a log file: a shell script up to kops 1.35.0,
// and go-runner since. The image has neither, and the program does that job under their names.

// Logged is a command whose output goes to a log file.
type Logged struct {
	args       []string
	logFile    string
	alsoStdout bool
}

// ParseGoRunner reads go-runner's command line.
func ParseGoRunner(args []string) (l Logged, err error) {
	f := flag.NewFlagSet("go-runner", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.StringVar(&l.logFile, "log-file", "", "")
	f.BoolVar(&l.alsoStdout, "also-stdout", false, "")
	if err := f.Parse(args); err != nil || f.NArg() == 0 {
		return l, errors.New("this go-runner takes only [--log-file=FILE] [--also-stdout] PROGRAM [ARGUMENTS]")
	}
	l.args, l.alsoStdout = f.Args(), l.alsoStdout || l.logFile == ""
	return l, nil
}

var teeScript = regexp.MustCompile(`^mkfifo /tmp/pipe; \(tee -a (\S+) < /tmp/pipe & \) ; exec (\S.*) > /tmp/pipe 2>&1$`)

// ParseShell reads the one script that kops gives to sh. kops makes it by joining the arguments with spaces.
func ParseShell(args []string) (Logged, error) {
	if len(args) == 2 && args[0] == "-c" {
		if parts := teeScript.FindStringSubmatch(strings.Join(strings.Fields(args[1]), " ")); parts != nil {
			return Logged{args: strings.Fields(parts[2]), logFile: parts[1], alsoStdout: true}, nil
		}
	}
	return Logged{}, errors.New("this image has no shell, and its sh runs only the script with which kops starts etcd-manager: " +
		`run a program directly, as in "kubectl exec POD -- etcd-pilot status --store URL"`)
}

// tee never fails, so that a full disk under the log does not stop etcd.
type tee []io.Writer

func (t tee) Write(p []byte) (int, error) {
	for _, w := range t {
		_, _ = w.Write(p)
	}
	return len(p), nil
}

// Run runs the command, passes signals on to it, and returns its exit status.
func (l Logged) Run(stdout io.Writer) (status int, err error) {
	output := &tee{}
	if l.alsoStdout {
		*output = append(*output, stdout)
	}
	if l.logFile != "" {
		if log, err := os.OpenFile(l.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
			fmt.Fprintln(stdout, "etcd-pilot: running without the log file:", err)
		} else {
			defer log.Close()
			*output = append(*output, log)
		}
	}
	runtime.LockOSThread() // the child is killed when the thread that started it ends
	defer runtime.UnlockOSThread()
	cmd := exec.Command(l.args[0], l.args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	defer close(signals)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			if s != syscall.SIGPIPE { // SIGPIPE only means that nobody reads our stdout any more.
				_ = cmd.Process.Signal(s)
			}
		}
	}()
	_ = cmd.Wait() // The exit status is read below.
	if ended := cmd.ProcessState.Sys().(syscall.WaitStatus); ended.Signaled() {
		return 128 + int(ended.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
