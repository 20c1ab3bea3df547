package e2e

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestRestore(t *testing.T) {
	w := formed(t, 3, linked)
	data, stillLeased := w.load(cluster.V3, 200), w.leasedKey(3600)
	data["/leased"] = "x"
	good := w.run("backup", "now")
	contains(t, w.run("backup", "verify", "latest"), good+" is good")
	client, ctx := w.v3()

	// Mistakes cost nothing.
	undisturbed := w.watchOver(cluster.V3)
	bad, whole := w.run("backup", "now"), w.get(good+"/etcd.backup.gz")
	offer := "the last good backup is " + good
	for saying, content := range map[string]string{"is damaged": whole[:len(whole)/2], "does not match its SHA-256": whole} {
		w.put(bad+"/etcd.backup.gz", content)
		w.refused(saying, "backup", "verify", bad)
		w.refused(offer, "backup", "verify", bad)
	}
	w.refused(offer, "restore", "2026-01-01T00:00:00Z-000001", "--yes")
	w.refused(offer, "restore", "../typo", "--yes")
	w.refused(offer, "restore", "latest", "--yes")
	w.until(func(s cluster.Status) bool { return string(newest(s).Name) > bad && newest(s).Verified })
	w.remove(bad + "/etcd.backup.gz")
	w.refused("is missing; the last good backup is", "restore", bad, "--yes")
	w.refused("--yes", "restore", good)
	w.journaled()
	w.refused("the nearest time that it does is", "restore", "--to-time", "2001-01-01T00:00:00Z") // before it asks
	w.refused("the nearest time that it does is", "restore", "--to-time", "2101-01-01T00:00:00Z", "--yes")
	w.refused(`the desired version is `+linked+`, so run "etcd-pilot set-version 3.5.1"`, "wait", "--version", "3.5.1", "--timeout", "5s")
	w.refused("has quorum", "recover", "--yes")
	later := undisturbed()
	equal(t, "the generation", w.becomesReady().Generation, 1)

	before, err := client.Get(ctx, "/leased")
	must(t, err)
	watch := client.Watch(ctx, "/leased", clientv3.WithRev(before.Header.Revision))
	w.run("restore", good, "--yes")
	w.holdsExactly(cluster.V3, data)
	stillLeased()
	if ended := await(w, watch); ended.CompactRevision <= before.Header.Revision {
		t.Fatalf("a watch from before the restore got %+v", ended)
	}
	w.run("rollback", "--yes")
	w.holds(cluster.V3, data, later)
	w.eventually(func() error {
		scratch, _ := filepath.Glob(filepath.Join(w.Dir, "*", "data", "pilot-tmp", "*"))
		dirs, _ := filepath.Glob(filepath.Join(w.Dir, "*", "data", "data", "*"))
		if bases := w.keys("pilot/bases/"); len(scratch)+len(bases) > 0 || len(dirs) != 2*len(w.Agents) {
			return fmt.Errorf("left behind: %v %v %v", scratch, bases, dirs)
		}
		return nil
	})
}

func TestRestoreToATimeAcrossLeaders(t *testing.T) {
	t.Parallel()
	for api, version := range map[cluster.API]string{cluster.V2: etcd2, cluster.V3: linked} {
		t.Run(version, func(t *testing.T) {
			slow(t)
			w := formed(t, 3, version)
			w.put("control/settings.yaml", "journalInterval: 500ms\n")
			data := w.load(api, 50)
			old := w.leader()
			old.Kill()
			w.start(old)
			w.run("wait")
			more := rig.Data{"/registry/second": "batch"}
			must(t, w.Load(t.Context(), api, more))
			maps.Copy(data, more)
			w.journalPasses()
			segments := len(w.keys("pilot/journal/"))
			time.Sleep(1500 * time.Millisecond)
			equal(t, "the number of segments after a quiet time", len(w.keys("pilot/journal/")), segments)
			moment := w.moment()
			must(t, w.Load(t.Context(), api, rig.Data{"/registry/second": "ruined", "/registry/third": "too late"}))
			contains(t, w.run("backup", "list"), "recoverable: ")
			contains(t, w.run("restore", "--to-time", moment, "--yes"), "the data as of")
			w.holdsExactly(api, data)
		})
	}
}

func TestACompactedJournalStartsOver(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	w.put("control/settings.yaml", "journalInterval: 0s\n")
	w.run("wait")
	w.load(cluster.V3, 300)
	client, ctx := w.v3()
	_, err := client.Compact(ctx, 4)
	must(t, err)
	w.put("control/settings.yaml", "journalInterval: 1s\n")
	w.warns(cluster.CodeJournalGap, "compacted")
	w.until(func(s cluster.Status) bool { return s.JournalThrough.After(newest(s).Time) && len(w.backups()) == 2 })
}

