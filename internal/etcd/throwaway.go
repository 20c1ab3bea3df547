package etcd

import (
	"context"
	"os"
	"path/filepath"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// Throwaway runs a 3.x etcd on a database that was written with [etcdv3.Edit], and calls use with a client once it serves.
// It listens only on sockets in scratch, and so needs no authentication, which is turned off. The database is used up,
// and must be on the file system of scratch.
func Throwaway(ctx context.Context, b Binary, db, scratch string, use func(*Client) error) error {
	work, err := os.MkdirTemp(scratch, "throwaway")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := etcdv3.DisableAuth(db); err != nil {
		return err
	}
	id := Identity{Name: "throwaway", Token: "throwaway", Peers: map[cluster.Name]string{"throwaway": alonePeers}}
	dataDir := filepath.Join(work, "data")
	if err := (Seed{DB: db, Disposable: true}).Bootstrap(dataDir, work, b.Version, id); err != nil {
		return err
	}
	p, client, err := startAlone(b, "throwaway", work, dataDir)
	if err != nil {
		return err
	}
	defer p.Stop(0)
	defer client.Close()
	if _, err := awaitApplied(ctx, p, client, maintenanceTimeout); err != nil {
		return err
	}
	return use(client)
}
