package cluster

import "slices"

var (
	stopWrites = []Code{
		CodeNoQuorum, CodeCommitUndecided, CodeDisksBlank, CodeNothingToRecover, CodeNoSpace, CodeCorruptAlarm, CodeAPIServerBackendSplit,
		CodeEarlierBackups, CodeEarlierData, CodeEarlierMarker,
	}
	stopBackups = []Code{
		CodeBackupFailed, CodeBackupStale, CodeBackupsNeedSettings, CodeInventoryUnread, CodeMemberCheckFailed,
		CodeDisksRewound, CodeAuthDenied, CodeNameContested, CodeNoLeader, CodeStoreUnreachable,
	}
)

// Severity returns Critical for a code that means that writes or backups have stopped, and Warning for any other.
func (c Code) Severity() Severity {
	if slices.Contains(stopWrites, c) || slices.Contains(stopBackups, c) {
		return Critical
	}
	return Warning
}
