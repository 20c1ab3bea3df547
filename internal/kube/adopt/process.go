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
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// A member's data does not say where it listens, or with which certificates. Whatever starts it,
// its process does; so an agent that finds it running notes its flags for when it has been stopped.

// seen is pilot-seen.json.
type seen struct {
	Format  int               `json:"format"`
	DataDir string            `json:"dataDir"`
	Flags   map[string]string `json:"flags"`
}

func seenFile(home string) string { return filepath.Join(home, "pilot-seen.json") }

// readProcess takes the member's flags from its running etcd, or from the note of that. With neither it leaves m as it is.
func (m *Member) readProcess(home string) error {
	p, running := findProcess(m.DataDir)
	if !running {
		return m.readSeen(home)
	}
	flags, err := p.onMaster(m.Manager)
	if m.Hidden = err; err == nil {
		m.Hidden = m.useFlags(flags)
	}
	switch {
	case home == "":
		return nil
	case m.Hidden != nil:
		m.Hidden = fmt.Errorf("it %w", m.Hidden)
		return os.RemoveAll(seenFile(home))
	}
	raw, _ := json.MarshalIndent(seen{cluster.Format, m.DataDir, flags}, "", " ")
	return disk.WriteFile(seenFile(home), raw)
}

func (m *Member) readSeen(home string) error {
	raw, err := disk.ReadSmall(seenFile(home))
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
		return fmt.Errorf("%s: %w; remove it, and start the agent once more while etcd runs", seenFile(home), err)
	}
	return nil
}

// process is a running etcd, by its directory in /proc.
type process struct {
	dir   string
	flags map[string]string
}

var (
	etcdProgram = regexp.MustCompile(`^etcd[-_.v0-9]*$`)
	// secretName matches variables such as ETCD_ROOT_PASSWORD, which images add beside etcd's own.
	secretName = regexp.MustCompile(`password|secret`)
)

// findProcess looks at programs that are called etcd, and at no others.
func findProcess(dataDir string) (process, bool) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		command, _ := os.ReadFile(filepath.Join(dir, "cmdline"))
		args := strings.Split(strings.TrimSuffix(string(command), "\x00"), "\x00")
		if !etcdProgram.MatchString(filepath.Base(args[0])) {
			continue
		}
		environment, err := os.ReadFile(filepath.Join(dir, "environ"))
		p := process{dir, parseFlags(args[1:], strings.Split(string(environment), "\x00"))}
		if err == nil && disk.Same(p.sees(cmp.Or(p.flags["data-dir"], cmp.Or(p.flags["name"], "default")+".etcd")), dataDir) {
			return p, true
		}
	}
	return process{}, false
}

// parseFlags reads ETCD_* variables, and then "--name=value", "--name value" and "--name", with one dash or two.
func parseFlags(args, environment []string) map[string]string {
	flags := map[string]string{}
	for _, pair := range environment {
		name, value, _ := strings.Cut(pair, "=")
		if name, is := strings.CutPrefix(name, "ETCD_"); is {
			flags[strings.ReplaceAll(strings.ToLower(name), "_", "-")] = value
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

// sees returns the way to a file as the process names it, which may be in a container.
func (p process) sees(path string) string {
	if filepath.IsAbs(path) {
		return p.dir + "/root" + path
	}
	return p.dir + "/cwd/" + path // Join would take ".." to lead out of cwd itself
}

// onMaster returns the flags with paths that the agent can use. etcd-manager's certificates are left
// out, since they end with it.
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
		if !disk.Same(p.sees(path), flags[name]) {
			return nil, fmt.Errorf("has its %s at another path than the agent sees", name)
		}
	}
	return flags, nil
}
