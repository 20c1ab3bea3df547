package control

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const (
	turnKey store.Key = "pilot/adopting.json"
	// turnLapses is longer than an agent waits for a pod to stop.
	turnLapses = 3 * time.Minute
)

type turnFile struct {
	Format int          `json:"format"`
	Holder cluster.Name `json:"holder"`
	Write  string       `json:"write"`
}

// Turn lets one master at a time stop its member to adopt it, before there is a leader to say which.
type Turn struct {
	Store store.Store
	Name  cluster.Name

	seen      store.Tag
	seenSince time.Time
}

// Take returns the master whose turn it is: this one, unless another has it. A turn that has not
// been given back within turnLapses, by this agent's own clock, is taken over.
func (t *Turn) Take(ctx context.Context) (cluster.Name, error) {
	held, tag, err := read(ctx, t.Store, turnKey, store.Absent, Decode[turnFile])
	if err != nil && !errors.Is(err, ErrGarbled) {
		return "", err
	}
	if tag != t.seen {
		t.seen, t.seenSince = tag, time.Now()
	}
	if held != nil && held.Holder != "" && held.Holder != t.Name && time.Since(t.seenSince) < turnLapses {
		return held.Holder, nil
	}
	_, err = t.Store.Swap(ctx, turnKey, encode(turnFile{cluster.Format, t.Name, rand.Text()}), tag)
	if errors.Is(err, store.ErrConflict) {
		return t.Take(ctx)
	}
	return t.Name, err
}

// GiveBack ends this master's turn, if it has it.
func (t *Turn) GiveBack(ctx context.Context) error {
	held, tag, err := read(ctx, t.Store, turnKey, store.Absent, Decode[turnFile])
	if err == nil && held != nil && held.Holder == t.Name {
		_, err = t.Store.Swap(ctx, turnKey, encode(turnFile{Format: cluster.Format, Write: rand.Text()}), tag)
	}
	return err
}
