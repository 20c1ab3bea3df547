// Command chaos throws seeded faults at real agents, each in a network namespace of its own, while
// they switch over, change version, restore and resize. It checks clients' histories for linearizability.
// It also damages databases and journal segments, rewinds and clones disks, rewinds the store and restores
// to random times, and checks each result against a model of what the cluster held.
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const (
	// inside marks the copy of this program that has its own network and mounts.
	inside = "PILOT_CHAOS_INSIDE"
	// roundsPerCluster is how many rounds a cluster lives, so that a good share of them are switchovers.
	roundsPerCluster = 4
)

// campaign is what the flags ask for, and the tally of what has been done.
type campaign struct {
	seed      uint64
	rounds    int
	limit     time.Duration
	only      kind
	keepGoing bool
	tally     map[string]int
}

func main() {
	c := campaign{tally: map[string]int{}}
	flag.Uint64Var(&c.seed, "seed", 1, "decides the operations and the faults")
	flag.IntVar(&c.rounds, "rounds", 100, "how many rounds to run")
	flag.DurationVar(&c.limit, "time", time.Hour, "begin no cluster after this long")
	flag.Var(&c.only, "kind", "run only this kind of round: "+kindNames())
	flag.BoolVar(&c.keepGoing, "keep-going", false, "go on with the next seed after a failure")
	flag.Parse()
	var err error
	if os.Getenv(inside) == "" {
		err = enter()
	} else {
		err = c.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

// enter runs this program again in new namespaces, where its changes to the network cannot affect the machine's.
func enter() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command("unshare", append([]string{"--map-root-user", "--net", "--mount", self}, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), inside+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func (c campaign) run() error {
	if err := buildNetwork(); err != nil {
		return fmt.Errorf("%w: it needs ip and nft, and permission to create namespaces", err)
	}
	var failures []error
	deadline := time.Now().Add(c.limit)
	for done, seed := 0, c.seed; done < c.rounds && time.Now().Before(deadline); done, seed = done+roundsPerCluster, seed+1 {
		if err := c.runCluster(seed, min(roundsPerCluster, c.rounds-done)); err != nil {
			failures = append(failures, err)
			c.tally["rounds failed"]++
			if !c.keepGoing {
				break
			}
			fmt.Println(err)
		}
	}
	if len(failures) == 0 {
		fmt.Println("no acknowledged write lost, every history linearizable, " +
			"every state one that the model allows, every cluster converged:")
	}
	for _, what := range slices.Sorted(maps.Keys(c.tally)) {
		fmt.Printf("%8d %s\n", c.tally[what], what)
	}
	return errors.Join(failures...)
}

// runCluster keeps the cluster's directory only if a round fails.
func (c campaign) runCluster(seed uint64, rounds int) error {
	name, again := fmt.Sprint("seed-", seed), fmt.Sprintf("-seed %d -rounds %d", seed, roundsPerCluster)
	if c.only != "" {
		name, again = name+"-"+string(c.only), again+" -kind "+string(c.only)
	}
	dir := filepath.Join(testenv.Root(), ".cache", "chaos", name)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	tr := &trial{seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), tally: c.tally}
	if err := tr.run(dir, schedule(tr.rng, c.only)[:rounds]); err != nil {
		return fmt.Errorf("seed %d: %w\nits logs and its store are in %s; run it again with %s", seed, err, dir, again)
	}
	return os.RemoveAll(dir)
}
