package sim

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// sabotage breaks one mechanism on purpose, to show that the checks can fail.
type sabotage string

// The ways to break it.
const (
	intact sabotage = ""
	// noFence has the store accept a commit whatever record it was meant to replace.
	noFence sabotage = "fence"
	// noFreeze has a member that the record stops say so, and run on.
	noFreeze sabotage = "freeze"
	// noTail commits without replaying the end of the log.
	noTail sabotage = "tail"
	// noInventory hides the marker and the backups from the leader.
	noInventory sabotage = "shelf"
	// noWait has a member say that it serves as soon as it is started, and step aside without asking the others.
	noWait sabotage = "wait"
	// noLocalStart has an agent start nothing until it has read the store.
	noLocalStart sabotage = "local-start"
	// noVerification calls a backup verified that failed its proof.
	noVerification sabotage = "proof"
	// defaultVersion reads an absent version key as the newest version.
	defaultVersion sabotage = "default-version"
	// restless has members ask for a restart after a quiet while.
	restless sabotage = "restless"
	// staleMark builds a base on the record's mark, whatever has been served since.
	staleMark sabotage = "mark"
	// noComparison has every comparison find that the members agree.
	noComparison sabotage = "comparison"
	// noFloor takes any disks to hold all that the store does.
	noFloor sabotage = "floor"
	// noPatience has an agent think at once that the leader has stopped publishing.
	noPatience sabotage = "patience"
	// noMachine leaves an agent with no way to tell its master from a copy at the same address.
	noMachine sabotage = "machine"
	// newSpec has the leader take every spec for one that has just been written.
	newSpec sabotage = "new-spec"
	// noEdits has the leader forget what the control files have just changed.
	noEdits sabotage = "edits"
)

// misread spoils what the leader has just read from the store.
func (w *world) misread(v *cluster.View) {
	switch {
	case w.sabotage == noInventory:
		v.Inventory.Marker, v.Inventory.Newest = false, nil
	case w.sabotage == newSpec:
		v.Inventory.SpecWritten = w.now
	case w.sabotage == noEdits:
		v.Local.Record.Edits = cluster.Edits{}
	case w.sabotage == defaultVersion && v.Desired.Key.IsZero():
		v.Desired.Key = versions[len(versions)-1]
	}
}

// misreport spoils what an agent has just found out about its members.
func (a *agent) misreport() {
	w := a.world
	if w.sabotage == intact {
		return
	}
	for _, d := range a.master.disk {
		switch u := a.view.Self.Instances[d.name]; {
		case w.sabotage == noWait && u.Up && !d.up:
			a.change(d.name, func(u *cluster.Instance) { u.Health = cluster.Health{Serving: true, Version: u.Setup.Version} })
		case w.sabotage == restless && w.now.Sub(a.view.Timers.Moved) > replaceAfter:
			a.change(d.name, func(u *cluster.Instance) { u.Stale = "it is restless" })
		}
	}
}
