package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The tests in this file bring back disks, control files and requests from the past.

// snapshotDisks copies the masters' data directories while they are off, and returns the copies in their order.
func (w world) snapshotDisks() (copies []string) {
	w.t.Helper()
	w.Close()
	for _, a := range w.Agents {
		copies = append(copies, w.snapshotDisk(a))
	}
	w.start(w.Agents...)
	w.run("wait")
	return copies
}

// snapshotDisk copies a master's data directory. If the master runs, the copy is what a crash would leave.
func (w world) snapshotDisk(a *rig.Agent) string {
	w.t.Helper()
	copied := w.t.TempDir() + "/data"
	must(w.t, a.SnapshotDisk(copied))
	return copied
}

func (w world) putDisksBack(copies []string) {
	w.t.Helper()
	w.Close()
	for i, a := range w.Agents {
		must(w.t, errors.Join(os.RemoveAll(a.DataDir()), os.Rename(copies[i], a.DataDir())))
	}
}

func (w world) loadUnder(api cluster.API, prefix string, n int) rig.Data {
	w.t.Helper()
	data := rig.Data{}
	for i := range n {
		data[fmt.Sprintf("/registry/%s/%d", prefix, i)] = prefix
	}
	must(w.t, w.Load(w.t.Context(), api, data))
	return data
}

func TestOldDisksAtNewAddressesDoNotRegroup(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	early := w.load(cluster.V3, 10)
	copies := w.snapshotDisks()
	late := w.loadUnder(cluster.V3, "late", 200)
	w.run("backup", "now")
	w.putDisksBack(copies)
	for _, a := range w.Agents {
		a.Address = testenv.Addr(t)
	}
	w.start(w.Agents...)
	w.becomes(cluster.Down, cluster.CodeDisksRewound, "etcd-pilot recover")
	w.run("recover", "--yes")
	w.holds(cluster.V3, early, late)
}

func TestOldDisksInPlaceTakeTheOperatorsWord(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ version, word string }{{linked, "recover"}, {etcd2, "recover"}, {linked, "accept"}} {
		t.Run(c.word+" on "+c.version, func(t *testing.T) {
			slow(t)
			w, api := formed(t, 3, c.version), apiOf(c.version)
			early := w.load(api, 10)
			copies := w.snapshotDisks()
			stored := w.loadUnder(api, "stored", 20)
			w.journaled()
			w.putDisksBack(copies)
			w.start(w.Agents...)
			w.becomes(cluster.Blocked, cluster.CodeDisksRewound)
			w.eventually(func() error { // two members are enough to say so, and the v2 client knows only the first
				_, err := w.Read(t.Context(), api)
				return err
			})
			since := w.loadUnder(api, "since", 40) // which takes the revision past the store's
			w.refused("from an older copy", "backup", "now")
			w.run(c.word, "--yes")
			w.run("wait")
			kept, givenUp := stored, since
			if c.word == "accept" {
				kept, givenUp = since, stored
				w.restart(w.Agents...)
				w.run("wait")
			}
			w.holds(api, early, kept)
			equal(t, "the number of keys that are gone", len(w.read(api).Missing(givenUp)), len(givenUp))
		})
	}
}

// The member with the later copy has committed entries where the other two, once they have a leader, put others.
func TestAMemberWhoseLogConflictsIsRebuilt(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcd2, "3.3.15", linked} {
		t.Run(version, func(t *testing.T) {
			needs(t, version)
			w, api := formed(t, 3, version), apiOf(version)
			early := w.load(api, 10)
			// There must be no election between the copies, or two terms would share a number. So raft's leader is copied last.
			last := slices.Index(w.Agents, w.raftLeader())
			w.Agents[last], w.Agents[2] = w.Agents[2], w.Agents[last]
			copies := []string{w.snapshotDisk(w.Agents[0]), w.snapshotDisk(w.Agents[1])}
			for i := range 5 { // A crash can lose the mark that the last entry is committed.
				w.loadUnder(api, fmt.Sprint("given-up-", i), 1)
			}
			w.journaled()
			w.putDisksBack(append(copies, w.snapshotDisk(w.Agents[2])))
			w.start(w.Agents[:2]...)
			w.becomes(cluster.Blocked, cluster.CodeDisksRewound)
			w.eventually(func() error {
				_, err := w.Read(t.Context(), api)
				return err
			})
			since := rig.Data{}
			for i := range 50 {
				maps.Copy(since, w.loadUnder(api, fmt.Sprint("since-", i), 1))
			}
			w.start(w.Agents[2])
			w.until(func(s cluster.Status) bool {
				return slices.ContainsFunc(s.Members, func(m cluster.MemberStatus) bool { return strings.Contains(m.Problem, "its log conflicts") })
			})
			w.becomes(cluster.Blocked, cluster.CodeDisksRewound) // it may hold the only copy of some writes
			accepted := time.Now()
			w.run("accept", "--yes")
			w.finishes(cluster.Replace, accepted)
			w.becomesReady()
			maps.Copy(since, early)
			w.holdsExactly(api, since)
		})
	}
}

