// Package etcd finds, runs and talks to etcd, and hides how its versions differ.
package etcd

import (
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/version"
	"go.etcd.io/etcd/server/v3/etcdmain"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// Binary is an etcd program, with the version that it says it is.
type Binary struct {
	Version cluster.Version
	path    string // empty for the linked-in one
	// cachesHosts is true for a binary built with Go 1.5 or earlier, as the releases of etcd 2.2 were.
	cachesHosts bool
}

// CachesHostsFor is how long a process of it may go by an old hosts file.
func (b Binary) CachesHostsFor() time.Duration {
	if b.cachesHosts {
		return 5 * time.Minute
	}
	return 0
}

// LinkedVersion is the etcd that is part of this program.
var LinkedVersion = cluster.MustVersion(version.Version)

// linkedName is argv[0] of this program when it is to be etcd.
const linkedName = "etcd-pilot-etcd"

var canRunLinked atomic.Bool

// RunLinkedIfAsked runs the linked-in etcd if this process was started for that, and then does not return.
// Call it at the start of main. A program that does not call it has no linked-in etcd.
func RunLinkedIfAsked() {
	if filepath.Base(os.Args[0]) == linkedName {
		etcdmain.Main(os.Args)
		os.Exit(0)
	}
	canRunLinked.Store(true)
}

// command passes on only a few environment variables. etcd would take ETCD_* for flags, and must not see the
// agent's credentials.
func (b Binary) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.path, args...)
	if b.path == "" {
		// Unlike our own path, this stays the same program when a package upgrade replaces the file.
		cmd = exec.CommandContext(ctx, "/proc/self/exe", args...)
		cmd.Args[0] = linkedName
	}
	cmd.Env = append([]string{}, b.NeededEnv()...)
	for _, name := range []string{"PATH", "TZ", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GODEBUG"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

// NeededEnv has the variables without which it refuses to start.
func (b Binary) NeededEnv() []string {
	if runtime.GOARCH != "amd64" && !b.Version.AtLeast(3, 5) {
		return []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
	}
	return nil
}

// CopyTo puts a copy of the program in dir, and returns its path. The linked-in etcd is this program under another name.
func (b Binary) CopyTo(dir string) (string, error) {
	from, to := b.path, filepath.Join(dir, "etcd")
	if b.path == "" {
		from, to = "/proc/self/exe", filepath.Join(dir, linkedName)
	}
	program, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer program.Close()
	if err := disk.MkdirAll(dir); err != nil {
		return "", err
	}
	return to, cmp.Or(writeFrom(to, program), os.Chmod(to, 0o700))
}

// writeFrom is [disk.Write] with all that r has.
func writeFrom(path string, r io.Reader) error {
	return disk.Write(path, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// ask runs the binary briefly, with --version last.
func (b Binary) ask(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	cmd := b.command(ctx, append(args, "--version")...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

var (
	versionPattern = regexp.MustCompile(`(?m)^etcd Version: (\d+\.\d+\.\d+)$`)
	oldGoPattern   = regexp.MustCompile(`(?m)^Go Version: go1\.[0-5]\b`)
)

// described returns b with the fields filled in from the output of --version.
func (b Binary) described(ctx context.Context) Binary {
	out, err := b.ask(ctx)
	if m := versionPattern.FindStringSubmatch(out); m != nil && err == nil {
		b.Version, _ = cluster.ParseVersion(m[1])
		b.cachesHosts = oldGoPattern.MatchString(out)
	}
	return b
}
