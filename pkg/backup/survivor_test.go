package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// leaveSurvivor stops a member, copies its directory, and returns the order to save that copy.
func leaveSurvivor(t *testing.T, m *etcdtest.Member) Order {
	order := orderFor(t, m)
	order.Member, order.DataDir, order.V2 = nil, filepath.Join(t.TempDir(), "survivor"), nil
	if m.V3 == nil {
		order.V2 = &etcdv2.Source{DataDir: order.DataDir, Version: order.Version}
	} else {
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
			first, others := take(t, r, m), filepath.Join(t.TempDir(), "others")
			must(t, m.Snapshot(ctx, io.Discard)) // which writes the database out, so that it can be copied
			must(t, os.CopyFS(others, os.DirFS(m.Config.DataDir)))
			write(t, m, map[string]string{}, "uncommitted", c.uncommitted)
			survivor := leaveSurvivor(t, m)
			must(t, errors.Join(os.RemoveAll(m.Config.DataDir), os.Rename(others, m.Config.DataDir)))

			m.Run(t)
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

func TestASurvivorWithAShortLogIsTakenIfItAgreesWithTheStore(t *testing.T) {
	t.Parallel()
	r, m, ctx, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), t.Context(), map[string]string{}
	first := take(t, r, m)
	write(t, m, model, "journaled", 2)
	caughtUp, stop := journal(t, r, m, first)
	caughtUp()
	stop()
	write(t, m, model, "acknowledged", 2)
	survivor := leaveSurvivor(t, m)
	// The last segment was sealed before those writes, and the log was read only later.
	renameLastSegment(t, r, func(s *segment) { s.anchor.Index += 100 })

	saved := saveSurvivor(t, r, survivor)
	if described, err := r.find(ctx, saved.Name); err != nil || !described.Behind {
		t.Fatalf("the survivor is %+v, %v", described, err)
	}
	wantHolds(t, model)(r.FetchFreshest(ctx, origin, saved.Name))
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
