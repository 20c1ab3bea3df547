package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// reach is a backup, and how far the journal carries on from it.
type reach struct {
	backup cluster.Backup
	links  []segment
	at     cluster.Position
	to     time.Time
	// misdated is true if a link is dated in the future. Its changes replay, but no time from there on is known.
	misdated bool
}

func (r reach) covers(t time.Time) bool {
	return !t.Before(r.backup.Time.Truncate(time.Millisecond)) && !t.After(r.to)
}

func (r *reach) extend(t time.Time) {
	if t.After(r.to) && !r.misdated {
		r.to = t
	}
}

func reachOf(b cluster.Backup, segments []segment) reach {
	r, now := reach{backup: b, to: b.Time}, time.Now()
	r.links, r.at = chain(b, segments)
	for _, s := range r.links {
		r.misdated = r.misdated || inFuture(s.end, s.stored, now)
		r.extend(s.end)
	}
	return r
}

// journaled returns the journal, and the backups without a flaw that it may carry on from, oldest first.
func (r *Repo) journaled(ctx context.Context) ([]cluster.Backup, []segment, error) {
	segments, err := r.segments(ctx, time.Time{})
	if err != nil {
		return nil, nil, err
	}
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return nil, nil, err
	}
	// Backups from before the journal are single moments, and there may be thousands.
	oldest, since := time.Now(), time.Time{}
	for _, s := range segments {
		if s.end.Before(oldest) {
			oldest = s.end
		}
	}
	for _, f := range folders {
		if f.good() && !f.has(divergedFile) && f.time.Before(oldest.Add(-24*time.Hour)) {
			since = f.time
		}
	}
	backups, err := r.since(ctx, since)
	backups = slices.DeleteFunc(backups, func(b cluster.Backup) bool { return b.UID == "" || b.Flaw != "" })
	slices.SortStableFunc(backups, func(a, b cluster.Backup) int { return a.Time.Compare(b.Time) })
	return backups, segments, err
}

// reachesOf returns one for each backup. Live is the running journal, which also vouches for the quiet
// time since its last segment.
func reachesOf(backups []cluster.Backup, segments []segment, live cluster.Journal) []reach {
	reaches := make([]reach, len(backups))
	for i, b := range backups {
		r := reachOf(b, segments)
		for _, later := range backups[i+1:] {
			// One that holds nothing new shows that nothing happened in between.
			nothingNew := r.at.Revision >= later.Revision && (r.at.Raft >= later.Raft || later.V2Index == b.V2Index)
			if later.Origin == b.Origin && later.Timeline == b.Timeline && nothingNew {
				r.extend(later.Time)
			}
		}
		if live.Origin == b.Origin && (live.Timeline == b.Timeline || live.Timeline == 0) && r.at.Covers(live.Position) {
			r.extend(live.Through)
		}
		reaches[i] = r
	}
	return reaches
}

func (r *Repo) reaches(ctx context.Context, live cluster.Journal) ([]reach, error) {
	backups, segments, err := r.journaled(ctx)
	return reachesOf(backups, segments, live), err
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

// Spans returns the stretches of time that can be restored to, oldest first. It reads the journal back to
// see that it is whole. Of a segment that it has no key for, it checks only the size.
func (r *Repo) Spans(ctx context.Context, live cluster.Journal) ([]cluster.Span, error) {
	backups, segments, err := r.journaled(ctx)
	if err != nil {
		return nil, err
	}
	keyless := len(r.identities) == 0 && !slices.ContainsFunc(backups, func(b cluster.Backup) bool { return !b.Encrypted })
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(32)
	for i := 0; i < len(segments) && !keyless; i++ {
		g.Go(func() error {
			err := r.checkSegment(ctx, segments[i])
			if errors.Is(err, ErrUnusable) {
				segments[i].damaged = true
			} else if !errors.Is(err, ErrNoKey) {
				return err
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return stretches(reachesOf(backups, segments, live)), nil
}

// ListedSpans is [Repo.Spans] from a listing alone, which shows only a segment that is missing or has the wrong size.
func (r *Repo) ListedSpans(ctx context.Context, live cluster.Journal) ([]cluster.Span, error) {
	reaches, err := r.reaches(ctx, live)
	return stretches(reaches), err
}

func stretches(reaches []reach) []cluster.Span {
	return slices.DeleteFunc(spansOf(reaches), func(s cluster.Span) bool { return !s.To.After(s.From) })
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
