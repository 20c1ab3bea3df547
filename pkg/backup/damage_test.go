package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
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
			if spans, err := r.Spans(ctx, live); err != nil || len(spans) != 1 || !spans[0].To.Equal(segments[0].through()) {
				t.Errorf("the spans are %+v, %v; want one to %s", spans, err, segments[0].through())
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
		if !Lasting(err) || !strings.Contains(err.Error(), "generation 2 has no backup") ||
			!strings.Contains(err.Error(), string(accident.Name)) {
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
				lagging, becomeAnother := maps.Clone(model), copyDisk(t, m)
				write(t, m, lagging, "last", 2)
				order := leaveSurvivor(t, m)
				if forked {
					becomeAnother()
				} else {
					model = maps.Clone(lagging)
					m.Run(t)
				}
				write(t, m, model, "beyond", 4)
				caughtUp, stop = journal(t, r, m, only, func(j *Journal) { j.Interval = time.Second })
				caughtUp()
				stop()

				saved := saveSurvivor(t, r, order)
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

// takeOffline stores the member's data as if it had stopped.
func takeOffline(t *testing.T, r *Repo, o Order, at time.Time) cluster.Backup {
	o.Name, o.Time, o.Member, o.DataDir = cluster.NewBackupName(at, 0), at, nil, ""
	b, err := r.Take(t.Context(), o)
	must(t, err)
	return b
}

func TestOlderDataThatWasSavedLaterIsNotTheLatest(t *testing.T) {
	t.Parallel()
	r, m, now := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), time.Now()
	write(t, m, map[string]string{}, "key", 2)
	want := take(t, r, m)
	apart, behind := orderFor(t, m), orderFor(t, m)
	apart.Origin = cluster.Origin{}
	behind.Revision--
	takeOffline(t, r, apart, now.Add(20*time.Second))
	takeOffline(t, r, behind, now.Add(21*time.Second))
	if got, err := r.Describe(t.Context(), cluster.Latest); err != nil || got.Name != want.Name {
		t.Fatalf("the latest is %s, %v; want %s", got.Name, err, want.Name)
	}
	want = takeOffline(t, r, orderFor(t, m), now.Add(22*time.Second))
	if got, err := r.Describe(t.Context(), cluster.Latest); err != nil || got.Name != want.Name {
		t.Fatalf("the latest is %s, %v; want the generation's last state", got.Name, err)
	}
}

// hookedStore calls beforePut ahead of each Put, and fails the Put if that fails.
type hookedStore struct {
	store.Store
	beforePut func(store.Key) error
}

func (s hookedStore) Put(ctx context.Context, key store.Key, body []byte) error {
	if err := s.beforePut(key); err != nil {
		return err
	}
	return s.Store.Put(ctx, key, body)
}

func TestABackupUnderWayWhenItsMemberIsFoundToDifferIsNeverRestored(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, linked, etcd.Seed{})
	for _, file := range []string{pilotFile, metaFile} {
		r, o := newRepo(t), orderFor(t, m)
		o.TakenFrom = 0xbad
		crashed := false
		taker := &Repo{scratch: r.scratch, store: hookedStore{r.store, func(k store.Key) (err error) {
			if crashed {
				return errors.New("the leader has crashed")
			}
			if k == key(o.Name, file) {
				_, err = r.Diverged(t.Context(), origin, o.TakenFrom)
			}
			crashed = k == key(o.Name, metaFile)
			return err
		}}}
		_, _ = taker.Take(t.Context(), o)
		if _, err := r.Verify(t.Context(), o.Name); !Lasting(err) {
			t.Errorf("found to differ just before its %s was stored: verifying it gave %v", file, err)
		}
	}
}

func TestComparisonsInANewerFormatAreNotOverwritten(t *testing.T) {
	r := newRepo(t)
	must(t, r.store.Put(t.Context(), comparedKey, []byte(`{"format": 2, "diverged": {}}`)))
	if err := r.Agreed(t.Context(), origin, time.Now()); !errors.Is(err, errNewer) {
		t.Fatalf("got %v", err)
	}
}

