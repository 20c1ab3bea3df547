package etcd_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

func TestMain(m *testing.M) {
	etcd.RunLinkedIfAsked()
	os.Exit(m.Run())
}

func TestEveryVersion(t *testing.T) {
	t.Setenv("ETCD_NAME", "clashes with the flag")
	for _, version := range etcdtest.V3Versions {
		t.Run(version, func(t *testing.T) {
			m := etcdtest.Start(t, version, etcd.Seed{},
				etcd.Flag{Name: "pre-vote", Value: "true"}, etcd.Flag{Name: "experimental-corrupt-check-time", Value: "1h"})
			v, h := m.Binary.Version, m.Health(t.Context())
			self, _ := h.Self()
			if h.Version != v || !h.RaftLeader || self.Name != "a" || h.Revision != 1 || (h.V2Index > 0) != v.HasV2() {
				t.Errorf("health is %+v", h)
			}
			_, dropped, err := m.Config.Command(t.Context(), m.Binary)
			must(t, err)
			if slices.Contains(dropped, "pre-vote") == v.AtLeast(3, 4) || len(dropped) == 2 == v.AtLeast(3, 3) {
				t.Errorf("dropped %v", dropped)
			}
			must(t, m.Barrier(t.Context()))

			clash := m.Config
			clash.DataDir = t.TempDir()
			p, err := etcd.Start(t.Context(), m.Binary, clash)
			must(t, err)
			if exit := p.Exit(); !strings.Contains(exit.Reason, "address already in use") || exit.Damaged || exit.Graceful {
				t.Errorf("a second etcd on the port ended with %+v", exit)
			}

			// Killed at once, it has the last writes in its log and not yet in its database.
			for i := range 20 {
				_, err = m.V3.Put(t.Context(), "key", fmt.Sprint(i))
				must(t, err)
			}
			_, err = m.V3.Put(t.Context(), "so that the one before is logged", "")
			must(t, err)
			m.Process.Halt()
			var snapshot bytes.Buffer
			must(t, etcd.OfflineSnapshot(t.Context(), m.Binary, m.Config.DataDir, t.TempDir(), func(db string) error {
				return etcdv3.WriteSnapshot(&snapshot, db)
			}))
			got, err := restored(t, snapshot.Bytes()).V3.Get(t.Context(), "key")
			if err != nil || len(got.Kvs) != 1 || string(got.Kvs[0].Value) != "19" {
				t.Fatalf("the offline snapshot has %v, %v", got, err)
			}
		})
	}
}

func TestADatabaseIsReadIntoMemoryBeforeTheHashThatStopsWrites(t *testing.T) {
	for _, version := range etcdtest.V3Versions {
		if !cluster.MustVersion(version).AtLeast(3, 3) {
			continue
		}
		t.Run(version, func(t *testing.T) {
			m := etcdtest.Start(t, version, etcd.Seed{})
			put, err := m.V3.Put(t.Context(), "key", "value")
			must(t, err)
			_, err = m.HashAt(t.Context(), put.Header.Revision+1)
			if !errors.Is(err, rpctypes.ErrFutureRev) {
				t.Fatalf("got %v", err)
			}
			reply, err := http.Get(m.V3.Endpoints()[0] + "/metrics")
			must(t, err)
			defer reply.Body.Close()
			metrics, err := io.ReadAll(reply.Body)
			must(t, err)
			if !bytes.Contains(metrics, []byte("\netcd_mvcc_hash_duration_seconds_count 1\n")) {
				t.Error("the database had not been read by the time that HashKV was refused")
			}
		})
	}
}

func admitAll(int64) error { return nil }

func from(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}

func restored(t *testing.T, snapshot []byte) *etcdtest.Member {
	f, err := os.Create(filepath.Join(t.TempDir(), "db"))
	must(t, err)
	_, err = etcdv3.CopySnapshot(f, from(bytes.NewReader(snapshot)), admitAll)
	must(t, errors.Join(err, f.Close()))
	db, err := etcdv3.Edit(f.Name())
	must(t, err)
	must(t, errors.Join(db.Seal(1e9), db.Close()))
	return etcdtest.Start(t, etcd.LinkedVersion.String(), etcd.Seed{DB: f.Name()})
}

