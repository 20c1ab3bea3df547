package plan

import (
	"cmp"
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// describe says what a stage does, for the status and for "plan".
func describe(op cluster.Operation, s cluster.Stage) string {
	switch s.Kind {
	case cluster.StageBackup, cluster.StageSave:
		return "taking a backup and checking it"
	case cluster.StageBase:
		return "building the new generation's data"
	case cluster.StageStandby:
		if op.Kind == cluster.Form {
			return "making each member's data directory"
		}
		return fmt.Sprintf("starting etcd %s on the standby ports", op.To)
	case cluster.StageCatchUp:
		return "copying the latest writes and comparing every key"
	case cluster.StageSwitch:
		return "stopping the old generation and committing the new"
	case cluster.StageStop:
		return "stopping the old generation"
	case cluster.StageOfflineSnapshot:
		return "saving the old generation's last state"
	case cluster.StageCommit:
		return "committing the new generation"
	case cluster.StageOpen:
		return "opening the new generation to clients"
	case cluster.StageSettle:
		return "restarting one member at a time in its final place"
	case cluster.StageFinish:
		return "backing up the new generation"
	case cluster.StageRoll:
		return fmt.Sprintf("restarting one member at a time on %s", s.Version)
	case cluster.StageAgree:
		return fmt.Sprintf("waiting for the members to agree on %d.%d", s.Version.Major, s.Version.Minor)
	case cluster.StageLower:
		return fmt.Sprintf("lowering the cluster's version to %d.%d", s.Version.Major, s.Version.Minor)
	case cluster.StageServeV2:
		return "restarting with the v2 API on, if there are leftovers in it"
	case cluster.StageClearV2:
		return "clearing empty v2 directories, which would stop 3.6"
	case cluster.StageShedV2:
		return "restarting with the v2 API off, and taking raft snapshots past its last entry"
	case cluster.StageRemove:
		return fmt.Sprintf("removing %s from etcd's member list", cmp.Or(string(s.Member), s.ID.String()))
	case cluster.StagePrepare:
		return fmt.Sprintf("preparing %s", s.Member)
	case cluster.StageJoin:
		return fmt.Sprintf("adding %s and waiting for it to catch up", s.Member)
	case cluster.StageCompact:
		return "compacting old history"
	case cluster.StageDefragment:
		return fmt.Sprintf("defragmenting %s", s.Member)
	case cluster.StageDisarm:
		return "clearing the NOSPACE alarm if there is room"
	case cluster.StageCheck:
		return "checking that it can be done"
	case cluster.StagePause:
		return "pausing Calico 2"
	case cluster.StageDrain:
		return "waiting for address allocations in flight"
	case cluster.StageConvert:
		return "writing the v3 data and reading it back"
	case cluster.StageComplete:
		return "marking the v3 data ready, and deleting the v2 data"
	case cluster.StageResume:
		return "removing the v3 data, and resuming Calico 2"
	case cluster.StageRelease:
		return "taking its keys off the v2 API"
	}
	return string(s.Kind)
}
