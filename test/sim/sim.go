// Package sim runs the real node on a simulated host: a model of the masters, their clocks, the network and etcd,
// and the real control files in a store in memory. It adds seeded faults, and checks the safety rules after every change.
package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// tally counts what histories have been through, to show that they are not all easy ones.
type tally map[string]int

// run plays the history that follows from a seed, and adds to a tally.
// It favours the faults that would show the sabotage aim.
func run(seed uint64, s, aim sabotage, t tally) outcome {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), now: epoch, sabotage: s, aim: aim, tally: t, generations: map[cluster.Token]*generation{}}
	w.restarting = map[*master]bool{}
	w.goesBack = seed%16 == 15 || aim == anyCommit
	w.play(seed)
	return outcome{seed, w.broken, w.story}
}

type world struct {
	rng     *rand.Rand
	now     time.Time
	elapsed time.Duration
	queue   []event // latest first
	// lag is how late a node's timer may be, and skewed is true if the masters' clocks may be far apart.
	lag     time.Duration
	skewed  bool
	has     features
	zone    names
	caAdded time.Time
	// clientCAs are those that the client's certificate is from, after a rotation. clientMoved is when it was last changed.
	clientCAs   cluster.CASet
	clientMoved time.Time
	// plainClient is true while the client has yet to move to TLS.
	plainClient   bool
	sabotage, aim sabotage
	tally         tally
	story         []line
	broken        string

	masters     []*master
	store       store
	generations map[cluster.Token]*generation
	partitions  []*partition
	lastFault   time.Time
	// faults counts those that have not healed, and strikes those still to be aimed at the leader's steps.
	faults, strikes int
	// goesBack is true in a history whose store goes back while a commit is sent, and aimsAtCommit while that is still to come.
	goesBack, aimsAtCommit bool
	// aimed counts the faults that the operator's last steps have drawn, until they have healed.
	aimed int
	// restarting has the masters whose etcd is not back yet from a crash, and restarted is when one last came back.
	restarting map[*master]bool
	restarted  time.Time
	// originalsCutOff is true while the masters cannot reach the store, and others that can have no way to know of them.
	originalsCutOff bool
	// adopting is true while the operator is giving the members of a running cluster their agents.
	adopting bool
	// lateReadsUntil is when the last answer that the store has held back will have arrived.
	lateReadsUntil time.Time
	// auth is etcd's own authentication, and initialCheck its corruption check at every start.
	auth, initialCheck bool
	boots              int
	ids                int
	intent
	ledger
}

func (w *world) tell(who cluster.Name, what string) {
	w.story = append(w.story, line{w.now, string(who), what})
}

func (w *world) fail(format string, args ...any) {
	w.broken = cmp.Or(w.broken, fmt.Sprintf(format, args...))
}

func (w *world) newID() string {
	w.ids++
	return fmt.Sprint(w.ids)
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }
