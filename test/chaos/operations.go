package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// operation picks what the operator does next.
func (l *life) operation() (kind string, args []string) {
	versions, choice := etcdtest.V3Versions, l.rng.IntN(4)
	switch {
	case l.version < 0:
		l.version = l.rng.IntN(len(versions))
		return "switchover", []string{"set-version", versions[l.version]}
	case choice == 0:
		return l.resize()
	case choice == 1:
		return "restore", []string{"restore", "latest", "--yes"}
	}
	return l.changeVersion()
}

func (l *life) resize() (kind string, args []string) {
	l.size = 8 - l.size
	return "resize", []string{"set-members", fmt.Sprint(l.size)}
}

func (l *life) changeVersion() (kind string, args []string) {
	versions := etcdtest.V3Versions
	if l.version == len(versions)-1 || l.version > 0 && l.rng.IntN(3) == 0 {
		l.version--
		return "downgrade", []string{"set-version", versions[l.version]}
	}
	l.version++
	return "upgrade", []string{"set-version", versions[l.version]}
}

// operateUnderFaults runs an operation while clients write, and throws faults at it.
func (l *life) operateUnderFaults() error {
	api := l.api()
	before, err := l.Status()
	if err != nil {
		return err
	}
	kind, args := l.operation()
	l.tally["operations: "+kind]++
	l.tell("%s", strings.Join(args, " "))
	if kind == "restore" {
		if _, err := l.Run("backup", "now", "--timeout", "2m"); err != nil {
			return err
		}
	}
	writer, err := l.Write(api, time.Second)
	defer writer.Stop()
	if err != nil {
		return err
	}
	clients, err := startClients(l.Cluster, api, fmt.Sprintf("/registry/registers/%d-", l.round), l.rng.Uint64())
	defer clients.stop()
	if err != nil {
		return err
	}
	if err := l.ask(args); err != nil {
		return err
	}
	if err := l.strike(before); err != nil {
		return err
	}
	if err := l.converge(kind, before); err != nil {
		return err
	}
	if err := writer.Await(); err != nil {
		return err
	}
	acknowledged, history := writer.Stop().Acknowledged, clients.stop()
	got, err := l.Read(context.Background(), l.api())
	if err != nil {
		return err
	}
	// A restore gives up the writes since its backup by design, so only those from before must be there.
	if kind != "restore" {
		maps.Copy(l.promised, acknowledged)
		l.tally["acknowledged writes checked"] += len(acknowledged)
		l.tally["operations checked for linearizability"] += len(history)
		err = linearizable(history)
	}
	if lost := got.Missing(l.promised); len(lost) > 0 {
		err = fmt.Errorf("%d acknowledged writes are lost: %s", len(lost), cluster.Some(lost))
	}
	l.model.forgetPast(time.Now()) // a restore to before now would give up writes that the model does not know
	return errors.Join(err, difference(modelled(got), l.model.now()))
}

// strike throws a few faults into the seconds that an operation takes, and then heals them all.
func (l *life) strike(before cluster.Status) (err error) {
	var paused []int
	wiped := false
	time.Sleep(time.Duration(l.rng.IntN(1000)) * time.Millisecond)
	for range 1 + l.rng.IntN(3) {
		time.Sleep(time.Duration(l.rng.IntN(1500)) * time.Millisecond)
		name, other := before.Members[l.rng.IntN(len(before.Members))].Name, l.rng.IntN(masters)
		if l.rng.IntN(2) == 0 {
			name = before.Leader
		}
		victim, fault := l.Agent(name), ""
		i := slices.Index(l.Agents, victim)
		switch choice := l.rng.IntN(7); {
		case choice == 0:
			fault = "SIGSTOP"
			if victim.Running() {
				for _, pid := range append(victim.Etcds(), victim.PID()) {
					paused = append(paused, pid)
					_ = syscall.Kill(pid, syscall.SIGSTOP)
				}
			}
		case choice == 1:
			fault = "partition"
			for j := range masters {
				if j != i {
					err = errors.Join(err, deafen(i, l.Agents[j].Address), deafen(j, victim.Address))
				}
			}
		case choice == 2:
			fault, err = "one-way partition", errors.Join(err, deafen(i, l.Agents[(i+1+other%(masters-1))%masters].Address))
		case choice == 3:
			fault = "store outage"
			l.bucket.away.Store(true)
		case choice == 4 && !wiped: // a second would lose quorum for good
			fault, wiped, err = "wiped disk", true, errors.Join(err, victim.Wipe())
		default:
			fault = "SIGKILL"
			victim.Kill()
		}
		l.fault(fault, name)
	}
	time.Sleep(time.Duration(500+l.rng.IntN(4000)) * time.Millisecond)
	l.bucket.away.Store(false)
	for _, a := range l.Agents {
		if a.Running() {
			for _, pid := range append(a.Etcds(), a.PID()) {
				if slices.Contains(paused, pid) {
					_ = syscall.Kill(pid, syscall.SIGCONT)
				}
			}
		}
		err = errors.Join(err, a.Start())
	}
	return errors.Join(err, fixNetwork())
}

// converge has the operator do nothing but wait.
func (l *life) converge(kind string, before cluster.Status) error {
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(time.Second) {
		_, err := l.Run("wait", "--timeout", "3m")
		s, statusErr := l.Status()
		if err = errors.Join(err, statusErr); err != nil {
			return err
		}
		if l.checkReady(s) == nil && (kind != "restore" || s.Generation > before.Generation) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it came to rest short of the wish: %s; last operation: %+v", s.Reason, s.LastOperation)
		}
	}
}
