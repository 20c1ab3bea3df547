package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// If a member's write-ahead log has a disk of its own, member/wal is a link, so that whatever reads the data directory
// finds the log. The link leads to WALDIR/NAME/wal, where NAME is the name of the data directory. etcd replaces the wal
// directory when it makes a log, so that one may be absent. WALDIR/NAME is absent only when the disk is not mounted.

// LogPath is where a data directory has its log, or the link to it.
func LogPath(dataDir string) string { return filepath.Join(dataDir, "member", "wal") }

// pendingLink is where a new link waits while the old log is being deleted.
func pendingLink(dataDir string) string { return LogPath(dataDir) + ".next" }

// LogTarget is the place in walDir for a data directory's log.
func LogTarget(walDir, dataDir string) string {
	return filepath.Join(walDir, filepath.Base(dataDir), "wal")
}

// LinkedLog returns where a data directory's link to its log leads, or "" if it has no such link.
func LinkedLog(dataDir string) string {
	target, err := os.Readlink(LogPath(dataDir))
	if err == nil && !filepath.IsAbs(target) {
		return filepath.Join(dataDir, "member", target)
	}
	return target
}

// ErrLogAway means that a link leads to a log on a disk that is not mounted.
var ErrLogAway = errors.New("its write-ahead log is not there")

// HasData reports whether an etcd has a log in dataDir. An error means "unknown", never "no".
func HasData(dataDir string) (bool, error) {
	if has, err := HasLog(LogPath(dataDir)); has || err != nil {
		return has, err
	}
	// A member without data is replaced, so first rule out that the log is only out of reach.
	if _, err := os.Lstat(pendingLink(dataDir)); !errors.Is(err, fs.ErrNotExist) {
		return false, cmp.Or(err, fmt.Errorf("%s: a move of its write-ahead log is not finished", dataDir))
	}
	if target := LinkedLog(dataDir); target != "" {
		if _, err := os.Stat(filepath.Dir(target)); err != nil {
			return false, fmt.Errorf("%s: %w, in %s", dataDir, ErrLogAway, target)
		}
	}
	for _, dir := range []string{dataDir, filepath.Join(dataDir, "member")} {
		if target, _ := os.Readlink(dir); target != "" {
			if _, err := os.Stat(dir); err != nil {
				return false, fmt.Errorf("%s is a link to %s: %w", dir, target, disk.Cause(err))
			}
		}
	}
	return HasLog(LogPath(dataDir)) // a move may have finished since the first look
}

// HasLog reports whether dir itself holds the files of a log.
func HasLog(dir string) (bool, error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if IsLogFile(entry.Name()) {
			return true, nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return false, err
}

// LogNotice is the name of a file that keeps etcd from making a new log in a directory: etcd takes it for a log that
// it cannot read.
const LogNotice = "adopted-by-etcd-pilot.wal"

// IsLogFile reports whether a file with this name is part of a log.
func IsLogFile(name string) bool { return filepath.Ext(name) == ".wal" && name != LogNotice }

// MoveLog moves a stopped member's log to walDir, unless it is there already. A member that has no log yet will make it
// there. The old log is the valid one until the link exists. After a crash, call [FinishLogMove] before any other use.
func MoveLog(dataDir, walDir string) error {
	if err := FinishLogMove(dataDir); err != nil {
		return err
	}
	path, target, before := LogPath(dataDir), LogTarget(walDir, dataDir), LinkedLog(dataDir)
	if before == target {
		return nil
	}
	if _, err := os.Stat(walDir); err != nil {
		return fmt.Errorf("%w: mount the disk for --wal-dir", err)
	}
	if there, err := logIsAt(dataDir, target); there || err != nil {
		return err
	}
	has, err := HasData(dataDir)
	if err != nil {
		return err
	}
	// Nothing leads to the target yet, so whatever is in it was left by an interrupted move.
	if err := cmp.Or(os.RemoveAll(target), disk.MkdirAll(target), disk.MkdirAll(filepath.Dir(path))); err != nil {
		return err
	}
	if has {
		if err := cmp.Or(os.CopyFS(target, os.DirFS(path)), disk.SyncTree(target)); err != nil {
			return errors.Join(fmt.Errorf("copy the log to %s: %w", walDir, err), os.RemoveAll(target))
		}
	}
	if err := LinkLog(dataDir, target); err != nil {
		return err
	}
	return RemoveLog(before, filepath.Base(dataDir))
}

// logIsAt reports whether a data directory's log is at target already, under another path. A wrong "no" would have
// the only copy deleted, so a failure to find out is an error.
func logIsAt(dataDir, target string) (bool, error) {
	same, err := disk.CheckSame(LogPath(dataDir), target)
	if linked := LinkedLog(dataDir); !same && err == nil && filepath.Base(linked) == filepath.Base(target) {
		return disk.CheckSame(filepath.Dir(linked), filepath.Dir(target)) // etcd may have been replacing the directory
	}
	return same, err
}

// LinkLog makes target the log of a data directory, and deletes the log that is inside the data directory.
func LinkLog(dataDir, target string) error {
	if err := FinishLogMove(dataDir); err != nil {
		return err
	}
	if err := os.Symlink(target, pendingLink(dataDir)); err != nil {
		return err
	}
	if err := disk.Sync(filepath.Join(dataDir, "member")); err != nil {
		return err
	}
	return activateLink(dataDir)
}

// FinishLogMove finishes a [LinkLog] that was interrupted. It leaves alone a data directory that cannot be read, which
// [HasData] reports.
func FinishLogMove(dataDir string) error {
	if target, _ := os.Readlink(pendingLink(dataDir)); target == "" {
		return nil
	}
	return activateLink(dataDir)
}

// activateLink takes two steps, because a link cannot be renamed over a directory.
func activateLink(dataDir string) error {
	if err := os.RemoveAll(LogPath(dataDir)); err != nil { // if this is a link, only the link is removed
		return err
	}
	return disk.Rename(pendingLink(dataDir), LogPath(dataDir))
}

// RemoveLog deletes the log that a link led to, but only if the log is in a directory that was made for the data
// directory with that name.
func RemoveLog(target, name string) error {
	if filepath.Base(target) != "wal" || filepath.Base(filepath.Dir(target)) != name {
		return nil
	}
	return os.RemoveAll(filepath.Dir(target))
}
