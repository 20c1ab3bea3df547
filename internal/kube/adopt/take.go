package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

const (
	// podStopsWithin leaves room for kubelet's rescan and the pod's grace period.
	podStopsWithin = 90 * time.Second
	asideName      = "member.before-adoption"
	notice         = "etcd-pilot has adopted this etcd member. This file keeps another etcd from starting here, empty.\n"
)

// Places holds the agent's own directories.
type Places struct {
	// AgentDir is the agent's data directory. The member's data goes to Data, and a copy of its manifest to Saved.
	AgentDir, Data, Saved, Scratch string
	// AcrossDisks allows the data to be moved off a dedicated disk.
	AcrossDisks bool
}

// Running reports whether a process has locked the member's log. etcd2 uses flock, and etcd3 an open file description
// lock.
func (m *Member) Running() (bool, error) {
	dir := m.logDir()
	logs, _ := os.ReadDir(dir) // Without a log there is nothing to lock.
	for _, log := range logs {
		f, err := os.Open(filepath.Join(dir, log.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return false, err
		}
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		held := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil ||
			unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
		_ = f.Close()
		if held {
			return true, nil
		}
	}
	return false, nil
}

func (m *Member) errHeld() error {
	who := "stop that etcd, and whatever restarts it"
	if m.Manager {
		who = "stop etcd-manager on this master"
	}
	return fmt.Errorf("another process still holds the data in %s: %s", m.DataDir, who)
}

// Take retires the member's pod, waits for its etcd to stop, and moves its data. If etcd does not stop, the pod is
// put back.
func (m *Member) Take(ctx context.Context, at Places) error {
	if err := m.Save(at.AgentDir); err != nil {
		return err
	}
	putBack, err := m.retire(at.Saved)
	if err == nil {
		err = m.awaitStop(ctx)
	}
	if err != nil {
		if has, _ := etcd.HasLog(m.logDir()); !has || !isDir(filepath.Join(m.DataDir, "member")) {
			return err
		}
		if stuck := putBack(); stuck != nil { // Keep the saved state, which is now the only way back to the member.
			return errors.Join(err, stuck)
		}
		return errors.Join(err, os.Remove(memberFile(at.AgentDir))) // Nothing has moved, so the adoption is undone.
	}
	if !m.Manager {
		if err := m.move(at); err != nil {
			return fmt.Errorf("move the data from %s: %w; start the agent again to finish that", m.DataDir, err)
		}
	}
	if err := m.takeLog(at); err != nil {
		return fmt.Errorf("move the log within %s: %w; start the agent again to finish that", m.WALDir, err)
	}
	m.Taken = true
	if err := m.Save(at.AgentDir); err != nil {
		return err
	}
	_ = os.Remove(seenFile(at.AgentDir))
	return nil
}

// retire moves the manifest out of kubelet's folder. If it is a link, as under kops, only the link is removed.
func (m *Member) retire(saveIn string) (putBack func() error, err error) {
	putBack = func() error { return nil }
	if m.Manifest == "" {
		return putBack, nil
	}
	saved := filepath.Join(saveIn, filepath.Base(m.Manifest))
	content, err := disk.ReadSmall(m.Manifest)
	if errors.Is(err, fs.ErrNotExist) { // An earlier run has removed it already.
		content, err = disk.ReadSmall(saved)
	}
	restore := func() error { return disk.WriteFile(m.Manifest, content) }
	if target, err := os.Readlink(m.Manifest); err == nil {
		restore = func() error { return os.Symlink(target, m.Manifest) }
	}
	if err == nil {
		err = cmp.Or(disk.MkdirAll(saveIn), disk.WriteFile(saved, content))
	}
	if err != nil {
		return putBack, err
	}
	if err := os.Remove(m.Manifest); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return putBack, err
	}
	return restore, disk.Sync(filepath.Dir(m.Manifest))
}

func (m *Member) awaitStop(ctx context.Context) error {
	for deadline := time.Now().Add(podStopsWithin); ; time.Sleep(20 * time.Millisecond) {
		running, err := m.Running()
		switch {
		case err != nil || !running:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case m.Manifest == "" || time.Now().After(deadline):
			return m.errHeld()
		}
	}
}

// move blocks the old directory before the new one has the data, so that the member can never run in both. Across
// mounts it copies the data, and the original stays next to the blocking file.
func (m *Member) move(at Places) error {
	member := filepath.Join(m.DataDir, "member")
	_, err := os.Lstat(filepath.Join(at.Data, "member"))
	if errors.Is(err, fs.ErrNotExist) { // Otherwise an earlier run has moved it already.
		err = m.moveMember(at)
	}
	if err != nil {
		return err
	}
	// If the data directory holds nothing else, replace it with the blocking file. That fails for a mount point.
	if entries, err := os.ReadDir(m.DataDir); err == nil && len(entries) == 1 && entries[0].Type().IsRegular() {
		_, _ = os.Remove(member), unix.Rmdir(m.DataDir)
	}
	if isDir(m.DataDir) {
		return block(member)
	}
	return block(m.DataDir)
}

// moveMember renames the member's directory aside, blocks its old path, and then moves it to the agent's directory.
func (m *Member) moveMember(at Places) error {
	member, aside := filepath.Join(m.DataDir, "member"), filepath.Join(m.DataDir, asideName)
	if _, err := os.Stat(aside); errors.Is(err, fs.ErrNotExist) {
		if err := disk.Rename(member, aside); err != nil {
			return err
		}
	}
	if err := block(member); err != nil {
		return err
	}
	if err := m.dropUnusedLog(aside); err != nil {
		return err
	}
	return moveDir(aside, filepath.Join(at.Data, "member"), at.Scratch)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// block puts a regular file at a path, so that etcd cannot create its directory there. A directory that is in the way
// holds an empty cluster, which a returning pod has just made.
func block(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		if err := os.Rename(path, fmt.Sprintf("%s.stray-%d", path, time.Now().UnixNano())); err != nil {
			return err
		}
	}
	return disk.WriteFile(path, []byte(notice))
}

// moveDir renames a directory or, across mounts, copies it by way of scratch and leaves the original.
func moveDir(from, to, scratch string) error {
	if err := disk.MkdirAll(filepath.Dir(to)); err != nil {
		return err
	}
	if err := disk.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	copied := filepath.Join(scratch, "adopted")
	defer os.RemoveAll(copied)
	if err := os.CopyFS(copied, os.DirFS(from)); err != nil {
		return err
	}
	if err := cmp.Or(os.Chmod(copied, 0o700), disk.SyncTree(copied)); err != nil {
		return err
	}
	return disk.Rename(copied, to)
}
