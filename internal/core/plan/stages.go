package plan

import (
	"cmp"
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// stageEntry is all that the planner knows about one kind of stage.
type stageEntry struct {
	// run returns the stage's next step, and never nil.
	run rule
	// says describes it, for the status and for "plan".
	says func(cluster.Operation, cluster.Stage) string
}

var stageTable map[cluster.StageKind]stageEntry

// As with kinds, the table's functions look things up in it.
func init() {
	stageTable = map[cluster.StageKind]stageEntry{
		cluster.StageBackup:          {(*planner).stageBackup, describeBackup},
		cluster.StageBase:            {(*planner).stageBase, always("building the new generation's data")},
		cluster.StageStandby:         {(*planner).stageStandby, describeStandby},
		cluster.StageCatchUp:         {(*planner).stageCatchUp, always("copying the latest writes and comparing every key")},
		cluster.StageSwitch:          {(*planner).stageSwitch, always("stopping the old generation and committing the new")},
		cluster.StageStop:            {(*planner).stageStop, always("stopping the old generation")},
		cluster.StageOfflineSnapshot: {(*planner).stageOfflineSnapshot, always("saving the old generation's last state")},
		cluster.StageCommit:          {(*planner).commit, always("committing the new generation")},
		cluster.StageOpen:            {(*planner).stageOpen, always("opening the new generation to clients")},
		cluster.StageSettle:          {(*planner).stageSettle, always("restarting one member at a time in its final place")},
		cluster.StageFinish:          {(*planner).stageFinish, always("making sure that the new generation is backed up")},

		cluster.StageRoll:    {(*planner).stageRoll, withVersion("restarting one member at a time on %s")},
		cluster.StageAgree:   {(*planner).stageAgree, withMinor("waiting for the members to agree on %d.%d")},
		cluster.StageLower:   {(*planner).stageLower, withMinor("lowering the cluster's version to %d.%d")},
		cluster.StageServeV2: {(*planner).stageServeV2, always("restarting with the v2 API on, if there are leftovers in it")},
		cluster.StageClearV2: {(*planner).stageClearV2, always("clearing empty v2 directories, which would stop 3.6")},
		cluster.StageShedV2:  {(*planner).stageShedV2, always("restarting with the v2 API off, and taking raft snapshots past its last entry")},

		cluster.StageRestart:    {(*planner).stageRestart, withMember("restarting %s")},
		cluster.StageCompare:    {(*planner).stageCompare, always("comparing the members' data first")},
		cluster.StageEject:      {(*planner).stageEject, always("asking each agent how to run its member without it")},
		cluster.StageRemove:     {(*planner).stageRemove, withMember("removing %s from etcd's member list")},
		cluster.StagePrepare:    {(*planner).stagePrepare, withMember("preparing %s")},
		cluster.StageJoin:       {(*planner).stageJoin, withMember("adding %s and waiting for it to catch up")},
		cluster.StageCompact:    {(*planner).stageCompact, always("compacting old history")},
		cluster.StageDefragment: {(*planner).stageDefragment, withMember("defragmenting %s")},
		cluster.StageDisarm:     {(*planner).stageDisarm, always("clearing the NOSPACE alarm if there is room")},
		cluster.StagePutBack:    {(*planner).stagePutBack, always("putting the keys back")},

		cluster.StageTrust:    {(*planner).stageTrust, always("having every member trust the new CAs too")},
		cluster.StageSign:     {(*planner).stageSign, always("giving every member certificates from the new CAs")},
		cluster.StageDropCAs:  {(*planner).stageDropCAs, always("having every member stop trusting the old CAs")},
		cluster.StageDistrust: {(*planner).stageDistrust, always("having every member stop trusting the new CAs")},

		cluster.StageDialTLS:   {tlsStage(cluster.DialsTLS), always("giving every member its certificate for peers")},
		cluster.StagePeersTLS:  {tlsStage(cluster.PeersTLS), always("moving every member's peer URL to https")},
		cluster.StageServeBoth: {tlsStage(cluster.ServesBoth), always("having every member serve clients with TLS too")},
		cluster.StageOnlyTLS:   {tlsStage(cluster.OnlyTLS), always("having every member stop serving plain HTTP")},

		cluster.StageCheck:            {(*planner).stageMigrate, always("checking that it can be done")},
		cluster.StageSave:             {(*planner).stageSave, describeBackup},
		cluster.StagePause:            {(*planner).stageMigrate, always("pausing Calico 2")},
		cluster.StageAwaitAllocations: {(*planner).stageAwaitAllocations, always("waiting for address allocations in flight")},
		cluster.StageConvert:          {(*planner).stageMigrate, always("writing the v3 data and reading it back")},
		cluster.StageComplete:         {(*planner).stageMigrate, always("marking the v3 data ready, and deleting the v2 data")},
		cluster.StageResume:           {(*planner).stageMigrate, always("removing the v3 data, and resuming Calico 2")},
		cluster.StageRelease:          {(*planner).stageMigrate, always("taking its keys off the v2 API")},
	}
}

// firstGenerationStages are those that can run before any generation has been committed.
var firstGenerationStages = []cluster.StageKind{
	cluster.StageBackup, cluster.StageBase, cluster.StageStandby, cluster.StageSwitch, cluster.StageStop, cluster.StageCommit,
}

// describe says what a stage does. One from a later release can only be named.
func describe(op cluster.Operation, s cluster.Stage) string {
	if entry, ok := stageTable[s.Kind]; ok {
		return entry.says(op, s)
	}
	return string(s.Kind)
}

func always(text string) func(cluster.Operation, cluster.Stage) string {
	return func(cluster.Operation, cluster.Stage) string { return text }
}

func withVersion(format string) func(cluster.Operation, cluster.Stage) string {
	return func(_ cluster.Operation, s cluster.Stage) string { return fmt.Sprintf(format, s.Version) }
}

func withMinor(format string) func(cluster.Operation, cluster.Stage) string {
	return func(_ cluster.Operation, s cluster.Stage) string {
		return fmt.Sprintf(format, s.Version.Major, s.Version.Minor)
	}
}

// withMember uses the member's ID if it has no name, because it never started.
func withMember(format string) func(cluster.Operation, cluster.Stage) string {
	return func(_ cluster.Operation, s cluster.Stage) string {
		return fmt.Sprintf(format, cmp.Or(string(s.Member), s.ID.String()))
	}
}

func describeBackup(op cluster.Operation, _ cluster.Stage) string {
	if checkBefore(op) == VerifyLater {
		return "taking a backup"
	}
	return "taking a backup and checking it"
}

func describeStandby(op cluster.Operation, _ cluster.Stage) string {
	if kindOf(op.Kind).data == startsEmpty {
		return "making each member's data directory"
	}
	return fmt.Sprintf("starting etcd %s on the standby ports", op.To)
}

// stages returns a script of stages that need no arguments.
func stages(names ...cluster.StageKind) []cluster.Stage {
	script := make([]cluster.Stage, len(names))
	for i, name := range names {
		script[i].Kind = name
	}
	return script
}
