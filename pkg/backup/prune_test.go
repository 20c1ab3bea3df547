package backup

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var noon = time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC)

func aged(age time.Duration, files ...string) folder {
	f := folder{name: cluster.NewBackupName(noon.Add(-age), 1), time: noon.Add(-age), files: map[string]int64{}}
	for _, file := range files {
		f.files[file] = 1
	}
	return f
}

func TestRetention(t *testing.T) {
	const h, m = time.Hour, time.Minute
	ours := []string{dataFile, pilotFile, metaFile}
	cases := []struct {
		folder
		stays bool
	}{
		{aged(900*h, dataFile, metaFile), true}, // etcd-manager's
		{aged(800*h, ours...), true},            // rollback needs it
		{aged(700*h, ours...), false},
		{aged(60*h, append(ours, badFile)...), false}, // the first of its day, and bad
		{aged(59*h, ours...), true},
		{aged(58*h, ours...), false},
		{aged(50*h, dataFile, pilotFile), false}, // never published
		{aged(5*h, ours...), true},
		{aged(5*h-20*m, ours...), false},
		{aged(5*h-40*m, ours...), true}, // the journal starts from it
		{aged(50*m, ours...), true},
		{aged(40*m, ours...), true},
	}
	var folders []folder
	for _, c := range cases {
		folders = append(folders, c.folder)
	}
	unwanted, journalFrom := expired(folders, cluster.Retention{All: h, Hourly: 10 * h, Daily: 100 * h}, noon,
		[]cluster.BackupName{cases[1].name})
	for _, c := range cases {
		if slices.ContainsFunc(unwanted, func(f folder) bool { return f.name == c.name }) == c.stays {
			t.Errorf("%s should stay: %v", c.name, c.stays)
		}
	}
	if !journalFrom.Equal(cases[9].time) {
		t.Errorf("the journal is kept from %s", journalFrom)
	}
	if unwanted, _ := expired([]folder{aged(9*h, ours...), aged(8*h, append(ours, badFile)...)}, cluster.Retention{}, noon,
		nil); len(unwanted) != 1 || !unwanted[0].has(badFile) {
		t.Errorf("with no retention at all the last good backup must stay, and these go: %v", unwanted)
	}
}

// inMemory answers as a bucket of many keys would, and counts the requests that S3 would take.
type inMemory struct {
	store.Store
	keys, newer []store.Key
	requests    int
	// journalFrom has where each listing of the old journal began.
	journalFrom []store.Key
}

func (s *inMemory) List(_ context.Context, prefix, after, before store.Key) (objects []store.Object, _ error) {
	for _, key := range s.keys {
		if strings.HasPrefix(string(key), string(prefix)) && key > after && (before == "" || key < before) {
			objects = append(objects, store.Object{Key: key, Size: 1})
		}
	}
	if prefix == journalPrefix && before != "" {
		s.journalFrom = append(s.journalFrom, after)
	}
	s.requests += 1 + len(objects)/1000
	return objects, nil
}

func (s *inMemory) Get(_ context.Context, key store.Key, _ int64) ([]byte, store.Tag, error) {
	if s.requests++; slices.Contains(s.newer, key) {
		return []byte(`{"format": 2}`), "", nil
	}
	return []byte(`{"format": 1, "etcdVersion": "3.6.17"}`), "", nil
}

func (s *inMemory) Delete(_ context.Context, keys ...store.Key) error {
	s.requests += (len(keys) + 999) / 1000
	slices.Sort(keys)
	s.keys = slices.DeleteFunc(s.keys, func(key store.Key) bool { _, found := slices.BinarySearch(keys, key); return found })
	return nil
}

func TestPruningTenThousandBackupsTakesFewRequests(t *testing.T) {
	s := &inMemory{keys: []store.Key{"2029-notes/etcd.backup.gz", "pilot/journal/README"}}
	for i := range 10_000 {
		f := aged(time.Duration(i) * 15 * time.Minute)
		s.keys = append(s.keys, key(f.name, dataFile), key(f.name, metaFile), key(f.name, pilotFile),
			segment{Origin: origin, end: f.time}.key())
	}
	slices.Sort(s.keys)
	for range 3 {
		s.requests = 0
		_, err := (&Repo{store: s}).Prune(t.Context(), cluster.DefaultSettings(), noon, nil, nil)
		if err != nil || s.requests > 90 {
			t.Fatalf("a round took %d requests, %v", s.requests, err)
		}
	}
	// 97 from the last day, 143 more hours of the week, 98 more days; the day's journal; and the two that are not ours.
	if want := 3*(97+143+98) + 97 + 2; len(s.keys) != want {
		t.Fatalf("%d keys are left, want %d", len(s.keys), want)
	}
}

