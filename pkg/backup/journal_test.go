package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func newRand(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// randomChange makes a random change to a member and to the model of it.
func randomChange(t *testing.T, rng *rand.Rand, m *etcdtest.Member, model map[string]string) {
	key, value := func(i int) string { return fmt.Sprintf("/%d/%d", i%3, i) }, fmt.Sprint(rng.Int())
	first := rng.IntN(20)
	drop := func(prefix string) {
		maps.DeleteFunc(model, func(k, _ string) bool { return strings.HasPrefix(k, prefix) })
	}
	if m.V3 == nil {
		if rng.IntN(5) == 0 {
			drop(key(first)[:3])
			must(t, m.DeleteV2(t.Context(), key(first)[:2], true))
		} else {
			model[key(first)] = value + " 0"
			must(t, m.PutV2(t.Context(), key(first), value, false, 0))
		}
		return
	}
	var ops []clientv3.Op
	var lease clientv3.LeaseID
	if rng.IntN(4) == 0 {
		granted, err := m.V3.Grant(t.Context(), 600)
		must(t, err)
		lease = granted.ID
	}
	if rng.IntN(4) == 0 {
		drop(key(first + 2)[:3])
		ops = append(ops, clientv3.OpDelete(key(first + 2)[:3], clientv3.WithPrefix()))
	}
	for _, i := range []int{first, first + 1, first + 3}[:1+rng.IntN(3)] {
		model[key(i)] = fmt.Sprint(value, " ", int64(lease))
		ops = append(ops, clientv3.OpPut(key(i), value, clientv3.WithLease(lease)))
	}
	_, err := m.V3.Txn(t.Context()).Then(ops...).Commit()
	must(t, err)
}

func journalOf(m *etcdtest.Member, from cluster.Backup) Journal {
	j := Journal{From: from, Member: m.Client, DataDir: m.Config.DataDir, Interval: 20 * time.Millisecond,
		Progress: func(cluster.Journal, error) {}}
	if m.V3 == nil {
		j.V2Dir = j.DataDir
	}
	return j
}

// journal runs one until stop is called, and returns once it follows. CaughtUp returns once it has stored every change so far.
func journal(
	t *testing.T, r *Repo, m *etcdtest.Member, from cluster.Backup, options ...func(*Journal),
) (caughtUp func() cluster.Journal, stop func()) {
	var reached atomic.Pointer[cluster.Journal]
	j := journalOf(m, from)
	j.Progress = func(at cluster.Journal, err error) {
		if err == nil {
			reached.Store(&at)
		}
	}
	for _, option := range options {
		option(&j)
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- r.Follow(ctx, j) }()
	awaitThrough := func(now time.Time) cluster.Journal {
		testenv.Eventually(t, time.Minute, func() error {
			if len(ended) > 0 {
				err := <-ended
				ended <- err
				t.Fatalf("the journal ended: %v", err)
			}
			if at := reached.Load(); at == nil || at.Through.Before(now) {
				return errors.New("the journal is behind")
			}
			return nil
		})
		return *reached.Load()
	}
	awaitThrough(time.Time{})
	return func() cluster.Journal { return awaitThrough(time.Now()) }, func() { cancel(); <-ended }
}

func TestPointInTimeMatchesAModel(t *testing.T) {
	for seed, version := range []string{linked, linked, "2.3.8", "3.1.12"} {
		t.Run(fmt.Sprint(version, "/", seed), func(t *testing.T) {
			t.Parallel()
			r, m, rng := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), newRand(seed)
			newest, model, moments := take(t, r, m), map[string]string{}, map[time.Time]map[string]string{}
			caughtUp, stop := journal(t, r, m, newest)
			var last time.Time
			var reached cluster.Journal
			for round := range 8 {
				var backingUp sync.WaitGroup
				switch round % 4 {
				case 1: // a full backup during the writes
					backingUp.Go(func() { newest = take(t, r, m) })
				case 2: // the next leader comes only after them
					reached = caughtUp()
					stop()
				}
				for range 1 + rng.IntN(30) {
					randomChange(t, rng, m, model)
				}
				backingUp.Wait()
				if round%4 == 2 {
					caughtUp, stop = journal(t, r, m, newest, func(j *Journal) { j.Reached = reached })
				}
				caughtUp()
				last = time.Now()
				moments[last] = maps.Clone(model)
				time.Sleep(2 * time.Millisecond)
			}
			live := caughtUp()
			stop()
			for moment, want := range moments {
				s, err := r.FetchAt(t.Context(), moment, live)
				must(t, err)
				if got := holds(t, s); !maps.Equal(got, want) {
					t.Fatalf("%s:\n got %v\nwant %v", s.Holds, got, want)
				}
			}
			if _, err := r.FetchAt(t.Context(), last.Add(time.Hour), live); !errors.Is(err, ErrMissing) ||
				!strings.Contains(err.Error(), cluster.FineStamp(live.Through)) {
				t.Fatalf("a time outside gave %v", err)
			}

			// A broken chain restores up to its last good link, and says how far that is.
			segments, err := r.segments(t.Context(), time.Time{})
			must(t, err)
			garble(t, r, segments[len(segments)-1].key())
			if _, err := r.FetchAt(t.Context(), last, live); !errors.Is(err, ErrUnusable) ||
				!strings.Contains(err.Error(), "good only up to") {
				t.Fatalf("a damaged segment gave %v", err)
			}
			s, err := r.FetchFreshest(t.Context(), origin, "")
			must(t, err)
			boot(t, r, s, version)
		})
	}
}