// The package backup tries every pair of versions.
func TestRestoreOntoBlankMastersOfAnotherVersion(t *testing.T) {
	t.Parallel()
	for _, pair := range [][2]string{{etcd2, etcd2}, {etcd2, "3.6.17"}, {linked, "3.1.12"}, {"3.1.12", linked}} {
		t.Run(pair[0]+" onto "+pair[1], func(t *testing.T) {
			slow(t)
			needs(t, pair[1])
			w := formed(t, 1, pair[0])
			data := w.load(apiOf(pair[0]), 50)
			name := w.run("backup", "now")
			must(t, w.Agents[0].Wipe())
			w.remove("pilot/")
			w.remove("control/")
			w.run("init", "--members", "3", "--version", pair[1])
			w.start(w.Agents[0], w.add(), w.add())
			w.until(func(s cluster.Status) bool {
				return len(s.Spares) == 3 && s.Code == cluster.CodeEarlierBackups && strings.Contains(s.Reason, "etcd-pilot restore "+name)
			})
			for _, a := range w.Agents {
				equal(t, "the number of etcd processes", len(a.Etcds()), 0)
			}
			w.run("restore", "latest", "--yes")
			equal(t, "the number of members", len(w.becomes(cluster.Ready, cluster.CodeHealthy, pair[1]).Members), 3)
			w.holdsExactly(apiOf(pair[1]), data)
		})
	}
}

func TestEtcdManagersCommands(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	data := w.load(cluster.V3, 20)
	name := w.run("backup", "now")
	w.remove(name + "/_pilot.json") // now it is as etcd-manager writes them
	command := func(at time.Time) {
		must(t, w.Load(t.Context(), cluster.V3, rig.Data{"/later": "x"}))
		w.put("control/"+cluster.Stamp(at)+"-000000/_command.json",
			fmt.Sprintf(`{"timestamp":"%d","restoreBackup":{"clusterSpec":{"memberCount":5,"etcdVersion":"3.5.1"},"backup":%q}}`,
				at.UnixNano(), name))
	}
	obeyed := func(since time.Time) {
		w.finishes(cluster.Restore, since)
		w.holdsExactly(cluster.V3, data)
		w.until(func(s cluster.Status) bool { return len(w.keys("control/2")) == 0 && s.Version.String() == linked })
	}
	const mistyped = "control/2020-01-01T00:00:00Z-000000/_command.json"
	w.put(mistyped, `{"restoreBackup":`)
	command(time.Now().Add(-7 * 24 * time.Hour))
	w.warns(cluster.CodeRestoreCommandInvalid, mistyped)
	w.remove(mistyped)
	w.warns(cluster.CodeRestoreCommandWaiting, "etcd-pilot restore "+name)
	equal(t, "the generation", w.status().Generation, 1)
	w.run("restore", name, "--yes")
	obeyed(time.Time{})
	now := time.Now()
	command(now)
	obeyed(now)
}

func TestEncryption(t *testing.T) {
	slow(t)
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	keyFile := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(keyFile, []byte("\ufeff# mine\r\n "+identity.String()+" \r\n"), 0o600))
	w := empty(t, rig.Options{})
	w.put("control/settings.yaml", "journalInterval: 200ms\nageRecipients: ["+identity.Recipient().String()+"]\n")
	must(t, w.Form(1, etcd2))
	data := w.load(cluster.V2, 20)
	w.refused("is stored, but not verified", "backup", "now")
	name := string(newest(w.status()).Name)
	w.warns(cluster.CodeBackupKeyMissing)
	w.refused("give --age-identity", "backup", "verify", name)
	w.run("backup", "verify", name, "--age-identity", keyFile)
	w.refused("etcd-a has no key for ageRecipients", "set-version", linked)
	w.refused("etcd-a has no key for ageRecipients", "restore", name, "--yes")

	w.Flags = []string{"--age-identity", keyFile}
	w.restart(w.Agents...)
	w.run("wait")
	var bases atomic.Int32
	w.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if data := strings.HasSuffix(r.URL.Path, ".zst") || strings.HasSuffix(r.URL.Path, ".gz"); data && r.Method == http.MethodPut {
			bases.Add(int32(strings.Count(r.URL.Path, "/bases/")))
			if !bytes.HasPrefix(body, []byte("age-encryption.org/v1")) {
				t.Errorf("%s is not encrypted", r.URL.Path)
			}
		}
		next.ServeHTTP(rw, r)
	})
	w.run("set-version", linked)
	must(t, w.Load(t.Context(), cluster.V3, rig.Data{"/journaled": "x"}))
	data["/journaled"] = "x"
	w.journaled()
	w.run("restore", "--to-time", cluster.FineStamp(time.Now().Add(time.Second)), "--yes") // which the leader waits for
	w.holdsExactly(cluster.V3, data)
	equal(t, "the number of bases", bases.Load(), 2)
}