func TestAnOlderCopyOfTheBucketIsNotObeyed(t *testing.T) {
	needs(t, "3.6.17")
	w := formed(t, 1, "3.6.17")
	w.run("set-version", "3.6.17")
	old := map[string]string{}
	for _, key := range []string{"pilot/record.json", "control/etcd-cluster-spec", "control/etcd-version"} {
		old[key] = w.get(key)
	}
	w.start(w.add(), w.add())
	w.run("set-members", "3")
	w.run("set-version", linked)
	undisturbed := w.watchOver(cluster.V3)
	for _, key := range []string{"pilot/record.json", "control/etcd-cluster-spec", "control/etcd-version"} {
		w.put(key, old[key])
	}
	w.becomes(cluster.Blocked, cluster.CodeStoreRewound, "1 member in place of 3", "etcd 3.6.17 in place of "+linked)
	w.refused("etcd 3.6.17 in place of", "set-members", "3")
	w.run("set-version", linked)
	undisturbed()
	w.refused("etcd-pilot accept", "set-members", "1")
	w.refused("add --yes", "accept")
	w.run("accept", "--yes")
	w.until(func(s cluster.Status) bool { return s.Code == cluster.CodeHealthy && len(s.Members) == 1 })
}

func TestConsentIsForOneTry(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	name := w.run("backup", "now")
	whole := w.get(name + "/etcd.backup.gz")
	w.put(name+"/etcd.backup.gz", strings.Repeat("x", len(whole)))
	w.refused("", "restore", name, "--yes")
	w.put(name+"/etcd.backup.gz", whole)
	data := w.load(cluster.V3, 10)
	w.refused("a retry does not repeat it", "retry")
	w.holdsExactly(cluster.V3, data)
}

func TestARollbackIsNotTheWayBackFromARollingUpgrade(t *testing.T) {
	needs(t, "3.6.17")
	w := formed(t, 1, etcd2)
	before := w.load(cluster.V2, 10)
	w.run("set-version", "3.6.17")
	w.run("set-version", linked)
	w.refused(`"etcd-pilot set-version 3.6.17"`, "rollback", "--yes")
	w.run("rollback", "--yes", "--past-upgrades")
	w.holdsExactly(cluster.V2, before)
}

func TestAnOvertakenCommandFails(t *testing.T) {
	needs(t, "3.6.17")
	w := formed(t, 3, linked)
	overtaken := func(began func(cluster.Status) bool, by func(), args ...string) {
		t.Helper()
		result := make(chan error, 1)
		go func() {
			_, err := w.try(args...)
			result <- err
		}()
		w.until(began)
		by()
		contains(t, fmt.Sprint(await(w, result)), "exit status 1", "overtaken")
	}
	overtaken(func(s cluster.Status) bool { return s.DesiredMembers == 5 }, func() { w.run("set-members", "3") }, "set-members", "5")
	w.run("set-members", "4", "--no-wait") // so that it is never ready
	overtaken(func(s cluster.Status) bool { return s.DesiredVersion.String() == "3.6.17" },
		func() { w.put("control/etcd-version", linked) }, "set-version", "3.6.17")
}

func TestAPendingRequestThatIsNotUnderstoodIsRefused(t *testing.T) {
	t.Parallel()
	for name, members := range map[string]string{"kind": `"kind":"defenestrate"`, "field": `"kind":"restore","dryRun":true`} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			w := formed(t, 1, linked)
			backup := w.run("backup", "now")
			data := w.load(cluster.V3, 10)
			await(w, w.Agents[0].Signal(syscall.SIGTERM))
			pending := fmt.Sprintf(`{"pending":{"format":1,"id":"later",%s,"backup":%q,"at":%q},`, members, backup, cluster.Stamp(time.Now()))
			w.put("pilot/record.json", strings.Replace(strings.Replace(w.get("pilot/record.json"), "{", pending, 1),
				`"seq": `, `"seq": 1000`, 1))
			w.start(w.Agents...)
			w.logs(w.Agents[0], "upgrade the agents")
			w.run("wait")
			w.holdsExactly(cluster.V3, data)
			equal(t, "a restore", slices.ContainsFunc(w.history(), func(o cluster.Outcome) bool { return o.Kind == cluster.Restore }), false)
		})
	}
}

func TestAJournalWhoseSegmentsAreLostStartsOver(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	data := w.load(cluster.V3, 10)
	w.journaled()
	w.remove("pilot/journal/")
	w.warns(cluster.CodeJournalGap, "segment")
	later := w.loadUnder(cluster.V3, "later", 10)
	w.journaled()
	must(t, w.Agents[0].Wipe())
	w.start(w.Agents...)
	w.run("recover", "--yes")
	w.holds(cluster.V3, data, later)
}
