package sim

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
)

// sabotage breaks one mechanism on purpose, to show that the checks can fail.
type sabotage string

// The ways to break it.
const (
	intact sabotage = ""
	// noFence has the store accept a commit whatever record it was meant to replace.
	noFence sabotage = "fence"
	// anyCommit has an agent take a commit for one that has opened, whatever became of its attempt.
	anyCommit sabotage = "any-commit"
	// noFreeze has a member that the record stops say so, and run on.
	noFreeze sabotage = "freeze"
	// noTail commits without replaying the end of the log.
	noTail sabotage = "tail"
	// noInventory hides the marker and the backups from the leader.
	noInventory sabotage = "inventory"
	// noWait has a member say that it serves as soon as it is started, and step aside without asking the others.
	noWait sabotage = "wait"
	// noLocalStart has an agent start nothing until it has read the store.
	noLocalStart sabotage = "local-start"
	// noVerification calls a backup verified that failed verification.
	noVerification sabotage = "verification"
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
	// lateSave has the node go on, and so stop etcd or send a commit, before its state is on disk.
	lateSave sabotage = "late-save"
	// noJournal never runs the journal.
	noJournal sabotage = "journal"
	// noMachine leaves an agent with no way to tell its master from a copy at the same address.
	noMachine sabotage = "machine"
	// newSpec has the leader take every spec for one that has just been written.
	newSpec sabotage = "new-spec"
	// noEdits has the leader forget what the control files have just changed.
	noEdits sabotage = "edits"
)

// faultsThatShow has the only faults of a history that is aimed at a sabotage which chance would take long to show.
var faultsThatShow = map[sabotage][]faultKind{
	noComparison: {divergence, wipedDisk}, noLocalStart: {blackout}, noWait: {etcdCrash}, noFence: {pause},
}

// misreport spoils an event on its way to the node.
func (w *world) misreport(a *agent, event node.Event) node.Event {
	if w.sabotage == intact {
		return event
	}
	switch e := event.(type) {
	case node.RecordRead:
		if w.sabotage == anyCommit && e.Record.Formed() && w.generations[e.Record.Current.Token].lateCommit != nil {
			e.Record = e.Record.Clone()
			e.Record.Current.Open = true
		}
		return e
	case node.InventoryRead:
		if w.sabotage == noInventory {
			e.Inventory.Marker, e.Inventory.Newest = false, nil
		}
		if w.sabotage == newSpec {
			e.Inventory.SpecWritten = a.now()
		}
		return e
	case node.DesiredRead:
		if w.sabotage == defaultVersion && e.Files != nil && e.Files.Desired.Key.IsZero() {
			e.Files.Desired.Key = versions[len(versions)-1]
		}
	case node.StatusTagRead:
		if w.sabotage == noPatience && a.master.isCopy {
			return node.StatusTagRead{Answered: true}
		}
	case node.CertificatesRenewed:
		if w.sabotage == restless && a.now().Sub(a.view.Timers.Moved) > replaceAfter {
			a.master.trust++
		}
	}
	return event
}

// subvert takes an effect away from the host, and answers it as if the node had left it out or done it in another order.
func (a *agent) subvert(effect node.Effect) bool {
	w := a.world
	if w.sabotage == intact {
		return false
	}
	var answer node.Event
	switch e := effect.(type) {
	case node.Save:
		if w.sabotage == lateSave {
			a.run(w.within(time.Second), func() { a.save(e.Local) })
			answer = node.Saved{}
		}
	case *node.RunJob:
		if w.sabotage == noTail && e.Kind == cluster.JobTail {
			answer = node.JobEnded{Kind: e.Kind}
		}
	case node.Stop:
		if w.sabotage == noFreeze && a.view.Local.Record.Frozen() {
			answer = node.ActionEnded{Dir: e.Dir, Content: cluster.Data, Exit: cluster.Exit{Graceful: true}}
		}
	case node.AskMembers:
		if w.sabotage == noWait {
			answer = node.MembersAnswered{For: e.For, Serving: make([]cluster.MemberID, len(e.Others))}
		}
	case node.Start:
		if w.sabotage == noLocalStart && !a.view.Stored.Read {
			answer = node.ActionEnded{Dir: e.Dir, Content: a.master.content(e.Dir), Problem: noStore.Problem, Cause: node.Transient}
		}
	case node.RunJournal:
		return w.sabotage == noJournal
	case node.SwapRecord:
		if w.sabotage == noEdits {
			e.Record.Edits = cluster.Edits{}
		}
	}
	if answer != nil {
		a.answer(time.Millisecond, answer)
	}
	return answer != nil
}
