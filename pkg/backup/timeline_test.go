package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// write puts n keys through whichever API the member has, and into the model.
func write(t *testing.T, m *etcdtest.Member, model map[string]string, prefix string, n int) {
	t.Helper()
	for i := range n {
		key := fmt.Sprint("/", prefix, i)
		model[key] = prefix + " 0"
		if m.V3 == nil {
			must(t, m.PutV2(t.Context(), key, prefix, false, 0))
			continue
		}
		_, err := m.V3.Put(t.Context(), key, prefix)
		must(t, err)
	}
}

func wantHolds(t *testing.T, want map[string]string) func(*State, error) string {
	return func(s *State, err error) string {
		t.Helper()
		must(t, err)
		if got := holds(t, s); !maps.Equal(got, want) {
			t.Fatalf("%s:\n got %v\nwant %v", s.Holds, got, want)
		}
		return s.Holds
	}
}

// followUntilBroken fails t unless a journal from b ends by itself, because it needs a full backup.
func followUntilBroken(t *testing.T, r *Repo, m *etcdtest.Member, b cluster.Backup, saying string, meanwhile func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- r.Follow(ctx, journalOf(m, b)) }()
	meanwhile()
	if err := <-ended; !errors.Is(err, ErrBroken) || !strings.Contains(err.Error(), saying) {
		t.Fatalf("the journal ended with %v", err)
	}
}

func TestTwoHistoriesAreNeverJoined(t *testing.T) {
	// After the disk is put back, the cluster gets past the old revision before anyone looks, or never does.
	for name, writes := range map[string]int{linked + " overtakes": 30, linked + " stays behind": 3, "3.1.12 overtakes": 30,
		"2.3.8 overtakes": 30} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, m := newRepo(t), etcdtest.Start(t, strings.Fields(name)[0], etcd.Seed{})
			kept, copied := map[string]string{}, filepath.Join(t.TempDir(), "copy")
			write(t, m, kept, "shared", 3)
			first := take(t, r, m)
			m.Process.Stop(time.Minute)
			must(t, os.CopyFS(copied, os.DirFS(m.Config.DataDir)))
			m.Run(t)

			abandoned := maps.Clone(kept)
			caughtUp, stop := journal(t, r, m, first)
			write(t, m, abandoned, "abandoned", 20)
			caughtUp()
			before := time.Now()
			caughtUp()
			time.Sleep(2 * time.Millisecond)
			write(t, m, map[string]string{}, "late", 1)
			caughtUp()
			stop()

			m.Process.Stop(time.Minute)
			must(t, errors.Join(os.RemoveAll(m.Config.DataDir), os.Rename(copied, m.Config.DataDir)))
			m.Run(t)
			write(t, m, kept, "kept", writes)
			between := time.Now()
			followUntilBroken(t, r, m, first, "older copy", func() {})

			second := take(t, r, m)
			caughtUp, stop = journal(t, r, m, second)
			write(t, m, kept, "after", 5)
			caughtUp()
			live := caughtUp()
			stop()
			wantHolds(t, kept)(r.FetchAt(t.Context(), live.Through, live))
			wantHolds(t, abandoned)(r.FetchAt(t.Context(), before, live))
			if says := wantHolds(t, kept)(r.FetchFreshest(t.Context(), origin, "")); strings.Contains(says, "left out") {
				t.Errorf("it says %s", says)
			}
			if err := r.CheckTime(t.Context(), between, live); !errors.Is(err, ErrMissing) {
				t.Errorf("a time between the two histories gave %v", err)
			}
		})
	}
}

func TestATimelineOutlastsRestartsAndReadsOfUsers(t *testing.T) {
	for _, version := range append([]string{"2.3.8"}, etcdtest.V3Versions...) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r, m, model := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), map[string]string{}
			first := take(t, r, m)
			for round := range 2 {
				caughtUp, stop := journal(t, r, m, first)
				write(t, m, model, fmt.Sprint("round", round, "-"), 3)
				if m.V3 != nil {
					_, err := m.V3.UserList(t.Context())
					must(t, err)
				}
				caughtUp()
				stop()
				m.Process.Stop(time.Minute)
				m.Run(t)
			}
			wantHolds(t, model)(r.FetchFreshest(t.Context(), origin, ""))
			if next := take(t, r, m); first.Timeline == 0 || next.Timeline != first.Timeline || next.Anchor.Index <= first.Anchor.Index {
				t.Fatalf("%+v was followed by %+v", first, next)
			}
		})
	}
}

func TestADeleteAtTheCompactionRevisionIsNotLost(t *testing.T) {
	for _, version := range []string{"3.1.12", "3.4.16", linked} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r, m, model := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), map[string]string{}
			write(t, m, model, "key", 2)
			b := take(t, r, m)
			done, err := m.V3.Txn(t.Context()).Then(clientv3.OpDelete("/key0"), clientv3.OpPut("/key1", "new")).Commit()
			must(t, err)
			must(t, m.Compact(t.Context(), done.Header.Revision))
			followUntilBroken(t, r, m, b, "compacted", func() {})
			if err := r.CheckTime(t.Context(), time.Now(), cluster.Journal{}); !errors.Is(err, ErrMissing) {
				t.Fatalf("got %v", err)
			}

			// A compaction at the journal's own revision takes nothing that it needs.
			model = map[string]string{"/key1": "new 0"}
			caughtUp, stop := journal(t, r, m, take(t, r, m), func(j *Journal) { j.Fresh = true })
			defer stop()
			write(t, m, model, "more", 1)
			caughtUp() // a change has the time at which the journal saw it
			live := caughtUp()
			wantHolds(t, model)(r.FetchAt(t.Context(), live.Through, live))
		})
	}
}

func TestNoTimeIsOfferedWithTheWrongUsers(t *testing.T) {
	changes := map[string]func(context.Context, *clientv3.Client) error{
		"authentication on": func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.AuthEnable(ctx)
			return err
		},
		"a new password": func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.UserChangePassword(ctx, "root", "new")
			return err
		},
		"a new role": func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.RoleAdd(ctx, "reader")
			return err
		},
	}
	for _, version := range []string{"3.2.21", linked} {
		for name, change := range changes {
			t.Run(version+"/"+name, func(t *testing.T) {
				t.Parallel()
				r, m, ctx := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), t.Context()
				_, err1 := m.V3.UserAdd(ctx, "root", "old")
				_, err2 := m.V3.RoleAdd(ctx, "root")
				_, err3 := m.V3.UserGrantRole(ctx, "root", "root")
				must(t, errors.Join(err1, err2, err3))
				b := take(t, r, m)
				var changed time.Time
				followUntilBroken(t, r, m, b, "users, roles or authentication", func() {
					write(t, m, map[string]string{}, "before", 3)
					must(t, change(ctx, m.V3))
					changed = time.Now()
					_, _ = m.V3.Put(ctx, "/after", "") // refused once authentication is on
				})
				followUntilBroken(t, r, m, b, "users, roles or authentication", func() {}) // nor does the next leader carry on
				if name != "authentication on" {
					if next := take(t, r, m); next.Timeline <= b.Timeline {
						t.Errorf("the next backup is on timeline %d, after %d", next.Timeline, b.Timeline)
					}
				}
				if err := r.CheckTime(ctx, changed, cluster.Journal{}); !errors.Is(err, ErrMissing) {
					t.Fatalf("a time after the change gave %v", err)
				}
			})
		}
	}
}

func TestLeasesAreThoseOfTheTime(t *testing.T) {
	for _, version := range []string{"3.1.12", linked} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r, m, ctx := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), t.Context()
			grant := func(key string) clientv3.LeaseID {
				lease, err := m.V3.Grant(ctx, 600)
				must(t, err)
				if key != "" {
					_, err = m.V3.Put(ctx, key, "", clientv3.WithLease(lease.ID))
					must(t, err)
				}
				return lease.ID
			}
			revoke := func(id clientv3.LeaseID) {
				_, err := m.V3.Revoke(ctx, id)
				must(t, err)
			}
			revoked, used := grant("/revoked"), grant("/used")
			caughtUp, stop := journal(t, r, m, take(t, r, m))
			defer stop()
			revoke(revoked)
			caughtUp()
			keyless := grant("")
			then := caughtUp().Through
			time.Sleep(10 * time.Millisecond)
			revoke(used)
			grant("")

			s, err := r.FetchAt(ctx, then, caughtUp())
			must(t, err)
			restored := boot(t, r, s, linked).V3
			listed, err := restored.Leases(ctx)
			must(t, err)
			var got []clientv3.LeaseID
			for _, lease := range listed.Leases {
				got = append(got, lease.ID)
			}
			slices.Sort(got)
			if !slices.Equal(got, slices.Sorted(slices.Values([]clientv3.LeaseID{used, keyless}))) {
				t.Fatalf("the leases are %x, want %x and %x", got, used, keyless)
			}
			if left, err := restored.TimeToLive(ctx, keyless); err != nil || left.GrantedTTL != 600 {
				t.Fatalf("got %+v, %v", left, err)
			}
		})
	}
}

