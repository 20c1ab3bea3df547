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
	defer debug.SetGCPercent(debug.SetGCPercent(2000))
	var next, failures atomic.Uint64
	var all sync.WaitGroup
	tallies := make([]Tally, runtime.GOMAXPROCS(0))
	for i := range tallies {
		tallies[i] = Tally{}
		all.Go(func() {
			for n := next.Add(1) - 1; n < *histories && failures.Load() < 20; n = next.Add(1) - 1 {
				if f := Run(*first+n, Intact, tallies[i]); f != nil && failures.Add(1) == 1 {
					t.Errorf("%v\nplay it again with: go test ./internal/sim -run Histories -seed %d -histories 1", f, f.Seed)
				} else if f != nil {
					t.Errorf("also seed %d: %s", f.Seed, f.What)
				}
			}
		})
	}
	all.Wait()
	total := Tally{}
	for _, tally := range tallies {
		for what, n := range tally {
			total[what] += n
		}
	}
	for _, what := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[what], what)
	}
	for _, what := range []string{"faults in a freeze", "switchover aborted", "writes that landed late", "replace done", "restore done", "downgrade done", "record lost", "regroup done"} {
		if total[what] == 0 && *histories >= 1000 {
			t.Errorf("no history had %s", what)
		}
	}
}

// Only the two rules that are about clients' writes count here.
func TestTheChecksCanFail(t *testing.T) {
	for _, sabotage := range []Sabotage{NoFence, NoFreeze, NoTail} {
		t.Run(string(sabotage), func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(5000) {
				f := Run(seed, sabotage, Tally{})
				if f != nil && (strings.HasPrefix(f.What, "rule 1") || strings.HasPrefix(f.What, "rule 2")) && Run(seed, Intact, Tally{}) == nil {
					t.Logf("caught at seed %d: %s", seed, f.What)
					return
				}
			}
			t.Fatal("no history caught it")
		})
	}
}

func TestASeedAlwaysTellsTheSameStory(t *testing.T) {
	for seed := range uint64(20) {
		once, twice := Run(seed, NoTail, Tally{}), Run(seed, NoTail, Tally{})
		if (once == nil) != (twice == nil) || once != nil && !slices.Equal(once.Story, twice.Story) {
			t.Fatalf("seed %d told two stories", seed)
		}
	}
}
