package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// A write-ahead log that has its own directory stays there. It moves two levels down, next to the logs of later
// generations.

// logDir is where the member's log was found.
func (m *Member) logDir() string { return cmp.Or(m.WALDir, etcd.LogPath(m.DataDir)) }

// findLog locates the log. It looks where the member's flags or a link point, then in the data directory, and then in
// given, which is the agent's --wal-dir.
func (m *Member) findLog(given string) error {
	member := filepath.Join(m.DataDir, "member")
	if m.WALDir == "" || m.WALDir == etcd.LogPath(m.DataDir) {
		m.WALDir = etcd.LinkedLog(m.DataDir)
	}
	has, err := etcd.HasLog(m.logDir())
	if err != nil && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	if inGiven, _ := etcd.HasLog(given); inGiven && m.WALDir == "" && m.flags == nil {
		if has {
			return fmt.Errorf("both %s and %s hold a log: move away the one that the member did not use", m.logDir(), given)
		}
		m.WALDir, _ = filepath.Abs(given)
		has = true
	}
	within, _ := filepath.Rel(member, m.WALDir)
	switch snapshots := isDir(filepath.Join(member, "snap")); {
	case !isDir(member) || !has && !snapshots:
		return fmt.Errorf("%w: %s has no member/wal, as an etcd's data directory does", ErrNothing, m.DataDir)
	case !has && m.WALDir != "":
		return fmt.Errorf("the member in %s has its log in %s, and there is none: mount that disk", m.DataDir, m.WALDir)
	case !has:
		return fmt.Errorf("%w: %s has no member/wal; if etcd ran with a wal-dir, give the agent that as --wal-dir",
			ErrNothing, m.DataDir)
	case m.WALDir != "" && filepath.IsLocal(within):
		return fmt.Errorf("the log in %s would move with the data: "+
			"stop etcd, rename that directory to %s, and start etcd without wal-dir", m.WALDir, etcd.LogPath(m.DataDir))
	}
	return nil
}

// identify reads the member's identity from its data. If the log is in a separate directory, it links the two into a
// temporary data directory under agentDir.
func (m *Member) identify(agentDir string) (etcdv2.Identity, error) {
	if m.WALDir == "" {
		return etcdv2.Identify(m.DataDir)
	}
	view, err := os.MkdirTemp(agentDir, "pilot-view-")
	if err != nil {
		return etcdv2.Identity{}, err
	}
	defer os.RemoveAll(view)
	snap := filepath.Join("member", "snap")
	err = cmp.Or(os.Mkdir(filepath.Join(view, "member"), 0o700),
		os.Symlink(filepath.Join(m.DataDir, snap), filepath.Join(view, snap)), os.Symlink(m.WALDir, etcd.LogPath(view)))
	if err != nil {
		return etcdv2.Identity{}, err
	}
	return etcdv2.Identify(view)
}

// dropUnusedLog makes room for the link to the real log. An older link may be in the way, or a log from before the
// member had a wal-dir.
func (m *Member) dropUnusedLog(member string) error {
	path := filepath.Join(member, "wal")
	switch info, err := os.Lstat(path); {
	case m.WALDir == "" || errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return disk.Rename(path, path+".unused")
	}
	return os.Remove(path)
}

// takeLog moves a separate log into the agent's layout, and can be repeated from any point. It writes the notice
// first, because an etcd that found no log in the directory would delete all of it.
func (m *Member) takeLog(at Places) error {
	if m.WALDir == "" {
		return nil
	}
	target := etcd.LogTarget(m.WALDir, at.Data)
	before, _ := etcd.HasLog(m.WALDir)
	if after, _ := etcd.HasLog(target); !before && !after {
		return errors.New("there is no log: mount its disk")
	}
	entries, err := os.ReadDir(m.WALDir)
	if err != nil {
		return err
	}
	if err := disk.WriteFile(filepath.Join(m.WALDir, etcd.LogNotice), []byte(notice)); err != nil {
		return err
	}
	if err := disk.MkdirAll(target); err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); etcd.IsLogFile(name) {
			if err := disk.Rename(filepath.Join(m.WALDir, name), filepath.Join(target, name)); err != nil {
				return err
			}
		}
	}
	return etcd.LinkLog(at.Data, target)
}
