package kops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

// On bare metal, kops' "external" provider takes a directory for the volume, and --static-config for the cluster spec.

// disksDir holds a directory for each volume, named after its member.
const disksDir = "/mnt/disks"

type staticConfig struct {
	spec  cluster.Spec
	nodes []staticNode
}

type staticNode struct {
	ID string `json:"id"`
	// IP has addresses or DNS names.
	IP []string `json:"ip"`
}

func parseStaticConfig(text string) (*staticConfig, error) {
	if unquoted, err := strconv.Unquote(text); err == nil { // kops quotes it for a shell
		text = unquoted
	}
	var file struct {
		Version string       `json:"etcdVersion"`
		Nodes   []staticNode `json:"nodes"`
	}
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		return nil, errors.New(`write JSON such as {"etcdVersion": "3.6.17", "nodes": [{"id": "NAME", "ip": ["10.0.0.5"]}]}`)
	}
	version, err := control.ParseVersion(file.Version)
	if err != nil {
		return nil, err
	}
	return &staticConfig{cluster.Spec{Members: len(file.Nodes), Version: version}, file.Nodes}, control.CheckMembers(int64(len(file.Nodes)))
}

// findDirectory returns the member in the one directory of disks whose name begins with prefix, and that holds "mnt".
func findDirectory(disks, prefix string) (member, error) {
	entries, err := os.ReadDir(disks)
	if err != nil {
		return member{}, err
	}
	var found []member
	for _, entry := range entries {
		dir := filepath.Join(disks, entry.Name(), "mnt")
		if info, err := os.Stat(dir); err == nil && info.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			found = append(found, member{dataDir: dir, name: entry.Name()})
		}
	}
	switch len(found) {
	case 0:
		return member{}, fmt.Errorf("%s has no directory that begins with %s and holds mnt: mount the member's disk",
			disks, cluster.Quote(prefix))
	case 1:
		return found[0], nil
	}
	return member{}, fmt.Errorf("both %s and %s could be this master's member: move one away", found[0].dataDir, found[1].dataDir)
}

// addresses resolves the nodes, and leaves out those that have no address here.
func (c *staticConfig) addresses(ctx context.Context, suffix string) dns.Table {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	t := dns.Table{}
	for _, n := range c.nodes {
		host, err := dns.ParseHost(n.ID + suffix)
		for i := 0; err == nil && i < len(n.IP) && !t[host].IsValid(); i++ {
			if found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", n.IP[i]); len(found) > 0 {
				t[host] = found[0].Unmap()
			}
		}
	}
	return t
}

// placeStatically gives the member the address that the static configuration has for it, and names the others in the
// hosts file, since their masters may have no agent yet.
func (o *Options) placeStatically(ctx context.Context, m *member, log *slog.Logger) {
	if len(o.static.nodes) == 1 && net.ParseIP(strings.Join(o.static.nodes[0].IP, "")) == nil {
		return // kops names its one node by a host that nothing resolves
	}
	t := o.static.addresses(ctx, o.suffix())
	own := dns.Host(strings.ToLower(m.name + o.suffix()))
	if m.address == "" && adopt.IsOwn(t[own]) {
		m.address = t[own].String()
	}
	delete(t, own)
	if o.dnsSuffix == "" || len(t) == 0 {
		return
	}
	if _, err := (dns.HostsFile{Path: "/etc/hosts", Owner: o.clusterName + "-static"}).Sync(ctx, t); err != nil {
		log.Warn(err.Error())
	}
}

// mayHoldCluster reports whether a directory has a member, or etcd-manager's permission to create one. An empty one may be
// the mount point of a disk that is missing.
func mayHoldCluster(dataDir string) bool {
	for _, name := range []string{adopt.NewClusterFile, "data"} {
		if _, err := os.Stat(filepath.Join(dataDir, name)); err == nil {
			return true
		}
	}
	return false
}
