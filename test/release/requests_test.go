package release

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

func TestAReleasedLeaderMisreadsNoRequest(t *testing.T) {
	t.Parallel()
	f := formAlone(t, released, etcd2)
	onEtcd2 := f.load(cluster.V2, "on-etcd2")
	f.run(today, "set-version", etcd35)
	f.run(today, "set-version", etcd36)
	name := f.run(today, "backup", "now")
	later := f.load(cluster.V3, "later")

	// A kind that is new.
	f.refused(today, "the leader does not know that request: upgrade the agents", "accept", "--yes")
	f.refused(today, "the leader does not know that request: upgrade the agents", "undelete", "--prefix", "/", "--to-time", "1s", "--yes")

	// A field whose meaning is new: a restore names the generation that it was confirmed to end.
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	outdated := cluster.Request{Kind: cluster.AskRestore, Backup: cluster.BackupName(name), Generation: 1}
	_, err := operator.Operator{Store: f.open()}.Ask(ctx, outdated, true)
	contains(t, fmt.Sprint(err), "the cluster has gone on to generation 2")

	// A kind whose meaning is new: a retry no longer repeats what gives up data.
	data := name + "/etcd.backup.gz"
	whole, err := os.ReadFile(filepath.Join(strings.TrimPrefix(f.Store, "file://"), data))
	must(t, err)
	f.put(store.Key(data), strings.Repeat("x", len(whole)))
	f.refused(today, name, "restore", name, "--yes")
	f.put(store.Key(data), string(whole))
	f.refused(today, "a retry does not repeat it", "retry")
	f.holdsExactly(onEtcd2, later)

	// Flags that are new are settled by the command, and the leader gets the rollback that it knows.
	f.refused(today, "add --past-upgrades", "rollback", "--yes")
	f.run(today, "rollback", "--yes", "--past-upgrades", "--alone")
	if got := f.read(cluster.V2); len(got) != len(onEtcd2) || len(got.Missing(onEtcd2)) > 0 {
		t.Fatalf("the rollback gave %v", got)
	}
}

func TestReleasedLeadersAreRolledBackTogether(t *testing.T) {
	t.Parallel()
	main, events := formAlone(t, released, etcd35), formAlone(t, released, etcd35)
	for _, f := range []fleet{main, events} {
		name := f.run(today, "backup", "now")
		undone := f.load(cluster.V3, "undone")
		f.run(today, "restore", name, "--yes")
		defer f.holdsExactly(undone)
	}
	main.run(today, "rollback", "--yes", "--with", events.Store)
}
