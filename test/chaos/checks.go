package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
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

// hopeless is a failure that waiting cannot undo.
type hopeless struct{ error }

// eventually repeats a check until it passes.
func eventually(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if _, final := errors.AsType[hopeless](err); err == nil || final {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", patience, err)
		}
	}
}

// published reads the status without starting a command.
func (l *life) published() (cluster.Status, error) {
	p, _, err := control.ReadStatus(context.Background(), l.bucket.store)
	if p == nil {
		return cluster.Status{}, errors.Join(errors.New("the store has no status"), err)
	}
	return p.Status, err
}

// awaitStatus returns the first status that it sees made after a time and passing a check.
func (l *life) awaitStatus(since time.Time, check func(cluster.Status) error) (s cluster.Status, err error) {
	err = eventually(func() (err error) {
		if s, err = l.published(); err != nil {
			return err
		}
		if !s.UpdatedAt.After(since) {
			return errors.New("no leader has published a status")
		}
		return check(s)
	})
	return s, err
}

// watchStatus checks every status made from now until verdict is called, however briefly it stands.
func (l *life) watchStatus(check func(cluster.Status) error) (verdict func() error) {
	var mu sync.Mutex // guards first
	var first error
	since := time.Now()
	stop := l.bucket.observe(func(r request) {
		if !r.write || r.key != control.StatusKey {
			return
		}
		s, err := l.published()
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

func (l *life) checkShape(s cluster.Status) error {
	if version := etcdtest.V3Versions[l.version]; len(s.Members) != l.size || s.Version.String() != version {
		return fmt.Errorf("it has %d members on %s, and should have %d on %s: %s", len(s.Members), s.Version, l.size, version, s.Reason)
	}
	return nil
}

func (l *life) checkReady(s cluster.Status) error {
	if s.Phase != cluster.Ready {
		return fmt.Errorf("it is %s: %s", s.Phase, s.Reason)
	}
	return l.checkShape(s)
}

// awaitReady has the operator do nothing but wait.
func (l *life) awaitReady() (s cluster.Status, err error) {
	err = eventually(func() (err error) {
		// It asks for a fresh status, and gives up if that is blocked, as it may be for a while.
		if _, err = l.Run("wait", "--timeout", "30s"); err != nil {
			return err
		}
		if s, err = l.published(); err != nil {
			return err
		}
		return l.checkReady(s)
	})
	return s, err
}

var recoverCommand = regexp.MustCompile(`etcd-pilot (recover( --gone [a-z,-]+)?)`)

// These are how the status words a cause to recover. It names that command while members are only starting, too.
var (
	wipedDisks   = regexp.MustCompile(`disks are blank|it has no data`)
	rewoundDisks = regexp.MustCompile(`disks are from an older copy`)
)

// awaitAdviceToRecover returns the command that the status spells out. A cluster that is ready instead has failed.
func (l *life) awaitAdviceToRecover(since time.Time, why *regexp.Regexp) (args []string, err error) {
	s, err := l.awaitStatus(since, func(s cluster.Status) error {
		if s.Phase == cluster.Ready {
			return hopeless{fmt.Errorf("it is ready without its data: %s", s.Reason)}
		}
		stopped, allReachable := s.Phase == cluster.Blocked || s.Phase == cluster.Down, !strings.Contains(s.Reason, "is unreachable")
		if !stopped || !allReachable || !why.MatchString(s.Reason) || !recoverCommand.MatchString(s.Reason) {
			return fmt.Errorf("it does not say %q and ask for recover, but is %s: %s", why, s.Phase, s.Reason)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return append(strings.Fields(recoverCommand.FindStringSubmatch(s.Reason)[1]), "--yes"), nil
}

// readMember returns one member's own copy of the data, once it has applied every acknowledged write.
func (l *life) readMember(a *rig.Agent) (rig.Data, error) {
	client, err := etcd.Dial(a.URL(), etcd.LinkedVersion, l.TLS)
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
func (l *life) holdsOneOf(allowed []state) (held rig.Data, err error) {
	s, err := l.awaitReady()
	if err != nil {
		return nil, err
	}
	for _, m := range s.Members {
		all, err := l.readMember(l.Agent(m.Name))
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", m.Name, err)
		}
		if lost := all.Missing(l.promised); len(lost) > 0 {
			return nil, fmt.Errorf("%s has lost %d acknowledged writes: %s", m.Name, len(lost), cluster.Some(lost))
		}
		got := modelled(all)
		if err := l.model.oneOf(allowed, got); err != nil {
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		}
		if err := difference(got, held); held != nil && err != nil {
			return nil, fmt.Errorf("%s differs from %s: %w", m.Name, s.Members[0].Name, err)
		}
		held = got
		l.tally["members checked against the model"]++
	}
	return held, nil
}

// holdsPresent checks that the cluster becomes ready, with the model's newest state on every member.
func (l *life) holdsPresent() error {
	_, err := l.holdsOneOf(l.model.states[len(l.model.states)-1:])
	return err
}

// wentBack is holdsOneOf for a cluster that was taken back at a time, and adds the state that it found to the model.
func (l *life) wentBack(began time.Time, allowed []state) error {
	held, err := l.holdsOneOf(allowed)
	if err == nil {
		l.model.add(held, began, time.Now())
	}
	return err
}

// members returns the agents that have a member.
func (l *life) members() (agents []*rig.Agent, err error) {
	s, err := l.published()
	for _, m := range s.Members {
		agents = append(agents, l.Agent(m.Name))
	}
	return agents, err
}

// pickVictim returns the leader, raft's leader or any member.
func (l *life) pickVictim() (*rig.Agent, error) {
	s, err := l.published()
	if err != nil {
		return nil, err
	}
	raftLeader := s.Members[max(0, slices.IndexFunc(s.Members, func(m cluster.MemberStatus) bool { return m.RaftLeader }))]
	return l.Agent(pick(l.rng, []cluster.Name{s.Leader, raftLeader.Name, pick(l.rng, s.Members).Name})), nil
}
