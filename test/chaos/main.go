// Command chaos throws seeded faults at real agents, each in a network namespace of its own, while
// they switch over, change version, restore and resize. It checks clients' histories for linearizability.
package main

import (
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

	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

const (
	// inside marks the copy of this program that has its own network and mounts.
	inside = "PILOT_CHAOS_INSIDE"
	// roundsPerCluster is how many rounds a cluster lives, so that a good share of them are switchovers.
	roundsPerCluster = 4
)

func main() {
	seed, rounds := flag.Uint64("seed", 1, "decides the operations and the faults"), flag.Int("rounds", 100, "how many operations to run")
	limit := flag.Duration("time", time.Hour, "begin no cluster after this long")
	flag.Parse()
	var err error
	if os.Getenv(inside) == "" {
		err = enter()
	} else {
		err = campaign(*seed, *rounds, time.Now().Add(*limit))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

// enter runs this program again where nothing that it does to the network can touch the machine's.
func enter() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command("unshare", append([]string{"--map-root-user", "--net", "--mount", self}, os.Args[1:]...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

func campaign(seed uint64, rounds int, deadline time.Time) error {
	if err := buildNetwork(); err != nil {
		return fmt.Errorf("%w: it needs ip and nft, and leave to make namespaces", err)
	}
	tally := map[string]int{}
	for done := 0; done < rounds && time.Now().Before(deadline); done, seed = done+roundsPerCluster, seed+1 {
		dir := filepath.Join(testenv.Root(), ".cache", "chaos", fmt.Sprint("seed-", seed))
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		l := &life{seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), tally: tally}
		if err := l.live(dir, min(roundsPerCluster, rounds-done)); err != nil {
			return fmt.Errorf("seed %d: %w\nits logs are in %s; run it again with -seed %d -rounds %d", seed, err, dir, seed, roundsPerCluster)
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	fmt.Println("no acknowledged write lost, every history linearizable, every cluster converged:")
	for _, what := range slices.Sorted(maps.Keys(tally)) {
		fmt.Printf("%8d %s\n", tally[what], what)
	}
	return nil
}
