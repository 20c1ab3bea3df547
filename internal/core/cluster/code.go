package cluster

// Code is the stable name of a reason or a warning. Its sentence may change between releases, but a code is never
// renamed or given another meaning. Each has a heading of its own in docs/runbook.md.
type Code string

// Normal running.
const (
	CodeHealthy           Code = "healthy"
	CodeNoStatus          Code = "no-status"
	CodeNoLeader          Code = "no-leader"
	CodeStarting          Code = "starting"
	CodeReadingStore      Code = "reading-store"
	CodeCheckingMembers   Code = "checking-members"
	CodeUpdatingRecord    Code = "updating-record"
	CodeSyncingRecord     Code = "syncing-record"
	CodeElecting          Code = "electing"
	CodeFollowing         Code = "following"
	CodePaused            Code = "paused"
	CodeRolloutHeld       Code = "rollout-held"
	CodeRolloutWindow     Code = "rollout-window"
	CodeEjected           Code = "ejected"
	CodeAgentOutdated     Code = "agent-outdated"
	CodeUnclassified      Code = "unclassified"
	CodeDownloadingEtcd   Code = "downloading-etcd"
	CodeRequestRefused    Code = "request-refused"
	CodeOperationWaiting  Code = "operation-waiting"
	CodeOperationRunning  Code = "operation-running"
	CodeOperationStopped  Code = "operation-stopped"
	CodeOperationRetrying Code = "operation-retrying"
	CodeOperationFailed   Code = "operation-failed"
)

// Members and quorum.
const (
	CodeMemberDown      Code = "member-down"
	CodeNoQuorum        Code = "no-quorum"
	CodeCommitUndecided Code = "commit-undecided"
	CodeTooFewAgents    Code = "too-few-agents"
	CodeSpareUnfit      Code = "spare-unfit"
	CodeUnknownMember   Code = "unknown-member"
	CodeEvenMemberCount Code = "even-member-count"
	CodeNameTaken       Code = "name-taken"
	CodeNameContested   Code = "name-contested"
	CodeMastersMoved    Code = "masters-moved"
)

// The members' data.
const (
	CodeNoSpace          Code = "no-space"
	CodeQuotaNearlyFull  Code = "quota-nearly-full"
	CodeCorruptAlarm     Code = "corrupt-alarm"
	CodeAlarmNotCleared  Code = "alarm-not-cleared"
	CodeComparingData    Code = "comparing-data"
	CodeCompareFailed    Code = "compare-failed"
	CodeMemberDiverged   Code = "member-diverged"
	CodeNoMajorityData   Code = "no-majority-data"
	CodeDisksBlank       Code = "disks-blank"
	CodeNothingToRecover Code = "nothing-to-recover"
	CodeDisksRewound     Code = "disks-rewound"
	CodeWritesLeftBehind Code = "writes-left-behind"
	CodeEarlierBackups   Code = "earlier-backups"
	CodeEarlierData      Code = "earlier-data"
	CodeEarlierMarker    Code = "earlier-marker"
)

// Backups and the journal.
const (
	CodeBackupFailed          Code = "backup-failed"
	CodeBackupStale           Code = "backup-stale"
	CodeBackupsNeedSettings   Code = "backups-need-settings"
	CodeInventoryUnread       Code = "backups-unlisted"
	CodeMemberCheckFailed     Code = "member-check-failed"
	CodeVerificationFailed    Code = "verification-failed"
	CodeBackupKeyMissing      Code = "backup-key-missing"
	CodePruneFailed           Code = "prune-failed"
	CodeCopyFailed            Code = "copy-failed"
	CodeDrillFailed           Code = "drill-failed"
	CodeJournalBehind         Code = "journal-behind"
	CodeJournalGap            Code = "journal-gap"
	CodeLastStateUnsaved      Code = "last-state-unsaved"
	CodeRestoreCommandWaiting Code = "restore-command-waiting"
	CodeRestoreCommandInvalid Code = "restore-command-invalid"
)

