package release

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
	"github.com/etcd-pilot/etcd-pilot/pkg/gossip"
)

// The tests in this file write testdata, by running the first release. They do so only when asked.

var update = flag.Bool("update", false, "write the samples in testdata again")

func recording(t *testing.T) {
	t.Helper()
	if !*update {
		t.Skip("writes the samples: run make release-samples")
	}
	needsRelease(t)
}

func writeSample(t *testing.T, name string, content []byte) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join("testdata", name), content, 0o644))
}

// listFields runs beside fields_test.go in the first release's pkg/agent.
const listFields = `package agent

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
)

func TestListFields(t *testing.T) {
	lines := fieldsOf(map[string]reflect.Type{
		"record": reflect.TypeFor[cluster.Record](), "request": reflect.TypeFor[cluster.Request](),
		"status": reflect.TypeFor[cluster.Status](), "published": reflect.TypeFor[cluster.Published](),
		"report": reflect.TypeFor[cluster.Report](), "local": reflect.TypeFor[cluster.Local](),
		"backup": reflect.TypeFor[cluster.Backup](), "span": reflect.TypeFor[cluster.Span](),
		"calico-plan": reflect.TypeFor[control.CalicoPlan](),
	})
	if err := os.WriteFile("fields.txt", []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}
`

func TestRecordVocabulary(t *testing.T) {
	recording(t)
	tree := t.TempDir()
	run := func(dir string, args ...string) {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	run(testenv.Root(), "git", "archive", "--output", filepath.Join(tree, "source.tar"), releasedCommit)
	run(tree, "tar", "-xf", "source.tar")
	agent := filepath.Join(tree, "pkg", "agent")
	walker, err := os.ReadFile("fields_test.go")
	must(t, err)
	walker = bytes.Replace(walker, []byte("package release"), []byte("package agent"), 1)
	must(t, os.WriteFile(filepath.Join(agent, "fields_test.go"), walker, 0o600))
	must(t, os.WriteFile(filepath.Join(agent, "list_test.go"), []byte(listFields), 0o600))
	run(agent, "go", "test", "-vet=off", "-run", "TestListFields")
	fields, err := os.ReadFile(filepath.Join(agent, "fields.txt"))
	must(t, err)
	writeSample(t, fieldsFile, fields)
	writeSample(t, valuesFile, []byte(strings.Join(valuesIn(t, filepath.Join(tree, "internal", "cluster")), "\n")+"\n"))
}

// collection is every distinct text that was seen, by its kind.
type collection map[string]map[string]bool

func (c collection) add(kind string, raw []byte) {
	if c[kind] == nil {
		c[kind] = map[string]bool{}
	}
	if json.Valid(raw) {
		c[kind][string(raw)] = true
	}
}

// instance matches the parts of a path that are no field names: indexes, members, data directories and request IDs.
var instance = regexp.MustCompile(`/(\d+|etcd-[a-z]|[^/]*-g\d+-t[^/]*|[A-Z0-9]{26})\b`)

// write keeps up to five texts of each kind: again and again the one with the most fields that none so far has.
// Requests are small, so it keeps one of each sort.
func (c collection) write(t *testing.T) {
	for kind, texts := range c {
		fresh := map[string]map[string]bool{}
		for text := range texts {
			fresh[text] = map[string]bool{}
			for at, value := range leaves(t, []byte(text)) {
				if kind == "request" && at == "/kind" {
					at += value
				}
				// The record and the reports inside other texts have samples of their own.
				if !strings.Contains(at, "/record/") && !strings.HasPrefix(at, "/view/peers/") {
					fresh[text][instance.ReplaceAllString(at, "/*")] = true
				}
			}
		}
		for n := 1; n <= 5 || kind == "request"; n++ {
			best := slices.MaxFunc(slices.Sorted(maps.Keys(fresh)), func(a, b string) int { return len(fresh[a]) - len(fresh[b]) })
			covered := maps.Clone(fresh[best])
			if len(covered) == 0 {
				break
			}
			writeSample(t, fmt.Sprintf("%s-%d.json", kind, n), []byte(best))
			for _, paths := range fresh {
				maps.DeleteFunc(paths, func(at string, _ bool) bool { return covered[at] })
			}
		}
	}
}

// collect notes what the agents store and gossip, and copies the bases, until it is stopped.
func (f fleet) collect(seen collection, bases map[store.Key][]byte) (stop func()) {
	s := f.open()
	const gossipPort = 3996
	label := fmt.Sprintf("main-%.4x", sha256.Sum256([]byte(f.Store)))
	listener, err := gossip.Start(gossip.Config{Name: "listener", Bind: netip.AddrPortFrom(testenv.Addr(f.t), gossipPort), Label: label})
	must(f.t, err)
	var addrs []netip.AddrPort
	for _, a := range f.Agents {
		addrs = append(addrs, netip.AddrPortFrom(a.Address, gossipPort))
	}
	kinds := map[store.Key]string{"pilot/record.json": "record", "pilot/request.json": "request", control.StatusKey: "published"}
	listener.Seek(addrs)
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for pause.For(ctx, 30*time.Millisecond) {
			for key, kind := range kinds {
				raw, _, _ := s.Get(ctx, key, 1<<20)
				seen.add(kind, raw)
			}
			for _, a := range f.Agents {
				raw, _ := os.ReadFile(filepath.Join(a.DataDir(), "pilot.json"))
				seen.add("local", raw)
			}
			for _, peer := range listener.Peers() {
				seen.add("gossip", peer.State)
			}
			objects, _ := s.List(ctx, "pilot/bases/", "", "")
			for _, o := range objects {
				if raw, _, err := s.Get(ctx, o.Key, 1<<20); err == nil {
					bases[o.Key] = raw
				}
			}
		}
	})
	return sync.OnceFunc(func() {
		cancel()
		running.Wait()
		_ = listener.Close()
	})
}

