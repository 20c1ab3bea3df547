package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// damagePages overwrites every page that holds a current value, so that at least one is in use, and a few random
// ones.
func (tr *trial) damagePages() error {
	what, fill := "pages zeroed", func() byte { return 0 }
	if tr.rng.IntN(2) == 0 {
		what, fill = "pages garbled", func() byte { return byte(tr.rng.Uint32()) }
	}
	return tr.damageDatabase(what, func(db, value []byte) {
		var hit [][]byte
		pages := slices.Collect(slices.Chunk(db, os.Getpagesize()))
		for from := 0; bytes.Contains(db[from:], value); {
			from += bytes.Index(db[from:], value) + 1
			hit = append(hit, pages[from/os.Getpagesize()])
		}
		for range tr.rng.IntN(3) {
			hit = append(hit, pick(tr.rng, pages))
		}
		for _, page := range hit {
			for i := range page {
				page[i] = fill()
			}
		}
	})
}

// changeValue changes one byte of a value, and leaves a database that bbolt finds valid.
func (tr *trial) changeValue() error {
	return tr.damageDatabase("value changed", func(db, value []byte) {
		copy(db, bytes.ReplaceAll(db, value, slices.Concat([]byte("?"), value[1:])))
	})
}

// damageDatabase stops a member, and calls damage with its database file and a current value in it. That member, and
// no other, must then be rebuilt without the operator.
func (tr *trial) damageDatabase(what string, damage func(db, value []byte)) error {
	if err := steps(tr.write, tr.write, tr.holdsPresent); err != nil {
		return err
	}
	victim, err := tr.pickVictim()
	if err != nil {
		return err
	}
	tr.fault(what, victim.Name)
	file, err := databaseOf(victim)
	if err != nil {
		return err
	}
	began := time.Now()
	<-victim.Signal(syscall.SIGTERM) // so that the file has every write
	db, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	saved := tr.model.now()
	if tr.rng.IntN(2) == 0 {
		tr.tell("writes meanwhile")
		if err := tr.write(); err != nil {
			return err
		}
	}
	// etcd's hash leaves out a value from before the last compaction once it has been replaced.
	present := tr.model.now()
	replaced := func(key string) bool { return key == guardKey || present[key] != saved[key] }
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(present)), replaced)
	if len(keys) == 0 {
		tr.tell("the writes have left no value to damage, so once more")
		return steps(victim.Start, func() error { return tr.damageDatabase(what, damage) })
	}
	value := []byte(present[pick(tr.rng, keys)])
	if !bytes.Contains(db, value) {
		return fmt.Errorf("%s lacks the acknowledged value %q", file, value)
	}
	damage(db, value)
	if err := os.WriteFile(file, db, 0o600); err != nil {
		return err
	}
	rebuilt := func() error { return tr.checkRebuilt(victim.Name, began) }
	return steps(victim.Start, func() error { return eventually(rebuilt) }, tr.write, tr.holdsPresent, rebuilt)
}

// databaseOf finds the database file that a running member has open. Its disk also holds those of earlier
// generations.
func databaseOf(a *rig.Agent) (string, error) {
	for _, pid := range a.Etcds() {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, link := range open {
			if file, _ := os.Readlink(link); filepath.Base(file) == "db" {
				return file, nil
			}
		}
	}
	return "", fmt.Errorf("%s has no database open", a.Name)
}

// checkRebuilt fails unless one member, and only that one, has been rebuilt since a time.
func (tr *trial) checkRebuilt(name cluster.Name, since time.Time) error {
	record, _, err := control.ReadRecord(context.Background(), tr.bucket.store)
	if record == nil {
		return errors.Join(errors.New("the store has no record"), err)
	}
	s, _ := tr.published()
	err = fmt.Errorf("%s is not rebuilt, and the cluster is %s: %s", name, s.Phase, s.Reason)
	for _, o := range record.History {
		switch {
		case o.Kind != cluster.Replace || o.Started.Before(since):
		case !strings.Contains(o.Why, string(name)):
			return permanent{fmt.Errorf("only %s was damaged, but the history has: %s", name, o.Why)}
		case o.Result == cluster.Done:
			err = nil
		}
	}
	return err
}
