package outside

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

func TestABackupIsTakenListedAndOpened(t *testing.T) {
	t.Parallel()
	const value = "a value that is in the backup"
	ctx, cluster := bounded(t), embed(t)
	cluster.put(t, value)

	// This store is the program's own, and no agent knows of it.
	repo, err := backup.Open(ctx, "file://"+t.TempDir())
	must(t, err)
	if _, err := repo.Describe(ctx, backup.Latest); !errors.Is(err, backup.ErrMissing) {
		t.Fatalf("an empty store gave %v", err)
	}
	taken, err := repo.Take(ctx, backup.Order{
		Backup: backup.Backup{Name: backup.NewName(time.Now(), 1), Version: cluster.version, Why: "for another program"},
		Spec:   backup.Spec{Members: 1, Version: cluster.version},
		V3:     cluster.member.Snapshot,
	})
	must(t, err)
	if listed, err := repo.List(ctx); err != nil || len(listed) != 1 || listed[0].Name != taken.Name {
		t.Fatalf("the store has %+v, %v", listed, err)
	}

	state, err := repo.Fetch(ctx, backup.Latest)
	must(t, err)
	defer state.Close()
	var seed backup.Seed
	seed, err = state.AsIs()
	must(t, err)
	database, err := os.ReadFile(seed.DB)
	must(t, err)
	if !bytes.Contains(database, []byte(value)) {
		t.Fatal("the backup's database lacks the value")
	}
}

func TestAnAgentsBackupIsVerified(t *testing.T) {
	t.Parallel()
	ctx, cluster := bounded(t), embed(t)
	name, err := cluster.client.Backup(ctx)
	must(t, err)
	repo, err := backup.Open(ctx, cluster.store)
	must(t, err)
	if b, err := repo.Verify(ctx, name); err != nil || !b.Verified || b.Generation != 1 {
		t.Fatalf("got %+v, %v", b, err)
	}
}
