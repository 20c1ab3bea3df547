package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// kindEntry is all that the planner knows about one kind of operation. Other code goes by these fields,
// and uses an operation's name only to find it in the history.
type kindEntry struct {
	name cluster.OperationKind

	// The next three say when it applies, and at least one is set. Each function also gives the operation its stages
	// and the sentence that says what it is for.

	// when has the rules by which the leader begins it unasked.
	when map[urgency]rule
	// route sets it up as the way to another version, and reports false if it is not that way.
	route func(*planner, *cluster.Operation) bool
	// request is the one that asks for it, and propose works it out from such a request.
	request cluster.RequestKind
	propose func(*planner, cluster.Request) proposal

	data effect
	// toPrevious is true if it returns to the previous generation, and sets the desired version back with it.
	toPrevious bool
	// choosesBackup is true if the operator names the backup that it starts from.
	choosesBackup bool
	// needsOwnMember is true if all its work goes through the leader's own member.
	needsOwnMember bool
	// neverPending is true if it begins as its request is taken, or not at all. A kind that the first release does not
	// know needs this: a leader of that release would run the pending request as a restore.
	neverPending bool
	// backupsGoOn is true if it neither takes backups nor restarts the leader's member, so routine backups need not wait.
	backupsGoOn bool
	// failsWithMember is true if it is not tried again after a member did not come back from its restart.
	failsWithMember bool

	// removesForGood keeps the member that it removes from joining again, and takesBack lets such a master join.
	removesForGood, takesBack bool
	// paced is true if it may roll a change out as the settings' rollout asks.
	paced bool

	// The rest may be nil.

	// backend returns the storage backend that kube-apiserver needs after it, or "" if that stays the same.
	backend func(*planner) cluster.Backend
	// notes is what "plan" says about it in advance.
	notes func(*planner, cluster.Operation) sentences
}

// effect says what an operation does to the data.
type effect int

const (
	// keepsWrites loses no acknowledged write.
	keepsWrites effect = iota + 1
	// startsEmpty makes the first generation, so there is nothing to keep or to back up.
	startsEmpty
	// goesBack replaces the data with an earlier state. Like deletesKeys, it takes the operator's consent.
	goesBack
	deletesKeys
	// putsKeysBack writes old values of some keys. It takes the operator's consent too.
	putsKeysBack
)

// urgency is a place in [rules] at which operations can begin unasked.
type urgency int

const (
	toCreate urgency = iota
	withoutQuorum
	toRepair
	toResize
	whenIdle
)

// kinds is in order of precedence, among those with the same urgency and among those with a route.
var kinds []kindEntry

