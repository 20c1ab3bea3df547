package main

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

func TestTheModelAllowsOnlyWhatTheClusterMayHaveHeld(t *testing.T) {
	ms := func(n int) time.Time { return time.UnixMilli(1_000_000 + int64(n)) }
	states := map[string]rig.Data{
		"empty":       {},
		"put":         {"a": "1", "b": "1"},
		"overwritten": {"a": "2", "b": "2"},
		"deleted":     {"b": "2"},
		// The cluster never held these.
		"half a transaction": {"a": "2", "b": "1"},
		"a skipped write":    {"b": "1"},
		"a changed value":    {"b": "?"},
		"an extra key":       {"b": "2", "c": ""},
	}
	m := newModel(ms(0))
	m.add(states["put"], ms(10), ms(20))
	m.add(states["overwritten"], ms(30).Add(time.Millisecond/2), ms(40))
	m.add(states["deleted"], ms(50), ms(60))
	m.stored(2, ms(70))
	m.add(states["put"], ms(80), ms(90)) // a restore
	m.add(states["empty"], ms(100), ms(110))
	m.stored(5, ms(5000)) // after a change of leader

	for at, allowed := range map[int][]string{
		9:    {"empty"},
		10:   {"empty", "put"},
		20:   {"put"},
		29:   {"put"},
		30:   {"put", "overwritten"},
		49:   {"put", "overwritten"},
		69:   {"put", "overwritten", "deleted"},
		70:   {"deleted"},
		85:   {"deleted", "put"},
		90:   {"put"},
		1109: {"put", "empty"},
		1110: {"empty"},
	} {
		for name, data := range states {
			err := m.oneOf(m.at(ms(at)), data)
			if want := slices.Contains(allowed, name); (err == nil) != want {
				t.Errorf("at %d ms, %q should be allowed: %t; the model says: %v", at, name, want, err)
			}
		}
	}
}

func TestEveryKindComesUp(t *testing.T) {
	seen := map[kind]bool{}
	for seed := range uint64(50) {
		for _, k := range schedule(rand.New(rand.NewPCG(seed, 0)), "") {
			seen[k] = true
		}
	}
	if len(seen) != len(kinds) {
		t.Fatalf("200 rounds have only %v", seen)
	}
}
