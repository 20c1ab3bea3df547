package backup

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

var (
	must    = testenv.Must
	linked  = etcd.LinkedVersion.String()
	origin  = cluster.Origin{UID: "test", Generation: 1}
	counter atomic.Int32
)

func TestMain(m *testing.M) {
	etcd.RunLinkedIfAsked()
	os.Exit(m.Run())
}

func repoAt(t *testing.T, url string) *Repo {
	s, err := store.Open(t.Context(), url)
	must(t, err)
	r, err := New(s, t.TempDir(), "")
	must(t, err)
	return r
}

func newRepo(t *testing.T) *Repo { return repoAt(t, "file://"+t.TempDir()) }

func orderFor(t *testing.T, m *etcdtest.Member) Order {
	o := Order{Backup: cluster.Backup{Name: cluster.NewBackupName(time.Now(), int(counter.Add(1))), Version: m.Binary.Version, Origin: origin}}
	if m.V3 != nil {
		o.V3, o.Revision = m.Snapshot, m.Health(t.Context()).Revision
	}
	if o.Version.HasV2() {
		o.V2 = new(m.Source())
	}
	return o
}

func take(t *testing.T, r *Repo, m *etcdtest.Member) cluster.Backup {
	b, err := r.Take(t.Context(), orderFor(t, m))
	must(t, err)
	return b
}

// boot takes a state through a base, as a new generation does, and runs it.
func boot(t *testing.T, r *Repo, s *State, version string) (m *etcdtest.Member) {
	defer s.Close()
	base, err := r.PutBase(t.Context(), "token", s, Target{Version: cluster.MustVersion(version), Floor: 5000, Limits: cluster.DefaultLimits}, nil)
	must(t, err)
	must(t, r.UseBase(t.Context(), "token", base, func(seed etcd.Seed) error {
		m = etcdtest.Start(t, version, seed)
		return nil
	}))
	return m
}

func TestEveryBackupRestoresOntoEveryVersion(t *testing.T) {
	for _, from := range append([]string{"2.3.8"}, etcdtest.V3Versions...) {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			r, old := newRepo(t), etcdtest.Start(t, from, etcd.Seed{})
			if old.V3 == nil {
				must(t, old.PutV2(t.Context(), "/registry/_leased", "value", false, 600))
			} else {
				lease, err := old.V3.Grant(t.Context(), 600)
				must(t, err)
				_, err1 := old.V3.Put(t.Context(), "/registry/_leased", "value", clientv3.WithLease(lease.ID))
				_, err2 := old.V3.Put(t.Context(), "/gone", "")
				_, err3 := old.V3.Delete(t.Context(), "/gone")
				_, err4 := old.V3.RoleAdd(t.Context(), "reader")
				_, err5 := old.V3.Compact(t.Context(), 4, clientv3.WithCompactPhysical())
				must(t, errors.Join(err1, err2, err3, err4, err5))
			}
			take(t, r, old)
			for _, to := range etcdtest.V3Versions {
				t.Run(to, func(t *testing.T) {
					etcdtest.Binary(t, to)
					s, err := r.Fetch(t.Context(), cluster.Latest)
					must(t, err)
					client := boot(t, r, s, to).V3
					got, err := client.Get(t.Context(), "/", clientv3.WithPrefix())
					if err != nil || len(got.Kvs) != 1 || string(got.Kvs[0].Value) != "value" || got.Header.Revision < revisionLeap+5000 {
						t.Fatalf("got %v, %v", got, err)
					}
					lease, err := client.TimeToLive(t.Context(), clientv3.LeaseID(got.Kvs[0].Lease))
					if _, roleErr := client.RoleGet(t.Context(), "reader"); err != nil || lease.TTL < 400 || lease.TTL > 620 || roleErr != nil && old.V3 != nil {
						t.Fatalf("the lease is %v, %v; the role: %v", lease, err, roleErr)
					}
				})
			}
		})
	}
}

func TestALeaseStillRunsOutAfterARestore(t *testing.T) {
	t.Parallel()
	r, old := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	lease, err := old.V3.Grant(t.Context(), 10)
	must(t, err)
	_, err = old.V3.Put(t.Context(), "master", "", clientv3.WithLease(lease.ID))
	must(t, err)
	s, err := r.Fetch(t.Context(), take(t, r, old).Name)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	if e := <-boot(t, r, s, linked).V3.Watch(ctx, "master", clientv3.WithRev(revisionLeap+5001)); len(e.Events) != 1 || e.Events[0].Type != clientv3.EventTypeDelete {
		t.Fatalf("got %+v", e)
	}
}

// holds returns a state's keys, each with its value and lease.
func holds(t *testing.T, s *State) map[string]string {
	defer s.Close()
	got := map[string]string{}
	if s.seed.DB == "" {
		for n := range s.seed.V2.Nodes() {
			if !n.Dir {
				got[n.Path] = n.Value + " 0"
			}
		}
		return got
	}
	_, err := etcdv3.Read(s.seed.DB, func(kv etcdv3.KeyValue, deleted bool) {
		if got[string(kv.Key)] = fmt.Sprint(string(kv.Value), " ", kv.Lease); deleted {
			delete(got, string(kv.Key))
		}
	})
	must(t, err)
	return got
}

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

