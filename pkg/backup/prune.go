package backup

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// mostDeletes bounds what one call removes. A larger backlog takes several calls.
const mostDeletes = 20_000

// Prune removes the backups and segments that retention no longer keeps, and the bases for which spent returns true.
// It returns the number of backups removed. It keeps those named in keep, and touches nothing that etcd-pilot did
// not write.
func (r *Repo) Prune(
	ctx context.Context, settings cluster.Settings, now time.Time, keep []cluster.BackupName, spent func(cluster.Token) bool,
) (int, error) {
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return 0, err
	}
	now = retentionClock(now, folders)
	remove := r.store.Delete
	if settings.DeleteVersions {
		remove = r.store.Purge
	}
	unwanted, journalFrom := expired(folders, settings.Retention, now, keep)
	if unwanted, err = r.withoutNewer(ctx, unwanted[:min(len(unwanted), mostDeletes/5)]); err != nil {
		return 0, err
	}
	// The meta file goes first, so that a half-removed folder is not listed as a backup. Our own file goes last,
	// so that the next call still recognises the folder as ours.
	for _, files := range [][]string{{metaFile}, {dataFile, v2File, badFile, divergedFile}, {pilotFile}} {
		var keys []store.Key
		for _, f := range unwanted {
			for _, file := range files {
				if f.has(file) {
					keys = append(keys, key(f.name, file))
				}
			}
		}
		if err := remove(ctx, keys...); err != nil {
			return 0, err
		}
	}
	if err := r.pruneJournal(ctx, remove, journalFrom, now); err != nil {
		return 0, err
	}
	_, err = r.removeListed(ctx, remove, basesPrefix, "", "", func(o store.Object) bool {
		return spent(cluster.Token(strings.TrimPrefix(strings.TrimSuffix(string(o.Key), ".zst"), basesPrefix)))
	})
	if err != nil {
		return 0, err
	}
	return len(unwanted), nil
}

type remover func(context.Context, ...store.Key) error

// removeListed removes what it lists and finds unwanted, and returns the last such key, if there was one.
func (r *Repo) removeListed(
	ctx context.Context, remove remover, prefix, after, before store.Key, unwanted func(store.Object) bool,
) (store.Key, error) {
	objects, err := r.store.List(ctx, prefix, after, before)
	if err != nil {
		return "", err
	}
	var keys []store.Key
	for _, o := range objects[:min(len(objects), mostDeletes)] {
		if unwanted(o) {
			keys = append(keys, o.Key)
		}
	}
	if len(keys) == 0 {
		return "", nil
	}
	return keys[len(keys)-1], remove(ctx, keys...)
}

// pruneCursor is how far the journal has been removed. On a versioned bucket each segment leaves a delete marker,
// which every listing from the start would walk through. It is reset daily, in case a segment was stored late.
type pruneCursor struct {
	sync.Mutex
	to    store.Key
	since time.Time
}

func (r *Repo) pruneJournal(ctx context.Context, remove remover, from, now time.Time) error {
	r.pruned.Lock()
	defer r.pruned.Unlock()
	if now.Sub(r.pruned.since).Abs() > 24*time.Hour {
		r.pruned.to, r.pruned.since = "", now
	}
	last, err := r.removeListed(ctx, remove, journalPrefix, r.pruned.to, journalBound(from), func(o store.Object) bool {
		_, isSegment := parseSegment(o.Key)
		return isSegment
	})
	if err != nil {
		return err
	}
	r.pruned.to = max(r.pruned.to, last)
	// Segments that a wrong clock dated in the future are aged by when they were stored.
	_, err = r.removeListed(ctx, remove, journalPrefix, journalBound(now.Add(time.Hour)), "", func(o store.Object) bool {
		s, isSegment := parseSegment(o.Key)
		return isSegment && inFuture(s.end, o.Modified, now) && o.Modified.Before(from.Add(-time.Hour))
	})
	return err
}

