// Package sim runs the real planner and member logic against a model of the masters, the network,
// the store and etcd, with seeded faults, and checks the safety rules after every step.
package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// tally counts what histories have been through, to show that they are not all easy ones.
type tally map[string]int

// run plays the history that follows from a seed, and adds to a tally.
func run(seed uint64, s sabotage, t tally) outcome {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), now: epoch, sabotage: s, tally: t, generations: map[cluster.Token]*generation{}}
	w.restarting = map[*master]bool{}
	w.play(seed)
	return outcome{seed, w.broken, w.story}
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type world struct {
	rng      *rand.Rand
	now      time.Time
	queue    []event // latest first
	sabotage sabotage
	tally    tally
	story    []line
	broken   string

	masters     []*master
	store       store
	generations map[cluster.Token]*generation
	partitions  []*partition
	lastFault   time.Time
	// faults counts those that have not healed, and strikes those still to be aimed at the leader's steps.
	faults, strikes int
	storeHarmed     bool
	// restarting has the masters whose etcd is not back yet from a crash, and restarted is when one last came back.
	restarting map[*master]bool
	restarted  time.Time
	// originalsCutOff is true while the masters cannot reach the store, and others that can have no way to know of them.
	originalsCutOff bool
	// auth is etcd's own authentication, and initialCheck its corruption check at every start.
	auth, initialCheck bool
	boots              int
	ids                int
	intent
	ledger
}

type event struct {
	at time.Time
	do func()
}

func (w *world) tell(who cluster.Name, what string) {
	w.story = append(w.story, line{w.now, string(who), what})
}

func (w *world) fail(format string, args ...any) {
	w.broken = cmp.Or(w.broken, fmt.Sprintf(format, args...))
}

func (w *world) after(d time.Duration, do func()) {
	e := event{w.now.Add(d), do}
	i, _ := slices.BinarySearchFunc(w.queue, e, func(a, b event) int { return b.at.Compare(a.at) })
	w.queue = slices.Insert(w.queue, i, e)
}

// within returns a time up to most: mostly short, now and then long.
func (w *world) within(most time.Duration) time.Duration {
	f := w.rng.Float64()
	return time.Duration(f*f*f*float64(most)) + time.Microsecond
}

func (w *world) newID() string {
	w.ids++
	return fmt.Sprint(w.ids)
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

// runUntil plays events until done says so, and reports false if the time ran out or a rule was broken first.
func (w *world) runUntil(limit time.Duration, done func() bool) bool {
	for end := w.now.Add(limit); w.broken == "" && !done(); w.checkRules() {
		e := w.queue[len(w.queue)-1]
		if e.at.After(end) {
			w.now = end
			return false
		}
		w.queue, w.now = w.queue[:len(w.queue)-1], e.at
		e.do()
	}
	return w.broken == ""
}

func never() bool { return false }