// The store and the control files.
const (
	CodeStoreUnreachable   Code = "store-unreachable"
	CodeStoreForeign       Code = "store-foreign"
	CodeStoreRewound       Code = "store-rewound"
	CodeRecordLost         Code = "record-lost"
	CodeMarkerMissing      Code = "marker-missing"
	CodeStatusUnpublished  Code = "status-unpublished"
	CodeControlFilesUnread Code = "control-files-unread"
	CodeControlFileInvalid Code = "control-file-invalid"
	CodeSpecMissing        Code = "spec-missing"
	CodeSpecUnknownKeys    Code = "spec-unknown-keys"
	CodeSpecVersionIgnored Code = "spec-version-ignored"
	CodeSettingsInvalid    Code = "settings-invalid"
	CodeSettingsMissing    Code = "settings-missing"
)

// Versions of etcd, and the v2 API.
const (
	CodeVersionUnsupported Code = "version-unsupported"
	CodeVersionTooOld      Code = "version-too-old"
	CodeEtcdMissing        Code = "etcd-missing"
	CodeEtcdSubstituted    Code = "etcd-substituted"
	CodeEtcdFlagsFailed    Code = "etcd-flags-failed"
	CodeEtcdFlagIgnored    Code = "etcd-flag-ignored"
	CodeEtcdFlagsDiffer    Code = "etcd-flags-differ"
	CodeEtcdCrashUnsafe    Code = "etcd-crash-unsafe"
	CodeDataTooLarge       Code = "data-too-large"
	CodeEtcd2Mode          Code = "etcd2-mode"
	CodeV2KeysKept         Code = "v2-keys-kept"
	CodeV2KeysStray        Code = "v2-keys-stray"
	CodeCalicoPaused       Code = "calico-paused"
)

// A master's disks, network and certificates.
const (
	CodeDiskSpaceLow         Code = "disk-space-low"
	CodeStateUnsaved         Code = "state-unsaved"
	CodeDataDirUnreadable    Code = "data-dir-unreadable"
	CodeWALDiskMissing       Code = "wal-disk-missing"
	CodeWALDirUnwritable     Code = "wal-dir-unwritable"
	CodeMasterUnready        Code = "master-unready"
	CodePortUnreachable      Code = "port-unreachable"
	CodeStandbyPortsOpen     Code = "standby-ports-open"
	CodeHostsFileFailed      Code = "hosts-file-failed"
	CodeDNSFailed            Code = "dns-failed"
	CodeAuthDenied           Code = "auth-denied"
	CodePlainHTTP            Code = "plain-http"
	CodeCAExpiring           Code = "ca-expiring"
	CodeCertificatesExpiring Code = "certificates-expiring"
	CodeTLSWaiting           Code = "tls-waiting"
	CodeRotationWaiting      Code = "rotation-waiting"
	CodeCAFilesUnused        Code = "ca-files-unused"
	CodeCertificatesFailed   Code = "certificates-failed"
)

// Adoption.
const (
	CodeAdopting             Code = "adopting"
	CodeAdoptionIncomplete   Code = "adoption-incomplete"
	CodeAdoptedEtcdFailed    Code = "adopted-etcd-failed"
	CodeOldPodBack           Code = "old-pod-back"
	CodeListenAddressMissing Code = "listen-address-missing"
	CodeListenURLsUnknown    Code = "listen-urls-unknown"
	CodeListenFailed         Code = "listen-failed"
)

// kube-apiserver.
const (
	CodeAPIServerManifest       Code = "apiserver-manifest"
	CodeAPIServerDuplicate      Code = "apiserver-duplicate"
	CodeAPIServerDown           Code = "apiserver-down"
	CodeAPIServerOverrideBehind Code = "apiserver-override-behind"
	CodeAPIServerBackendSplit   Code = "apiserver-backend-split"
)
