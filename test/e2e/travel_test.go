package e2e

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func (w world) saved(name string, content []byte) string {
	w.t.Helper()
	path := filepath.Join(w.Dir, name)
	must(w.t, os.WriteFile(path, content, 0o600))
	return path
}

// between writes data, and returns a time after that and before any later write.
func (w world) between(api cluster.API, data rig.Data) string {
	w.t.Helper()
	must(w.t, w.Load(w.t.Context(), api, data))
	return w.moment()
}

func (w world) withKey() (identityFile string, recipient string) {
	identity, err := age.GenerateX25519Identity()
	must(w.t, err)
	return w.saved("age.key", []byte(identity.String())), identity.Recipient().String()
}

func TestImport(t *testing.T) {
	slow(t)
	w, stock := formed(t, 1, linked), etcdtest.Start(t, "3.5.36", etcd.Seed{})
	w.load(cluster.V3, 20)
	own := w.run("backup", "now")
	_, err := stock.V3.Put(t.Context(), "/registry/from", "elsewhere")
	must(t, err)
	var snapshot, gzipped, zipped bytes.Buffer
	must(t, stock.Snapshot(t.Context(), &snapshot))
	stock.Process.Stop(time.Minute)
	gz, archive := gzip.NewWriter(&gzipped), zip.NewWriter(&zipped)
	entry, err := archive.Create("etcd-snapshot-master-1767225600")
	must(t, err)
	_, err = io.MultiWriter(gz, entry).Write(snapshot.Bytes())
	must(t, errors.Join(err, gz.Close(), archive.Close()))

	before := len(w.keys("2"))
	w.refused("no such file", "backup", "import", filepath.Join(w.Dir, "typo"))
	w.refused("is a directory", "backup", "import", w.Dir)
	w.refused("not an etcd snapshot", "backup", "import", w.saved("text", bytes.Repeat([]byte("text\n"), 100)))
	w.refused("its own hash", "backup", "import", w.saved("changed", bytes.ReplaceAll(snapshot.Bytes(), []byte("else"), []byte("some"))))
	for _, whole := range [][]byte{snapshot.Bytes(), gzipped.Bytes(), zipped.Bytes()} {
		w.refused("cut short", "backup", "import", w.saved("cut", whole[:len(whole)-9]))
	}
	equal(t, "the number of files after the refusals", len(w.keys("2")), before)

	var name string
	for _, file := range []string{
		w.saved("snapshot.db", snapshot.Bytes()), w.saved("gzipped", gzipped.Bytes()), filepath.Join(stock.Config.DataDir, "member/snap/db"),
		w.saved("zipped", zipped.Bytes()),
	} {
		name = w.run("backup", "import", file)
		if b := decoded[cluster.Backup](w, "backup", "verify", name); b.Revision != 2 || b.Version.String() != "3.5.0" {
			t.Fatalf("%s became %+v", file, b)
		}
	}
	contains(t, w.run("backup", "verify", "latest"), own)
	w.refused("imported from zipped", "restore", name)
	w.run("restore", name, "--yes")
	w.holdsExactly(cluster.V3, rig.Data{"/registry/from": "elsewhere"})
}

func TestAClusterBeginsFromASnapshot(t *testing.T) {
	slow(t)
	w, stock := empty(t, rig.Options{}), etcdtest.Start(t, "3.4.16", etcd.Seed{})
	_, err := stock.V3.Put(t.Context(), "/registry/from", "elsewhere")
	var snapshot bytes.Buffer
	must(t, errors.Join(err, stock.Snapshot(t.Context(), &snapshot)))
	file := w.saved("snapshot.db", snapshot.Bytes())
	w.refused("holds no cluster", "backup", "import", file)
	w.run("init", "--members", "1", "--version", linked)
	name := w.run("backup", "import", file)
	w.start(w.add())
	w.becomes(cluster.Blocked, cluster.CodeEarlierBackups, name)
	w.run("restore", name, "--yes")
	w.holdsExactly(cluster.V3, rig.Data{"/registry/from": "elsewhere"})
}

