package main

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// rewindDisks copies some disks, lets the cluster write on, and then kills those masters and puts the copies back.
// It returns the state that the copies hold.
func (tr *trial) rewindDisks(agents ...*rig.Agent) (old []state, err error) {
	copyOf := func(a *rig.Agent) string { return a.DataDir() + ".copy" }
	for _, a := range agents {
		if err := a.SnapshotDisk(copyOf(a)); err != nil {
			return nil, err
		}
	}
	old = tr.model.onlyNow()
	between := func() error { return nil }
	if tr.rng.IntN(3) == 0 {
		tr.tell("backup now")
		between = tr.command("backup", "now")
	}
	if err := steps(tr.write, func() error { return tr.writeAround(between) }); err != nil {
		return nil, err
	}
	for _, a := range agents {
		a.Signal(syscall.SIGKILL) // all at once, so that none reports the end of another
	}
	for _, a := range agents {
		a.Kill()
		err = errors.Join(err, os.RemoveAll(a.DataDir()), os.Rename(copyOf(a), a.DataDir()))
	}
	return old, err
}

// rewindOneDisk leaves a member that has forgotten entries which it acknowledged. It must be caught up or rebuilt.
func (tr *trial) rewindOneDisk() error {
	if err := steps(tr.write, tr.holdsPresent); err != nil {
		return err
	}
	victim, err := tr.pickVictim()
	if err != nil {
		return err
	}
	tr.fault("one disk rewound", victim.Name)
	if _, err := tr.rewindDisks(victim); err != nil {
		return err
	}
	return steps(victim.Start, tr.write, tr.holdsPresent)
}

// rewindAllDisks leaves a cluster that agrees on old data. Only the operator may make it ready again: recover gives
// the newest state, which the store has, and accept keeps the old one.
func (tr *trial) rewindAllDisks() error {
	if err := steps(tr.write, tr.holdsPresent); err != nil {
		return err
	}
	old, err := tr.rewindDisks(tr.Agents...)
	if err != nil {
		return err
	}
	began, inPlace := time.Now(), tr.rng.IntN(5) < 3
	if inPlace {
		tr.fault("all disks rewound, in place")
	} else {
		tr.fault("all disks rewound, at new addresses")
		if err := tr.move(); err != nil {
			return err
		}
	}
	if !inPlace || tr.rng.IntN(2) == 0 { // members that cannot find each other have nothing to accept
		if _, err := tr.startAndRecover(rewoundDisks); err != nil {
			return err
		}
		return steps(tr.holdsPresent, tr.write, tr.holdsPresent)
	}
	if _, err := tr.startWithoutData(rewoundDisks); err != nil {
		return err
	}
	// The store now has two histories with the same revisions, and a restore must not join them.
	return steps(tr.accept, func() error { return tr.wentBack(began, old) }, tr.writeAndRestore)
}

func (tr *trial) accept() error {
	tr.tell("accept --yes")
	tr.tally["accepts"]++
	return tr.command("accept", "--yes")()
}

// move gives new addresses to masters that are off.
func (tr *trial) move() error {
	tr.moves++
	return tr.setAddresses()
}

// moveAllMasters gives all masters new addresses, and keeps their real disks. The cluster must recover without the
// operator.
func (tr *trial) moveAllMasters() error {
	if err := tr.write(); err != nil {
		return err
	}
	tr.fault("all masters moved")
	tr.Close()
	return steps(tr.move, tr.startAll, tr.holdsPresent, tr.write)
}
