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
func (tr *trial) operation() (kind string, args []string) {
	versions, choice := etcdtest.V3Versions, tr.rng.IntN(4)
	switch {
	case tr.version < 0:
		tr.version = tr.rng.IntN(len(versions))
		return "switchover", []string{"set-version", versions[tr.version]}
	case choice == 0:
		return tr.resize()
	case choice == 1:
		return "restore", []string{"restore", "latest", "--yes"}
	}
	return tr.changeVersion()
}

func (tr *trial) resize() (kind string, args []string) {
	tr.size = 8 - tr.size
	return "resize", []string{"set-members", fmt.Sprint(tr.size)}
}

func (tr *trial) changeVersion() (kind string, args []string) {
	versions := etcdtest.V3Versions
	if tr.version == len(versions)-1 || tr.version > 0 && tr.rng.IntN(3) == 0 {
		tr.version--
		return "downgrade", []string{"set-version", versions[tr.version]}
	}
	tr.version++
	return "upgrade", []string{"set-version", versions[tr.version]}
}

// operateUnderFaults runs an operation while clients write, and throws faults at it.
func (tr *trial) operateUnderFaults() error {
	api := tr.api()
	before, err := tr.Status()
	if err != nil {
		return err
	}
	kind, args := tr.operation()
	tr.tally["operations: "+kind]++
	tr.tell("%s", strings.Join(args, " "))
	if kind == "restore" {
		if _, err := tr.Run("backup", "now", "--timeout", "2m"); err != nil {
			return err
		}
	}
	writer, err := tr.Write(api, time.Second)
	if writer != nil {
		defer writer.Stop()
	}
	if err != nil {
		return err
	}
	clients, err := startClients(tr.Cluster, api, fmt.Sprintf("/registry/registers/%d-", tr.round), tr.rng.Uint64())
	defer clients.stop()
	if err != nil {
		return err
	}
	if err := tr.ask(args); err != nil {
		return err
	}
	if err := tr.injectFaults(before); err != nil {
		return err
	}
	if err := tr.converge(kind, before); err != nil {
		return err
	}
	if err := writer.Await(); err != nil {
		return err
	}
	acknowledged, history := writer.Stop().Acknowledged, clients.stop()
	got, err := tr.Read(context.Background(), tr.api())
	if err != nil {
		return err
	}
	// A restore gives up the writes since its backup by design, so only those from before must be there.
	if kind != "restore" {
		maps.Copy(tr.promised, acknowledged)
		tr.tally["acknowledged writes checked"] += len(acknowledged)
		tr.tally["operations checked for linearizability"] += len(history)
		err = linearizable(history)
	}
	if lost := got.Missing(tr.promised); len(lost) > 0 {
		err = fmt.Errorf("%d acknowledged writes are lost: %s", len(lost), cluster.Some(lost))
	}
	tr.model.forgetPast(time.Now()) // a restore to before now would give up writes that the model does not know
	return errors.Join(err, difference(modelled(got), tr.model.now()))
}

// injectFaults injects a few faults during the seconds that an operation takes, and then heals them all.
func (tr *trial) injectFaults(before cluster.Status) (err error) {
	var paused []int
	wiped := false
	time.Sleep(time.Duration(tr.rng.IntN(1000)) * time.Millisecond)
	for range 1 + tr.rng.IntN(3) {
		time.Sleep(time.Duration(tr.rng.IntN(1500)) * time.Millisecond)
		name, other := before.Members[tr.rng.IntN(len(before.Members))].Name, tr.rng.IntN(masters)
		if tr.rng.IntN(2) == 0 {
			name = before.Leader
		}
		victim, fault := tr.Agent(name), ""
		i := slices.Index(tr.Agents, victim)
		switch choice := tr.rng.IntN(10); {
		case choice == 0:
			fault = "SIGSTOP"
			if victim.Running() {
				for _, pid := range victim.Processes() {
					paused = append(paused, pid)
					_ = syscall.Kill(pid, syscall.SIGSTOP)
				}
			}
		case choice == 1:
			fault = "partition"
			for j := range masters {
				if j != i {
					err = errors.Join(err, dropFrom(i, tr.Agents[j].Address), dropFrom(j, victim.Address))
				}
			}
		case choice == 2:
			fault, err = "one-way partition", errors.Join(err, dropFrom(i, tr.Agents[(i+1+other%(masters-1))%masters].Address))
		case choice == 3:
			fault = "store outage"
			tr.bucket.outage.Store(true)
		case choice == 4 && !wiped: // a second would lose quorum for good
			fault, wiped, err = "wiped disk", true, errors.Join(err, victim.Wipe())
		case choice == 5:
			fault = "agent killed alone"
			victim.SignalChild(syscall.SIGKILL)
		case choice == 6:
			fault = "every agent killed alone"
			for _, a := range tr.Agents {
				a.SignalChild(syscall.SIGKILL)
			}
		case choice == 7:
			fault = "etcd stopped by a signal" // which nobody takes back
			for _, pid := range victim.Etcds() {
				_ = syscall.Kill(pid, syscall.SIGSTOP)
			}
		default:
			fault = "SIGKILL"
			victim.Kill()
		}
		tr.fault(fault, name)
	}
	time.Sleep(time.Duration(500+tr.rng.IntN(4000)) * time.Millisecond)
	tr.bucket.outage.Store(false)
	for _, a := range tr.Agents {
		if a.Running() {
			for _, pid := range a.Processes() {
				if slices.Contains(paused, pid) {
					_ = syscall.Kill(pid, syscall.SIGCONT)
				}
			}
		}
		err = errors.Join(err, a.Start())
	}
	return errors.Join(err, healNetwork())
}

// converge waits until the operation has reached its goal, with no help from the operator.
func (tr *trial) converge(kind string, before cluster.Status) error {
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(time.Second) {
		_, err := tr.Run("wait", "--timeout", "3m")
		s, statusErr := tr.Status()
		if err = errors.Join(err, statusErr); err != nil {
			return err
		}
		if tr.checkReady(s) == nil && (kind != "restore" || s.Generation > before.Generation) {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it did not reach the desired state: %s; last operation: %+v", s.Reason, s.LastOperation)
		}
	}
}