func TestPruningListsWhatItHasRemovedOnlyOnceADay(t *testing.T) {
	f, old := aged(30*time.Hour), segment{Origin: origin, end: noon.Add(-40 * time.Hour)}.key()
	s := &inMemory{keys: []store.Key{key(f.name, metaFile), key(f.name, pilotFile), key(f.name, dataFile), old}}
	r := &Repo{store: s}
	for _, hours := range []time.Duration{0, 1, 2, 25} {
		_, err := r.Prune(t.Context(), cluster.DefaultSettings(), noon.Add(hours*time.Hour), nil, nil)
		must(t, err)
	}
	if want := []store.Key{"", old, old, ""}; !slices.Equal(s.journalFrom, want) {
		t.Fatalf("the listings began after %q, want %q", s.journalFrom, want)
	}
}

// storeAged stores backups of some ages, each in a file that is as old, and returns their names.
func storeAged(t *testing.T, dir string, dated time.Time, ages ...time.Duration) (names []cluster.BackupName) {
	for _, age := range ages {
		name, stored := cluster.NewBackupName(dated.Add(-age), 1), time.Now().Add(-age)
		must(t, os.Mkdir(filepath.Join(dir, string(name)), 0o700))
		for _, file := range []string{dataFile, pilotFile, metaFile} {
			path := filepath.Join(dir, string(name), file)
			must(t, errors.Join(os.WriteFile(path, []byte("x"), 0o600), os.Chtimes(path, stored, stored)))
		}
		names = append(names, name)
	}
	return names
}

func TestAWrongClockPrunesNoMoreThanARightOne(t *testing.T) {
	const h = time.Hour
	settings, nextYear := cluster.Settings{Retention: cluster.Retention{All: 24 * h}}, time.Now().AddDate(1, 0, 0)
	for _, now := range []time.Time{nextYear, time.Now()} {
		dir := t.TempDir()
		r := repoAt(t, "file://"+dir)
		sound := storeAged(t, dir, time.Now(), 40*h, 30*h, 3*h, 2*h, h)
		misdated := storeAged(t, dir, nextYear, 50*h, 0)
		_, err := r.Prune(t.Context(), settings, now, nil, nil)
		must(t, err)
		left, err := r.List(t.Context())
		must(t, err)
		var got []cluster.BackupName
		for _, b := range left {
			got = append(got, b.Name)
		}
		if want := slices.Concat(sound[1:], misdated[1:]); !slices.Equal(got, want) {
			t.Errorf("at %s:\n got %v\nwant %v", now, got, want)
		}
	}
}

func TestPruningLeavesANewerFormatAlone(t *testing.T) {
	s := &inMemory{}
	for i := range 100 {
		f := aged(time.Duration(i) * time.Hour)
		s.keys = append(s.keys, key(f.name, dataFile), key(f.name, metaFile), key(f.name, pilotFile))
		if i >= 40 && i < 47 {
			s.newer = append(s.newer, key(f.name, pilotFile))
		}
	}
	slices.Sort(s.keys)
	if _, err := (&Repo{store: s}).Prune(t.Context(), cluster.Settings{}, noon, nil, nil); err != nil || len(s.keys) != 3*(1+7) {
		t.Fatalf("%d keys are left, %v", len(s.keys), err)
	}
}

func TestADeniedPruneStopsAtOnce(t *testing.T) {
	server := testenv.S3(t)
	server.Setenv(t)
	r, settings := repoAt(t, "s3://"+testenv.Bucket), cluster.Settings{DeleteVersions: true}
	for i := range 3 {
		for _, file := range []string{dataFile, pilotFile, metaFile} {
			must(t, r.store.Put(t.Context(), key(aged(time.Duration(i)*time.Hour).name, file), []byte("x")))
		}
	}
	var denied atomic.Int32
	server.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if req.URL.Query().Has("versions") {
			denied.Add(1)
			testenv.Refuse(w, http.StatusForbidden, "AccessDenied")
		} else {
			next.ServeHTTP(w, req)
		}
	})
	if _, err := r.Prune(t.Context(), settings, noon, nil, nil); !errors.Is(err, store.ErrDenied) || denied.Load() != 1 {
		t.Fatalf("got %v after %d denials", err, denied.Load())
	}
}

