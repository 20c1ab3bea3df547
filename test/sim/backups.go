package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

type savedBackup struct {
	cluster.Backup
	of   *generation
	data []write
	// stored is when it was written, by the store's clock.
	stored time.Time
	// damaged is true if it cannot pass verification, or be restored.
	damaged bool
	// condemned is true once that has been found out.
	condemned bool
	// ofStopped is true for a stopped member's last state.
	ofStopped bool
}

func (s *store) backup(name cluster.BackupName) *savedBackup {
	if i := slices.IndexFunc(s.backups, func(b *savedBackup) bool { return b.Name == name }); i >= 0 {
		return s.backups[i]
	}
	return nil
}

// soundBackups are those that can be restored, oldest first.
func (s *store) soundBackups() []*savedBackup {
	return slices.DeleteFunc(slices.Clone(s.backups), func(b *savedBackup) bool { return b.damaged })
}

// backupPutOffFor is more than the leader waits before the next backup. That doubles with each that fails verification.
func (s *store) backupPutOffFor() time.Duration {
	inARow := 0
	for inARow < len(s.backups) && s.backups[len(s.backups)-1-inARow].condemned {
		inARow++
	}
	return max(3*time.Minute, time.Minute<<inARow)
}

// freshest is the sound backup that holds most of a generation, or without one the newest of any.
func (s *store) freshest(of cluster.Origin) (best *savedBackup) {
	states := s.soundBackups()
	for _, g := range s.replayable() {
		states = append(states, g.replay())
	}
	slices.SortStableFunc(states, func(a, b *savedBackup) int { return a.Time.Compare(b.Time) })
	for _, b := range states {
		if of.Generation == 0 && b.UID != "" || of.Generation != 0 && b.Origin == of && (best == nil || len(b.data) >= len(best.data)) {
			best = b
		}
	}
	return best
}

// takeBackup stores what a member's files hold.
func (w *world) takeBackup(order cluster.Backup, at time.Time, d *directory) cluster.Backup {
	s, g, name := &w.store, d.generation, order.Name
	if g.isCopy && !w.originalsCutOff {
		w.fail("rule 12: a copy of a master stored its data as backup %s", name)
	}
	b := &savedBackup{
		Backup: cluster.Backup{Name: name, Time: at, Version: d.setup.Version, Origin: order.Origin, Lineage: order.Lineage, Mark: order.Mark},
		of:     g, data: w.logged(d, d.held), damaged: s.flaky && w.oneIn(8), ofStopped: !d.up,
	}
	b.Revision, b.stored = g.revisionAt(len(b.data)), w.now
	s.backups = append(slices.DeleteFunc(s.backups, func(other *savedBackup) bool { return other.Name == name }), b)
	slices.SortStableFunc(s.backups, func(a, b *savedBackup) int { return a.Time.Compare(b.Time) })
	return b.Backup
}

// belowFloor says so if data lacks what the newest backup of a serving member holds.
func (w *world) belowFloor(g *generation, data []write) string {
	inStoredOrder := slices.SortedStableFunc(slices.Values(w.store.soundBackups()), func(a, b *savedBackup) int {
		return a.stored.Compare(b.stored)
	})
	for _, b := range slices.Backward(inStoredOrder) {
		if b.of != g || b.ofStopped || w.sabotage == noFloor {
			continue
		}
		if !holds(data, b.data) {
			return "they lack what backup " + string(b.Name) + " holds"
		}
		break
	}
	return ""
}

func holds(data, part []write) bool {
	return len(data) >= len(part) && slices.Equal(data[:len(part)], part)
}

var unusable = cluster.JobResult{Problem: "the backup is missing or damaged", Lasting: true}

// verify reads a backup back. One that the store does not hand over comes back unverified.
func (w *world) verify(b cluster.Backup) cluster.JobResult {
	saved := w.store.backup(b.Name)
	switch {
	case w.store.flaky && w.oneIn(6):
		w.tally["backups that could not be read back"]++
		return cluster.JobResult{Problem: noStore.Problem, Backup: &b}
	case w.sabotage == noVerification && saved != nil && saved.damaged:
		b.Verified = true
		return cluster.JobResult{Backup: &b}
	case saved == nil || saved.damaged:
		w.tally["backups that failed verification"]++
		if saved != nil {
			saved.condemned = true
		}
		return unusable
	}
	w.noteVerified(saved)
	b.Verified = true
	return cluster.JobResult{Backup: &b}
}
