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

// maxAuditBytes bounds the backups that one listing of spans unpacks to audit segments without a timeline.
const maxAuditBytes = 1 << 30

// Spans returns the stretches of time that can be restored to, oldest first. It reads the journal back to
// check it. Of a segment that it has no key for, it checks only the size.
func (r *Repo) Spans(ctx context.Context, live cluster.Journal) ([]cluster.Span, error) {
	h, err := r.listHistory(ctx)
	if err != nil {
		return nil, err
	}
	keyless := len(r.identities) == 0 && !slices.ContainsFunc(h.backups, func(b cluster.Backup) bool { return !b.Encrypted })
	if keyless {
		return stretches(h.reaches(live)), nil
	}
	if err := r.markDamaged(ctx, h.segments); err != nil {
		return nil, err
	}
	reaches := h.reaches(live)
	if err := r.cutAtContradictions(ctx, reaches, h); err != nil {
		return nil, err
	}
	return stretches(reaches), nil
}

// markDamaged reads every segment, and marks those that cannot be replayed.
func (r *Repo) markDamaged(ctx context.Context, segments []segment) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(32)
	for i := range segments {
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
	return g.Wait()
}

// cutAtContradictions audits each backup's journal up to the next backup, newest first, and shortens the reaches
// that pass through a contradiction. What it has no room, key or budget for is audited when it is restored.
func (r *Repo) cutAtContradictions(ctx context.Context, reaches []reach, h history) error {
	var unpacked int64
	for i, from := range slices.Backward(reaches) {
		if !from.needsAudit() {
			continue
		}
		unpacked += 2 * max(from.backup.DataBytes, from.backup.Size) // the backup, and the next one
		if unpacked > maxAuditBytes {
			break
		}
		err := r.audit(ctx, from, from.backup.Time, h)
		found, ok := errors.AsType[contradiction](err)
		if err != nil && !Lasting(err) {
			return err
		}
		for j := 0; ok && j <= i; j++ {
			if reaches[j].backup.Origin == from.backup.Origin && reaches[j].to.After(found.until) {
				reaches[j].to = found.until
			}
		}
	}
	return nil
}

// ListedSpans is [Repo.Spans] from a listing alone. Of damage, that shows only a segment that is missing or has the
// wrong size.
func (r *Repo) ListedSpans(ctx context.Context, live cluster.Journal) ([]cluster.Span, error) {
	h, err := r.listHistory(ctx)
	return stretches(h.reaches(live)), err
}

// spansOf merges those spans of the reaches that overlap.
func spansOf(reaches []reach) (spans []cluster.Span) {
	var all []cluster.Span
	for _, r := range reaches {
		all = append(all, r.spans()...)
	}
	slices.SortStableFunc(all, func(a, b cluster.Span) int { return a.From.Compare(b.From) })
	for _, s := range all {
		last := len(spans) - 1
		if last < 0 || spans[last].Origin != s.Origin || s.From.After(spans[last].To) {
			spans = append(spans, s)
		} else if s.To.After(spans[last].To) {
			spans[last].To = s.To
		}
	}
	return spans
}

// stretches returns the spans that are longer than a single moment.
func stretches(reaches []reach) []cluster.Span {
	return slices.DeleteFunc(spansOf(reaches), func(s cluster.Span) bool { return !s.To.After(s.From) })
}

// CheckTime refuses a time that [Repo.FetchAt] has no data for. It only lists the store.
func (r *Repo) CheckTime(ctx context.Context, t time.Time, live cluster.Journal) error {
	h, err := r.listHistory(ctx)
	reaches := h.reaches(live)
	if err != nil || slices.ContainsFunc(reaches, func(r reach) bool { return r.covers(t) }) {
		return err
	}
	return notCovered(t, spansOf(reaches))
}

// FetchAt returns the data as of the last change at or before t.
func (r *Repo) FetchAt(ctx context.Context, t time.Time, live cluster.Journal) (*State, error) {
	// Listing a day's journal takes seconds, and the last backups before t nearly always do.
	h, err := r.listHistoryFor(ctx, t)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(h.reaches(live), reach.needsAudit) { // an audit goes by all that the store holds
		s, err := r.fetchAt(ctx, h, t, live)
		if !errors.Is(err, ErrMissing) && !errors.Is(err, ErrUnusable) {
			return s, err
		}
	}
	if h, err = r.listHistory(ctx); err != nil {
		return nil, err
	}
	return r.fetchAt(ctx, h, t, live)
}

func (r *Repo) fetchAt(ctx context.Context, h history, t time.Time, live cluster.Journal) (*State, error) {
	reaches := h.reaches(live)
	var refusal error
	for _, from := range slices.Backward(reaches) {
		if !from.covers(t) {
			continue
		}
		err := r.audit(ctx, from, t, h)
		if found, ok := errors.AsType[contradiction](err); ok && t.After(found.until) {
			return nil, err
		} else if ok {
			from.links, err = from.links[:found.trusted], nil
		}
		var s *State
		if err == nil {
			s, err = r.Fetch(ctx, from.backup.Name)
		}
		if errors.Is(err, ErrUnusable) { // an earlier backup may reach as far
			refusal = cmp.Or(refusal, err)
			continue
		} else if err != nil {
			return nil, err
		}
		if err := r.replay(ctx, s, from.links, t); err != nil {
			s.Close()
			return nil, err
		}
		return s, nil
	}
	return nil, cmp.Or(refusal, notCovered(t, spansOf(reaches)))
}

// notCovered returns the error for a time outside the spans, which names the nearest time inside one. If that is later,
// it may hold the very change that is to be undone, so the last time before is named too.
func notCovered(t time.Time, spans []cluster.Span) error {
	var edges []time.Time
	for _, s := range spans {
		edges = append(edges, s.From.Add(time.Millisecond-1).Truncate(time.Millisecond), s.To.Truncate(time.Millisecond))
	}
	if len(edges) == 0 {
		return fmt.Errorf("%w: there is no journal; restore a backup by its name", ErrMissing)
	}
	nearest := slices.MinFunc(edges, func(a, b time.Time) int { return cmp.Compare(a.Sub(t).Abs(), b.Sub(t).Abs()) })
	err := fmt.Errorf("%w: the journal does not cover %s; the nearest time that it does is %s",
		ErrMissing, cluster.FineStamp(t), cluster.FineStamp(nearest))
	if earlier := slices.DeleteFunc(edges, t.Before); nearest.After(t) && len(earlier) > 0 {
		return fmt.Errorf("%w, and the last before is %s", err, cluster.FineStamp(slices.MaxFunc(earlier, time.Time.Compare)))
	}
	return err
}
