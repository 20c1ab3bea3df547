package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// OfflineSnapshot calls use with the database of a stopped 3.x member, after everything in its log has been applied.
// The database alone lags behind the log, so a copy of both is run briefly as a cluster of one, on sockets in scratch
// that nobody else can reach. The original is only read. The file is deleted when use returns.
func OfflineSnapshot(ctx context.Context, b Binary, dataDir, scratch string, use func(db string) error) error {
	work, err := os.MkdirTemp(scratch, "offline")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	copied := filepath.Join(work, "data")
	// Each is copied by itself, because member/wal may be a link, and a copy of the link would lead to the original.
	for _, part := range []string{"member/snap", "member/wal"} {
		if err := os.CopyFS(filepath.Join(copied, part), os.DirFS(filepath.Join(dataDir, part))); err != nil {
			return err
		}
	}
	// Otherwise the copy's etcd would sync it all at once, and hold up any other etcd on this disk.
	if err := disk.SyncTree(copied); err != nil {
		return err
	}
	if err := CheckDatabase(b.Version, copied); err != nil {
		return err
	}
	if err := etcdv2.CommitAll(copied); err != nil {
		return err
	}
	p, client, err := startAlone(b, "offline", work, copied, "--force-new-cluster")
	if err != nil {
		return err
	}
	defer p.Stop(0)
	defer client.Close()
	revision, err := awaitApplied(ctx, p, client, 0)
	if err != nil {
		return err
	}
	client.Close()
	if exit := p.Stop(time.Minute); !exit.Graceful { // only then has it written all that it applied
		return fmt.Errorf("etcd %s did not stop cleanly: %s", b.Version, exit.Reason)
	}
	db := filepath.Join(copied, "member", "snap", "db")
	contents, err := etcdv3.Read(db, nil)
	if errors.Is(err, etcdv3.ErrDamaged) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return err
	}
	// If SIGTERM comes before etcd has installed its handler, etcd ends without writing its last batch.
	if contents.Revision < revision {
		return fmt.Errorf("etcd %s applied revision %d, and wrote only %d", b.Version, revision, contents.Revision)
	}
	return use(db)
}
