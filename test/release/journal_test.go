package release

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestTheReleasesBackupsAndJournalRestore(t *testing.T) {
	t.Parallel()
	f := formAlone(t, released, etcd35)
	backedUp, name := f.load(cluster.V3, "backed-up"), f.run(released, "backup", "now")
	journaled, moment := f.load(cluster.V3, "journaled"), f.journaled()
	f.load(cluster.V3, "too-late")
	f.replace(f.Agents[0], today)
	f.run(today, "restore", "--to-time", cluster.FineStamp(moment), "--yes")
	f.holdsExactly(backedUp, journaled)
	f.run(today, "restore", name, "--yes")
	f.holdsExactly(backedUp)
}

// A released leader does not see today's segments. It reads their changes from etcd again, if etcd still has them,
// and dates them all at the moment when it took over.
func TestAReleasedLeaderOnTodaysJournal(t *testing.T) {
	t.Parallel()
	const upgrade = "upgrade the agent on etcd-a"
	f := formAlone(t, today, etcd35)
	a := f.Agents[0]
	backedUp, name := f.load(cluster.V3, "backed-up"), f.run(today, "backup", "now")
	journaled, moment := f.load(cluster.V3, "journaled"), cluster.FineStamp(f.journaled())
	later := f.load(cluster.V3, "later")
	f.replace(a, released)
	f.journaled()
	f.refused(today, upgrade, "restore", "--to-time", moment, "--yes")
	f.holdsExactly(backedUp, journaled, later)

	// Nothing of today's can stop the released command. It gets the state of the backup, and is told so.
	contains(t, f.run(released, "restore", "--to-time", moment, "--yes"), "the data as of", "(backup "+name+")")
	f.holdsExactly(backedUp)

	// Today's leader is not misled by the changes that are now in the journal twice.
	f.replace(a, today)
	f.run(today, "restore", "--to-time", moment, "--yes")
	f.holdsExactly(backedUp, journaled)
}

func TestAReleasedLeaderWithNothingButTodaysJournal(t *testing.T) {
	t.Parallel()
	f := formAlone(t, today, etcd35)
	a := f.Agents[0]
	journaled, moment := f.load(cluster.V3, "journaled"), cluster.FineStamp(f.journaled())
	startBlank := func(p program) {
		must(t, a.Wipe())
		a.Program = string(p)
		must(t, a.Start())
		before := f.status().UpdatedAt
		f.until(func(s cluster.Status) bool { return s.Phase == cluster.Blocked && s.UpdatedAt.After(before) })
	}
	startBlank(released)
	f.refused(released, "the journal does not cover "+moment, "restore", "--to-time", moment, "--yes")
	f.refused(today, "upgrade the agent on etcd-a", "recover", "--yes")
	startBlank(today)
	f.run(released, "recover", "--yes")
	f.holdsExactly(journaled)
}
