package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

var damages = map[string]func(t *testing.T, r *Repo, key store.Key){
	"truncated": func(t *testing.T, r *Repo, key store.Key) {
		body, _, err := r.store.Get(t.Context(), key, 1<<26)
		must(t, errors.Join(err, r.store.Put(t.Context(), key, body[:len(body)/2])))
	},
	"garbled": garble,
	"deleted": func(t *testing.T, r *Repo, key store.Key) { must(t, r.store.Delete(t.Context(), key)) },
}

// garble leaves the size as it is.
func garble(t *testing.T, r *Repo, key store.Key) {
	body, _, err := r.store.Get(t.Context(), key, 1<<26)
	must(t, err)
	body[len(body)/2] ^= 0xff
	must(t, r.store.Put(t.Context(), key, body))
}

func TestADamagedSegmentCostsNoMoreThanItMust(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, m, ctx, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context(), map[string]string{}
			caughtUp, stop := journal(t, r, m, take(t, r, m))
			write(t, m, model, "early", 1)
			caughtUp()
			early := maps.Clone(model)
			write(t, m, model, "survivor", 20)
			caughtUp()
			// The survivor stops here, and the others take one more write.
			survivor, stopped := maps.Clone(model), orderFor(t, m)
			stopped.Member, stopped.DataDir, stopped.Time = nil, "", time.Now()
			elsewhere := newRepo(t)
			_, err := elsewhere.Take(ctx, stopped)
			must(t, err)
			write(t, m, model, "last", 1)
			live := caughtUp()
			stop()
			wantHolds(t, model)(r.FetchFreshest(ctx, origin, ""))

			segments, err := r.segments(ctx, time.Time{})
			must(t, err)
			damage(t, r, segments[1].key())
			if spans, err := r.Spans(ctx, live); err != nil || len(spans) != 1 || !spans[0].To.Equal(segments[0].end) {
				t.Errorf("the spans are %+v, %v; want one to %s", spans, err, segments[0].end)
			}
			leftOut := fmt.Sprintf("later changes, up to %s, are left out", cluster.FineStamp(segments[len(segments)-1].end))
			says := wantHolds(t, early)(r.FetchFreshest(ctx, origin, ""))
			if !strings.Contains(says, leftOut) || name != "deleted" && !strings.Contains(says, string(segments[1].key())) {
				t.Errorf("without a survivor it says %s", says)
			}

			for _, file := range []string{dataFile, pilotFile, metaFile} {
				body, _, err := elsewhere.store.Get(ctx, key(stopped.Name, file), 1<<26)
				must(t, errors.Join(err, r.store.Put(ctx, key(stopped.Name, file), body)))
			}
			if says := wantHolds(t, survivor)(r.FetchFreshest(ctx, origin, stopped.Name)); !strings.Contains(says, leftOut) {
				t.Errorf("with a survivor it says %s", says)
			}
		})
	}
}

func TestRecoveryNeverReturnsToAnEarlierGeneration(t *testing.T) {
	t.Parallel()
	r, m, ctx := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context()
	restored, second := orderFor(t, m), cluster.Origin{UID: origin.UID, Generation: 2}
	restored.Origin = second
	_, err := r.Take(ctx, restored)
	must(t, err)
	write(t, m, map[string]string{}, "accident", 1)
	accident := take(t, r, m) // the old generation's last state is saved after the new one's first backup
	lostRecord := cluster.Origin{UID: "another"}
	wantHolds(t, map[string]string{})(r.FetchFreshest(ctx, lostRecord, ""))

	garble(t, r, key(restored.Name, dataFile))
	for _, of := range []cluster.Origin{second, lostRecord} {
		_, err := r.FetchFreshest(ctx, of, "")
		if !Lasting(err) || !strings.Contains(err.Error(), "generation 2 has no backup") || !strings.Contains(err.Error(), string(accident.Name)) {
			t.Errorf("for %v: got %v", of, err)
		}
	}
}

func TestRecoverySaysThatTheNewestBackupIsDamaged(t *testing.T) {
	t.Parallel()
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	take(t, r, m)
	time.Sleep(time.Second) // of a backup without a description, only the second in its name is known
	write(t, m, map[string]string{}, "lost", 1)
	bad := take(t, r, m)
	for _, file := range []string{dataFile, pilotFile} {
		damages["truncated"](t, r, key(bad.Name, file))
		says := wantHolds(t, map[string]string{})(r.FetchFreshest(t.Context(), origin, ""))
		if !strings.Contains(says, "left out") || !strings.Contains(says, string(bad.Name)) {
			t.Errorf("with its %s damaged, it says %s", file, says)
		}
	}
}

