package backup

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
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
	o := Order{Backup: cluster.Backup{Name: cluster.NewBackupName(time.Now(), int(counter.Add(1))),
		Version: m.Binary.Version, Origin: origin}}
	o.Member, o.DataDir = m.Client, m.Config.DataDir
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
	base, err := r.PutBase(t.Context(), "token", s,
		Target{Version: cluster.MustVersion(version), Floor: 5000, Limits: cluster.DefaultLimits}, nil)
	must(t, err)
	must(t, r.UseBase(t.Context(), "token", base, func(seed etcd.Seed) error {
		m = etcdtest.Start(t, version, seed)
		return nil
	}))
	return m
}

func TestABaseStartsAboveOneThatMayHaveServedUnrecorded(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	b := take(t, r, etcdtest.Start(t, linked, etcd.Seed{}))
	var revisions []int64
	for _, token := range []cluster.Token{"lost", "next", "after a damaged one"} {
		if len(revisions) == 2 {
			must(t, r.store.Put(t.Context(), baseKey("next"), []byte("damaged")))
		}
		s, err := r.Fetch(t.Context(), b.Name)
		must(t, err)
		base, err := r.PutBase(t.Context(), token, s, Target{Version: b.Version, Limits: cluster.DefaultLimits}, nil)
		s.Close()
		must(t, err)
		revisions = append(revisions, base.Revision)
	}
	if revisions[1] < revisions[0]+revisionLeap || revisions[2] < revisions[1]+revisionLeap {
		t.Errorf("they start at %d", revisions)
	}
}

func TestAnExclusiveBaseNeverReplacesAnother(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	b := take(t, r, etcdtest.Start(t, linked, etcd.Seed{}))
	put := func() (cluster.Base, error) {
		s, err := r.Fetch(t.Context(), b.Name)
		must(t, err)
		defer s.Close()
		return r.PutBase(t.Context(), "token", s, Target{Version: b.Version, Limits: cluster.DefaultLimits, Exclusive: true}, nil)
	}
	first, err := put()
	must(t, err)
	if _, err := put(); err == nil || Lasting(err) {
		t.Errorf("the second ended with %v, and should be tried again under another token", err)
	}
	must(t, r.UseBase(t.Context(), "token", first, func(etcd.Seed) error { return nil }))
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
					if _, roleErr := client.RoleGet(t.Context(), "reader"); err != nil || lease.TTL < 400 || lease.TTL > 620 ||
						roleErr != nil && old.V3 != nil {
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
	if e := <-boot(t, r, s, linked).V3.Watch(ctx, "master", clientv3.WithRev(revisionLeap+5001)); len(e.Events) != 1 ||
		e.Events[0].Type != clientv3.EventTypeDelete {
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
		got[string(kv.Key)] = fmt.Sprint(string(kv.Value), " ", kv.Lease)
		if deleted {
			delete(got, string(kv.Key))
		}
	})
	must(t, err)
	return got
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
	for manifest, want := range map[string]error{`{"format":2}`: ErrUnusable,
		`{"format":1,"etcdVersion":"3.7.4","dataBytes":1125899906842624}`: ErrNoRoom} {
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

func TestALastStateThatIsSavedAgainIsNotHarmed(t *testing.T) {
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{})
	order := orderFor(t, m)
	order.Time = time.Now().UTC()
	failing := order
	failing.V3 = func(context.Context, io.Writer) error { return errors.New("the disk failed") }
	takeAndVerify := func(o Order) {
		t.Helper()
		_, err := r.Take(t.Context(), o)
		must(t, err)
		b, err := r.Verify(t.Context(), o.Name)
		if folders, _ := r.folders(t.Context(), time.Time{}); err != nil || b.Revision != o.Revision || len(folders) != 1 ||
			!folders[0].good() {
			t.Fatalf("got %+v, %v, in %+v", b, err, folders)
		}
	}
	takeAndVerify(order)
	takeAndVerify(failing) // the first backup is kept, so the failure does not matter

	must(t, r.Condemn(t.Context(), order.Name, errors.New("damaged")))
	_, err := r.Take(t.Context(), failing)
	if listed, _ := r.List(t.Context()); err == nil || len(listed) > 0 {
		t.Fatalf("in place of a damaged one: got %v, and %v is listed", err, listed)
	}
	takeAndVerify(order)

	_, err = m.V3.Put(t.Context(), "later", "")
	must(t, err)
	order.Revision, order.Time = order.Revision+1, time.Now().UTC() // another order, with the same name
	takeAndVerify(order)
}

func TestALastStateIsSavedAgainWhereNothingMayBeDeleted(t *testing.T) {
	server := testenv.S3(t)
	server.Setenv(t)
	r, order := repoAt(t, "s3://"+testenv.Bucket), orderFor(t, etcdtest.Start(t, linked, etcd.Seed{}))
	order.Time = time.Now().UTC()
	var failed atomic.Bool
	server.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if req.URL.Query().Has("delete") || req.Method == http.MethodDelete ||
			strings.HasSuffix(req.URL.Path, metaFile) && !failed.Swap(true) {
			testenv.Refuse(w, http.StatusForbidden, "AccessDenied")
			return
		}
		next.ServeHTTP(w, req)
	})
	if _, err := r.Take(t.Context(), order); !errors.Is(err, store.ErrDenied) {
		t.Fatalf("the first try gave %v", err)
	}
	_, err := r.Take(t.Context(), order)
	must(t, err)
	_, err = r.Verify(t.Context(), order.Name)
	must(t, err)
}

// etcd-manager's backups have no SHA-256, so gzip's own checks are all that protects them.
func TestEveryCutOrChangedGzipStreamIsRefused(t *testing.T) {
	var whole bytes.Buffer
	_, err := compress(&whole, func(w io.Writer) error {
		_, err := w.Write(bytes.Repeat([]byte("content"), 50))
		return err
	})
	must(t, err)
	uses := map[string]func(io.Reader) error{
		"copied": func(r io.Reader) error {
			_, err := io.Copy(io.Discard, r)
			return err
		},
		"read in part": func(r io.Reader) error {
			_, err := io.ReadFull(r, make([]byte, 7))
			return err
		},
	}
	changed := bytes.Clone(whole.Bytes())
	changed[len(changed)-8] ^= 1 // the CRC
	for name, use := range uses {
		must(t, decompress(bytes.NewReader(whole.Bytes()), use))
		if decompress(bytes.NewReader(changed), use) == nil {
			t.Errorf("%s: a wrong CRC passed", name)
		}
		for n := range whole.Len() {
			if decompress(bytes.NewReader(whole.Bytes()[:n]), use) == nil {
				t.Errorf("%s: the first %d of %d bytes passed", name, n, whole.Len())
			}
		}
	}
}
