package backup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// firstRelease writes backups and segments as the first release did: without timelines, and resuming by revision alone.
type firstRelease struct {
	*testing.T
	repo   *Repo
	member *etcdtest.Member
	newest cluster.Backup
	model  map[string]string
	// copied is a copy of the member's disk, and copiedModel what that holds.
	copied      string
	copiedModel map[string]string
}

func startFirstRelease(t *testing.T, version string) *firstRelease {
	t.Parallel()
	f := &firstRelease{T: t, repo: newRepo(t), member: etcdtest.Start(t, version, etcd.Seed{}), model: map[string]string{}}
	f.write("shared", 3)
	f.member.Process.Stop(time.Minute)
	f.copied, f.copiedModel = filepath.Join(t.TempDir(), "copy"), maps.Clone(f.model)
	must(t, os.CopyFS(f.copied, os.DirFS(f.member.Config.DataDir)))
	f.member.Run(t)
	f.backUp()
	return f
}

func (f *firstRelease) write(prefix string, n int) { write(f.T, f.member, f.model, prefix, n) }

func (f *firstRelease) backUp() {
	o := orderFor(f.T, f.member)
	o.DataDir = ""
	var err error
	f.newest, err = f.repo.Take(f.Context(), o)
	must(f.T, err)
}

// journaled runs a journal while it makes changes, and returns the time at which the last segment ends.
func (f *firstRelease) journaled(changes func()) (end time.Time) {
	caughtUp, stop := journal(f.T, f.repo, f.member, f.newest, func(j *Journal) { j.DataDir = "" })
	changes()
	caughtUp()
	stop()
	segments, err := f.repo.segments(f.Context(), time.Time{})
	must(f.T, err)
	for _, s := range segments {
		if s.end.After(end) {
			end = s.end
		}
	}
	return end.Add(time.Millisecond - 1).Truncate(time.Millisecond)
}

func (f *firstRelease) rewind() {
	f.member.Process.Stop(time.Minute)
	must(f.T, errors.Join(os.RemoveAll(f.member.Config.DataDir), os.Rename(f.copied, f.member.Config.DataDir)))
	time.Sleep(minRewindPause)
	f.member.Run(f.T)
	f.model = f.copiedModel
}

func (f *firstRelease) wantRefused(at time.Time, saying string) {
	f.Helper()
	s, err := f.repo.FetchAt(f.Context(), at, cluster.Journal{})
	if err == nil {
		f.Fatalf("it restored %s: %v", s.Holds, holds(f.T, s))
	}
	if !Lasting(err) || !strings.Contains(err.Error(), saying) {
		f.Fatalf("got %v, want a refusal that says %q", err, saying)
	}
	spans, err := f.repo.Spans(f.Context(), cluster.Journal{})
	must(f.T, err)
	for _, span := range spans {
		if !at.Before(span.From) && !at.After(span.To) {
			f.Fatalf("%s is offered in %+v", at, spans)
		}
	}
}

func TestOldSegmentsThatContradictAKeysStateAreRefused(t *testing.T) {
	afterRewind := map[string]func(f *firstRelease){
		"does not follow from the changes before": func(f *firstRelease) { f.write("kept", 1) },
		"deletes a key that does not exist": func(f *firstRelease) {
			_, err := f.member.V3.Delete(f.Context(), "/kept0")
			must(f.T, err)
		},
	}
	for saying, change := range afterRewind {
		t.Run(saying, func(t *testing.T) {
			f := startFirstRelease(t, linked)
			f.journaled(func() { f.write("abandoned", 5) })
			f.rewind()
			f.write("kept", 5)
			// These changes contradict nothing, and yet are already of the other history.
			joined := f.journaled(func() { f.write("harmless", 2) })
			f.journaled(func() { change(f) })
			f.wantRefused(joined, saying)

			s, err := f.repo.FetchFreshest(t.Context(), origin, "")
			must(t, err)
			if got := holds(t, s); got["/harmless0"] != "" || !strings.Contains(s.Holds, "left out") || !strings.Contains(s.Holds, saying) {
				t.Fatalf("recovery gave %s: %v", s.Holds, got)
			}
		})
	}
}

func TestOldSegmentsThatALaterBackupContradictsAreRefused(t *testing.T) {
	for _, version := range []string{"2.3.8", linked} {
		t.Run(version, func(t *testing.T) {
			f := startFirstRelease(t, version)
			f.journaled(func() { f.write("abandoned", 5) })
			f.rewind()
			f.write("kept", 60) // an etcd2 that idles also advances its log
			joined := f.journaled(func() { f.write("after", 2) })
			if f.member.V3 != nil {
				must(t, f.member.Compact(t.Context(), f.member.Health(t.Context()).Revision))
			}
			time.Sleep(2 * time.Millisecond)
			f.backUp()
			f.wantRefused(joined, "backup "+string(f.newest.Name)+" disagrees")

			end := f.journaled(func() { f.write("last", 2) })
			wantHolds(t, f.model)(f.repo.FetchAt(t.Context(), end, cluster.Journal{}))
			wantHolds(t, f.model)(f.repo.FetchFreshest(t.Context(), origin, ""))
		})
	}
}