// The table is filled here because its functions look things up in it, which Go does not allow in an initialiser.
func init() {
	kinds = []kindEntry{
		{name: cluster.Adopt, when: map[urgency]rule{toCreate: (*planner).adopt}, data: keepsWrites},
		{name: cluster.Form, when: map[urgency]rule{toCreate: (*planner).form}, data: startsEmpty},
		{name: cluster.Regroup, when: map[urgency]rule{withoutQuorum: (*planner).regroup}, data: keepsWrites},
		{
			name: cluster.Resize, when: map[urgency]rule{toRepair: (*planner).finishMemberChange, toResize: (*planner).resize},
			data: keepsWrites, backupsGoOn: true,
		},
		{
			name: cluster.Replace, when: map[urgency]rule{toRepair: (*planner).replaceBroken},
			data: keepsWrites, backupsGoOn: true,
		},
		{
			name: cluster.Defragment, when: map[urgency]rule{toRepair: (*planner).reclaimSpace, whenIdle: (*planner).freeUnusedSpace},
			data: keepsWrites,
		},
		{
			name: cluster.Restart, when: map[urgency]rule{toRepair: (*planner).restartUnsettled, whenIdle: (*planner).resetV2Mode},
			data: keepsWrites, paced: true,
		},
		{
			name: cluster.Switchover, route: (*planner).routeSwitchover,
			request: cluster.AskSwitchover, propose: (*planner).proposeSwitchover,
			data: keepsWrites, backend: (*planner).backendAfterSwitchover, notes: (*planner).switchoverNotes,
		},
		{name: cluster.Downgrade, route: (*planner).routeDowngrade, data: keepsWrites, failsWithMember: true, paced: true},
		{
			name: cluster.Upgrade, route: (*planner).routeUpgrade,
			data: keepsWrites, failsWithMember: true, paced: true, notes: (*planner).upgradeNotes,
		},
		{
			name: cluster.MemberRestart, request: cluster.AskMemberRestart, propose: (*planner).proposeMemberRestart,
			data: keepsWrites, neverPending: true,
		},
		{
			name: cluster.MemberRebuild, request: cluster.AskMemberRebuild, propose: (*planner).proposeMemberRebuild,
			data: keepsWrites, neverPending: true, backupsGoOn: true, takesBack: true,
		},
		{
			name: cluster.MemberRemove, request: cluster.AskMemberRemove, propose: (*planner).proposeMemberRemove,
			data: keepsWrites, neverPending: true, backupsGoOn: true, removesForGood: true,
		},
		{name: cluster.Eject, request: cluster.AskEject, propose: (*planner).proposeEject, data: keepsWrites, neverPending: true},
		{name: cluster.Restore, request: cluster.AskRestore, propose: (*planner).proposeRestore, data: goesBack, choosesBackup: true},
		{name: cluster.Recover, request: cluster.AskRecover, propose: (*planner).proposeRecover, data: goesBack},
		{
			name: cluster.Rollback, request: cluster.AskRollback, propose: (*planner).proposeRollback,
			data: goesBack, toPrevious: true, backend: (*planner).backendAfterRollback,
		},
		{
			name: cluster.Undelete, request: cluster.AskUndelete, propose: (*planner).proposeUndelete,
			data: putsKeysBack, needsOwnMember: true, neverPending: true,
		},
		{name: cluster.RotateCAs, request: cluster.AskRotateCAs, propose: (*planner).proposeRotation, data: keepsWrites, neverPending: true},
		{name: cluster.EnableTLS, request: cluster.AskEnableTLS, propose: (*planner).proposeTLS, data: keepsWrites, neverPending: true},
		{
			name: cluster.CalicoConvert, request: cluster.AskCalicoConvert, data: keepsWrites, needsOwnMember: true,
			propose: migration("converting Calico's data", cluster.StagePause, cluster.StageAwaitAllocations, cluster.StageConvert),
		},
		{
			name: cluster.CalicoComplete, request: cluster.AskCalicoComplete, data: keepsWrites, needsOwnMember: true,
			propose: migration("completing Calico's conversion", cluster.StageComplete),
		},
		{
			name: cluster.CalicoAbort, request: cluster.AskCalicoAbort, data: keepsWrites, needsOwnMember: true,
			propose: migration("aborting Calico's conversion", cluster.StageResume),
		},
		{
			name: cluster.MoveV2, request: cluster.AskMoveV2, data: keepsWrites, needsOwnMember: true,
			propose: migration("moving a prefix from v2 to v3", cluster.StageRelease),
		},
		{
			name: cluster.DropV2, request: cluster.AskDropV2, data: deletesKeys, needsOwnMember: true,
			propose: migration("dropping a prefix from v2", cluster.StageRelease),
		},
	}
}

// unknownKind stands for a later release's operation, on which holdIfUnknown keeps the leader from acting.
var unknownKind kindEntry

func kindOf(name cluster.OperationKind) *kindEntry {
	for i := range kinds {
		if kinds[i].name == name {
			return &kinds[i]
		}
	}
	return &unknownKind
}

// kindAskedBy returns the operation that a request asks for, and false if it asks for none.
func kindAskedBy(request cluster.RequestKind) (*kindEntry, bool) {
	if i := slices.IndexFunc(kinds, func(k kindEntry) bool { return k.propose != nil && k.request == request }); i >= 0 {
		return &kinds[i], true
	}
	return &unknownKind, false
}

// operationsDue returns the rule that tries every kind of operation with an urgency.
func operationsDue(u urgency) rule {
	return func(p *planner) *Step {
		for i := range kinds {
			if due, ok := kinds[i].when[u]; ok {
				if step := due(p); step != nil {
					return step
				}
			}
		}
		return nil
	}
}

// forDesiredVersion reports whether an operation of this kind that nobody requested is there to reach the desired version.
func (k *kindEntry) forDesiredVersion() bool { return k.route != nil || k.data == startsEmpty }

// GoesBack reports whether a kind of operation has the operator's consent to give up acknowledged writes.
func GoesBack(name cluster.OperationKind) bool { return kindOf(name).data == goesBack }

// ChoosesBackup reports whether the operator names the backup that a kind of operation starts from, and could name another.
func ChoosesBackup(name cluster.OperationKind) bool { return kindOf(name).choosesBackup }
