package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// storeRevisions stores a segment in which revision N is made at second N, and returns it.
func storeRevisions(t *testing.T, r *Repo, s segment, from, to int64, late time.Duration) segment {
	d := newDraft()
	for revision := from + 1; revision <= to; revision++ {
		s.end = time.Unix(revision, 0).Add(late)
		d.add(change{Seen: s.end.UnixMilli(), Position: cluster.Position{Revision: revision}, Ops: []op{{Key: []byte("k")}}})
	}
	must(t, d.packer.Close())
	s.from.Revision, s.to.Revision, s.bytes, s.anchor.Hash = from, to, int64(d.packed.Len()), "00"
	must(t, r.store.Put(t.Context(), s.key(), d.packed.Bytes()))
	return s
}

func TestChangesAreShownOnceAndWhatIsMissingIsSaid(t *testing.T) {
	r, first := newRepo(t), segment{Origin: origin, logEnd: logEnd{timeline: 1}}
	storeRevisions(t, r, first, 1, 4, 0)
	storeRevisions(t, r, first, 2, 5, 0) // the next leader has read some again
	damaged := storeRevisions(t, r, first, 5, 7, 0)
	must(t, r.store.Put(t.Context(), damaged.key(), bytes.Repeat([]byte("x"), int(damaged.bytes))))
	storeRevisions(t, r, first, 9, 10, 0)
	storeRevisions(t, r, segment{Origin: origin, logEnd: logEnd{timeline: 2}}, 2, 3, time.Minute) // the disks were put back
	storeRevisions(t, r, segment{Origin: cluster.Origin{UID: origin.UID, Generation: 2}, logEnd: logEnd{timeline: 1}}, 100, 101, 0)

	changes := func(since, until int64) (revisions []int64, omitted []string) {
		omitted, err := r.Changes(t.Context(), time.Unix(since, 0), time.Unix(until, 0), func(c Change) error {
			revisions = append(revisions, c.Revision)
			return nil
		})
		must(t, err)
		return revisions, omitted
	}
	revisions, omitted := changes(0, 1000)
	if !slices.Equal(revisions, []int64{2, 3, 4, 5, 10, 3, 101}) || len(omitted) != 3 {
		t.Fatalf("got %v and %q", revisions, omitted)
	}
	for i, want := range []string{"lacks revisions 8 to 9", "generation 2 began", "revisions 6 to 7 cannot be read"} {
		if !strings.Contains(omitted[i], want) {
			t.Errorf("%q is not in %q", want, omitted[i])
		}
	}
	if revisions, omitted = changes(3, 4); !slices.Equal(revisions, []int64{3, 4}) || len(omitted) > 0 {
		t.Errorf("from second 3 to 4: %v and %q", revisions, omitted)
	}
	stop := errors.New("stop")
	if _, err := r.Changes(t.Context(), time.Time{}, time.Time{}, func(Change) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("got %v", err)
	}
}

func TestTurningTheV2APIOffLeavesNoHoleInTheChanges(t *testing.T) {
	r, withoutV2 := newRepo(t), segment{Origin: origin, logEnd: logEnd{timeline: 1}}
	withV2 := withoutV2
	withV2.from.Raft, withV2.to.Raft = 70, 70
	storeRevisions(t, r, withV2, 1, 2, 0)
	storeRevisions(t, r, withoutV2, 2, 3, 0)
	storeRevisions(t, r, withoutV2, 3, 4, 0)
	if omitted, err := r.Changes(t.Context(), time.Time{}, time.Time{}, func(Change) error { return nil }); err != nil || len(omitted) > 0 {
		t.Errorf("got %q, %v", omitted, err)
	}
}

// The quick reading of a line must find what the journal wrote into it, and survive any other line.
func FuzzChanges(f *testing.F) {
	f.Add([]byte(`"value":"`), []byte("a"), []byte(`{"revision":1,"ops":[{"value":7},{"value":"`))
	f.Fuzz(func(t *testing.T, key, value, junk []byte) {
		ops := []op{{Key: key, Value: value, Lease: 1}, {Key: value, Delete: true}, {Key: key}, {Key: value, Value: key}}
		line, _ := json.Marshal(change{Position: cluster.Position{Revision: 2}, Ops: ops})
		var got, want []string
		for _, o := range ops {
			want = append(want, fmt.Sprintf("%q %q %d %t", o.Key, o.Value, len(o.Value), o.Delete))
		}
		w := changeWalk{visit: func(c Change) error {
			value, err := c.Value()
			got = append(got, fmt.Sprintf("%q %q %d %t", c.Key, value, c.Size, c.Deleted))
			return err
		}}
		if err := w.readLine(line); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
		_ = w.readLine(junk)
	})
}