func TestOldSegmentsDoNotContinueABackupFromAfterARewind(t *testing.T) {
	f := startFirstRelease(t, linked)
	f.journaled(func() { f.write("abandoned", 2) })
	before := f.journaled(func() { f.write("also abandoned", 3) })
	abandoned := maps.Clone(f.model)
	f.rewind()
	f.write("kept", 2)
	f.backUp()
	atBackup := maps.Clone(f.model)
	wantHolds(t, atBackup)(f.repo.FetchFreshest(t.Context(), origin, ""))

	joined := f.journaled(func() { f.write("after", 6) })
	if err := f.repo.CheckTime(t.Context(), joined, cluster.Journal{}); !errors.Is(err, ErrMissing) {
		t.Errorf("a time after the rewind gave %v", err)
	}
	wantHolds(t, abandoned)(f.repo.FetchAt(t.Context(), before, cluster.Journal{}))
	if says := wantHolds(t, atBackup)(f.repo.FetchFreshest(t.Context(), origin, "")); !strings.Contains(says, "left out") {
		t.Errorf("recovery says %s", says)
	}
}

func TestOldSegmentsThatOverlapMustAgree(t *testing.T) {
	f := startFirstRelease(t, linked)
	f.journaled(func() { f.write("abandoned", 2) })
	// The next leader does not see those segments, and writes the same revisions again.
	first := f.repo
	f.rewind()
	f.repo = newRepo(t)
	end := f.journaled(func() { f.write("kept", 4) })
	segments, err := f.repo.segments(t.Context(), time.Time{})
	must(t, err)
	for _, s := range segments {
		body, _, err := f.repo.store.Get(t.Context(), s.key(), 1<<20)
		must(t, errors.Join(err, first.store.Put(t.Context(), s.key(), body)))
	}
	f.repo = first
	f.wantRefused(end, "two segments disagree")
}

// survivor saves the member's data as that of a stopped member, dated after all that the test does next.
func (f *firstRelease) survivor() cluster.BackupName {
	return takeOffline(f.T, f.repo, orderFor(f.T, f.member), time.Now().Add(50*time.Second)).Name
}

func TestASurvivorShowsThatOldSegmentsJoinTwoHistories(t *testing.T) {
	f := startFirstRelease(t, linked)
	f.journaled(func() { f.write("abandoned", 5) })
	f.rewind()
	f.write("kept", 5)
	f.journaled(func() { f.write("after", 2) })
	name := f.survivor()
	f.journaled(func() { f.write("beyond", 2) })
	// The survivor is of the same history as the last segments, and they continue it.
	wantHolds(t, f.model)(f.repo.FetchFreshest(t.Context(), origin, name))

	f.wantRefused(f.journaled(func() { f.write("last", 1) }), "disagrees")
}

func TestASurvivorsUncommittedWritesDoNotDiscreditOldSegments(t *testing.T) {
	f := startFirstRelease(t, linked)
	f.write("uncommitted", 2)
	name := f.survivor()
	f.rewind()
	f.journaled(func() { f.write("committed", 2) })
	f.journaled(func() { f.write("later", 2) })
	wantHolds(t, f.model)(f.repo.FetchFreshest(t.Context(), origin, name))
}

func TestOldSegmentsAreRefusedWhereUsersChanged(t *testing.T) {
	f := startFirstRelease(t, linked)
	end := f.journaled(func() {
		_, err := f.member.V3.RoleAdd(t.Context(), "reader")
		must(t, err)
		f.write("after", 1)
	})
	time.Sleep(2 * time.Millisecond)
	f.backUp()
	f.wantRefused(end, "other users, roles or authentication")
}

func TestSoundOldSegmentsStillRestore(t *testing.T) {
	for _, version := range []string{"2.3.8", "3.1.12", linked} {
		t.Run(version, func(t *testing.T) {
			f := startFirstRelease(t, version)
			rng, moments := newRand(1), map[time.Time]map[string]string{}
			for round := range 3 {
				end := f.journaled(func() {
					for range 15 {
						randomChange(t, rng, f.member, f.model)
					}
					f.write(fmt.Sprint("round", round), 1)
				})
				moments[end] = maps.Clone(f.model)
				switch round {
				case 0: // a pause and a restart alone are no contradiction
					f.member.Process.Stop(time.Minute)
					time.Sleep(minRewindPause)
					f.member.Run(t)
				case 1:
					time.Sleep(2 * time.Millisecond)
					f.backUp()
				}
			}
			if f.member.V3 != nil {
				must(t, f.member.Compact(t.Context(), f.member.Health(t.Context()).Revision))
			}
			take(t, f.repo, f.member) // as the first leader with timelines does
			for moment, want := range moments {
				wantHolds(t, want)(f.repo.FetchAt(t.Context(), moment, cluster.Journal{}))
			}
			if spans, err := f.repo.Spans(t.Context(), cluster.Journal{}); err != nil || len(spans) != 1 {
				t.Fatalf("the spans are %+v, %v", spans, err)
			}
		})
	}
}
