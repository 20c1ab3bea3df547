package sim

import (
	"flag"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	first     = flag.Uint64("seed", 0, "the first seed")
	histories = flag.Uint64("histories", 1000, "how many histories to play")
)

func TestHistories(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1600))
	var next, failures atomic.Uint64
	var all sync.WaitGroup
	tallies := make([]tally, runtime.GOMAXPROCS(0))
	for i := range tallies {
		tallies[i] = tally{}
		all.Go(func() {
			for n := next.Add(1) - 1; n < *histories && failures.Load() < 40; n = next.Add(1) - 1 {
				switch o := run(*first+n, intact, intact, tallies[i]); {
				case o.broken == "":
				case failures.Add(1) == 1:
					t.Errorf("%v\nplay it again with: go test ./test/sim -run Histories -seed %d -histories 1", o, o.seed)
				default:
					t.Errorf("also seed %d: %s", o.seed, o.broken)
				}
			}
		})
	}
	all.Wait()
	total := tally{}
	for _, part := range tallies {
		for what, n := range part {
			total[what] += n
		}
	}
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[what], what)
	}
	for _, what := range []string{
		"faults in a freeze", "switchover aborted", "writes that landed late", "replace done", "restore done", "rollback done",
		"downgrade done", "record lost", "regroup done",
		"backups that failed verification", "backups that could not be read back", "every disk lost, with the record and the marker",
		"every disk lost, with the record and the backups", "masters declared gone", "promises that could not be saved", "diverged members found",
		"comparisons without a majority", "unreadable data", "every disk rewound", "copies of every master", "blank masters with the same names",
		"old record and control files put back", "gone masters that took writes",
		"copies at the same addresses", "copies that took the lead", "recoveries with no copy of the record", "second clusters",
		"SIGTERM", "one-way partition of gossip", "etcd crashed alone", "etcd suspended", "agent crashed alone", "reload",
		"flags changed", "reads answered late", "effects that failed", "adoptions",
		"paced rollouts", "member-restart done", "member-rebuild done", "member-remove done", "eject done",
		"drills that passed", "copies to the second store", "copies that the second store refused",
		"journals that broke", "restores to a time", "backups pruned", "downloads", "CAs added", "apiservers patched", "defragment done",
		"pki-rotate done", "rotations that got to drop", "tls-enable done", "members that ended plain HTTP",
		"every trace but the spec lost", "bucket emptied after a disk was lost", "control files undone",
		"blank masters with the same names, and no record", "only a copy of the record from an earlier generation left",
		"moments without writes that were held to rule 5", "frozen record put back", "commits that landed after their abort",
		"partition of the bare quorum's gossip",
	} {
		if total[what] == 0 && *histories >= 1000 {
			t.Errorf("no history had %s", what)
		}
	}
}

func TestTheChecksCanFail(t *testing.T) {
	for sabotage, want := range map[sabotage]string{
		noFreeze: "rule 1", noFence: "rule 2", anyCommit: "rule 2", noTail: "rule 2", noInventory: "rule 3", noWait: "rule 4",
		noLocalStart: "rule 5", noVerification: "rule 6",
		defaultVersion: "rule 7: nobody asked", restless: "rule 7: after coming to rest", staleMark: "revision that had been served",
		noComparison: "rule 8", noPatience: "rule 12", noFloor: "rule 13",
		lateSave: "before it had saved", noJournal: "in neither a backup nor the journal", noMachine: "rule 12", newSpec: "rule 3",
		noEdits: "rule 13",
	} {
		t.Run(string(sabotage), func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(1000) {
				if o := run(seed, sabotage, sabotage, tally{}); strings.Contains(o.broken, want) && run(seed, intact, sabotage, tally{}).broken == "" {
					t.Logf("caught at seed %d: %s", seed, o.broken)
					return
				}
			}
			t.Fatalf("no history failed with %q", want)
		})
	}
}

func TestASeedAlwaysTellsTheSameStory(t *testing.T) {
	for seed := range uint64(30) {
		once, twice := run(seed, intact, intact, tally{}), run(seed, intact, intact, tally{})
		if len(once.story) == 0 {
			t.Fatalf("seed %d told no story", seed)
		}
		if once.broken != twice.broken || !slices.Equal(once.story, twice.story) {
			t.Fatalf("seed %d told two stories", seed)
		}
	}
}

func TestALongStoryKeepsItsEnding(t *testing.T) {
	o := outcome{story: make([]line, 1000)}
	o.story[0].what, o.story[500].what, o.story[999].what = "beginning", "middle", "ending"
	if told := o.String(); !strings.Contains(told, "beginning") || strings.Contains(told, "middle") || !strings.HasSuffix(told, "ending") {
		t.Error(told)
	}
}