func TestABackupDatedInTheFutureIsNotTheLatest(t *testing.T) {
	t.Parallel()
	r, m, ctx := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context()
	ahead := orderFor(t, m)
	ahead.Time = time.Now().AddDate(1, 0, 0)
	ahead.Name = cluster.NewBackupName(ahead.Time, 1)
	_, err := r.Take(ctx, ahead)
	must(t, err)
	if only, err := r.Describe(ctx, cluster.Latest); err != nil || only.Flaw != cluster.FutureDate { // or an empty cluster would form
		t.Fatalf("while it is the only one: got %+v, %v", only, err)
	}
	write(t, m, map[string]string{}, "later", 1)
	want := take(t, r, m)
	if got, err := r.Describe(ctx, cluster.Latest); err != nil || got.Name != want.Name {
		t.Fatalf("the latest is %s, %v", got.Name, err)
	}
	if err := r.CheckTime(ctx, time.Now().Add(time.Hour), cluster.Journal{}); !errors.Is(err, ErrMissing) {
		t.Fatalf("an hour from now gave %v", err)
	}
}

func TestBackupsOfADivergedMemberAreNotRestored(t *testing.T) {
	t.Parallel()
	r, m, ctx := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context()
	const odd, sound cluster.MemberID = 0xbad, 0xc0ffee
	from := func(id cluster.MemberID) (cluster.Backup, error) {
		o := orderFor(t, m)
		o.TakenFrom = id
		return r.Take(ctx, o)
	}
	cleared, err := from(odd)
	must(t, errors.Join(err, r.Agreed(ctx, origin, time.Now())))
	good, err := from(sound)
	must(t, err)
	write(t, m, map[string]string{}, "wrong", 1)
	bad, err := from(odd)
	must(t, err)
	if marked, err := r.Diverged(ctx, origin, odd); err != nil || len(marked) != 1 || marked[0] != bad.Name {
		t.Fatalf("it marked %v, %v; %s is from before the members agreed", marked, err, cleared.Name)
	}
	if _, err := r.Verify(ctx, bad.Name); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), divergedFile) {
		t.Errorf("verifying it gave %v", err)
	}
	if got, err := r.Describe(ctx, cluster.Latest); err != nil || got.Name != good.Name {
		t.Errorf("the latest is %s, %v", got.Name, err)
	}
	if says := wantHolds(t, map[string]string{})(r.FetchFreshest(ctx, origin, "")); !strings.Contains(says, "found to differ") {
		t.Errorf("recovery says %s", says)
	}
	if _, err := from(odd); !errors.Is(err, ErrUnusable) {
		t.Errorf("another backup of that member gave %v", err)
	}
	must(t, r.store.Delete(ctx, key(bad.Name, divergedFile)))
	_, err = r.Verify(ctx, bad.Name)
	must(t, err)
}

func TestTheJournalGoesOnFromASurvivorOnlyIfItIsTheSameHistory(t *testing.T) {
	for _, version := range []string{"3.2.21", linked} {
		for _, forked := range []bool{false, true} {
			t.Run(fmt.Sprint(version, " forked ", forked), func(t *testing.T) {
				t.Parallel()
				r, m, ctx, model := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), t.Context(), map[string]string{}
				only := take(t, r, m)
				caughtUp, stop := journal(t, r, m, only)
				write(t, m, model, "journaled", 2)
				caughtUp()
				stop()

				// The survivor's last writes fall inside a segment, or are ones that the others never had.
				lagging, others := maps.Clone(model), filepath.Join(t.TempDir(), "others")
				must(t, m.Snapshot(ctx, io.Discard)) // which writes the database out, so that it can be copied
				must(t, os.CopyFS(others, os.DirFS(m.Config.DataDir)))
				write(t, m, lagging, "last", 2)
				if !forked {
					model = maps.Clone(lagging)
				}
				survivor, order := filepath.Join(t.TempDir(), "survivor"), orderFor(t, m)
				var snapshot bytes.Buffer
				must(t, m.Snapshot(ctx, &snapshot))
				m.Process.Stop(time.Minute)
				must(t, os.CopyFS(survivor, os.DirFS(m.Config.DataDir)))
				if forked {
					must(t, errors.Join(os.RemoveAll(m.Config.DataDir), os.Rename(others, m.Config.DataDir)))
				}
				m.Run(t)
				write(t, m, model, "beyond", 4)
				caughtUp, stop = journal(t, r, m, only, func(j *Journal) { j.Interval = time.Second })
				caughtUp()
				stop()

				order.Member, order.DataDir, order.Time = nil, survivor, time.Now()
				order.V3 = func(_ context.Context, w io.Writer) error {
					_, err := snapshot.WriteTo(w)
					return err
				}
				if order.V2 != nil {
					order.V2 = &etcdv2.Source{DataDir: survivor, Version: order.Version}
				}
				saved, err := r.Take(ctx, order)
				must(t, err)
				if saved.Ancestor.Timeline != only.Timeline {
					t.Fatalf("the survivor's ancestor is %+v", saved.Ancestor)
				}
				garble(t, r, key(only.Name, dataFile))
				if forked {
					model = lagging
				}
				if says := wantHolds(t, model)(r.FetchFreshest(ctx, origin, saved.Name)); strings.Contains(says, "left out") != forked {
					t.Errorf("it says %s", says)
				}
			})
		}
	}
}