func TestRecordSamples(t *testing.T) {
	recording(t)
	ctx := t.Context()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	keyFile := filepath.Join(t.TempDir(), "identity")
	must(t, os.WriteFile(keyFile, []byte(identity.String()), 0o600))
	s3 := testenv.S3(t)
	s3.Setenv(t)
	f := newFleet(t, released, rig.Options{S3: s3, Insecure: true, Flags: []string{"--age-identity", keyFile}})
	f.put("control/settings.yaml", quickJournal)
	for range 3 {
		_, err := f.Add()
		must(t, err)
	}
	seen, bases := collection{}, map[store.Key][]byte{}
	stop := f.collect(seen, bases)
	defer stop()
	want := contents{Identity: identity.String(), Backups: map[cluster.BackupName]rig.Data{}, Moments: map[time.Time]rig.Data{}}
	held := rig.Data{}
	// stretch takes a backup, makes some changes, and notes what the cluster held before and after them.
	stretch := func(change func() rig.Data) (name string) {
		name = f.run(released, "backup", "now")
		want.Backups[cluster.BackupName(name)] = maps.Clone(held)
		maps.Copy(held, change())
		want.Moments[f.journaled().UTC()] = maps.Clone(held)
		api := f.status().API
		maps.Copy(held, f.load(api, fmt.Sprint("after-", len(want.Moments))))
		f.journaled()
		printed, err := f.Run("status", "--json")
		must(t, err)
		seen.add("status", []byte(printed+"\n"))
		return name
	}

	// On etcd2; then on 3.5, with keys in both keyspaces; then on 3.6; and then encrypted.
	_, err = f.Run("init", "--members", "1", "--version", etcd2)
	must(t, errors.Join(err, f.Agents[0].Start()))
	f.run(released, "wait")
	stretch(func() rig.Data {
		kept := rig.Data{"/coreos.com/network/config": "kept on the v2 API"}
		must(t, f.Load(ctx, cluster.V2, kept))
		return kept
	})
	want.InBase = maps.Clone(held)
	f.run(released, "set-version", etcd35)
	record, _, err := control.ReadRecord(ctx, f.open())
	must(t, err)
	want.Generation = *record.Current
	stretch(func() rig.Data { return f.load(cluster.V3, "on-3.5") })
	f.put("control/settings.yaml", quickJournal+"keepV2: [/calico]\n")
	f.run(released, "wait")
	f.run(released, "v2", "drop", "/coreos.com/network", "--yes")
	delete(held, "/coreos.com/network/config")
	f.run(released, "set-version", etcd36)
	f.run(released, "restore", f.run(released, "backup", "now"), "--yes")
	stretch(func() rig.Data {
		client, err := f.V3()
		must(t, err)
		defer client.Close()
		return changeV3(t, client)
	})
	f.run(released, "rollback", "--yes")
	maps.DeleteFunc(held, func(key, _ string) bool { return key == "/registry/leased" || strings.Contains(key, "after-3") })
	f.put("control/settings.yaml", quickJournal+"ageRecipients: ["+identity.Recipient().String()+"]\n")
	f.run(released, "wait")
	name := stretch(func() rig.Data { return f.load(cluster.V3, "encrypted") })
	ready, _, err := f.open().Get(ctx, control.StatusKey, 1<<20)
	must(t, err)
	stop()
	archive := f.archive(want, bases)

	// The rest is for the record and the requests: a failure, a pause, more members, a lost one, and a lost quorum.
	stop = f.collect(seen, map[store.Key][]byte{})
	defer stop()
	f.run(released, "restore", "--to-time", cluster.FineStamp(f.journaled()), "--yes")
	f.put(store.Key(name+"/etcd.backup.gz"), "damaged")
	f.refused(released, name, "restore", name, "--yes")
	f.run(released, "pause")
	f.run(released, "resume")
	must(t, errors.Join(f.Agents[1].Start(), f.Agents[2].Start()))
	f.run(released, "set-members", "3")
	lost := f.followers()
	must(t, errors.Join(lost[0].Wipe(), lost[0].Start()))
	f.until(func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && s.LastOperation.Kind == cluster.Replace
	})
	lost[0].Kill()
	lost[1].Kill()
	f.until(func(s cluster.Status) bool { return s.Phase == cluster.Down })
	f.run(released, "recover", "--yes", "--gone", string(lost[0].Name+","+lost[1].Name))
	stop()

	old, _ := filepath.Glob(filepath.Join("testdata", "*.json"))
	for _, path := range old {
		must(t, os.Remove(path))
	}
	seen.write(t)
	described, err := json.MarshalIndent(want, "", " ")
	must(t, err)
	writeSample(t, contentsFile, append(described, '\n'))
	writeSample(t, readyStatus, ready)
	writeSample(t, storeFile, archive)
}

// archive packs the journal, and the backups and the base that want describes. A tar keeps the colons of their names out of the repository.
func (f fleet) archive(want contents, bases map[store.Key][]byte) []byte {
	s := f.open()
	objects, err := s.List(f.t.Context(), "", "", "")
	must(f.t, err)
	base := store.Key("pilot/bases/" + want.Generation.Token + ".zst")
	files := map[store.Key][]byte{base: bases[base]}
	for _, o := range objects {
		folder, _, _ := strings.Cut(string(o.Key), "/")
		if _, wanted := want.Backups[cluster.BackupName(folder)]; wanted || strings.HasPrefix(string(o.Key), "pilot/journal/") {
			files[o.Key], _, err = s.Get(f.t.Context(), o.Key, 1<<20)
			must(f.t, err)
		}
	}
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, key := range slices.Sorted(maps.Keys(files)) {
		must(f.t, w.WriteHeader(&tar.Header{Name: string(key), Size: int64(len(files[key])), Mode: 0o644}))
		_, err := w.Write(files[key])
		must(f.t, err)
	}
	must(f.t, w.Close())
	return packed.Bytes()
}
