package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

// reach is a backup, and how far the journal carries on from it.
type reach struct {
	backup cluster.Backup
	links  []segment
	at     cluster.Position
	to     time.Time
}

func (r reach) covers(t time.Time) bool {
	return !t.Before(r.backup.Time.Truncate(time.Millisecond)) && !t.After(r.to)
}

// reaches returns one for each backup that the journal may cover, oldest first. Live is the
// running journal, which also vouches for the quiet time since its last segment.
func (r *Repo) reaches(ctx context.Context, live cluster.Journal) ([]reach, error) {
	segments, err := r.segments(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	// Backups from before the journal are single moments, and there may be thousands.
	oldest, since := time.Now(), time.Time{}
	for _, s := range segments {
		if s.end.Before(oldest) {
			oldest = s.end
		}
	}
	for _, f := range folders {
		if f.good() && f.time.Before(oldest.Add(-24*time.Hour)) {
			since = f.time
		}
	}
	backups, err := r.since(ctx, since)
	if err != nil {
		return nil, err
	}
	backups = slices.DeleteFunc(backups, func(b cluster.Backup) bool { return b.UID == "" })
	slices.SortStableFunc(backups, func(a, b cluster.Backup) int { return a.Time.Compare(b.Time) })
	reaches := make([]reach, len(backups))
	for i, b := range backups {
		links, at := chain(b, segments)
		to := b.Time
		extend := func(t time.Time) {
			if t.After(to) {
				to = t
			}
		}
		for _, s := range links {
			extend(s.end)
		}
		for _, later := range backups[i+1:] {
			// One that holds nothing new shows that nothing happened in between.
			if later.Origin == b.Origin && at.Revision >= later.Revision && (at.Raft >= later.Raft || later.V2Index == b.V2Index) {
				extend(later.Time)
			}
		}
		if live.Origin == b.Origin && at.Covers(live.Position) {
			extend(live.Through)
		}
		reaches[i] = reach{b, links, at, to}
	}
	return reaches, nil
}

func spansOf(reaches []reach) (spans []cluster.Span) {
	for _, r := range reaches {
		if last := len(spans) - 1; last >= 0 && spans[last].Origin == r.backup.Origin && !r.backup.Time.After(spans[last].To) {
			if r.to.After(spans[last].To) {
				spans[last].To = r.to
			}
		} else {
			spans = append(spans, cluster.Span{From: r.backup.Time, To: r.to, Origin: r.backup.Origin})
		}
	}
	return spans
}

// Spans returns the stretches of time that can be restored to, oldest first.
func (r *Repo) Spans(ctx context.Context, live cluster.Journal) ([]cluster.Span, error) {
	reaches, err := r.reaches(ctx, live)
	return slices.DeleteFunc(spansOf(reaches), func(s cluster.Span) bool { return !s.To.After(s.From) }), err
}

// CheckTime refuses a time that [Repo.FetchAt] has no data for, without fetching any.
func (r *Repo) CheckTime(ctx context.Context, t time.Time, live cluster.Journal) error {
	reaches, err := r.reaches(ctx, live)
	if err != nil || slices.ContainsFunc(reaches, func(r reach) bool { return r.covers(t) }) {
		return err
	}
	return outside(t, spansOf(reaches))
}

// FetchAt returns the data as of the last change at or before t.
func (r *Repo) FetchAt(ctx context.Context, t time.Time, live cluster.Journal) (*State, error) {
	reaches, err := r.reaches(ctx, live)
	if err != nil {
		return nil, err
	}
	var refusal error
	for _, reach := range slices.Backward(reaches) {
		if !reach.covers(t) {
			continue
		}
		s, err := r.Fetch(ctx, reach.backup.Name)
		if errors.Is(err, ErrUnusable) { // an earlier backup may reach as far
			refusal = cmp.Or(refusal, err)
			continue
		} else if err != nil {
			return nil, err
		}
		if err := r.replay(ctx, s, reach.links, t); err != nil {
			s.Close()
			return nil, err
		}
		return s, nil
	}
	return nil, cmp.Or(refusal, outside(t, spansOf(reaches)))
}

// FetchFreshest returns the good backup that, with all the journal after it, gets furthest in a
// generation, or else the newest of another. The one named last is a survivor's last state. It wins a tie,
// since it also has the users, roles and leases that no journal carries.
func (r *Repo) FetchFreshest(ctx context.Context, of cluster.Origin, last cluster.BackupName) (*State, error) {
	reaches, err := r.reaches(ctx, cluster.Journal{})
	if err != nil {
		return nil, err
	}
	rank := func(r reach) []int64 {
		switch {
		case r.backup.Origin != of:
			return nil
		case r.backup.Name == last:
			return []int64{r.backup.Revision, int64(r.backup.Raft), 1}
		}
		return []int64{r.at.Revision, int64(r.at.Raft), 0}
	}
	slices.SortStableFunc(reaches, func(a, b reach) int { return slices.Compare(rank(a), rank(b)) })
	for _, reach := range slices.Backward(reaches) {
		s, err := r.Fetch(ctx, reach.backup.Name)
		if errors.Is(err, ErrUnusable) {
			continue
		} else if err != nil {
			return nil, err
		}
		// Up to a damaged segment is still the freshest there is.
		if err := r.replay(ctx, s, reach.links, reach.to); err != nil && !errors.Is(err, ErrUnusable) {
			s.Close()
			return nil, err
		}
		return s, nil
	}
	return r.Fetch(ctx, cluster.Latest)
}

func outside(t time.Time, spans []cluster.Span) error {
	var edges []time.Time
	for _, s := range spans {
		edges = append(edges, s.From.Add(time.Millisecond-1).Truncate(time.Millisecond), s.To.Truncate(time.Millisecond))
	}
	if len(edges) == 0 {
		return fmt.Errorf("%w: there is no journal; restore a backup by its name", ErrMissing)
	}
	nearest := slices.MinFunc(edges, func(a, b time.Time) int { return cmp.Compare(a.Sub(t).Abs(), b.Sub(t).Abs()) })
	return fmt.Errorf("%w: the journal does not cover %s; the nearest time that it does is %s", ErrMissing, cluster.FineStamp(t), cluster.FineStamp(nearest))
}
