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

// damagePages overwrites the pages that hold a value, so that one in use is among them, and a few others.
func (l *life) damagePages() error {
	what, fill := "pages zeroed", func() byte { return 0 }
	if l.rng.IntN(2) == 0 {
		what, fill = "pages garbled", func() byte { return byte(l.rng.Uint32()) }
	}
	return l.damageDatabase(what, func(db, value []byte) {
		var hit [][]byte
		pages := slices.Collect(slices.Chunk(db, os.Getpagesize()))
		for from := 0; bytes.Contains(db[from:], value); {
			from += bytes.Index(db[from:], value) + 1
			hit = append(hit, pages[from/os.Getpagesize()])
		}
		for range l.rng.IntN(3) {
			hit = append(hit, pick(l.rng, pages))
		}
		for _, page := range hit {
			for i := range page {
				page[i] = fill()
			}
		}
	})
}

// changeValue leaves a database that is sound to bbolt, and has one wrong byte.
func (l *life) changeValue() error {
	return l.damageDatabase("value changed", func(db, value []byte) {
		copy(db, bytes.ReplaceAll(db, value, slices.Concat([]byte("?"), value[1:])))
	})
}

// damageDatabase stops a member, and has damage done to its file where that holds a present value.
// The member must be rebuilt unaided, and no other.
func (l *life) damageDatabase(what string, damage func(db, value []byte)) error {
	if err := steps(l.write, l.write, l.holdsPresent); err != nil {
		return err
	}
	victim, err := l.pickVictim()
	if err != nil {
		return err
	}
	l.fault(what, victim.Name)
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
	present := l.model.now()
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(present)), func(key string) bool { return key == guardKey })
	value := []byte(present[pick(l.rng, keys)])
	if !bytes.Contains(db, value) {
		return fmt.Errorf("%s lacks the acknowledged value %q", file, value)
	}
	damage(db, value)
	if err := os.WriteFile(file, db, 0o600); err != nil {
		return err
	}
	if l.rng.IntN(2) == 0 {
		l.tell("writes meanwhile")
		if err := l.write(); err != nil {
			return err
		}
	}
	rebuilt := func() error { return l.checkRebuilt(victim.Name, began) }
	return steps(victim.Start, func() error { return eventually(rebuilt) }, l.write, l.holdsPresent, rebuilt)
}

// databaseOf finds the file of a member that runs. Its disk has earlier generations' too.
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
func (l *life) checkRebuilt(name cluster.Name, since time.Time) error {
	record, _, err := control.ReadRecord(context.Background(), l.bucket.store)
	if record == nil {
		return errors.Join(errors.New("the store has no record"), err)
	}
	s, _ := l.published()
	err = fmt.Errorf("%s is not rebuilt, and the cluster is %s: %s", name, s.Phase, s.Reason)
	for _, o := range record.History {
		switch {
		case o.Kind != cluster.Replace || o.Started.Before(since):
		case !strings.Contains(o.Why, string(name)):
			return hopeless{fmt.Errorf("only %s was damaged, but the history has: %s", name, o.Why)}
		case o.Result == cluster.Done:
			err = nil
		}
	}
	return err
}