// retentionClock returns the time by which backups are aged. If now is well after the newest backup was stored,
// by the store's own clock, it returns that time instead, so that a leader whose clock is ahead removes nothing early.
func retentionClock(now time.Time, folders []folder) time.Time {
	var newest time.Time
	for _, f := range folders {
		if f.stored.After(newest) {
			newest = f.stored
		}
	}
	if !newest.IsZero() && now.Sub(newest) > cluster.ClockSlack {
		return newest
	}
	return now
}

// withoutNewer leaves out the backups that a later release wrote in a format of its own. Such backups
// are consecutive, so it reads only a sample of a long backlog, and reads all of it only if the sample has one.
func (r *Repo) withoutNewer(ctx context.Context, folders []folder) (ours []folder, err error) {
	const sample = 20
	for stride := 1 + len(folders)/sample; ; stride = 1 {
		ours = nil
		for i, f := range folders {
			if i%stride == 0 || i == len(folders)-1 {
				if _, err := r.describe(ctx, f); errors.Is(err, errNewer) {
					continue
				} else if storeFailed(err) {
					return nil, err
				}
			}
			ours = append(ours, f)
		}
		if stride == 1 || len(ours) == len(folders) {
			return ours, nil
		}
	}
}

// apart reports whether a backup is no part of the cluster's history.
func (f folder) apart() bool { return cluster.IsImported(f.name) || cluster.IsRescued(f.name) }

// expired picks the backups to remove, and the time before which the journal is of no use. Of each
// hour and each day the earliest good backup stays, so that the choice does not change as backups age.
//
// Backups that are dated in the future, or are from a diverged member, are thinned out apart from
// the others: they may be all there is of their time, and yet must not take a sound one's place. Nor does
// imported or rescued data, which no other backup holds, and which stays as long as any does.
func expired(
	folders []folder, r cluster.Retention, now time.Time, keep []cluster.BackupName,
) (unwanted []folder, journalFrom time.Time) {
	// The journal reaches back as far as "all", and starts from the last good backup before that.
	var start folder
	newest := map[cluster.Flaw]cluster.BackupName{}
	for _, f := range folders {
		if !f.good() || !f.has(pilotFile) || f.apart() {
			continue
		}
		newest[f.flaw(now)] = f.name
		// The journal does not depend on a stopped member's data, and still needs the backup before it.
		if f.flaw(now) == "" && now.Sub(f.time) >= r.All && !isOffline(f.name) {
			start = f
		}
	}
	type slot struct {
		flaw   cluster.Flaw
		number int64
	}
	hours, days := map[slot]bool{}, map[slot]bool{}
	for _, f := range folders {
		if !f.has(pilotFile) {
			continue
		}
		taken, flaw := f.time, f.flaw(now)
		if f.inFuture(now) && !f.stored.IsZero() {
			taken = f.stored
		}
		age, hour, day := now.Sub(taken), slot{flaw, taken.Unix() / 3600}, slot{flaw, taken.Unix() / 86400}
		if isOffline(f.name) { // it is dated when its generation ended, and its master may have been away for long
			age = min(age, now.Sub(f.stored))
		}
		// The newest backup with a flaw stays only while there is none without.
		isNewest := f.name == newest[flaw] && (flaw == "" || newest[""] == "")
		wanted := age < r.All || isNewest || f.name == start.name || slices.Contains(keep, f.name) ||
			!f.published() && age < 24*time.Hour // it may still be being uploaded
		if f.apart() {
			wanted = wanted || age < max(r.Hourly, r.Daily, 24*time.Hour)
		} else if f.good() {
			wanted = wanted || age < r.Hourly && !hours[hour] || age < r.Daily && !days[day]
			hours[hour], days[day] = true, true
		}
		if !wanted {
			unwanted = append(unwanted, f)
		}
	}
	return unwanted, start.time
}
