package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

const registers = 3

// access is one read or write of a register. No value is written twice.
type access struct {
	key, value string
	write      bool
	call, done int64
}

// unknown is when a write returned that got no answer: it may take effect at any later time.
const unknown = math.MaxInt64

// clients are one for each master, and each talks to that master alone, so that a stale one is caught out.
type clients struct {
	began   time.Time
	ending  atomic.Bool
	running sync.WaitGroup
	mu      sync.Mutex // guards history
	history []access
}

func startClients(c *rig.Cluster, api cluster.API, prefix string, seed uint64) (*clients, error) {
	cs := &clients{began: time.Now()}
	for i, a := range c.Agents {
		v3, err := etcd.Dial(a.URL(), etcd.LinkedVersion, c.TLS)
		if err != nil {
			return cs, err
		}
		cs.running.Go(func() {
			defer v3.Close()
			rng, api := rand.New(rand.NewPCG(seed, uint64(i))), api
			for n := 0; !cs.ending.Load(); n++ {
				op := access{key: fmt.Sprint(prefix, rng.IntN(registers)), write: rng.IntN(2) == 0, value: fmt.Sprint(i, "-", n), call: cs.now()}
				err := op.do(v3, &api)
				if op.done = cs.now(); err != nil {
					op.done = unknown
					time.Sleep(50 * time.Millisecond)
				}
				if cs.mu.Lock(); err == nil || op.write {
					cs.history = append(cs.history, op)
				}
				cs.mu.Unlock()
				time.Sleep(30 * time.Millisecond)
			}
		})
	}
	return cs, nil
}

func (cs *clients) now() int64 { return int64(time.Since(cs.began)) }

func (cs *clients) stop() []access {
	cs.ending.Store(true)
	cs.running.Wait()
	return cs.history
}

// do goes over to the v3 API once its master turns v2 away, each client in its own time.
func (op *access) do(c *etcd.Client, api *cluster.API) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	switch {
	case *api == cluster.V3 && op.write:
		_, err = c.V3.Put(ctx, op.key, op.value)
	case *api == cluster.V3:
		got, getErr := c.V3.Get(ctx, op.key)
		if op.value, err = "", getErr; err == nil && len(got.Kvs) > 0 {
			op.value = string(got.Kvs[0].Value)
		}
	case op.write:
		err = c.PutV2(ctx, op.key, op.value, false, 0)
	default:
		var found bool
		if op.value, found, err = c.GetV2(ctx, op.key); err == nil && !found {
			var guard string
			if guard, _, err = c.GetV2(ctx, cluster.GuardKey); guard == cluster.GuardValue {
				err = errors.New("Not a directory") //nolint:staticcheck // etcd's own words
			}
		}
	}
	if err != nil && (strings.Contains(err.Error(), "Not a directory") || strings.Contains(err.Error(), "404")) {
		*api = cluster.V3
	}
	return err
}

func linearizable(history []access) error {
	read, byKey := map[string]bool{}, map[string][]porcupine.Operation{}
	for _, op := range history {
		read[op.value] = read[op.value] || !op.write
	}
	for _, op := range history {
		if op.done != unknown || read[op.value] { // one that nobody saw may as well have failed
			byKey[op.key] = append(byKey[op.key], porcupine.Operation{Input: op, Call: op.call, Return: op.done})
		}
	}
	register := porcupine.Model{
		Init: func() any { return "" },
		Step: func(state, input, _ any) (bool, any) {
			op := input.(access)
			return op.write || op.value == state, op.value
		},
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if result := porcupine.CheckOperationsTimeout(register, byKey[key], time.Minute); result != porcupine.Ok {
			return fmt.Errorf("the history of %s, with %d operations, is not shown to be linearizable: %s", key, len(byKey[key]), result)
		}
	}
	if len(byKey) < registers {
		return errors.New("the clients got nothing through")
	}
	return nil
}
