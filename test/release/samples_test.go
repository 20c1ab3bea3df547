package release

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/host"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// The samples in testdata were written by the first release's program. "make release-samples" makes them again.

const (
	// readyStatus is the published status of a cluster at rest.
	readyStatus = "published-ready.json"
	// storeFile has backups, the journal and a base, and contentsFile says what they must give.
	storeFile, contentsFile = "store.tar", "contents.json"
)

// contents is what the cluster held when the sample store was written.
type contents struct {
	// Identity opens what is encrypted in the sample, and nothing else.
	Identity string                          `json:"identity"`
	Backups  map[cluster.BackupName]rig.Data `json:"backups"`
	Moments  map[time.Time]rig.Data          `json:"moments"`
	// Generation has the base, which holds InBase.
	Generation cluster.Generation `json:"generation"`
	InBase     rig.Data           `json:"inBase"`
}

func sample(t *testing.T, name string) []byte {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return raw
}

// leaves returns every value of a JSON text by its path, as in "/members/0/name".
func leaves(t *testing.T, raw []byte) map[string]string {
	t.Helper()
	found := map[string]string{}
	var walk func(at string, raw json.RawMessage)
	walk = func(at string, raw json.RawMessage) {
		var object map[string]json.RawMessage
		var array []json.RawMessage
		switch {
		case json.Unmarshal(raw, &object) == nil && len(object) > 0:
			for name, value := range object {
				walk(at+"/"+name, value)
			}
		case json.Unmarshal(raw, &array) == nil && len(array) > 0:
			for i, value := range array {
				walk(fmt.Sprint(at, "/", i), value)
			}
		default:
			found[at] = string(raw)
		}
	}
	if !json.Valid(raw) {
		t.Fatalf("this is not JSON: %s", raw)
	}
	walk("", raw)
	return found
}

// rewritten reads every sample of a kind as the product does, and writes it again. No value may be lost or changed.
func rewritten[T any](t *testing.T, kind string, decode func([]byte) (*T, error)) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("testdata", kind+"-*.json"))
	if len(paths) == 0 {
		t.Errorf("there is no sample of a %s", kind)
	}
	for _, path := range paths {
		raw := sample(t, filepath.Base(path))
		value, err := decode(raw)
		if err != nil {
			t.Errorf("%s: %v", path, err)
			continue
		}
		written, err := json.Marshal(value)
		must(t, err)
		after := leaves(t, written)
		for at, want := range leaves(t, raw) {
			if after[at] != want {
				t.Errorf("%s: %s is %s, and is written back as %q", path, at, want, after[at])
			}
		}
	}
}

// understood adds to a decoder the check that an agent makes before it acts.
func understood[T any](decode func([]byte) (*T, error), notUnderstood func(*T) string) func([]byte) (*T, error) {
	return func(raw []byte) (*T, error) {
		value, err := decode(raw)
		if err == nil && notUnderstood(value) != "" {
			return nil, errors.New("it is not understood: " + notUnderstood(value))
		}
		return value, err
	}
}

func TestSamplesAreReadAndWrittenWhole(t *testing.T) {
	rewritten(t, "record", understood(control.DecodeRecord, (*cluster.Record).NotUnderstood))
	rewritten(t, "request", understood(control.Decode[cluster.Request], (*cluster.Request).NotUnderstood))
	rewritten(t, "status", control.Decode[cluster.Status])
	rewritten(t, "published", control.Decode[cluster.Published])
	rewritten(t, "gossip", func(raw []byte) (*json.RawMessage, error) {
		g, err := host.DecodeGossip(raw)
		if err != nil {
			return nil, err
		}
		return new(json.RawMessage(host.EncodeGossip(g))), nil
	})
	rewritten(t, "local", control.Decode[cluster.Local])
}

// sampleStore returns a copy of the sample store, its backups, and what they must give.
func sampleStore(t *testing.T) (s store.Store, repo *backup.Repo, want contents) {
	t.Helper()
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	must(t, errors.Join(err, json.Unmarshal(sample(t, contentsFile), &want)))
	for files := tar.NewReader(bytes.NewReader(sample(t, storeFile))); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		must(t, s.Upload(t.Context(), store.Key(header.Name), files))
	}
	identity := filepath.Join(t.TempDir(), "identity")
	must(t, os.WriteFile(identity, []byte(want.Identity), 0o600))
	repo, err = backup.New(s, t.TempDir(), identity)
	must(t, err)
	return s, repo, want
}

// seedHolds compares the keys of both keyspaces with what is wanted.
func seedHolds(t *testing.T, what string, seed etcd.Seed, want rig.Data) {
	t.Helper()
	got := rig.Data{}
	if seed.V2 != nil {
		for node := range seed.V2.Nodes() {
			// After a switchover, /registry is a file that turns away a kube-apiserver that still uses the v2 API.
			if !node.Dir && node.Path != "/registry" {
				got[node.Path] = node.Value
			}
		}
	}
	if seed.DB != "" {
		_, err := etcdv3.Read(seed.DB, func(kv etcdv3.KeyValue, deleted bool) {
			if deleted {
				delete(got, string(kv.Key))
			} else {
				got[string(kv.Key)] = string(kv.Value)
			}
		})
		must(t, err)
	}
	if !maps.Equal(got, want) {
		t.Errorf("%s holds %v, want %v", what, got, want)
	}
}

