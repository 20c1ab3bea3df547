package adopt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// A member's data does not say where it listens or which certificates it uses, but its process does, however it was
// started. So an agent that finds the member running saves its flags, for use once it has been stopped.

// seen is pilot-seen.json.
type seen struct {
	Format  int               `json:"format"`
	DataDir string            `json:"dataDir"`
	Flags   map[string]string `json:"flags"`
}

func seenFile(agentDir string) string { return filepath.Join(agentDir, "pilot-seen.json") }

// readProcess takes the member's flags from its running etcd, or else from pilot-seen.json. With neither, it leaves m
// unchanged.
func (m *Member) readProcess(agentDir string) error {
	p, running := findProcess(m.DataDir)
	if !running {
		return m.readSeen(agentDir)
	}
	flags, err := p.onMaster(m.Manager)
	if err == nil {
		err = m.useFlags(flags)
	}
	m.Hidden = err
	switch {
	case agentDir == "":
		return nil
	case m.Hidden != nil:
		m.Hidden = fmt.Errorf("it %w", m.Hidden)
		return os.RemoveAll(seenFile(agentDir))
	}
	raw, _ := json.MarshalIndent(seen{cluster.Format, m.DataDir, flags}, "", " ")
	return disk.WriteFile(seenFile(agentDir), raw)
}

// NotedFlags returns the flags that an agent has saved of the etcd that ran in dataDir, or nil if it has saved none.
func NotedFlags(agentDir, dataDir string) (map[string]string, error) {
	m := Member{DataDir: dataDir}
	err := m.readSeen(agentDir)
	return m.flags, err
}

func (m *Member) readSeen(agentDir string) error {
	raw, err := disk.ReadSmall(seenFile(agentDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	note, err := control.Decode[seen](raw)
	if err == nil && note.DataDir == m.DataDir {
		err = m.useFlags(note.Flags)
	}
	if err != nil {
		return fmt.Errorf("%s: %w; remove it, and start the agent once more while etcd runs", seenFile(agentDir), err)
	}
	return nil
}

// process is a running etcd. dir is its directory in /proc.
type process struct {
	dir   string
	flags map[string]string
}

var (
	etcdProgram = regexp.MustCompile(`^etcd[-_.v0-9]*$`)
	// secretName matches variables such as ETCD_ROOT_PASSWORD, which images add beside etcd's own.
	secretName = regexp.MustCompile(`password|secret`)
)

// findProcess finds the etcd that runs on dataDir. It reads the environment only of programs that are named like
// etcd.
func findProcess(dataDir string) (process, bool) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		cmdline, _ := os.ReadFile(filepath.Join(dir, "cmdline"))
		args := strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00")
		if !etcdProgram.MatchString(filepath.Base(args[0])) {
			continue
		}
		environment, err := os.ReadFile(filepath.Join(dir, "environ"))
		p := process{dir, parseFlags(args[1:], strings.Split(string(environment), "\x00"))}
		theirs := cmp.Or(p.flags["data-dir"], cmp.Or(p.flags["name"], "default")+".etcd")
		if err == nil && disk.Same(p.resolve(theirs), dataDir) {
			return p, true
		}
	}
	return process{}, false
}

// parseFlags reads ETCD_* variables, and then "--name=value", "--name value" and "--name", with one dash or two.
func parseFlags(args, environment []string) map[string]string {
	flags := map[string]string{}
	for _, pair := range environment {
		variable, value, _ := strings.Cut(pair, "=")
		if name, ok := kube.EtcdFlagName(variable); ok {
			flags[name] = value
		}
	}
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		switch {
		case joined:
		case i+1 < len(args) && !flagWord.MatchString(args[i+1]):
			i++
			value = args[i]
		default:
			value = "true"
		}
		flags[name] = value
	}
	maps.DeleteFunc(flags, func(name, value string) bool { return value == "" || secretName.MatchString(name) })
	return flags
}

// flagWord tells a flag from a value, which may be a negative number.
var flagWord = regexp.MustCompile(`^--?[a-z]`)

// resolve translates a path as the process sees it, possibly in a container, to one that the agent can open.
func (p process) resolve(path string) string {
	if filepath.IsAbs(path) {
		return p.dir + "/root" + path
	}
	return p.dir + "/cwd/" + path // filepath.Join would cancel a leading ".." against "cwd" instead of following the link.
}

// onMaster returns the flags with paths that the agent can use. It leaves out etcd-manager's certificates, because
// nothing renews them once etcd-manager is gone.
func (p process) onMaster(manager bool) (map[string]string, error) {
	if !disk.Same(p.dir+"/ns/net", "/proc/self/ns/net") {
		return nil, errors.New("runs in a network namespace of its own")
	}
	flags := maps.Clone(p.flags)
	cwd, _ := os.Readlink(p.dir + "/cwd")
	for name, path := range p.flags {
		switch {
		case name != "wal-dir" && !strings.HasSuffix(name, "-file"):
			continue
		case manager && name != "wal-dir":
			delete(flags, name)
			continue
		case !filepath.IsAbs(path):
			flags[name] = filepath.Join(cwd, path)
		}
		if !disk.Same(p.resolve(path), flags[name]) {
			return nil, fmt.Errorf("has its %s at another path than the agent sees", name)
		}
	}
	return flags, nil
}
