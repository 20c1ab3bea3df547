package main

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// kind is a kind of round.
type kind string

const (
	kindOperation   kind = "operation"
	kindToTime      kind = "to-time"
	kindSegment     kind = "segment"
	kindPages       kind = "pages"
	kindValue       kind = "value"
	kindRewindDisk  kind = "rewind-disk"
	kindRewindDisks kind = "rewind-disks"
	kindMove        kind = "move"
	kindClone       kind = "clone"
	kindRewindStore kind = "rewind-store"
)

// kinds has what each kind does, and how often it comes up beside the others.
var kinds = map[kind]struct {
	run    func(*trial) error
	weight int
}{
	kindOperation:   {(*trial).operateUnderFaults, 5},
	kindToTime:      {(*trial).restoreToRandomTime, 2},
	kindSegment:     {(*trial).damageSegment, 2},
	kindPages:       {(*trial).damagePages, 1},
	kindValue:       {(*trial).changeValue, 1},
	kindRewindDisk:  {(*trial).rewindOneDisk, 1},
	kindRewindDisks: {(*trial).rewindAllDisks, 2},
	kindMove:        {(*trial).moveAllMasters, 1},
	kindClone:       {(*trial).cloneDisks, 1},
	kindRewindStore: {(*trial).rewindStore, 1},
}

func kindNames() string { return cluster.List(slices.Sorted(maps.Keys(kinds))) }

func (k *kind) String() string { return string(*k) }

// Set takes the value of -kind.
func (k *kind) Set(typed string) error {
	if _, known := kinds[kind(typed)]; !known {
		return errors.New("the kinds are " + kindNames())
	}
	*k = kind(typed)
	return nil
}

// schedule picks the rounds of one cluster. Unless only one kind is asked for, the first is its switchover.
func schedule(rng *rand.Rand, only kind) []kind {
	if only != "" {
		return slices.Repeat([]kind{only}, roundsPerCluster)
	}
	var deck []kind
	for _, k := range slices.Sorted(maps.Keys(kinds)) {
		deck = append(deck, slices.Repeat([]kind{k}, kinds[k].weight)...)
	}
	rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return append([]kind{kindOperation}, deck[:roundsPerCluster-1]...)
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }
