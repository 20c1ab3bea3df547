package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// leaveSurvivor stops a member, copies its directory, and returns the order to save that copy.
func leaveSurvivor(t *testing.T, m *etcdtest.Member) Order {
	order := orderFor(t, m)
	order.Member, order.DataDir = nil, filepath.Join(t.TempDir(), "survivor")
	if order.V2 != nil {
		order.V2 = &etcdv2.Source{DataDir: order.DataDir, Version: order.Version}
	}
	if m.V3 != nil {
		var snapshot bytes.Buffer
		must(t, m.Snapshot(t.Context(), &snapshot))
		order.V3 = func(_ context.Context, w io.Writer) error {
			_, err := snapshot.WriteTo(w)
			return err
		}
	}
	m.Process.Stop(time.Minute)
	must(t, os.CopyFS(order.DataDir, os.DirFS(m.Config.DataDir)))
	return order
}

func saveSurvivor(t *testing.T, r *Repo, order Order) cluster.Backup {
	order.Time = time.Now()
	order.Name = cluster.NewBackupName(order.Time, 0)
	saved, err := r.Take(t.Context(), order)
	must(t, err)
	return saved
}

// lengthenLog adds entries that leave the revision as it is.
func lengthenLog(t *testing.T, m *etcdtest.Member, entries int) {
	for range entries {
		_, err := m.V3.Delete(t.Context(), "/absent")
		must(t, err)
	}
}

func TestTheStoreWinsOverASurvivorThatIsAheadByWritesThatWereNeverCommitted(t *testing.T) {
	for _, c := range []struct {
		journaled, shortLog bool
		uncommitted         int
	}{{true, false, 20}, {true, true, 20}, {true, true, 2}, {false, false, 20}, {false, true, 20}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			r, m, ctx, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context(), map[string]string{}
			first, becomeAnother := take(t, r, m), copyDisk(t, m)
			write(t, m, map[string]string{}, "uncommitted", c.uncommitted)
			survivor := leaveSurvivor(t, m)

			becomeAnother()
			if c.shortLog {
				lengthenLog(t, m, 30)
			}
			write(t, m, model, "acknowledged", 2)
			if c.journaled {
				caughtUp, stop := journal(t, r, m, first)
				caughtUp()
				stop()
			} else {
				take(t, r, m)
			}
			wantHolds(t, model)(r.FetchFreshest(ctx, origin, saveSurvivor(t, r, survivor).Name))
		})
	}
}

// saveSurvivorWithShortLog saves a member that has more writes than the journal, and a log that ends before its anchor.
func saveSurvivorWithShortLog(t *testing.T, r *Repo, m *etcdtest.Member, first cluster.Backup, model map[string]string) cluster.Backup {
	write(t, m, model, "journaled", 2)
	caughtUp, stop := journal(t, r, m, first)
	caughtUp()
	stop()
	write(t, m, model, "acknowledged", 2)
	survivor := leaveSurvivor(t, m)
	// The last segment was sealed before those writes, and the log was read only later.
	renameLastSegment(t, r, func(s *segment) { s.anchor.Index += 100 })
	return saveSurvivor(t, r, survivor)
}

func TestASurvivorWithAShortLogIsTakenIfItAgreesWithTheStore(t *testing.T) {
	t.Parallel()
	r, m, ctx, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context(), map[string]string{}
	saved := saveSurvivorWithShortLog(t, r, m, take(t, r, m), model)
	if described, err := r.find(ctx, saved.Name); err != nil || !described.Behind {
		t.Fatalf("the survivor is %+v, %v", described, err)
	}
	wantHolds(t, model)(r.FetchFreshest(ctx, origin, saved.Name))
}

func TestASurvivorIsTakenIfTheStoresDataCannotBeOpened(t *testing.T) {
	t.Parallel()
	r, m, ctx, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context(), map[string]string{}
	lostKey, err := age.GenerateX25519Identity()
	must(t, err)
	sealed := orderFor(t, m)
	sealed.Recipients = []cluster.Recipient{cluster.Recipient(lostKey.Recipient().String())}
	first, err := r.Take(ctx, sealed)
	must(t, err)
	saved := saveSurvivorWithShortLog(t, r, m, first, model)
	says := wantHolds(t, model)(r.FetchFreshest(ctx, origin, saved.Name))
	if !strings.Contains(says, "could not be compared") {
		t.Errorf("it says %s", says)
	}
}

func TestABackupOfAnAbandonedTimelineDoesNotOverruleASurvivor(t *testing.T) {
	t.Parallel()
	r, m, ctx, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context(), map[string]string{}
	rewind := copyDisk(t, m)
	write(t, m, map[string]string{}, "abandoned", 3)
	take(t, r, m)
	m.Process.Stop(time.Minute)
	rewind()
	write(t, m, model, "accepted", 1)
	only := take(t, r, m)
	caughtUp, stop := journal(t, r, m, only)
	write(t, m, model, "acknowledged", 10)
	caughtUp()
	stop()
	must(t, r.store.Delete(ctx, key(only.Name, metaFile), key(only.Name, pilotFile), key(only.Name, dataFile)))
	wantHolds(t, model)(r.FetchFreshest(ctx, origin, saveSurvivor(t, r, leaveSurvivor(t, m)).Name))
}

// copyDisk returns a function that puts the copy back once the member has stopped, and starts it.
func copyDisk(t *testing.T, m *etcdtest.Member) (rewind func()) {
	copied := filepath.Join(t.TempDir(), "copy")
	must(t, m.Snapshot(t.Context(), io.Discard)) // which writes the database out, so that it can be copied
	must(t, os.CopyFS(copied, os.DirFS(m.Config.DataDir)))
	return func() {
		must(t, errors.Join(os.RemoveAll(m.Config.DataDir), os.Rename(copied, m.Config.DataDir)))
		m.Run(t)
	}
}

func renameLastSegment(t *testing.T, r *Repo, change func(*segment)) {
	segments, err := r.segments(t.Context(), time.Time{})
	must(t, err)
	last := segments[len(segments)-1]
	body, _, err := r.store.Get(t.Context(), last.key(), 1<<20)
	must(t, errors.Join(err, r.store.Delete(t.Context(), last.key())))
	change(&last)
	must(t, r.store.Put(t.Context(), last.key(), body))
}

func TestAV2ChangeThatTheSurvivorHasIsNotReplayedAgain(t *testing.T) {
	t.Parallel()
	r, m, ctx, model := newRepo(t), etcdtest.Start(t, "2.3.8", etcd.Seed{}), t.Context(), map[string]string{}
	first := take(t, r, m)
	write(t, m, model, "journaled", 2)
	caughtUp, stop := journal(t, r, m, first)
	caughtUp()
	stop()
	write(t, m, model, "next", 2)
	survivor := leaveSurvivor(t, m)
	// The last segment was sealed before those writes, and the log was read only later.
	log, end, err := etcdv2.OpenLogAtEnd(survivor.DataDir, wholeLog)
	must(t, err)
	log.Close()
	renameLastSegment(t, r, func(s *segment) { s.anchor = anchorOf(end) })

	m.Run(t)
	write(t, m, model, "beyond", 2)
	caughtUp, stop = journal(t, r, m, first, func(j *Journal) { j.Interval = time.Second })
	caughtUp()
	stop()
	saved := saveSurvivor(t, r, survivor)
	garble(t, r, key(first.Name, dataFile))
	s, err := r.FetchFreshest(ctx, origin, saved.Name)
	must(t, err)
	if got, want := int64(s.seed.V2.Index()), m.Health(ctx).V2Index; got != want {
		t.Errorf("it replays to index %d, and the member is at %d", got, want)
	}
	wantHolds(t, model)(s, nil)
}
