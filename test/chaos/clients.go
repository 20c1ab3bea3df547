package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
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

// unknown is the return time of a write that got no answer. Such a write may take effect at any later time.
const unknown = math.MaxInt64

// clients runs one client for each master. Each talks only to its own master, so that stale reads from one are
// detected.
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
				op := access{
					key: fmt.Sprint(prefix, rng.IntN(registers)), write: rng.IntN(2) == 0, value: fmt.Sprint(i, "-", n), call: cs.now(),
				}
				err := op.do(v3, &api)
				op.done = cs.now()
				if err != nil {
					op.done = unknown
					time.Sleep(50 * time.Millisecond)
				}
				cs.mu.Lock()
				if err == nil || op.write {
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

// do performs the access. It changes api to v3 once the client's master rejects v2.
func (op *access) do(c *etcd.Client, api *cluster.API) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	switch {
	case *api == cluster.V3 && op.write:
		_, err = c.V3.Put(ctx, op.key, op.value)
	case *api == cluster.V3:
		got, getErr := c.V3.Get(ctx, op.key)
		op.value, err = "", getErr
		if err == nil && len(got.Kvs) > 0 {
			op.value = string(got.Kvs[0].Value)
		}
	case op.write:
		err = c.PutV2(ctx, op.key, op.value, false, 0)
	default:
		var found bool
		op.value, found, err = c.GetV2(ctx, op.key)
		if err == nil && !found {
			var guard string
			guard, _, err = c.GetV2(ctx, cluster.GuardKey)
			if guard == cluster.GuardValue {
				err = errors.New("Not a directory") //nolint:staticcheck // etcd's own words
			}
		}
	}
	if rig.RejectsV2(err) {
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
		if op.done != unknown || read[op.value] { // An unanswered write that nobody read can be treated as failed.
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