func TestNoTimeIsOfferedPastADeletedSegmentOfLeases(t *testing.T) {
	for name, leaderChanges := range map[string]bool{"one leader": false, "the next leader": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, m, model, ctx := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), map[string]string{}, t.Context()
			b := take(t, r, m)
			caughtUp, stop := journal(t, r, m, b)
			_, err := m.V3.Grant(ctx, 600)
			must(t, err)
			caughtUp()
			if leaderChanges {
				stop()
				caughtUp, stop = journal(t, r, m, b)
			}
			write(t, m, model, "later", 2)
			live := caughtUp()
			stop()
			must(t, r.CheckTime(ctx, live.Through, live))

			segments, err := r.segments(ctx, time.Time{})
			must(t, err)
			must(t, r.store.Delete(ctx, segments[0].key()))
			if err := r.CheckTime(ctx, live.Through, live); !errors.Is(err, ErrMissing) {
				t.Errorf("a time after the lost lease gave %v", err)
			}
			s, err := r.FetchFreshest(ctx, origin, "")
			must(t, err)
			if !strings.Contains(s.Holds, "leases without keys may be missing") {
				t.Errorf("a recovery says only %q", s.Holds)
			}
			wantHolds(t, model)(s, nil)
		})
	}
}

// The first release reads a name with segmentName alone, and replays a segment only if it has its cluster's UID.
func TestTheFirstReleaseTakesOurSegmentsForAnotherClusters(t *testing.T) {
	ours := segment{Origin: origin, to: cluster.Position{Revision: 9}, end: noon,
		logEnd: logEnd{7, cluster.Anchor{Index: 12, Hash: "00ff"}}, bytes: 99, afterLeases: 11}
	var skipped int64
	var uid cluster.UID
	name := strings.TrimSuffix(strings.TrimPrefix(string(ours.key()), journalPrefix), ".zst")
	if _, err := fmt.Sscanf(name, segmentName, &skipped, &skipped, &skipped, &skipped, &skipped, &skipped,
		&uid); err != nil || uid == origin.UID {
		t.Fatalf("it reads %s as of %s, %v", name, uid, err)
	}
	if parsed, ok := parseSegment(ours.key()); !ok || parsed != ours {
		t.Fatalf("%s reads as %+v", name, parsed)
	}
}

func TestALeaderOfTheFirstReleaseCarriesOnOurJournal(t *testing.T) {
	t.Parallel()
	r, m, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), map[string]string{}
	b := take(t, r, m)
	for i, dataDir := range []string{m.Config.DataDir, ""} {
		caughtUp, stop := journal(t, r, m, b, func(j *Journal) { j.DataDir = dataDir })
		write(t, m, model, fmt.Sprint("leader", i, "-"), 3)
		caughtUp()
		stop()
	}
	wantHolds(t, model)(r.FetchFreshest(t.Context(), origin, ""))
}

func TestATimelineCarriesOnIntoTheNextLogFile(t *testing.T) {
	t.Parallel()
	r, m := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}, etcd.Flag{Name: "unsafe-no-fsync", Value: "true"})
	first := take(t, r, m)
	caughtUp, stop := journal(t, r, m, first)
	defer stop()
	value := strings.Repeat("x", 256<<10)
	for files := []string(nil); len(files) < 2; files, _ = filepath.Glob(filepath.Join(m.Config.DataDir, "member", "wal", "*.wal")) {
		_, err := m.V3.Put(t.Context(), "/big", value)
		must(t, err)
	}
	reached := caughtUp()
	if next := take(t, r, m); next.Timeline != first.Timeline || next.Revision != reached.Revision {
		t.Fatalf("%+v was followed by %+v, with the journal at %+v", first, next, reached)
	}
}
