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

// A member whose write-ahead log has a disk of its own has a link at member/wal, so that whatever reads a
// data directory finds the log. The link leads to WALDIR/NAME/wal, where NAME is the data directory's. etcd
// replaces that last directory as it makes a log; the one above it is missing only when the disk is.

// LogPath is where a data directory has its log, or the link to it.
func LogPath(dataDir string) string { return filepath.Join(dataDir, "member", "wal") }

// LogTarget is the place in walDir for a data directory's log.
func LogTarget(walDir, dataDir string) string {
	return filepath.Join(walDir, filepath.Base(dataDir), "wal")
}

// LinkedLog returns where a data directory's log lies if that is elsewhere, and otherwise "".
func LinkedLog(dataDir string) string {
	target, err := os.Readlink(LogPath(dataDir))
	if err == nil && !filepath.IsAbs(target) {
		return filepath.Join(dataDir, "member", target)
	}
	return target
}

// ErrLogAway means that a link leads to a log on a disk that is not there.
var ErrLogAway = errors.New("its write-ahead log is not there")

// HasData reports whether an etcd has a log in dataDir. An error is "unknown", never "no".
func HasData(dataDir string) (bool, error) {
	has, err := HasLog(LogPath(dataDir))
	if target := LinkedLog(dataDir); !has && err == nil && target != "" {
		if _, err := os.Stat(filepath.Dir(target)); err != nil {
			return false, fmt.Errorf("%s: %w, in %s", dataDir, ErrLogAway, target)
		}
	}
	return has, err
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

// LogNotice is a file that etcd takes for a log that it cannot read, and so keeps it from making a new one in that directory.
const LogNotice = "adopted-by-etcd-pilot.wal"

// IsLogFile reports whether a name is that of a part of a log.
func IsLogFile(name string) bool { return filepath.Ext(name) == ".wal" && name != LogNotice }

// MoveLog puts a stopped member's log in walDir, unless it is there. A member that has none yet will make it there.
// The old log counts until the link is in place; after a crash, [FinishLogMove] must come before any other use.
func MoveLog(dataDir, walDir string) error {
	path, target, before := LogPath(dataDir), LogTarget(walDir, dataDir), LinkedLog(dataDir)
	if err := FinishLogMove(dataDir); err != nil || before == target {
		return err
	}
	if _, err := os.Stat(walDir); err != nil {
		return fmt.Errorf("%w: mount the disk for --wal-dir", err)
	}
	if disk.Same(path, target) { // under another spelling
		return nil
	}
	has, err := HasData(dataDir)
	if err != nil {
		return err
	}
	// Nothing leads to the target yet, so whatever is in it is left from a move that was cut short.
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

// LinkLog makes target the log of a data directory, and deletes the one within it.
func LinkLog(dataDir, target string) error {
	if err := FinishLogMove(dataDir); err != nil {
		return err
	}
	if err := os.Symlink(target, LogPath(dataDir)+".next"); err != nil {
		return err
	}
	if err := disk.Sync(filepath.Join(dataDir, "member")); err != nil {
		return err
	}
	return FinishLogMove(dataDir)
}

// FinishLogMove puts a link that has been made in place. No rename can put one over a directory, so this takes two steps.
func FinishLogMove(dataDir string) error {
	path := LogPath(dataDir)
	if _, err := os.Readlink(path + ".next"); err != nil {
		return nil //nolint:nilerr // no move is under way
	}
	if err := os.RemoveAll(path); err != nil { // of a link, only the link
		return err
	}
	return disk.Rename(path+".next", path)
}

// RemoveLog deletes the log that a link led to, if it lies in a directory that was made for the data directory with that name.
func RemoveLog(target, name string) error {
	if filepath.Base(target) != "wal" || filepath.Base(filepath.Dir(target)) != name {
		return nil
	}
	return os.RemoveAll(filepath.Dir(target))
}