func TestStockEtcdRunsWhatIsDownloaded(t *testing.T) {
	etcdutl := testenv.Program(t, "etcdutl")
	w := formed(t, 1, "3.6.17")
	w.put("control/settings.yaml", "journalInterval: 200ms\n")
	at := w.between(cluster.V3, rig.Data{"/key": "then"})
	w.between(cluster.V3, rig.Data{"/key": "now"})
	w.run("backup", "now")
	for want, choice := range map[string][]string{"then": {"--to-time", at}, "now": {"latest"}} {
		file, addr := filepath.Join(w.Dir, want+".db"), testenv.Addr(t)
		args := append([]string{"backup", "download", "--out", file}, choice...)
		w.run(args...)
		w.refused("never overwritten", args...)
		clients, peers := fmt.Sprintf("http://%s:2379", addr), fmt.Sprintf("http://%s:2380", addr)
		common := []string{"--data-dir", file + ".data", "--initial-cluster", "default=" + peers, "--initial-advertise-peer-urls", peers}
		if out, err := exec.Command(etcdutl, append([]string{"snapshot", "restore", file}, common...)...).CombinedOutput(); err != nil {
			t.Fatalf("%s%v", out, err)
		}
		server := exec.Command(testenv.Etcd(t, "3.6.17"),
			append(common, "--listen-client-urls", clients, "--advertise-client-urls", clients, "--listen-peer-urls", peers)...)
		server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		must(t, server.Start())
		t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
		got, err := valueAt(t.Context(), clients, nil, limit)
		must(t, err)
		equal(t, "the value", got, want)
		contains(t, w.run("backup", "verify", w.run("backup", "import", file)), "is good")
	}
}

func valueAt(ctx context.Context, url string, secure *tls.Config, patience time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := etcd.Dial(url, etcd.LinkedVersion, secure)
	if err != nil {
		return "", err
	}
	defer client.Close()
	got, err := client.V3.Get(ctx, "/key")
	if err != nil || len(got.Kvs) == 0 {
		return "", err
	}
	return string(got.Kvs[0].Value), nil
}

func TestServeATimeOverTLS(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	w.put("control/settings.yaml", "journalInterval: 200ms\n")
	at := w.between(cluster.V3, rig.Data{"/key": "then"})
	w.between(cluster.V3, rig.Data{"/key": "now"})
	w.Close()
	member := w.Agents[0]
	certs, listen := filepath.Join(member.DataDir(), "pilot-pki"), fmt.Sprintf("%s:12379", member.Address)
	cert, err := os.ReadFile(filepath.Join(certs, "server.crt"))
	must(t, err)
	fromWindows := w.saved("server.crt", append([]byte("\ufeff"), bytes.ReplaceAll(cert, []byte("\n"), []byte("\r\n"))...))
	args := []string{"backup", "serve", "--to-time", at, "--listen", listen, "--cert-file", fromWindows, "--key-file"}
	w.refused("not a certificate and its unencrypted key", append(args, w.ClientFile("client.key"))...)

	serve := w.Command(append(args, filepath.Join(certs, "server.key"), "--trusted-ca-file", w.ClientFile("ca.crt"))...)
	out, _ := serve.StdoutPipe()
	must(t, serve.Start())
	defer func() { _, _ = serve.Process.Signal(syscall.SIGINT), serve.Wait() }()
	first, _ := bufio.NewReader(out).ReadString('\n')
	contains(t, first, "serves the data as of", "https://"+listen)
	got, err := valueAt(t.Context(), "https://"+listen, w.TLS, limit)
	must(t, err)
	equal(t, "the value", got, "then")
	if _, err := valueAt(t.Context(), "https://"+listen, &tls.Config{RootCAs: w.TLS.RootCAs}, time.Second); err == nil {
		t.Fatal("a client without a certificate was served")
	}
}

func TestRestoreFromAnotherClustersStore(t *testing.T) {
	t.Parallel()
	for api, version := range map[cluster.API]string{cluster.V2: etcd2, cluster.V3: linked} {
		t.Run(version, func(t *testing.T) {
			slow(t)
			from := formed(t, 1, version)
			from.put("control/settings.yaml", "journalInterval: 200ms\n")
			backedUp := from.load(api, 20)
			name := from.run("backup", "now")
			journaled := maps.Clone(backedUp)
			journaled["/registry/journaled"] = "x"
			at := from.between(api, journaled)
			from.between(api, rig.Data{"/registry/too-late": "x"})

			w := another(t, rig.Options{S3: from.S3})
			key, recipient := w.withKey()
			w.Flags = []string{"--age-identity", key}
			w.put("control/settings.yaml", "ageRecipients: "+recipient+"\n")
			must(t, w.Form(1, version))
			w.refused("does not exist: check --from-store", "restore", "latest", "--from-store", "s3://typo/main", "--yes")
			w.refused("--yes", "restore", name, "--from-store", from.Store)
			equal(t, "a refused restore has stored something", strings.Contains(w.run("backup", "list"), "imported"), false)
			w.run("restore", name, "--from-store", from.Store, "--yes")
			w.holdsExactly(api, backedUp)
			w.run("restore", "--to-time", at, "--from-store", from.Store, "--yes")
			w.holdsExactly(api, journaled)
			for _, b := range w.backups() {
				equal(t, string(b.Name)+" is encrypted", b.Encrypted, true)
			}
		})
	}
}

