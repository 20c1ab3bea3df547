package backup

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

func TestNoTimeInAPauseOfTheJournalIsOffered(t *testing.T) {
	for _, version := range []string{linked, "2.3.8"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			r, m, rng, model := newRepo(t), etcdtest.Start(t, version, etcd.Seed{}), newRand(1), map[string]string{}
			write := func() {
				for range 10 {
					randomChange(t, rng, m, model)
				}
			}
			b := take(t, r, m)
			caughtUp, stop := journal(t, r, m, b)
			write()
			caughtUp()
			caughtUp()
			idle, before := caughtUp(), maps.Clone(model) // which is later than any segment says
			stop()

			write()
			paused := time.Now()
			time.Sleep(2 * time.Millisecond)
			caughtUp, stop = journal(t, r, m, b, func(j *Journal) { j.Reached = idle })
			defer stop()
			live := caughtUp()

			if _, err := r.FetchAt(t.Context(), paused, live); !errors.Is(err, ErrMissing) {
				t.Errorf("a time in the pause gave %v", err)
			}
			wantHolds(t, before)(r.FetchAt(t.Context(), idle.Through, live))
			wantHolds(t, model)(r.FetchAt(t.Context(), live.Through, live))
			wantHolds(t, model)(r.FetchFreshest(t.Context(), origin, ""))
		})
	}
}

func TestAPauseWithoutChangesLeavesNoHole(t *testing.T) {
	t.Parallel()
	r, m, rng, model := newRepo(t), etcdtest.Start(t, linked, etcd.Seed{}), newRand(1), map[string]string{}
	b := take(t, r, m)
	var live cluster.Journal
	for range 2 {
		caughtUp, stop := journal(t, r, m, b)
		randomChange(t, rng, m, model)
		live = caughtUp()
		stop()
	}
	if spans, err := r.Spans(t.Context(), live); err != nil || len(spans) != 1 || !spans[0].From.Equal(b.Time) {
		t.Errorf("the spans are %+v, %v", spans, err)
	}
}

func TestSpansLeaveOutPausesAndWhatIsUnchecked(t *testing.T) {
	at := func(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }
	type link struct{ end, unchecked, paused time.Duration }
	for want, links := range map[string][]link{
		"0s-9s":                         {{10, 1, 0}},
		"0s-20s":                        {{10, 1, 0}, {20, 0, 0}},
		"0s-12s":                        {{10, 0, 0}, {20, 1, 8}},
		"0s-12s 20.001s-30s":            {{10, 0, 0}, {20, 1, 8}, {30, 0, 0}},
		"0s-12s 25.001s-30s":            {{10, 0, 0}, {20, 8, 8}, {25, 0, 13}, {30, 0, 0}},
		"0s-0s 10.001s-20s":             {{10, 0, 60}, {20, 0, 0}},
		"0s-5s 10.001s-15s 20.001s-30s": {{10, 0, 5}, {20, 0, 5}, {30, 0, 0}},
	} {
		var segments []segment
		for i, l := range links {
			written := segment{
				Origin: origin, from: cluster.Position{Revision: int64(i)}, to: cluster.Position{Revision: int64(i + 1)},
				logEnd: logEnd{1, cluster.Anchor{Index: uint64(i + 1), Hash: "00"}},
				end:    at(int(l.end)), unchecked: l.unchecked * time.Second, paused: l.paused * time.Second,
			}
			listed, ok := parseSegment(written.key())
			if !ok {
				t.Fatalf("%s cannot be read", written.key())
			}
			listed.stored = listed.end
			segments = append(segments, listed)
		}
		var got []string
		for _, s := range spansOf([]reach{reachOf(cluster.Backup{Origin: origin, Timeline: 1, Time: noon}, segments)}) {
			got = append(got, fmt.Sprintf("%s-%s", s.From.Sub(noon), s.To.Sub(noon)))
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%v gives %v, want %s", links, got, want)
		}
	}
}

func TestARefusalNamesTheLastTimeBefore(t *testing.T) {
	spans := []cluster.Span{{From: noon.Add(-time.Hour), To: noon}, {From: noon.Add(9 * time.Second), To: noon.Add(time.Hour)}}
	for after, want := range map[time.Duration]string{
		time.Second:     "the nearest time that it does is " + cluster.FineStamp(noon),
		8 * time.Second: cluster.FineStamp(spans[1].From) + ", and the last before is " + cluster.FineStamp(noon),
	} {
		if err := notCovered(noon.Add(after), spans); !strings.HasSuffix(err.Error(), want) {
			t.Errorf("after %s: %v", after, err)
		}
	}
}

// steppedWriter returns a writer that has just caught up, for a test to drive by hand.
func steppedWriter(t *testing.T, r *Repo, m *etcdtest.Member) *journalWriter {
	t.Helper()
	w := &journalWriter{repo: r, Journal: journalOf(m, take(t, r, m))}
	anchors, err := w.resume(t.Context())
	must(t, err)
	w.tail, err = tailFrom(t.Context(), m.Client, m.Config.DataDir, anchors...)
	must(t, err)
	t.Cleanup(w.tail.close)
	return w
}

func (w *journalWriter) addOne(seen time.Time) {
	w.add(change{Position: cluster.Position{Revision: w.at.Revision + 1}, Ops: []op{{Key: []byte("key")}}}, seen)
}

func TestASegmentEndsNoSpanBeyondTheLastCheck(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	w := steppedWriter(t, r, etcdtest.Start(t, linked, etcd.Seed{}))
	// The segment is sealed after the first of several changes that were read together.
	checked := w.From.Time.Add(time.Second).Truncate(time.Millisecond)
	w.addOne(checked.Add(time.Second))
	w.stalls = stallWatch{}
	must(t, w.send(t.Context(), checked))
	if spans, err := r.ListedSpans(t.Context(), cluster.Journal{}); err != nil || len(spans) != 1 || !spans[0].To.Equal(checked) {
		t.Errorf("the spans are %+v, %v; want one to %s", spans, err, checked)
	}
}

func TestAStallOfTheAgentIsAPause(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	w := steppedWriter(t, r, etcdtest.Start(t, linked, etcd.Seed{}))
	at := func(seconds int) time.Time { return w.From.Time.Add(time.Duration(seconds) * time.Second) }
	w.stalls.awake(time.Now().Add(-time.Minute))
	// The first check may be from before the stall, so the second segment can have late changes too.
	for second := 1; second <= 3; second++ {
		w.addOne(at(second))
		must(t, w.send(t.Context(), at(second)))
		w.stalls = stallWatch{}
	}
	spans, err := r.ListedSpans(t.Context(), cluster.Journal{})
	if err != nil || len(spans) != 1 || spans[0].From.UnixMilli() != at(2).UnixMilli()+1 {
		t.Errorf("the spans are %+v, %v; want one from %s", spans, err, at(2))
	}
}
