package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

func (a *agent) inspectMaster(ctx context.Context, portProblem string) node.MasterInspected {
	found := node.MasterInspected{Versions: a.findBinaries(ctx), PortProblem: portProblem, Contents: map[cluster.Dir]cluster.Content{}}
	_ = os.MkdirAll(a.state.scratch(), 0o700) // on a full disk etcd may still run, and it is tried again
	found.FreeBytes, _ = disk.Free(a.state.dir)
	entries, err := os.ReadDir(a.state.data(""))
	if !errors.Is(err, fs.ErrNotExist) {
		found.DirProblem = problem(err)
	}
	for _, entry := range entries {
		dir := cluster.Dir(entry.Name())
		content, err := a.state.content(dir)
		if content != cluster.Absent {
			found.Contents[dir] = content
		}
		if err != nil {
			found.LogProblem = err.Error()
		}
	}
	return found
}

func (a *agent) findBinaries(ctx context.Context) cluster.Versions {
	binaries := a.catalog.Scan(ctx)
	a.binaries.Store(&binaries)
	return etcd.Versions(binaries)
}

func (a *agent) binary(version cluster.Version) (etcd.Binary, error) {
	if b, ok := etcd.Pick(*a.binaries.Load(), version); ok {
		return b, nil
	}
	return etcd.Binary{}, fmt.Errorf(
		"neither etcd %s nor a later patch of it is installed: put it at %[1]s/etcd in a directory that --etcd-dir names", version)
}

func (a *agent) downloadFor(ctx context.Context, e node.Download) node.Downloaded {
	err := a.mirror.Fetch(ctx, e.Version, e.Checksums, a.state.binaries())
	return node.Downloaded{Version: e.Version, Versions: a.findBinaries(ctx), Problem: problem(err)}
}

// portsTaken names the first port that something else listens on. A process that was killed may still have its own.
func (a *agent) portsTaken(e node.InspectMaster) string {
	if len(a.processes.dying()) > 0 {
		return ""
	}
	var addresses []netip.AddrPort
	if e.RealPorts {
		addresses = append(a.clientAddresses(), a.self.At(a.self.Real.Peer))
	}
	if e.StandbyPorts {
		addresses = append(addresses, a.self.At(a.self.Standby.Client), a.self.At(a.self.Standby.Peer))
	}
	for _, address := range addresses {
		if a.tryListening(address) != nil {
			return fmt.Sprintf("something else listens on %s: stop it, or give the agent other ports", address)
		}
	}
	return ""
}
