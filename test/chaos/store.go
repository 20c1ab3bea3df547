package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// rewindStore puts an older copy of the store back, most often from before a change of size or version.
// The cluster must keep its data, size and version, and have a usable journal once it is ready again.
func (tr *trial) rewindStore() error {
	if err := steps(tr.write, tr.holdsPresent); err != nil {
		return err
	}
	old, err := tr.bucket.copy()
	if err != nil {
		return err
	}
	oldSize, oldVersion := tr.size, tr.version
	var change []string
	switch tr.rng.IntN(3) {
	case 0:
		_, change = tr.resize()
	case 1:
		_, change = tr.changeVersion()
	}
	if change != nil {
		tr.tell("%s", strings.Join(change, " "))
		if err := tr.ask(change); err != nil {
			return err
		}
	}
	if err := steps(tr.holdsPresent, tr.write, tr.write); err != nil {
		return err
	}
	// If the copy has no version key, the newer one stays in force unless newer objects are removed.
	removeNewer := tr.rng.IntN(3) > 0 || tr.version != oldVersion
	if removeNewer {
		tr.fault("store rewound")
	} else {
		tr.fault("store rewound, with newer objects kept")
	}
	undisturbed := tr.watchStatus(tr.checkShape)
	if err := tr.bucket.putBack(old, removeNewer); err != nil {
		return err
	}
	tr.storeRewound = true
	// A missing version key leaves the desired version as it is, so a copy without one asks for no change of version.
	_, hadVersionKey := old[control.VersionKey]
	if change == nil || tr.version != oldVersion && !hadVersionKey {
		// The copy's record may still be the newest, and then nothing shows that the store was rewound.
		return cmp.Or(steps(tr.write, tr.holdsPresent, undisturbed, tr.writeAndRestore), undisturbed())
	}
	if err := cmp.Or(steps(tr.awaitBlocked(time.Now()), tr.write), undisturbed()); err != nil {
		return err
	}
	if tr.rng.IntN(3) == 0 {
		tr.size, tr.version = oldSize, oldVersion
		return steps(tr.accept, tr.holdsPresent, tr.writeAndRestore)
	}
	tr.tell("%s again", strings.Join(change, " "))
	return steps(tr.command(change...), tr.holdsPresent, tr.writeAndRestore)
}

// awaitBlocked is a step that waits for the leader to say that it does not obey the control files.
func (tr *trial) awaitBlocked(since time.Time) func() error {
	return func() error {
		_, err := tr.awaitStatus(since, func(s cluster.Status) error {
			if s.Phase != cluster.Blocked || s.Code != cluster.CodeStoreRewound || !strings.Contains(s.Reason, "etcd-pilot accept") {
				return fmt.Errorf("it should be blocked and name accept, but is %s: %s", s.Phase, s.Reason)
			}
			return nil
		})
		return err
	}
}

// ask starts an operation. Soon after the store was rewound, a change of the control files must be accepted too.
func (tr *trial) ask(args []string) error {
	since := time.Now()
	if _, err := tr.Run(append(args, "--no-wait")...); err != nil || !tr.storeRewound || args[0] == "restore" {
		return err
	}
	s, err := tr.awaitStatus(since, func(s cluster.Status) error {
		if s.Phase == cluster.Blocked || s.Operation != nil || tr.checkReady(s) == nil {
			return nil
		}
		return fmt.Errorf("it neither obeys nor refuses %s, and is %s: %s", args[0], s.Phase, s.Reason)
	})
	if err != nil || s.Phase != cluster.Blocked {
		return err
	}
	tr.tell("accept --yes")
	_, err = tr.Run("accept", "--yes", "--no-wait")
	return err
}