func TestALostClusterIsRecoveredFromTheSecondStoreAlone(t *testing.T) {
	slow(t)
	w, second := empty(t, rig.Options{}), filepath.Join(t.TempDir(), "second")
	key, recipient := w.withKey()
	w.Flags = []string{"--age-identity", key}
	w.put("control/settings.yaml", fmt.Sprintf("journalInterval: 200ms\ncopyTo: file://%s\nageRecipients: %s\n", second, recipient))
	must(t, w.Form(3, linked))

	// Its failure holds up nothing.
	w.warns(cluster.CodeCopyFailed, "create it")
	data := w.load(cluster.V3, 50)
	w.run("backup", "now")
	w.becomesReady()

	must(t, os.Mkdir(second, 0o700))
	w.until(func(s cluster.Status) bool {
		return !s.CopiedThrough.IsZero() && !s.Problems.Has(cluster.CodeCopyFailed)
	})
	data["/registry/only-in-the-journal"] = "x"
	must(t, w.Load(t.Context(), cluster.V3, data))
	wrote := time.Now()
	w.until(func(s cluster.Status) bool { return s.CopiedThrough.After(wrote) })
	w.Close()

	elsewhere := another(t, rig.Options{Flags: w.Flags})
	must(t, elsewhere.Form(1, linked))
	elsewhere.refused("--age-identity", "restore", "--from-store", "file://"+second, "--yes")
	elsewhere.run("restore", "--from-store", "file://"+second, "--age-identity", key, "--yes")
	elsewhere.holdsExactly(cluster.V3, data)
	elsewhere.Close()

	there := exactly(t, rig.Options{Flags: w.Flags})
	there.Store = "file://" + second
	there.start(there.add(), there.add(), there.add())
	there.becomes(cluster.Blocked, cluster.CodeEarlierBackups)
	there.run("recover", "--yes")
	there.holdsExactly(cluster.V3, data)
	there.warns(cluster.CodeCopyFailed, "own store")
	equal(t, "its backups are encrypted", decoded[cluster.Backup](there, "backup", "verify", "latest", "--age-identity", key).Encrypted, true)
}

func TestDrills(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	w.load(cluster.V3, 50)
	client, ctx := w.v3()
	_, err1 := client.UserAdd(ctx, "root", "unused")
	_, err2 := client.UserGrantRole(ctx, "root", "root")
	_, err3 := client.AuthEnable(ctx)
	must(t, errors.Join(err1, err2, err3))
	w.run("backup", "now")
	w.put("control/settings.yaml", "journalInterval: 200ms\ndrillInterval: 1s\n")
	w.between(cluster.V3, rig.Data{"/registry/journaled": "x"})
	first := w.until(func(s cluster.Status) bool { return s.LastDrill.Keys == 51 }).LastDrill
	contains(t, w.run("status"), "last drill:")
	reply, err := http.Get(fmt.Sprintf("http://%s:3986/metrics", w.Agents[0].Address))
	must(t, err)
	metrics, err := io.ReadAll(reply.Body)
	must(t, errors.Join(err, reply.Body.Close()))
	contains(t, string(metrics), "\netcd_pilot_drill_timestamp_seconds 1", "\netcd_pilot_drill_duration_seconds ")

	// A journal that rots is noticed by nothing else.
	for _, key := range w.keys("pilot/journal/") {
		w.put(key, strings.Repeat("x", len(w.get(key))))
	}
	w.warns(cluster.CodeDrillFailed, "the journal is good only up to")
	w.run("backup", "now")
	last := w.until(func(s cluster.Status) bool { return !s.Problems.Has(cluster.CodeDrillFailed) }).LastDrill
	equal(t, "a later drill has passed", last.Passed.After(first.Passed), true)

	w.put("control/settings.yaml", "drillInterval: 0s\n")
	w.run("wait")
	w.restart(w.Agents...)
	w.run("wait")
	equal(t, "the next leader has forgotten the drill", w.status().LastDrill.Passed.Before(last.Passed), false)
}
