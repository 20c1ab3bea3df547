package backup

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// mostDeletes bounds one round's requests; a backlog goes over several rounds.
const mostDeletes = 20_000

// Prune removes the backups and journal that retention no longer wants, and the spent bases, and
// returns how many backups that was.
// It keeps the named ones, and touches nothing that etcd-pilot did not write.
func (r *Repo) Prune(ctx context.Context, settings cluster.Settings, now time.Time, keep []cluster.BackupName, spent func(cluster.Token) bool) (int, error) {
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return 0, err
	}
	remove := r.store.Delete
	if settings.DeleteVersions {
		remove = r.store.Purge
	}
	doomed, journalFrom := expired(folders, settings.Retention, now, keep)
	if doomed, err = r.withoutNewer(ctx, doomed[:min(len(doomed), mostDeletes/5)]); err != nil {
		return 0, err
	}
	// The meta files go first and our own last, so that a half-removed backup is no backup, and still ours.
	for _, files := range [][]string{{metaFile}, {dataFile, v2File, badFile}, {pilotFile}} {
		var keys []store.Key
		for _, f := range doomed {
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
	for _, part := range [][2]store.Key{{journalPrefix, journalBound(journalFrom)}, {basesPrefix, ""}} {
		objects, err := r.store.List(ctx, part[0], "", part[1])
		if err != nil {
			return 0, err
		}
		var keys []store.Key
		for _, o := range objects[:min(len(objects), mostDeletes)] {
			token, isBase := strings.CutPrefix(strings.TrimSuffix(string(o.Key), ".zst"), basesPrefix)
			if _, isSegment := parseSegment(o.Key); isSegment || isBase && spent(cluster.Token(token)) {
				keys = append(keys, o.Key)
			}
		}
		if err := remove(ctx, keys...); err != nil {
			return 0, err
		}
	}
	return len(doomed), nil
}

// withoutNewer leaves out the backups that a later release wrote in a format of its own. Those come
// in runs, so of a long backlog it reads a sample, and all only if that shows one.
func (r *Repo) withoutNewer(ctx context.Context, folders []folder) (ours []folder, err error) {
	const sample = 20
	for stride := 1 + len(folders)/sample; ; stride = 1 {
		ours = nil
		for i, f := range folders {
			if i%stride == 0 || i == len(folders)-1 {
				if _, err := r.describe(ctx, f); errors.Is(err, errNewer) {
					continue
				} else if err != nil && !errors.Is(err, ErrUnusable) && !errors.Is(err, store.ErrNotFound) {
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

// expired picks the backups to remove, and the time before which the journal is of no use. Of each
// hour and each day the earliest good backup stays, so a choice once made holds as backups age.
func expired(folders []folder, r cluster.Retention, now time.Time, keep []cluster.BackupName) (doomed []folder, journalFrom time.Time) {
	// The journal reaches back as far as "all", and starts from the last good backup before that.
	var newest, start folder
	for _, f := range folders {
		if f.good() && f.has(pilotFile) {
			if newest = f; now.Sub(f.time) >= r.All {
				start = f
			}
		}
	}
	hours, days := map[int64]bool{}, map[int64]bool{}
	for _, f := range folders {
		if !f.has(pilotFile) {
			continue
		}
		age, hour, day := now.Sub(f.time), f.time.Unix()/3600, f.time.Unix()/86400
		wanted := age < r.All || f.name == newest.name || f.name == start.name || slices.Contains(keep, f.name) ||
			!f.published() && age < 24*time.Hour // it may still be on its way
		if f.good() {
			wanted = wanted || age < r.Hourly && !hours[hour] || age < r.Daily && !days[day]
			hours[hour], days[day] = true, true
		}
		if !wanted {
			doomed = append(doomed, f)
		}
	}
	return doomed, start.time
}
