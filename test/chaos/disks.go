package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// snapshotDisk copies a running master's disk as a volume snapshot would: as a crash at that moment would leave it.
func snapshotDisk(a *rig.Agent, to string) error {
	pids := append(a.Etcds(), a.PID())
	signal := func(s syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, s)
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	// A call that was under way may still remove a file that cp has listed.
	return eventually(func() error {
		if err := os.RemoveAll(to); err != nil {
			return err
		}
		// Most of etcd's log files is space that it has only set aside.
		if out, err := exec.Command("cp", "--archive", "--sparse=always", a.DataDir(), to).CombinedOutput(); err != nil {
			return fmt.Errorf("copy the disk of %s: %w: %s", a.Name, err, out)
		}
		return nil
	})
}

// rewindDisks copies some disks, lets the cluster write on, and then kills those masters and puts the copies back.
// It returns the state that the copies hold.
func (l *life) rewindDisks(agents ...*rig.Agent) (old []state, err error) {
	copyOf := func(a *rig.Agent) string { return a.DataDir() + ".copy" }
	for _, a := range agents {
		if err := snapshotDisk(a, copyOf(a)); err != nil {
			return nil, err
		}
	}
	old = l.model.states[len(l.model.states)-1:]
	between := func() error { return nil }
	if l.rng.IntN(3) == 0 {
		l.tell("backup now")
		between = l.command("backup", "now")
	}
	if err := steps(l.write, func() error { return l.writeAround(between) }); err != nil {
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
func (l *life) rewindOneDisk() error {
	if err := steps(l.write, l.holdsPresent); err != nil {
		return err
	}
	victim, err := l.pickVictim()
	if err != nil {
		return err
	}
	l.fault("one disk rewound", victim.Name)
	if _, err := l.rewindDisks(victim); err != nil {
		return err
	}
	return steps(victim.Start, l.write, l.holdsPresent)
}

// rewindAllDisks leaves a cluster that agrees on old data. Only the operator's word may make it ready again:
// recover gives the newest state, which the store has, and accept keeps the old one.
func (l *life) rewindAllDisks() error {
	if err := steps(l.write, l.holdsPresent); err != nil {
		return err
	}
	old, err := l.rewindDisks(l.Agents...)
	if err != nil {
		return err
	}
	began, inPlace := time.Now(), l.rng.IntN(5) < 3
	if inPlace {
		l.fault("all disks rewound, in place")
	} else {
		l.fault("all disks rewound, at new addresses")
		if err := l.move(); err != nil {
			return err
		}
	}
	if !inPlace || l.rng.IntN(2) == 0 { // members that cannot find each other have nothing to accept
		if _, err := l.startAndRecover(rewoundDisks); err != nil {
			return err
		}
		return steps(l.holdsPresent, l.write, l.holdsPresent)
	}
	if _, err := l.startWithoutData(rewoundDisks); err != nil {
		return err
	}
	// The store now has two histories with the same revisions, and a restore must not join them.
	return steps(l.accept, func() error { return l.wentBack(began, old) }, l.writeAndRestore)
}

func (l *life) accept() error {
	l.tell("accept --yes")
	l.tally["accepts"]++
	return l.command("accept", "--yes")()
}

// move gives new addresses to masters that are off.
func (l *life) move() error {
	l.moves++
	return l.setAddresses()
}

// moveAllMasters is rewindAllDisks with the real disks, so it must need no operator.
func (l *life) moveAllMasters() error {
	if err := l.write(); err != nil {
		return err
	}
	l.fault("all masters moved")
	l.Close()
	return steps(l.move, l.startAll, l.holdsPresent, l.write)
}