func TestABusyClustersJournalMissesNothing(t *testing.T) {
	t.Parallel()
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}, etcd.Flag{Name: "unsafe-no-fsync", Value: "true"})
	w := &journalWriter{repo: r, Journal: Journal{From: take(t, r, m), Member: m.Client}}
	w.sealed, w.at = w.From.Position, w.From.Position
	f, rng, model := &v3Follower{journalWriter: w, after: w.From.Revision}, newRand(1), map[string]string{}
	moments := map[time.Time]map[string]string{}
	for range 3 { // one batch is larger than a reply of etcd's
		for range 4 {
			for range 2 * busyChanges {
				randomChange(t, rng, m, model)
			}
			revision, err := m.Revision(t.Context())
			must(t, err)
			now := time.Now()
			f.samples, moments[now] = append(f.samples, sample{revision, now}), maps.Clone(model)
			time.Sleep(2 * time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		_ = f.watch(ctx) // on a slow machine the cluster may not count as busy, and it goes on watching
		cancel()
	}
	must(t, w.send(t.Context(), time.Now()))
	for moment, want := range moments {
		s, err := r.FetchAt(t.Context(), moment, cluster.Journal{})
		must(t, err)
		if got := holds(t, s); !maps.Equal(got, want) {
			t.Fatalf("%s:\n got %v\nwant %v", s.Holds, got, want)
		}
	}
}

func FuzzSegment(f *testing.F) {
	f.Add([]byte(`{"format":1}` + "\n" + `{"seen":1,"revision":2,"ops":[{"key":"YQ=="}]}` + "\n"))
	f.Add([]byte(journalPrefix + "1798370000000_1_1_9_0_0_test_7_99_12_00ff.zst"))
	f.Add([]byte(journalPrefix + "1798370000000_1_1_9_0_0_test_7_99_12_00ff_11_5_900.zst"))
	f.Fuzz(func(t *testing.T, lines []byte) {
		for _, packed := range [][]byte{lines, zstdWriter(nil).EncodeAll(lines, nil)} {
			if err := readSegment(packed, func(change) error { return nil }); err != nil && !errors.Is(err, ErrUnusable) {
				t.Fatal(err)
			}
		}
		parseSegment(store.Key(lines))
	})
}

// timelyStore refuses a write whose time has run out, as one across a network does.
type timelyStore struct{ store.Store }

func (s timelyStore) Put(ctx context.Context, key store.Key, body []byte) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return s.Store.Put(ctx, key, body)
}

func TestAJournalWhoseMemberIsSilentStillStoresItsLastChanges(t *testing.T) {
	t.Parallel()
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	w := steppedWriter(t, r, m)
	r.store = timelyStore{r.store}
	w.addOne(time.Now())
	must(t, syscall.Kill(m.Process.PID(), syscall.SIGSTOP))
	defer m.Process.Stop(0)
	w.finish(t.Context())
	if segments, err := r.segments(t.Context(), time.Time{}); err != nil || len(segments) != 1 {
		t.Errorf("the store has the segments %v, %v", segments, err)
	}
}
