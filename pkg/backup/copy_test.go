package backup

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

func copyAll(t *testing.T, from *Repo, c Copy) {
	t.Helper()
	if finished, err := from.Copy(t.Context(), c); !finished || err != nil {
		t.Fatalf("the copy is finished: %v, %v", finished, err)
	}
}

func backupsIn(t *testing.T, r *Repo) (names []cluster.BackupName) {
	t.Helper()
	backups, err := r.List(t.Context())
	must(t, err)
	for _, b := range backups {
		names = append(names, b.Name)
	}
	return names
}

func TestACopyAloneHasEveryWrite(t *testing.T) {
	t.Parallel()
	first, second, m := newRepo(t), newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	caughtUp, stop := journal(t, first, m, take(t, first, m))
	defer stop()
	rng, how := newRand(1), Copy{To: second.store}
	for range 3 {
		for range 10 {
			randomChange(t, rng, m, map[string]string{})
		}
		reached := caughtUp()
		copyAll(t, first, how)
		how.JournalSince = reached.Through
		s, err := second.FetchFreshest(t.Context(), cluster.Origin{}, "")
		must(t, err)
		s.Close()
		if want := m.Health(t.Context()).Revision; s.Backup.Revision != want {
			t.Fatalf("the copy has %s, and etcd is at revision %d", s.Holds, want)
		}
	}
}

func TestDamageDoesNotReachTheCopy(t *testing.T) {
	t.Parallel()
	ctx, first, second, m := t.Context(), newRepo(t), newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	spoil := func(b cluster.Backup) {
		body, _, err := first.store.Get(ctx, key(b.Name, dataFile), 1<<20)
		must(t, err)
		body[len(body)/2]++
		must(t, first.store.Put(ctx, key(b.Name, dataFile), body))
	}
	copied := take(t, first, m)
	copyAll(t, first, Copy{To: second.store})
	spoil(copied)
	spoil(take(t, first, m))
	if finished, err := first.Copy(ctx, Copy{To: second.store}); finished || !errors.Is(err, ErrUnusable) {
		t.Fatalf("a damaged backup gave %v, %v", finished, err)
	}
	must(t, first.store.Delete(ctx, key(copied.Name, metaFile)))
	copyAll(t, first, Copy{To: second.store})
	if names := backupsIn(t, second); !slices.Equal(names, []cluster.BackupName{copied.Name}) {
		t.Fatalf("the copy has %v", names)
	}
	_, err := second.Verify(ctx, copied.Name)
	must(t, err)

	// That a member was found to differ does reach it.
	must(t, first.markDiverged(ctx, copied))
	copyAll(t, first, Copy{To: second.store})
	if _, err := second.Verify(ctx, copied.Name); err == nil || !strings.Contains(err.Error(), "found to differ") {
		t.Fatalf("got %v", err)
	}
}

func TestACopyBeginsWithTheNewestAndPrunesOnlyWhatTheFirstStoreLacks(t *testing.T) {
	t.Parallel()
	ctx, first, second, m := t.Context(), newRepo(t), newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	var names []cluster.BackupName
	for _, age := range []time.Duration{72 * time.Hour, 48 * time.Hour, 0} {
		order := orderFor(t, m)
		order.Name = cluster.NewBackupName(time.Now().Add(-age), 1)
		_, err := first.Take(ctx, order)
		must(t, err)
		names = append(names, order.Name)
	}
	if finished, err := first.Copy(ctx, Copy{To: second.store, Until: time.Now()}); finished || err != nil {
		t.Fatalf("with no time to spare: %v, %v", finished, err)
	}
	if got := backupsIn(t, second); !slices.Equal(got, names[2:]) {
		t.Fatalf("at first the copy has %v", got)
	}
	copyAll(t, first, Copy{To: second.store})
	must(t, first.store.Delete(ctx, key(names[1], metaFile), key(names[1], dataFile), key(names[1], pilotFile)))
	copyAll(t, first, Copy{To: second.store, Prune: new(DefaultSettings())})
	if got := backupsIn(t, second); !slices.Equal(got, names) {
		t.Fatalf("within retention the copy has %v", got)
	}
	copyAll(t, first, Copy{To: second.store, Prune: &Settings{}})
	if got := backupsIn(t, second); !slices.Equal(got, []cluster.BackupName{names[0], names[2]}) {
		t.Fatalf("beyond retention the copy has %v", got)
	}
}

func TestAnImportedBackupTakesNoOthersPlace(t *testing.T) {
	const h = time.Hour
	imported := func(age time.Duration) folder {
		f := aged(age, dataFile, pilotFile, metaFile)
		f.name = cluster.NewImportName(f.time, 7)
		return f
	}
	own := aged(30*h, dataFile, pilotFile, metaFile)
	folders := []folder{imported(200 * h), imported(30*h + time.Minute), own, imported(2 * h)}
	unwanted, journalFrom := expired(folders, cluster.Retention{All: h, Daily: 100 * h}, noon, nil)
	if len(unwanted) != 1 || unwanted[0].name != folders[0].name || !journalFrom.Equal(own.time) {
		t.Fatalf("%v would go, and the journal before %s", unwanted, journalFrom)
	}
	for i := range folders {
		folders[i].stored = folders[i].time
	}
	for want, among := range map[cluster.BackupName][]folder{own.name: folders, folders[1].name: folders[:2]} {
		if got, err := newRepo(t).latest(t.Context(), among); got != want || err != nil {
			t.Errorf("the latest is %s, %v, want %s", got, err, want)
		}
	}
}
