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

// life is one cluster, from forming to its last round.
type life struct {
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
	// promised is every write acknowledged during an operation that has not been restored away.
	promised rig.Data
	// model has the keys that the other rounds write.
	model *model

	round int
	story []string
}

func (l *life) api() cluster.API {
	if l.version < 0 {
		return cluster.V2
	}
	return cluster.V3
}

// tell adds to the line that is printed for this round.
func (l *life) tell(format string, args ...any) {
	l.story = append(l.story, fmt.Sprintf(format, args...))
}

func (l *life) fault(what string, victims ...cluster.Name) {
	l.tally["faults: "+what]++
	l.tell("%s", strings.TrimSpace(what+" "+cluster.List(victims)))
}

func (l *life) live(dir string, rounds []kind) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if l.bucket, l.Cluster, err = newCluster(dir); err != nil {
		return err
	}
	defer l.bucket.server.Close()
	defer l.Close()
	if err = l.form(rounds[0]); err == nil {
		err = l.runRounds(rounds)
	}
	if err != nil {
		l.Close()
		return errors.Join(err, l.bucket.save(filepath.Join(dir, "store")))
	}
	return nil
}

// form starts on etcd2 if the first round can switch over, and otherwise on a 3.x.
func (l *life) form(first kind) error {
	for i := range masters {
		a, err := l.Add()
		if err != nil {
			return err
		}
		a.Wrap = inNamespace(namespace(i))
	}
	if err := errors.Join(fixNetwork(), l.setAddresses(), l.bucket.put("control/settings.yaml", []byte(settings))); err != nil {
		return err
	}
	l.version, l.size, l.promised = -1, 3, rig.Data{}
	if first == kindOperation {
		return l.Form(l.size, "2.3.8")
	}
	for l.version < 0 || first == kindValue && !l.comparesHashes() {
		l.version = l.rng.IntN(len(etcdtest.V3Versions))
	}
	return l.Form(l.size, etcdtest.V3Versions[l.version])
}

func (l *life) setAddresses() (err error) {
	for i, a := range l.Agents {
		a.Address = address(i, l.moves)
		err = errors.Join(err, readdress(i, a.Address))
	}
	return err
}

func (l *life) comparesHashes() bool {
	return cluster.MustVersion(etcdtest.V3Versions[l.version]).AtLeast(3, 3)
}

func (l *life) runRounds(rounds []kind) error {
	l.model = newModel(time.Now())
	for i, k := range rounds {
		if k == kindValue && !l.comparesHashes() { // before 3.3 nothing can notice a changed value
			k = kindPages
		}
		// How much a round draws depends on its timing, which must not change the next one.
		l.round, l.story, l.rng = i+1, nil, rand.New(rand.NewPCG(l.seed, uint64(i+1)))
		if k != kindOperation {
			l.tell("%s on %s", k, etcdtest.V3Versions[l.version])
		}
		began := time.Now()
		err := kinds[k].run(l)
		fmt.Printf("seed %d, round %d, %2.0fs: %s\n", l.seed, l.round, time.Since(began).Seconds(), strings.Join(l.story, "; "))
		if err != nil {
			return err
		}
		l.tally["rounds passed"]++
		l.tally["rounds passed: "+string(k)]++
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
func (l *life) command(args ...string) func() error {
	return func() error {
		_, err := l.Run(append(args, "--timeout", patience.String())...)
		return err
	}
}

func (l *life) startAll() (err error) {
	for _, a := range l.Agents {
		err = errors.Join(err, a.Start())
	}
	return err
}