func TestSnapshotsAreChecked(t *testing.T) {
	m := etcdtest.Start(t, etcd.LinkedVersion.String(), etcd.Seed{})
	var b bytes.Buffer
	must(t, m.Snapshot(t.Context(), &b))
	good, flipped := b.Bytes(), bytes.Clone(b.Bytes())
	flipped[len(flipped)/2] ^= 1
	for name, stream := range map[string]io.Reader{
		"no hash": bytes.NewReader(good[:len(good)-32]),
		"half":    bytes.NewReader(good[:len(good)/2]),
		"a flip":  bytes.NewReader(flipped),
		"empty":   strings.NewReader(""),
		"zeros":   bytes.NewReader(make([]byte, 1<<20)),
		"more":    io.MultiReader(bytes.NewReader(good), strings.NewReader("x")),
	} {
		if _, err := etcdv3.CopySnapshot(io.Discard, from(stream), admitAll); !errors.Is(err, etcdv3.ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	var db bytes.Buffer
	hash, err := etcdv3.CopySnapshot(&db, from(iotest.OneByteReader(bytes.NewReader(good))), admitAll)
	if err != nil || !bytes.Equal(append(db.Bytes(), hash...), good) {
		t.Errorf("a byte at a time: %d of %d bytes, %v", db.Len()+len(hash), len(good), err)
	}
	if watch := <-restored(t, good).V3.Watch(t.Context(), "key", clientv3.WithRev(1)); watch.CompactRevision != 1e9 {
		t.Errorf("a watch from before got %+v", watch)
	}
}

func TestTheBinaryIsAskedItsVersion(t *testing.T) {
	dir := t.TempDir()
	for _, folder := range []string{"etcd-v2.3.1/usr/local/bin", "3.5.0"} {
		must(t, os.MkdirAll(filepath.Join(dir, folder), 0o700))
	}
	must(t, os.Symlink(testenv.Etcd(t, "2.3.8"), filepath.Join(dir, "etcd-v2.3.1/usr/local/bin/etcd")))
	must(t, os.WriteFile(filepath.Join(dir, "3.5.0/etcd"), []byte("not a program"), 0o700))
	found := (&etcd.Catalog{Dirs: []string{dir, filepath.Join(dir, "absent")}}).Scan(t.Context())
	if got := fmt.Sprint(etcd.Versions(found)); got != fmt.Sprintf("[2.3.8 %s]", etcd.LinkedVersion) {
		t.Fatalf("found %s", got)
	}
	_, later := etcd.Pick(found, cluster.MustVersion("2.3.1"))
	if _, earlier := etcd.Pick(found, cluster.MustVersion("2.3.9")); earlier || !later {
		t.Fatalf("an earlier patch stands in: %v; a later one: %v", earlier, later)
	}
}

// A member that is called damaged is rebuilt, or given up for a backup.
func TestALogThatIsInUseIsNotDamaged(t *testing.T) {
	m := etcdtest.Start(t, etcd.LinkedVersion.String(), etcd.Seed{})
	m.Process.Stop(0)
	logs, _ := filepath.Glob(filepath.Join(etcd.LogPath(m.Config.DataDir), "*.wal"))
	held, err := fileutil.TryLockFile(logs[0], os.O_RDWR, 0) // as another etcd would
	must(t, err)
	defer held.Close()
	p, err := etcd.Start(t.Context(), m.Binary, m.Config)
	must(t, err)
	if exit := p.Exit(); exit.Damaged || !strings.Contains(exit.Reason, "already locked") {
		t.Errorf("it ended with %+v", exit)
	}
}

func TestParseFlag(t *testing.T) {
	f, err := etcd.ParseFlag(" --quota-backend-bytes=a=b ")
	if err != nil || f != (etcd.Flag{Name: "quota-backend-bytes", Value: "a=b"}) {
		t.Errorf("got %v, %v", f, err)
	}
	for _, text := range []string{
		"", "pre-vote", "a b=c", "data-dir=/x", "force-new-cluster=true", "peer-client-cert-auth=false", "initial-cluster-state=new",
	} {
		if _, err := etcd.ParseFlag(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestDownload(t *testing.T) {
	program, err := os.ReadFile(testenv.Etcd(t, "2.3.8"))
	must(t, err)
	var b bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&b, gzip.NoCompression)
	files := tar.NewWriter(zipped)
	must(t, files.WriteHeader(&tar.Header{Name: "../escaped"}))
	must(t, files.WriteHeader(&tar.Header{Name: "etcd-v2.3.8-linux/etcd", Size: int64(len(program))}))
	_, err = files.Write(program)
	must(t, errors.Join(err, files.Close(), zipped.Close()))
	whole, altered := b.Bytes(), bytes.Clone(b.Bytes())
	altered[4] ^= 1 // the time in gzip's header, which only our checksum covers
	sum := fmt.Sprintf("%x", sha256.Sum256(whole))

	for name, c := range map[string]struct {
		version string
		served  []byte
		pinned  []string
		want    string
	}{
		"whole":           {"2.3.8", whole, nil, ""},
		"pinned":          {"2.3.8", whole, []string{"00", strings.ToUpper(sum)}, ""},
		"pinned to other": {"2.3.8", whole, []string{"00"}, "not the expected one"},
		"cut short":       {"2.3.8", whole[:len(whole)/2], nil, "cut short"},
		"altered":         {"2.3.8", altered, nil, "not the expected one"},
		"another version": {"2.3.7", whole, nil, "says it is 2.3.8"},
		"not released":    {"2.3.9", nil, nil, "HTTP 404"},
	} {
		archive := fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", c.version, runtime.GOARCH)
		routes := http.NewServeMux()
		if c.served != nil {
			routes.HandleFunc("/v"+c.version+"/SHA256SUMS", func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprintf(w, "00  other\r\n%s  %s\r\n", sum, archive)
			})
			routes.HandleFunc("/v"+c.version+"/"+archive, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(c.served) })
		}
		server, dir := httptest.NewServer(routes), t.TempDir()
		mirror, err := etcd.ParseMirror(strings.Replace(server.URL, "//", "//user:secret@", 1))
		must(t, err)
		err = mirror.Fetch(t.Context(), cluster.MustVersion(c.version), c.pinned, dir)
		server.Close()
		left, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
		installed := err == nil && len(left) == 1
		refused := len(left) == 0 && strings.Contains(fmt.Sprint(err), c.want) && !strings.Contains(fmt.Sprint(err), "secret")
		if c.want == "" && !installed || c.want != "" && !refused {
			t.Errorf("%s: got %v, and %v", name, err, left)
		}
	}
}

func TestAnEtcdDoesNotOutliveTheScriptThatRunsIt(t *testing.T) {
	m, dir := etcdtest.Start(t, "2.3.8", etcd.Seed{}), filepath.Join(t.TempDir(), "2.3.8")
	m.Process.Stop(0)
	must(t, os.Mkdir(dir, 0o700))
	script := fmt.Appendf(nil, "#!/bin/sh\n%s \"$@\"\nexit\n", testenv.Etcd(t, "2.3.8"))
	must(t, os.WriteFile(filepath.Join(dir, "etcd"), script, 0o700))
	m.Binary = (&etcd.Catalog{Dirs: []string{filepath.Dir(dir)}}).Scan(t.Context())[0]
	m.Run(t)
	if exit := m.Process.Stop(time.Minute); exit.Graceful || m.Health(t.Context()).Serving {
		t.Fatalf("it ended with %+v, and its health is %+v", exit, m.Health(t.Context()))
	}
}
