package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

const recordKey store.Key = "pilot/record.json"

// cloneDisks starts copies of all masters in a closed network that reaches the store, as a drill would.
// They must leave the store to the live leader, and the live cluster must go on as it was.
func (tr *trial) cloneDisks() error {
	if err := steps(tr.write, tr.holdsPresent); err != nil {
		return err
	}
	clones, err := tr.makeClones()
	if err != nil {
		return err
	}
	defer clones.Close()
	if err := steps(tr.write, tr.holdsPresent); err != nil {
		return err
	}
	before, err := tr.runningNow()
	if err != nil {
		return err
	}
	tr.fault("disks cloned")
	if err := tr.runClones(clones); err != nil {
		return err
	}
	if err := steps(tr.write, tr.holdsPresent); err != nil {
		return err
	}
	after, err := tr.runningNow()
	if err == nil && after != before {
		return fmt.Errorf("the live cluster was disturbed: it had %s, and has %s", before, after)
	}
	return err
}

func (tr *trial) makeClones() (*rig.Cluster, error) {
	clones := &rig.Cluster{Options: tr.Options, Store: tr.Store, TLS: tr.TLS}
	clones.Dir = filepath.Join(tr.Dir, fmt.Sprint("clones-", tr.round))
	if err := errors.Join(os.Mkdir(clones.Dir, 0o700), os.Symlink(tr.PKI(), clones.PKI())); err != nil {
		return nil, err
	}
	for i, original := range tr.Agents {
		clone, err := clones.Add()
		if err != nil {
			return nil, err
		}
		clone.Address, clone.Wrap = cloneAddress(i), inNamespace(cloneNamespace(i))
		if err := original.SnapshotDisk(clone.DataDir()); err != nil {
			return nil, err
		}
	}
	return clones, nil
}

// runningNow describes what no clone may change.
func (tr *trial) runningNow() (string, error) {
	s, err := tr.published()
	var etcds []int
	for _, a := range tr.Agents {
		etcds = append(etcds, a.Etcds()...)
	}
	return fmt.Sprintf("the leader %s, generation %d and the etcd processes %v", s.Leader, s.Generation, etcds), err
}

// runClones runs the clones for longer than an agent waits for a silent leader. Most rounds do not write meanwhile,
// because an idle leader publishes least often.
func (tr *trial) runClones(clones *rig.Cluster) error {
	const long = cluster.SilentAfter + cluster.Heartbeat
	var mu sync.Mutex // guards the two below
	var violation error
	firstRead := map[netip.Addr]time.Time{}
	defer tr.bucket.observe(func(r request) {
		if !slices.ContainsFunc(clones.Agents, func(a *rig.Agent) bool { return a.Address == r.from }) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if r.write && leaderOnly(r.key) {
			violation = cmp.Or(violation, fmt.Errorf("the clone at %s tried to write %s", r.from, r.key))
		} else if r.key == recordKey {
			firstRead[r.from] = cmp.Or(firstRead[r.from], time.Now())
		}
	})()
	for _, a := range clones.Agents {
		if err := a.Start(); err != nil {
			return err
		}
	}
	busy := tr.rng.IntN(3) == 0
	if busy {
		tr.tell("writes meanwhile")
	}
	return eventually(func() error {
		var err error
		if busy {
			err = tr.write()
		}
		mu.Lock()
		defer mu.Unlock()
		if err = cmp.Or(violation, err); err != nil {
			return permanent{err}
		}
		for _, a := range clones.Agents {
			if at, ok := firstRead[a.Address]; !ok || time.Since(at) < long {
				return fmt.Errorf("the clone of %s has not been reading the store for %s", a.Name, long)
			}
		}
		return nil
	})
}

// leaderOnly reports whether only the leader may write a key.
func leaderOnly(key store.Key) bool {
	under := func(prefix string) bool { return strings.HasPrefix(string(key), prefix) }
	backupOrControl := key != "" && !under("pilot/") && !under("/")
	return key == recordKey || key == control.StatusKey || under("pilot/journal/") || under("pilot/bases/") || backupOrControl
}
