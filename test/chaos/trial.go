package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// settings keep the rounds short.
const settings = "journalInterval: 250ms\ncompareInterval: 3s\n"

// trial is one cluster, from forming to its last round.
type trial struct {
	*rig.Cluster
	bucket *bucket
	seed   uint64
	rng    *rand.Rand
	tally  map[string]int
	// version is an index into the 3.x versions, or -1 for etcd2.
	version, size int
	// moves counts how often the masters have had new addresses.
	moves int
	// storeRewound is true once an older copy of the store has been put back.
	storeRewound bool
	// promised holds the writes that were acknowledged during operations other than restores. None may ever be lost.
	promised rig.Data
	// model has the keys that the other rounds write.
	model *model

	round int
	story []string
}

func (tr *trial) api() cluster.API {
	if tr.version < 0 {
		return cluster.V2
	}
	return cluster.V3
}

// tell adds to the line that is printed for this round.
func (tr *trial) tell(format string, args ...any) {
	tr.story = append(tr.story, fmt.Sprintf(format, args...))
}

func (tr *trial) fault(what string, victims ...cluster.Name) {
	tr.tally["faults: "+what]++
	tr.tell("%s", strings.TrimSpace(what+" "+cluster.List(victims)))
}

func (tr *trial) run(dir string, rounds []kind) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if tr.bucket, tr.Cluster, err = newCluster(dir); err != nil {
		return err
	}
	defer tr.bucket.server.Close()
	defer tr.Close()
	if err = tr.form(rounds[0]); err == nil {
		err = tr.runRounds(rounds)
	}
	if err != nil {
		tr.Close()
		return errors.Join(err, tr.bucket.save(filepath.Join(dir, "store")))
	}
	return nil
}

// form starts on etcd2 if the first round can switch over, and otherwise on a 3.x.
func (tr *trial) form(first kind) error {
	for i := range masters {
		a, err := tr.Add()
		if err != nil {
			return err
		}
		a.Wrap = inNamespace(namespace(i))
	}
	if err := errors.Join(healNetwork(), tr.setAddresses(), tr.bucket.put("control/settings.yaml", []byte(settings))); err != nil {
		return err
	}
	tr.version, tr.size, tr.promised = -1, 3, rig.Data{}
	if first == kindOperation {
		return tr.Form(tr.size, "2.3.8")
	}
	for tr.version < 0 || first == kindValue && !tr.comparesHashes() {
		tr.version = tr.rng.IntN(len(etcdtest.V3Versions))
	}
	return tr.Form(tr.size, etcdtest.V3Versions[tr.version])
}

func (tr *trial) setAddresses() (err error) {
	for i, a := range tr.Agents {
		a.Address = address(i, tr.moves)
		err = errors.Join(err, readdress(i, a.Address))
	}
	return err
}

func (tr *trial) comparesHashes() bool {
	return cluster.MustVersion(etcdtest.V3Versions[tr.version]).AtLeast(3, 3)
}

func (tr *trial) runRounds(rounds []kind) error {
	tr.model = newModel(time.Now())
	for i, k := range rounds {
		if k == kindValue && !tr.comparesHashes() { // before 3.3 nothing can notice a changed value
			k = kindPages
		}
		// A round draws a timing-dependent count of random numbers, so each round gets its own generator.
		tr.round, tr.story, tr.rng = i+1, nil, rand.New(rand.NewPCG(tr.seed, uint64(i+1)))
		if k != kindOperation {
			tr.tell("%s on %s", k, etcdtest.V3Versions[tr.version])
		}
		began := time.Now()
		err := kinds[k].run(tr)
		fmt.Printf("seed %d, round %d, %2.0fs: %s\n", tr.seed, tr.round, time.Since(began).Seconds(), strings.Join(tr.story, "; "))
		if err != nil {
			return err
		}
		tr.tally["rounds passed"]++
		tr.tally["rounds passed: "+string(k)]++
	}
	return nil
}

// steps runs each in turn, until one fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// command is a step that runs etcd-pilot, and waits for the outcome.
func (tr *trial) command(args ...string) func() error {
	return func() error {
		_, err := tr.Run(append(args, "--timeout", patience.String())...)
		return err
	}
}

func (tr *trial) startAll() (err error) {
	for _, a := range tr.Agents {
		err = errors.Join(err, a.Start())
	}
	return err
}
