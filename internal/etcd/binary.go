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
	"slices"
	"sync"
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
	err = disk.Write(to, func(w io.Writer) error {
		_, err := io.Copy(w, program)
		return err
	})
	return to, cmp.Or(err, os.Chmod(to, 0o700))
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
	folderPattern  = regexp.MustCompile(`^(etcd-)?v?\d+\.\d+\.\d+(-linux-\w+)?$`)
	versionPattern = regexp.MustCompile(`(?m)^etcd Version: (\d+\.\d+\.\d+)$`)
	oldGoPattern   = regexp.MustCompile(`(?m)^Go Version: go1\.[0-5]\b`)
)

// Catalog finds etcd binaries. It is safe for concurrent use.
type Catalog struct {
	// Dirs hold a folder per version.
	Dirs []string

	mu    sync.Mutex
	asked map[fileIdentity]Binary
}

type fileIdentity struct {
	path           string
	size, modified int64
}

// Scan returns one binary of each version there is, oldest first. It asks each binary its version,
// because kops puts later patches in folders that are named for earlier ones.
func (c *Catalog) Scan(ctx context.Context) []Binary {
	var found []Binary
	for _, dir := range c.Dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !folderPattern.MatchString(entry.Name()) {
				continue
			}
			for _, within := range []string{"etcd", "usr/local/bin/etcd"} {
				if b, ok := c.identify(ctx, filepath.Join(dir, entry.Name(), within)); ok {
					found = append(found, b)
				}
			}
		}
	}
	if canRunLinked.Load() {
		found = append(found, Binary{Version: LinkedVersion})
	}
	slices.SortStableFunc(found, func(a, b Binary) int { return a.Version.Compare(b.Version) })
	return slices.CompactFunc(found, func(a, b Binary) bool { return a.Version == b.Version })
}

func (c *Catalog) identify(ctx context.Context, path string) (Binary, bool) {
	path, _ = filepath.Abs(path)
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return Binary{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	id := fileIdentity{path, info.Size(), info.ModTime().UnixNano()}
	b := c.asked[id]
	if b.Version.IsZero() {
		b = Binary{path: path}.described(ctx)
		if c.asked == nil {
			c.asked = map[fileIdentity]Binary{}
		}
		c.asked[id] = b
	}
	return b, b.Version.Supported()
}

// described returns b with the fields filled in from the output of --version.
func (b Binary) described(ctx context.Context) Binary {
	out, err := b.ask(ctx)
	if m := versionPattern.FindStringSubmatch(out); m != nil && err == nil {
		b.Version, _ = cluster.ParseVersion(m[1])
		b.cachesHosts = oldGoPattern.MatchString(out)
	}
	return b
}

func (b Binary) askVersion(ctx context.Context) cluster.Version { return b.described(ctx).Version }

// Versions returns the version of each binary.
func Versions(binaries []Binary) cluster.Versions {
	versions := make(cluster.Versions, len(binaries))
	for i, b := range binaries {
		versions[i] = b.Version
	}
	return versions
}

// Pick returns the binary of a version, or else a later patch that may run in its place.
func Pick(binaries []Binary, want cluster.Version) (Binary, bool) {
	v, ok := Versions(binaries).StandIn(want)
	if !ok {
		return Binary{}, false
	}
	return binaries[slices.Index(Versions(binaries), v)], true
}
