package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// rewindStore puts an older copy of the store back, most often from before a change of size or version.
// The cluster must keep its data, size and version, and have a usable journal once it is ready again.
func (l *life) rewindStore() error {
	if err := steps(l.write, l.holdsPresent); err != nil {
		return err
	}
	old, err := l.bucket.copy()
	if err != nil {
		return err
	}
	oldSize, oldVersion := l.size, l.version
	var change []string
	switch l.rng.IntN(3) {
	case 0:
		_, change = l.resize()
	case 1:
		_, change = l.changeVersion()
	}
	if change != nil {
		l.tell("%s", strings.Join(change, " "))
		if err := l.ask(change); err != nil {
			return err
		}
	}
	if err := steps(l.holdsPresent, l.write, l.write); err != nil {
		return err
	}
	// A copy without the version key would leave that as it is, unless newer objects go.
	removeNewer := l.rng.IntN(3) > 0 || l.version != oldVersion
	if removeNewer {
		l.fault("store rewound")
	} else {
		l.fault("store rewound, with newer objects kept")
	}
	undisturbed := l.watchStatus(l.checkShape)
	if err := l.bucket.putBack(old, removeNewer); err != nil {
		return err
	}
	l.storeRewound = true
	if change == nil {
		// The record of the copy may be the newest still, and then there is no sign that it came back.
		return cmp.Or(steps(l.write, l.holdsPresent, undisturbed, l.writeAndRestore), undisturbed())
	}
	if err := cmp.Or(steps(l.awaitBlocked(time.Now()), l.write), undisturbed()); err != nil {
		return err
	}
	if l.rng.IntN(3) == 0 {
		l.size, l.version = oldSize, oldVersion
		return steps(l.accept, l.holdsPresent, l.writeAndRestore)
	}
	l.tell("%s again", strings.Join(change, " "))
	return steps(l.command(change...), l.holdsPresent, l.writeAndRestore)
}

// awaitBlocked is a step that waits for the leader to say that it does not obey the control files.
func (l *life) awaitBlocked(since time.Time) func() error {
	return func() error {
		_, err := l.awaitStatus(since, func(s cluster.Status) error {
			if s.Phase != cluster.Blocked || !strings.Contains(s.Reason, "etcd-pilot accept") {
				return fmt.Errorf("it should be blocked and name accept, but is %s: %s", s.Phase, s.Reason)
			}
			return nil
		})
		return err
	}
}

// ask starts an operation. Soon after the store was rewound, a change of the control files must be accepted too.
func (l *life) ask(args []string) error {
	since := time.Now()
	if _, err := l.Run(append(args, "--no-wait")...); err != nil || !l.storeRewound || args[0] == "restore" {
		return err
	}
	s, err := l.awaitStatus(since, func(s cluster.Status) error {
		if s.Phase == cluster.Blocked || s.Operation != nil || l.checkReady(s) == nil {
			return nil
		}
		return fmt.Errorf("it neither obeys nor refuses %s, and is %s: %s", args[0], s.Phase, s.Reason)
	})
	if err != nil || s.Phase != cluster.Blocked {
		return err
	}
	l.tell("accept --yes")
	_, err = l.Run("accept", "--yes", "--no-wait")
	return err
}