func TestSampleBackupsAndJournalAreReadWhole(t *testing.T) {
	ctx := t.Context()
	_, repo, want := sampleStore(t)
	stateHolds := func(state *backup.State, want rig.Data) {
		defer state.Close()
		seed, err := state.AsIs()
		must(t, err)
		seedHolds(t, state.Holds, seed, want)
	}
	listed, err := repo.List(ctx)
	must(t, err)
	if len(listed) != len(want.Backups) || len(want.Moments) == 0 {
		t.Fatalf("the sample has %d moments and %d backups, of which %d are listed", len(want.Moments), len(want.Backups), len(listed))
	}
	for name, data := range want.Backups {
		state, err := repo.Fetch(ctx, name)
		must(t, err)
		stateHolds(state, data)
	}
	for moment, data := range want.Moments {
		state, err := repo.FetchAt(ctx, moment, cluster.Journal{})
		must(t, err)
		stateHolds(state, data)
	}
	must(t, repo.UseBase(ctx, want.Generation.Token, *want.Generation.Base, func(seed etcd.Seed) error {
		seedHolds(t, "the base", seed, want.InBase)
		return nil
	}))
}

// shapes returns the names of the files in a store's backups and journal, each with the paths in its JSON.
// It leaves out the folders' and segments' own names.
func shapes(t *testing.T, s store.Store, of func(store.Key) bool) map[string]bool {
	t.Helper()
	objects, err := s.List(t.Context(), "", "", "")
	must(t, err)
	unpacker, err := zstd.NewReader(nil)
	must(t, err)
	defer unpacker.Close()
	found := map[string]bool{}
	for _, o := range slices.DeleteFunc(objects, func(o store.Object) bool { return !of(o.Key) }) {
		body, _, err := s.Get(t.Context(), o.Key, 1<<20)
		must(t, err)
		name, texts := path.Base(string(o.Key)), [][]byte{body}
		if strings.HasPrefix(string(o.Key), "pilot/journal/") {
			lines, err := unpacker.DecodeAll(body, nil)
			must(t, err)
			name, texts = "segment", bytes.Split(bytes.TrimSpace(lines), []byte("\n"))
		}
		found[name] = true
		for _, text := range slices.DeleteFunc(texts, func(text []byte) bool { return !json.Valid(text) }) {
			for at := range leaves(t, text) {
				found[name+at] = true
			}
		}
	}
	return found
}

// changeV3 makes one change of each sort that the journal has, and returns the keys that are left.
func changeV3(t *testing.T, client *clientv3.Client) rig.Data {
	t.Helper()
	ctx := t.Context()
	lease, err := client.Grant(ctx, 3600)
	must(t, err)
	_, err = client.Put(ctx, "/registry/leased", "leased", clientv3.WithLease(lease.ID))
	must(t, err)
	_, err = client.Put(ctx, "/registry/deleted", "deleted")
	must(t, err)
	_, err = client.Delete(ctx, "/registry/deleted")
	must(t, err)
	return rig.Data{"/registry/leased": "leased"}
}

// The same changes as in the sample must give at least the files and fields that the first release wrote.
func TestBackupsAndJournalAreWrittenAsTheReleaseWroteThem(t *testing.T) {
	ctx := t.Context()
	theirs, sampleRepo, _ := sampleStore(t)
	listed, err := sampleRepo.List(ctx)
	must(t, err)
	model := listed[slices.IndexFunc(listed, func(b cluster.Backup) bool { return !b.Version.HasV2() && !b.Encrypted })]
	segmentOf := fmt.Sprintf("_%d_", model.Generation)
	want := shapes(t, theirs, func(key store.Key) bool {
		name, isSegment := strings.CutPrefix(string(key), "pilot/journal/")
		return strings.HasPrefix(name, string(model.Name)) || isSegment && strings.Index(name, "_") == strings.Index(name, segmentOf)
	})

	ours, err := store.Open(ctx, "file://"+t.TempDir())
	must(t, err)
	repo, err := backup.New(ours, t.TempDir(), "")
	must(t, err)
	m := etcdtest.Start(t, etcd.LinkedVersion.String(), etcd.Seed{})
	taken, err := repo.Take(ctx, backup.Order{
		Backup: cluster.Backup{
			Name: cluster.NewBackupName(time.Now(), 1), Version: m.Binary.Version, Origin: model.Origin, Why: model.Why,
			Position: cluster.Position{Revision: 1},
		},
		Spec: cluster.Spec{Members: 1, Version: m.Binary.Version}, V3: m.Snapshot, Member: m.Client, DataDir: m.Config.DataDir,
	})
	must(t, err)
	changeV3(t, m.V3)
	following, stop := context.WithTimeout(ctx, limit)
	defer stop()
	last := m.Health(ctx).Revision
	err = repo.Follow(following, backup.Journal{
		From: taken, Member: m.Client, DataDir: m.Config.DataDir, Interval: 20 * time.Millisecond,
		Progress: func(reached cluster.Journal, _ error) {
			if reached.Revision >= last {
				stop()
			}
		},
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the journal ended with %v", err)
	}

	got := shapes(t, ours, func(store.Key) bool { return true })
	if !want["segment/ops/0/delete"] || !want["_pilot.json/sha256/etcd.backup.gz"] {
		t.Fatalf("the sample has only %v", want)
	}
	for shape := range want {
		if !got[shape] {
			t.Errorf("the first release wrote %s, and today's code does not", shape)
		}
	}
}
