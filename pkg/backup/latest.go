package backup

import (
	"context"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// latest returns the backup that [Latest] stands for. The folders must be published, and there must be at least one.
//
// A stopped member's data is dated when it was saved, and may be much older than that. It is passed over
// if it is no part of the cluster's history, or if the last backup of a serving member holds more.
// An imported backup is passed over unless the store has no other kind.
func (r *Repo) latest(ctx context.Context, folders []folder) (cluster.BackupName, error) {
	own := slices.DeleteFunc(slices.Clone(folders), func(f folder) bool { return cluster.IsImported(f.name) })
	if len(own) == 0 {
		return folders[len(folders)-1].name, nil
	}
	folders, now := own, time.Now()
	sound := slices.DeleteFunc(slices.Clone(folders), func(f folder) bool { return f.flaw(now) != "" })
	if len(sound) == 0 {
		return folders[len(folders)-1].name, nil
	}
	name, err := r.lastDated(ctx, sound)
	if err != nil {
		return "", err
	}
	return r.orStoredLater(ctx, sound, name)
}

// orStoredLater returns the named backup, unless one that a slow clock dated before it was stored after it and is ahead.
func (r *Repo) orStoredLater(ctx context.Context, sound []folder, name cluster.BackupName) (cluster.BackupName, error) {
	const mostCandidates = 4 // after a copy of the bucket, any number may seem to have been stored later
	i := slices.IndexFunc(sound, func(f folder) bool { return f.name == name })
	later := slices.DeleteFunc(slices.Clone(sound[:i]), func(f folder) bool { return !f.stored.After(sound[i].stored) })
	if len(later) == 0 {
		return name, nil
	}
	slices.SortStableFunc(later, func(a, b folder) int { return b.stored.Compare(a.stored) })
	var best cluster.Backup
	for _, f := range append([]folder{sound[i]}, later[:min(len(later), mostCandidates)]...) {
		m, err := r.describe(ctx, f)
		if storeFailed(err) {
			return "", err
		}
		if f.name == name || err == nil && cluster.Ahead(m.Backup, best) {
			best = m.Backup
			best.Name = f.name
		}
	}
	return best.Name, nil
}

// lastDated passes over offline snapshots that hold less than the backup before them.
func (r *Repo) lastDated(ctx context.Context, sound []folder) (cluster.BackupName, error) {
	i := len(sound) - 1
	for i > 0 && isOffline(sound[i].name) && sound[i].has(pilotFile) {
		i--
	}
	if i == len(sound)-1 {
		return sound[i].name, nil
	}
	var best cluster.Backup
	for _, f := range sound[i:] {
		m, err := r.describe(ctx, f)
		if storeFailed(err) {
			return "", err
		}
		apart := err == nil && m.UID == ""
		holdsLess := m.Revision < best.Revision || m.Raft > 0 && m.Raft < best.Raft
		behind := m.UID == best.UID && (m.Generation < best.Generation || m.Generation == best.Generation && holdsLess)
		if best.Name == "" || !apart && !behind {
			best = m.Backup
		}
	}
	return best.Name, nil
}