func TestSettingsAreLiveAndRetentionWorks(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	const foreign = "2020-01-01T00:00:00Z-000001/_etcd_backup.meta"
	w.put(foreign, `{"etcdVersion":"3.1.12"}`)
	w.put("control/settings.yaml", "backupInterval: 1s\r\nretention:\r\n\tall: 2s\r\n\thourly: 0s\r\n\tdaily: 0s\r\n")
	first := w.backups()[1].Name
	w.until(func(cluster.Status) bool { return len(w.keys(string(first))) == 0 })
	w.put("control/settings.yaml", "# faster\nbackupInterval: fast\n")
	w.warns(cluster.CodeSettingsInvalid, "control/settings.yaml: line 2", `"fast"`)
	last := newest(w.status()).Name
	w.until(func(s cluster.Status) bool { return newest(s).Name != last && s.Phase == cluster.Ready })
	equal(t, "the number of another tool's files", len(w.keys(foreign)), 1)
}

func TestServe(t *testing.T) {
	t.Parallel()
	for api, version := range map[cluster.API]string{cluster.V2: etcd2, cluster.V3: linked} {
		t.Run(version, func(t *testing.T) {
			w := formed(t, 1, version)
			must(t, w.Load(t.Context(), api, rig.Data{"/calico/_key": "value"}))
			w.run("backup", "now")
			w.Close()
			listen := fmt.Sprintf("%s:12379", testenv.Addr(t))
			serve := w.Command("backup", "serve", "latest", "--listen", listen, "--etcd-dir", testenv.EtcdDir())
			out, _ := serve.StdoutPipe()
			must(t, serve.Start())
			defer func() { _ = serve.Process.Kill() }()
			first, _ := bufio.NewReader(out).ReadString('\n')
			contains(t, first, "etcd "+version+" serves backup", listen)
			client, err := etcd.Dial("http://"+listen, cluster.MustVersion(version), nil)
			must(t, err)
			defer client.Close()
			if api == cluster.V2 {
				value, _, _ := client.GetV2(t.Context(), "/calico/_key")
				equal(t, "the value", value, "value")
			} else if got, err := client.V3.Get(t.Context(), "/calico/_key"); err != nil || len(got.Kvs) != 1 {
				t.Fatalf("got %v, %v", got, err)
			}
			must(t, errors.Join(serve.Process.Signal(syscall.SIGINT), serve.Wait()))
			if left, _ := filepath.Glob(filepath.Join(w.Dir, "etcd-pilot-*")); len(left) > 0 || client.Health(t.Context()).Serving {
				t.Fatalf("it left %v, or its etcd", left)
			}
		})
	}
}

// The backups in PILOT_TEST_ETCD_MANAGER were written by etcd-manager itself: a folder for each,
// with its store/, and an expected.json of every key and its value's SHA-256.
func TestEtcdManagersOwnBackups(t *testing.T) {
	t.Parallel()
	samples, _ := filepath.Glob(filepath.Join(os.Getenv("PILOT_TEST_ETCD_MANAGER"), "*", "expected.json"))
	if len(samples) == 0 {
		t.Skip("needs backups that etcd-manager wrote, which are not ours to ship: set PILOT_TEST_ETCD_MANAGER")
	}
	for _, expected := range samples {
		t.Run(filepath.Base(filepath.Dir(expected)), func(t *testing.T) {
			w, theirs := empty(t, rig.Options{}), os.DirFS(filepath.Join(filepath.Dir(expected), "store"))
			must(t, fs.WalkDir(theirs, ".", func(name string, _ fs.DirEntry, err error) error {
				if content, err := fs.ReadFile(theirs, name); err == nil {
					w.put(name, string(content))
				}
				return err
			}))
			w.put("control/etcd-version", linked)
			w.start(w.add(), w.add(), w.add())
			w.becomes(cluster.Blocked, cluster.CodeEarlierBackups, "etcd-pilot restore")
			w.run("restore", "latest", "--yes")
			var want rig.Data
			raw, err := os.ReadFile(expected)
			must(t, errors.Join(err, json.Unmarshal(raw, &want)))
			got := w.read(cluster.V3)
			for key, value := range got {
				got[key] = fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
			}
			equal(t, "being exactly etcd-manager's data", maps.Equal(got, want), true)
		})
	}
}
