package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// mostMasters has room for five members, two spares, and a copy of each.
const mostMasters = 14

// master is a machine: what outlives an agent.
type master struct {
	node  cluster.Node
	clock clock
	local cluster.Local
	disk  []namedDirectory
	// agent is nil while none runs.
	agent *agent
	// supervised is true while the process runs that keeps etcd and the client port, and routing is that port's.
	supervised      bool
	supervisedSince time.Time
	routing         cluster.Routing
	// outages counts the faults under way that keep it off, storeCuts those that keep it from
	// the store, and diskFaults those that keep it from saving its state.
	outages, storeCuts, diskFaults int
	pausedUntil                    time.Time
	cannotRun                      cluster.Version
	// isCopy is true for one that was booted from another's disks. No client reaches it.
	isCopy bool
	// adopted is nil unless its member was taken over, and settled is true once every master's has been.
	adopted *cluster.Adopted
	settled bool
	surroundings
}

func (w *world) master(name cluster.Name) *master {
	for _, m := range w.masters {
		if m.node.Name == name {
			return m
		}
	}
	return nil
}

// clock is a master's own. It is off by a fixed amount, and runs a little fast or slow.
type clock struct {
	offset time.Duration
	drift  float64
}

func (c clock) at(t time.Time) time.Time {
	return t.Add(c.offset + time.Duration(c.drift*float64(t.Sub(epoch))))
}

// newClock is mostly within a second of the truth, and now and then minutes off.
func (w *world) newClock() clock {
	most := pick(w, time.Second, time.Second, time.Second, 30*time.Second, 5*time.Minute)
	if !w.skewed {
		most = time.Second
	}
	return clock{offset: time.Duration(w.rng.Int64N(int64(2*most))) - most, drift: (w.rng.Float64() - 0.5) / 50}
}

type namedDirectory struct {
	name cluster.Dir
	*directory
}

func (m *master) dir(name cluster.Dir) *directory {
	for _, d := range m.disk {
		if d.name == name {
			return d.directory
		}
	}
	return nil
}

func (m *master) content(name cluster.Dir) cluster.Content {
	switch d := m.dir(name); {
	case d == nil:
		return cluster.Absent
	case d.id == 0:
		return cluster.Empty
	}
	return cluster.Data
}

var versions = cluster.Versions{
	cluster.MustVersion("2.3.8"), cluster.MustVersion("3.1.12"), cluster.MustVersion("3.2.21"),
	cluster.MustVersion("3.3.15"), cluster.MustVersion("3.4.16"), cluster.MustVersion("3.5.19"),
	cluster.MustVersion("3.5.36"), cluster.MustVersion("3.6.17"), cluster.MustVersion("3.7.4"),
}

// released also has the patch that the way up from 3.2 passes through with authentication on.
var released = slices.Insert(slices.Clone(versions), 3, cluster.MustVersion("3.2.32"))

// crash ends the supervisor, and with it the agent and etcd.
func (w *world) crash(m *master) {
	m.agent, m.supervised, m.routing = nil, false, cluster.Routing{}
	for _, d := range m.disk {
		d.up, d.forwarding, d.suspended = false, false, false
	}
}