func sampleStore(t *testing.T, path string) *Repo {
	f, err := os.Open(path)
	must(t, err)
	defer f.Close()
	r := newRepo(t)
	for files := tar.NewReader(f); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return r
		}
		must(t, errors.Join(err, r.store.Upload(t.Context(), store.Key(header.Name), files)))
	}
}

// The sample has, on 3.7, a backup with a timeline, a segment with a key and a lease, a later backup
// of a member that was found to differ, and what the comparisons showed.
func TestTimelinesStillOpen(t *testing.T) {
	r := sampleStore(t, "testdata/store-timeline.tar")
	s, err := r.FetchFreshest(t.Context(), origin, "")
	must(t, err)
	if !strings.Contains(s.Holds, "(revision 2); later changes") || !strings.Contains(s.Holds, "found to differ") {
		t.Errorf("it holds %s", s.Holds)
	}
	m := boot(t, r, s, linked)
	if leases, err := m.V3.Leases(t.Context()); err != nil || len(leases.Leases) != 1 {
		t.Errorf("the leases are %v, %v", leases, err)
	}
	if c, err := r.compared(t.Context(), origin); err != nil || c.Agreed.IsZero() ||
		!slices.Equal(c.Diverged, []cluster.MemberID{0xbad}) {
		t.Errorf("the comparisons showed %+v, %v", c, err)
	}
}

// The sample is a store that the first release wrote: on etcd2 a backup and the journal, then a base, then the same on 3.7.
func TestFormat1StillOpens(t *testing.T) {
	r := sampleStore(t, "testdata/store-1.tar")
	for generation, want := range map[cluster.GenerationID]string{1: "map[/registry/a:1 0]", 2: "map[/registry/a:1 0 /registry/b:2 0]"} {
		backups, err := r.List(t.Context())
		must(t, err)
		s, err := r.FetchFreshest(t.Context(), cluster.Origin{UID: backups[0].UID, Generation: generation}, "")
		must(t, err)
		if got := fmt.Sprint(holds(t, s)); got != want || !strings.Contains(s.Holds, "as of") || strings.Contains(s.Holds, "backup") {
			t.Errorf("generation %d: %s is %s, want %s from the journal", generation, s.Holds, got, want)
		}
	}
	must(t, r.UseBase(t.Context(), "sample", cluster.Base{Bytes: 1 << 26}, func(seed etcd.Seed) error {
		if got := fmt.Sprint(holds(t, &State{seed: seed})); got != "map[/registry/a:1 0]" {
			t.Errorf("the base holds %s", got)
		}
		return nil
	}))
}

func TestAStoppedMembersDataDoesNotReplaceTheJournalsBackup(t *testing.T) {
	for _, counter := range []int{0, 900_001} {
		serving, stopped := aged(40*time.Hour, dataFile, pilotFile, metaFile), aged(30*time.Hour, dataFile, pilotFile, metaFile)
		stopped.name = cluster.NewBackupName(stopped.time, counter)
		if cluster.IsRescued(stopped.name) { // which is not kept for being the newest
			stopped.stored = noon
		}
		gone, journalFrom := expired([]folder{serving, stopped}, cluster.Retention{All: 24 * time.Hour}, noon, nil)
		if len(gone) > 0 || !journalFrom.Equal(serving.time) {
			t.Errorf("after %s, these go: %v; the journal is kept from %s", stopped.name, gone, journalFrom)
		}
	}
}

func TestDataThatAMasterSavesOnItsLateReturnIsKept(t *testing.T) {
	const day = 24 * time.Hour
	retention, files := cluster.DefaultSettings().Retention, []string{dataFile, pilotFile, metaFile}
	for _, c := range []struct {
		what          string
		counter       int
		taken, stored time.Duration
		goes          bool
	}{
		{"a last state that has just been stored", 0, 30 * day, time.Minute, false},
		{"a last state that was stored at once", 0, 30 * day, 30 * day, true},
		{"rescued data that has just been stored", 900_001, 400 * day, time.Minute, false},
		{"rescued data from last month", 900_001, 30 * day, 30 * day, false},
		{"rescued data from over a year ago", 900_001, 400 * day, 400 * day, true},
	} {
		stopped := aged(c.taken, files...)
		stopped.name, stopped.stored = cluster.NewBackupName(stopped.time, c.counter), noon.Add(-c.stored)
		gone, _ := expired([]folder{aged(c.taken+time.Minute, files...), stopped, aged(0, files...)}, retention, noon, nil)
		if removed := len(gone) == 1 && gone[0].name == stopped.name; removed != c.goes {
			t.Errorf("with %s, these go: %v", c.what, gone)
		}
	}
}
