package etcd

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var folderPattern = regexp.MustCompile(`^(etcd-)?v?\d+\.\d+\.\d+(-linux-\w+)?$`)

// askAtOnce bounds the memory that a scan takes, since each question runs a process.
const askAtOnce = 8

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
	found := slices.DeleteFunc(c.identify(ctx, c.files()), func(b Binary) bool { return !b.Version.Supported() })
	if canRunLinked.Load() {
		found = append(found, Binary{Version: LinkedVersion})
	}
	slices.SortStableFunc(found, func(a, b Binary) int { return a.Version.Compare(b.Version) })
	return slices.CompactFunc(found, func(a, b Binary) bool { return a.Version == b.Version })
}

// files lists what may be an etcd, in the order of Dirs. Of two with the same version, Scan keeps the first.
func (c *Catalog) files() (files []fileIdentity) {
	for _, dir := range c.Dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !folderPattern.MatchString(entry.Name()) {
				continue
			}
			for _, within := range []string{"etcd", "usr/local/bin/etcd"} {
				path, _ := filepath.Abs(filepath.Join(dir, entry.Name(), within))
				if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
					files = append(files, fileIdentity{path, info.Size(), info.ModTime().UnixNano()})
				}
			}
		}
	}
	return files
}

// identify returns a Binary for each file, in the same order. Those whose version is not known yet are asked side by side.
func (c *Catalog) identify(ctx context.Context, files []fileIdentity) []Binary {
	c.mu.Lock()
	defer c.mu.Unlock()
	binaries := make([]Binary, len(files))
	var asking errgroup.Group
	asking.SetLimit(askAtOnce)
	for i, file := range files {
		binaries[i] = c.asked[file]
		if binaries[i].Version.IsZero() {
			asking.Go(func() error {
				binaries[i] = Binary{path: file.path}.described(ctx)
				return nil
			})
		}
	}
	_ = asking.Wait()
	c.asked = map[fileIdentity]Binary{}
	for i, file := range files {
		c.asked[file] = binaries[i]
	}
	return binaries
}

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