func TestTheJournalIsAFloorWithoutASoundBackup(t *testing.T) {
	t.Parallel()
	m, ctx := etcdtest.Start(t, linked, etcd.Seed{}), t.Context()
	for name, dataDir := range map[string]string{"the backup is damaged": m.Config.DataDir, "the first release took over": ""} {
		r := newRepo(t)
		b := take(t, r, m)
		caughtUp, stop := journal(t, r, m, b, func(j *Journal) { j.DataDir = dataDir })
		write(t, m, map[string]string{}, "key", 2)
		reached := caughtUp().Revision
		stop()
		if dataDir != "" {
			must(t, r.Condemn(ctx, b.Name, errors.New("damaged")))
		}
		must(t, r.CheckStopped(ctx, origin, reached, m.Config.DataDir))
		must(t, r.CheckServing(ctx, origin, m.Client, m.Config.DataDir))
		if err := r.CheckStopped(ctx, origin, reached-1, m.Config.DataDir); !errors.Is(err, ErrRewound) {
			t.Errorf("%s: a member that lacks the last write gave %v", name, err)
		}
	}
}

func TestTheFloorRisesWithSegmentsThatShareAnAnchor(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	w := steppedWriter(t, r, etcdtest.Start(t, linked, etcd.Seed{}))
	for range 2 {
		w.addOne(time.Now())
		must(t, w.send(t.Context(), time.Now()))
	}
	if f, err := r.floorOf(t.Context(), origin); err != nil || f.Revision != w.From.Revision+2 {
		t.Errorf("the floor is at revision %d, %v; want %d", f.Revision, err, w.From.Revision+2)
	}
}

func TestASegmentMustHoldWhatItsNameSays(t *testing.T) {
	s := segment{from: cluster.Position{Revision: 1}, to: cluster.Position{Revision: 3}}
	put := func(revision int, extra string) string {
		return fmt.Sprintf(`{"seen":1,"revision":%d,"ops":[{"key":"YQ=="}]%s}`+"\n", revision, extra)
	}
	for lines, sound := range map[string]bool{
		put(2, "") + put(3, ""):                true,
		put(2, ""):                             false,
		put(2, "") + put(3, "") + put(4, ""):   false,
		put(2, "") + put(3, `,"compact":true`): false,
	} {
		err := s.read(zstdWriter(nil).EncodeAll([]byte(`{"format":1}`+"\n"+lines), nil), func(change) error { return nil })
		if sound && err != nil || !sound && !errors.Is(err, ErrUnusable) {
			t.Errorf("%sgave %v", lines, err)
		}
	}
	r := newRepo(t)
	must(t, r.store.Put(t.Context(), s.key(), zstdWriter(nil).EncodeAll([]byte(`{"format":2}`+"\n"+put(2, "")), nil)))
	if err := r.checkSegment(t.Context(), s); !errors.Is(err, errNewer) {
		t.Errorf("a segment in a newer format gave %v", err)
	}
}

func TestNoTimeIsOfferedPastADamagedSegmentOfLeases(t *testing.T) {
	b := cluster.Backup{Origin: origin, Time: noon, Timeline: 1, Position: cluster.Position{Revision: 1}}
	var segments []segment
	for i, revisions := range [][2]int64{{1, 2}, {2, 2}, {2, 3}} {
		segments = append(segments, segment{
			Origin: origin, from: cluster.Position{Revision: revisions[0]}, to: cluster.Position{Revision: revisions[1]},
			end: noon.Add(time.Duration(i+1) * time.Second), stored: noon, logEnd: logEnd{1, cluster.Anchor{Index: uint64(i + 1)}},
		})
	}
	segments[1].damaged = true
	if r := reachOf(b, segments); !r.to.Equal(segments[0].end) || r.at.Revision != 3 {
		t.Fatalf("it offers times up to %s, and recovers revision %d", r.to, r.at.Revision)
	}
}

func TestABackupFromASlowClockIsTheLatestAndPartOfTheFloor(t *testing.T) {
	t.Parallel()
	r, m, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), map[string]string{}
	first := take(t, r, m)
	time.Sleep(1100 * time.Millisecond) // a store may keep only whole seconds
	write(t, m, model, "later", 2)
	o := orderFor(t, m)
	o.Time = first.Time.Add(-time.Hour)
	o.Name = cluster.NewBackupName(o.Time, 1)
	later, err := r.Take(t.Context(), o)
	must(t, err)
	if got, err := r.newestServing(t.Context(), origin); err != nil || got.Name != later.Name {
		t.Errorf("the floor is backup %s, %v; want %s", got.Name, err, later.Name)
	}
	if got, err := r.Describe(t.Context(), cluster.Latest); err != nil || got.Name != later.Name {
		t.Errorf("the latest is backup %s, %v; want %s", got.Name, err, later.Name)
	}
}
