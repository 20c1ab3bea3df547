package cluster

// Code is the stable name of a reason or a warning. Its sentence may change between releases, but a code is never
// renamed or given another meaning. Each has a heading of its own in docs/runbook.md.
type Code string

// CodeUnclassified stands for a reason or a warning from a release that had no codes.
const CodeUnclassified Code = "unclassified"

// Warnings that an agent reports about its own master.
const (
	CodeStateUnsaved         Code = "state-unsaved"
	CodeDataDirUnreadable    Code = "data-dir-unreadable"
	CodeWALDiskMissing       Code = "wal-disk-missing"
	CodeWALDirUnwritable     Code = "wal-dir-unwritable"
	CodeOldPodBack           Code = "old-pod-back"
	CodeAPIServerDuplicate   Code = "apiserver-duplicate"
	CodeListenAddressMissing Code = "listen-address-missing"
	CodeListenURLsUnknown    Code = "listen-urls-unknown"
	CodeListenFailed         Code = "listen-failed"
	CodeHostsFileFailed      Code = "hosts-file-failed"
	CodeControlFilesUnread   Code = "control-files-unread"
	CodeInventoryUnread      Code = "backups-unlisted"
	CodeStatusUnpublished    Code = "status-unpublished"
	CodeCertificatesFailed   Code = "certificates-failed"
	CodeCertificatesExpiring Code = "certificates-expiring"
	CodeWritesLeftBehind     Code = "writes-left-behind"
)

// Severity returns that of a problem with this code.
func (c Code) Severity() Severity {
	if c == CodeInventoryUnread {
		return Critical
	}
	return Warning
}
