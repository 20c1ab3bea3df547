package etcd

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// mirrorOfEtcd2 serves a release of 2.3.8 with no list of checksums, and returns its archive too.
func mirrorOfEtcd2(t *testing.T) (Mirror, []byte) {
	t.Helper()
	program, err := os.ReadFile(testenv.Etcd(t, "2.3.8"))
	testenv.Must(t, err)
	var archive bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&archive, gzip.NoCompression)
	files := tar.NewWriter(zipped)
	testenv.Must(t, files.WriteHeader(&tar.Header{Name: "etcd-v2.3.8-linux/etcd", Size: int64(len(program))}))
	_, err = files.Write(program)
	testenv.Must(t, errors.Join(err, files.Close(), zipped.Close()))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) == "SHA256SUMS" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(archive.Bytes())
	}))
	t.Cleanup(server.Close)
	mirror, err := ParseMirror(server.URL)
	testenv.Must(t, err)
	return mirror, archive.Bytes()
}

func TestDownloadsThatOverlapAllSucceed(t *testing.T) {
	mirror, archive := mirrorOfEtcd2(t)
	dir, pinned := t.TempDir(), []string{fmt.Sprintf("%x", sha256.Sum256(archive))}
	var downloads errgroup.Group
	for range 4 {
		downloads.Go(func() error { return mirror.Fetch(t.Context(), cluster.MustVersion("2.3.8"), pinned, dir) })
	}
	testenv.Must(t, downloads.Wait())
	if found := Versions((&Catalog{Dirs: []string{dir}}).Scan(t.Context())); !found.Has(cluster.MustVersion("2.3.8")) {
		t.Errorf("the master has %v", found)
	}
}

func TestAReleaseWithoutAListOfChecksums(t *testing.T) {
	mirror, archive := mirrorOfEtcd2(t)
	v := cluster.MustVersion("2.3.8")
	fetch := func(builtIn map[string]string, pinned []string) error {
		original, dir := knownChecksums, t.TempDir()
		defer func() { knownChecksums = original }()
		knownChecksums = builtIn
		err := mirror.Fetch(t.Context(), v, pinned, dir)
		if left, _ := os.ReadDir(dir); (len(left) == 1) != (err == nil) {
			t.Errorf("%v is left after %v", left, err)
		}
		return err
	}
	right := map[string]string{archiveName(v): fmt.Sprintf("%x", sha256.Sum256(archive))}
	wrong := map[string]string{archiveName(v): strings.Repeat("0", 64)}
	testenv.Must(t, fetch(right, nil))
	if err := fetch(wrong, nil); !strings.Contains(fmt.Sprint(err), "not the expected one") {
		t.Fatalf("with another built-in checksum: %v", err)
	}

	// The line in the error works as it stands, and wins over what is built in.
	err := fetch(nil, nil)
	_, line, _ := strings.Cut(fmt.Sprint(err), "settings.yaml: ")
	desired := control.Files{Settings: control.File{Body: []byte(line), Tag: "tag"}}.Desired()
	if desired.Settings == nil || len(desired.Settings.EtcdChecksums[v]) != 1 {
		t.Fatalf("%v: %s", err, desired.SettingsProblem)
	}
	testenv.Must(t, fetch(wrong, desired.Settings.EtcdChecksums[v]))
}

func TestBuiltInChecksumsAreWellFormed(t *testing.T) {
	entry, seen := regexp.MustCompile(`^etcd-v(2\.\d|3\.[0-3])\.\d+-linux-(amd|arm)64\.tar\.gz [0-9a-f]{64}$`), map[string]bool{}
	for archive, sum := range knownChecksums {
		if !entry.MatchString(archive+" "+sum) || seen[sum] {
			t.Errorf("%s: %s", archive, sum)
		}
		seen[sum] = true
	}
}
