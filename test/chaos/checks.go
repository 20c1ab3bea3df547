package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// patience bounds every wait. It guards against hanging, and is no measure of speed.
const patience = 3 * time.Minute

// permanent is a failure that waiting cannot undo.
type permanent struct{ error }

// eventually repeats a check until it passes.
func eventually(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if _, final := errors.AsType[permanent](err); err == nil || final {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", patience, err)
		}
	}
}

// published reads the status without starting a command.
func (tr *trial) published() (cluster.Status, error) {
	p, _, err := control.ReadStatus(context.Background(), tr.bucket.store)
	if p == nil {
		return cluster.Status{}, errors.Join(errors.New("the store has no status"), err)
	}
	return p.Status, err
}

// awaitStatus returns the first status that was published after a time and passes a check.
func (tr *trial) awaitStatus(since time.Time, check func(cluster.Status) error) (s cluster.Status, err error) {
	err = eventually(func() (err error) {
		if s, err = tr.published(); err != nil {
			return err
		}
		if !s.UpdatedAt.After(since) {
			return errors.New("no leader has published a status")
		}
		return check(s)
	})
	return s, err
}

// watchStatus checks every status that is published until verdict is called, even one that is replaced at once.
func (tr *trial) watchStatus(check func(cluster.Status) error) (verdict func() error) {
	var mu sync.Mutex // guards first
	var first error
	since := time.Now()
	stop := tr.bucket.observe(func(r request) {
		if !r.write || r.key != control.StatusKey {
			return
		}
		s, err := tr.published()
		mu.Lock()
		defer mu.Unlock()
		if err == nil && first == nil && s.UpdatedAt.After(since) {
			first = check(s)
		}
	})
	return func() error {
		stop()
		mu.Lock()
		defer mu.Unlock()
		return first
	}
}

func (tr *trial) checkShape(s cluster.Status) error {
	if version := etcdtest.V3Versions[tr.version]; len(s.Members) != tr.size || s.Version.String() != version {
		return fmt.Errorf("it has %d members on %s, and should have %d on %s: %s", len(s.Members), s.Version, tr.size, version, s.Reason)
	}
	return nil
}

func (tr *trial) checkReady(s cluster.Status) error {
	if s.Phase != cluster.Ready {
		return fmt.Errorf("it is %s: %s", s.Phase, s.Reason)
	}
	return tr.checkShape(s)
}

// awaitReady waits until the cluster is ready, with no help from the operator.
func (tr *trial) awaitReady() (s cluster.Status, err error) {
	err = eventually(func() (err error) {
		// The command asks for a fresh status. It fails if that is blocked, which it may be for a while.
		if _, err = tr.Run("wait", "--timeout", "30s"); err != nil {
			return err
		}
		if s, err = tr.published(); err != nil {
			return err
		}
		return tr.checkReady(s)
	})
	return s, err
}

// readMember returns one member's own copy of the data, once it has applied every acknowledged write.
func (tr *trial) readMember(a *rig.Agent) (rig.Data, error) {
	client, err := etcd.Dial(a.URL(), etcd.LinkedVersion, tr.TLS)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	data := rig.Data{}
	err = eventually(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		reply, err := client.V3.Get(ctx, "/registry/", clientv3.WithPrefix())
		if err != nil {
			return err
		}
		for _, kv := range reply.Kvs {
			data[string(kv.Key)] = string(kv.Value)
		}
		return nil
	})
	return data, err
}

// holdsOneOf waits until the cluster is ready, and returns the one allowed state that all its members hold.
func (tr *trial) holdsOneOf(allowed []state) (held rig.Data, err error) {
	s, err := tr.awaitReady()
	if err != nil {
		return nil, err
	}
	for _, m := range s.Members {
		all, err := tr.readMember(tr.Agent(m.Name))
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", m.Name, err)
		}
		if lost := all.Missing(tr.promised); len(lost) > 0 {
			return nil, fmt.Errorf("%s has lost %d acknowledged writes: %s", m.Name, len(lost), cluster.Some(lost))
		}
		got := modelled(all)
		if err := tr.model.oneOf(allowed, got); err != nil {
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		}
		if err := difference(got, held); held != nil && err != nil {
			return nil, fmt.Errorf("%s differs from %s: %w", m.Name, s.Members[0].Name, err)
		}
		held = got
		tr.tally["members checked against the model"]++
	}
	return held, nil
}

// holdsPresent checks that the cluster becomes ready, with the model's newest state on every member.
func (tr *trial) holdsPresent() error {
	_, err := tr.holdsOneOf(tr.model.onlyNow())
	return err
}

// wentBack is holdsOneOf for a cluster whose restore or recovery began at a time. It adds the state that it finds to
// the model.
func (tr *trial) wentBack(began time.Time, allowed []state) error {
	held, err := tr.holdsOneOf(allowed)
	if err == nil {
		tr.model.add(held, began, time.Now())
	}
	return err
}

// members returns the agents that have a member.
func (tr *trial) members() (agents []*rig.Agent, err error) {
	s, err := tr.published()
	for _, m := range s.Members {
		agents = append(agents, tr.Agent(m.Name))
	}
	return agents, err
}

// pickVictim returns the leader, raft's leader or any member.
func (tr *trial) pickVictim() (*rig.Agent, error) {
	s, err := tr.published()
	if err != nil {
		return nil, err
	}
	raftLeader := s.Members[max(0, slices.IndexFunc(s.Members, func(m cluster.MemberStatus) bool { return m.RaftLeader }))]
	return tr.Agent(pick(tr.rng, []cluster.Name{s.Leader, raftLeader.Name, pick(tr.rng, s.Members).Name})), nil
}