// journal runs one until stop is called. CaughtUp returns once it has stored every change so far.
func journal(t *testing.T, r *Repo, m *etcdtest.Member, from cluster.Backup) (caughtUp func() cluster.Journal, stop func()) {
	var reached atomic.Pointer[cluster.Journal]
	j := Journal{From: from, Member: m.Client, Interval: 20 * time.Millisecond, Progress: func(at cluster.Journal, err error) {
		if err == nil {
			reached.Store(&at)
		}
	}}
	if m.V3 == nil {
		j.V2Dir = m.Config.DataDir
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- r.Follow(ctx, j) }()
	return func() cluster.Journal {
		now := time.Now()
		testenv.Eventually(t, time.Minute, func() error {
			if at := reached.Load(); at == nil || at.Through.Before(now) {
				return errors.New("the journal is behind")
			}
			return nil
		})
		return *reached.Load()
	}, func() { cancel(); <-ended }
}

func TestPointInTimeMatchesAModel(t *testing.T) {
	for seed, version := range []string{linked, linked, "2.3.8", "3.1.12"} {
		t.Run(fmt.Sprint(version, "/", seed), func(t *testing.T) {
			t.Parallel()
			r, m, rng := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), rand.New(rand.NewPCG(uint64(seed), 0))
			newest, model, moments := take(t, r, m), map[string]string{}, map[time.Time]map[string]string{}
			caughtUp, stop := journal(t, r, m, newest)
			var last time.Time
			for round := range 8 {
				var backingUp sync.WaitGroup
				switch round % 4 {
				case 1: // a full backup in the thick of the writes
					backingUp.Go(func() { newest = take(t, r, m) })
				case 2: // the next leader comes only after them
					stop()
				}
				for range 1 + rng.IntN(30) {
					randomChange(t, rng, m, model)
				}
				if backingUp.Wait(); round%4 == 2 {
					caughtUp, stop = journal(t, r, m, newest)
					time.Sleep(100 * time.Millisecond)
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
			if _, err := r.FetchAt(t.Context(), last.Add(time.Hour), live); !errors.Is(err, ErrMissing) || !strings.Contains(err.Error(), cluster.FineStamp(live.Through)) {
				t.Fatalf("a time outside gave %v", err)
			}

			// A broken chain restores up to its last good link, and says how far that is.
			segments, err := r.segments(t.Context(), time.Time{})
			must(t, errors.Join(err, r.store.Put(t.Context(), segments[len(segments)-1].key(), []byte("rot"))))
			if _, err := r.FetchAt(t.Context(), last, live); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), "good only up to") {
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
	f, rng, model := &v3Follower{journalWriter: w, after: w.From.Revision}, rand.New(rand.NewPCG(1, 0)), map[string]string{}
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

func TestASnapshotThatBreaksOffIsNeverPublished(t *testing.T) {
	t.Parallel()
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	var whole bytes.Buffer
	must(t, m.Snapshot(t.Context(), &whole))
	for _, cause := range []error{nil, io.ErrClosedPipe} {
		o := orderFor(t, m)
		o.V3 = func(_ context.Context, w io.Writer) error {
			_, _ = w.Write(whole.Bytes()[:whole.Len()-32])
			return cause
		}
		_, err := r.Take(t.Context(), o)
		if left, _ := r.store.List(t.Context(), "", "", ""); err == nil || len(left) > 0 {
			t.Fatalf("got %v, and left %v", err, left)
		}
	}
}

func TestHostileAndFailedFetchesLeaveNothing(t *testing.T) {
	t.Parallel()
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	b := take(t, r, m)
	var bomb bytes.Buffer
	zipped := gzip.NewWriter(&bomb)
	must(t, m.Snapshot(t.Context(), zipped))
	_, _ = zipped.Write(make([]byte, 64<<20))
	must(t, errors.Join(zipped.Close(), r.store.Put(t.Context(), key(b.Name, dataFile), bomb.Bytes())))
	for range 50 {
		if _, err := r.Fetch(t.Context(), b.Name); !errors.Is(err, ErrUnusable) {
			t.Fatalf("got %v", err)
		}
	}
	for manifest, want := range map[string]error{`{"format":2}`: ErrUnusable, `{"format":1,"etcdVersion":"3.7.4","dataBytes":1125899906842624}`: ErrNoRoom} {
		must(t, r.store.Put(t.Context(), key(b.Name, pilotFile), []byte(manifest)))
		if _, err := r.Fetch(t.Context(), b.Name); !errors.Is(err, want) {
			t.Errorf("%s gave %v", manifest, err)
		}
	}
	if left, _ := os.ReadDir(r.scratch); len(left) > 0 {
		t.Fatalf("left %v", left)
	}
}

func TestAFailingStoreIsNotABadBackup(t *testing.T) {
	server := testenv.S3(t)
	server.Setenv(t)
	r := repoAt(t, "s3://"+testenv.Bucket)
	b := take(t, r, etcdtest.Start(t, linked, etcd.Seed{}))
	server.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if !strings.HasSuffix(req.URL.Path, dataFile) {
			next.ServeHTTP(w, req)
			return
		}
		w.Header().Set("Content-Length", "1000")
		_, _ = w.Write([]byte("\x1f\x8b"))
	})
	if _, err := r.Fetch(t.Context(), b.Name); err == nil || Lasting(err) {
		t.Fatalf("got %v", err)
	}
}

func FuzzSegment(f *testing.F) {
	f.Add([]byte(`{"format":1}` + "\n" + `{"seen":1,"revision":2,"ops":[{"key":"YQ=="}]}` + "\n"))
	f.Fuzz(func(t *testing.T, lines []byte) {
		for _, packed := range [][]byte{lines, zstdWriter(nil).EncodeAll(lines, nil)} {
			if err := readSegment(packed, func(change) error { return nil }); err != nil && !errors.Is(err, ErrUnusable) {
				t.Fatal(err)
			}
		}
		parseSegment(store.Key(lines))
	})
}
