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

// Places are the agent's own.
type Places struct {
	// Home is its data directory. Data is where the member's data goes, and Saved its manifest.
	Home, Data, Saved, Scratch string
	// AcrossDisks lets the data leave a disk of its own.
	AcrossDisks bool
}

// Running reports whether a process has the member's log locked. etcd2 uses flock, and etcd3 a lock on the open file.
func (m *Member) Running() (bool, error) {
	dir := m.logDir()
	logs, _ := os.ReadDir(dir) // without a log there is nothing to hold
	for _, log := range logs {
		f, err := os.Open(filepath.Join(dir, log.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return false, err
		}
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		held := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil || unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
		if _ = f.Close(); held {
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

// Take retires the member's pod, waits for its etcd to go, and moves its data. If etcd does not go, the pod is put back.
func (m *Member) Take(ctx context.Context, at Places) error {
	if err := m.Save(at.Home); err != nil {
		return err
	}
	putBack, err := m.retire(at.Saved)
	if err == nil {
		err = m.awaitStop(ctx)
	}
	if err != nil {
		if has, _ := etcd.HasLog(m.logDir()); !has || !isDir(filepath.Join(m.DataDir, "member")) {
			return err
		} else if stuck := putBack(); stuck != nil { // then only the saved file leads back to the member
			return errors.Join(err, stuck)
		}
		return errors.Join(err, os.Remove(file(at.Home))) // nothing has moved, so it is as if it had not begun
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
	if err := m.Save(at.Home); err != nil {
		return err
	}
	_ = os.Remove(seenFile(at.Home))
	return nil
}

// retire takes the manifest out of kubelet's folder. Of a link, as kops has, it takes only the link.
func (m *Member) retire(saveIn string) (putBack func() error, err error) {
	putBack = func() error { return nil }
	if m.Manifest == "" {
		return putBack, nil
	}
	saved := filepath.Join(saveIn, filepath.Base(m.Manifest))
	content, err := disk.ReadSmall(m.Manifest)
	if errors.Is(err, fs.ErrNotExist) { // an earlier run got this far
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

// move shuts the old place before the new one has the data, so that the member can never run in
// both. Across mounts it copies, and the original stays beside the file that shuts its place.
func (m *Member) move(at Places) error {
	member, aside := filepath.Join(m.DataDir, "member"), filepath.Join(m.DataDir, asideName)
	_, err := os.Lstat(filepath.Join(at.Data, "member"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err != nil {
		if _, err := os.Stat(aside); errors.Is(err, fs.ErrNotExist) {
			if err := disk.Rename(member, aside); err != nil {
				return err
			}
		}
		if err := shut(member); err != nil {
			return err
		}
		if err := m.dropUnusedLog(aside); err != nil {
			return err
		}
		if err := bring(aside, filepath.Join(at.Data, "member"), at.Scratch); err != nil {
			return err
		}
	}
	// Where the directory can go too, the file takes its place. A mount point, or one that holds more, cannot.
	if entries, err := os.ReadDir(m.DataDir); err == nil && len(entries) == 1 && entries[0].Type().IsRegular() {
		_, _ = os.Remove(member), unix.Rmdir(m.DataDir)
	}
	if isDir(m.DataDir) {
		return shut(member)
	}
	return shut(m.DataDir)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// shut puts a plain file at a path. A directory there is an empty cluster that a returning pod has just made.
func shut(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		if err := os.Rename(path, fmt.Sprintf("%s.stray-%d", path, time.Now().UnixNano())); err != nil {
			return err
		}
	}
	return disk.WriteFile(path, []byte(notice))
}

func bring(from, to, scratch string) error {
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
