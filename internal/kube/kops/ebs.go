package kops

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/volume"
)

// mountEBS claims the member's EBS volume, and mounts it where etcd-manager would.
func (o *Options) mountEBS(ctx context.Context, log *slog.Logger) (m member, region string, err error) {
	instance, err := volume.ThisInstance(ctx)
	if err != nil {
		return m, "", err
	}
	m.address = instance.Address.String()
	if m.dataDir, m.name = o.mountedBefore(); m.dataDir != "" {
		if _, err := instance.List(ctx, o.volumes); err != nil {
			log.Warn("starting from the volume that is still mounted, since EC2 does not answer: " + err.Error())
			return m, instance.Region, nil //nolint:nilerr // etcd runs on without EC2
		}
	}
	v, err := instance.Claim(ctx, o.volumes, log)
	if err != nil {
		return m, "", err
	}
	dir := "/mnt/master-" + string(v.ID)
	if _, err := os.Stat(o.root().Path(disksDir)); err == nil && o.root().CheckMounted(dir) != nil { // /mnt may be read-only
		dir = filepath.Join(disksDir, filepath.Base(dir))
	}
	m.dataDir, m.name = o.root().Path(dir), string(v.Member)
	return m, instance.Region, v.Mount(ctx, o.root(), dir, log)
}

// mountedBefore finds the volume that an earlier run of this pod has left mounted, by the client port of its member.
func (o *Options) mountedBefore() (dataDir, name string) {
	for _, parent := range []string{"/mnt", disksDir} {
		dirs, _ := filepath.Glob(o.root().Path(parent) + "/master-vol-*")
		for _, dir := range dirs {
			raw, _ := disk.ReadSmall(filepath.Join(dir, agentState))
			local, err := control.Decode[cluster.Local](raw)
			isOurs := err == nil && local.Record.Formed() && port(local.Record.Nodes[local.Name].Real.Client) == o.clientURLs[0].port
			if isOurs && o.root().CheckMounted(filepath.Join(parent, filepath.Base(dir))) == nil {
				return dir, string(local.Name)
			}
		}
	}
	return "", ""
}
