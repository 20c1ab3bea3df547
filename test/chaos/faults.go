package main

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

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
			fault = "etcd stopped by a signal" // The rig never continues it, so the agent has to notice.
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
	return errors.Join(err, tr.heal(paused))
}

// heal ends the store's outage, continues the paused processes, starts the agents that are off, and removes partitions.
func (tr *trial) heal(paused []int) (err error) {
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
