package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// Check finds what would stop Take half way. That the member must be stopped comes last, since all else can be mended while it serves.
func (m *Member) Check(at Places) error {
	checks := []func(Places) error{m.checkLeftovers, m.checkTwins, m.checkDisks, m.checkRoom}
	if m.Manager { // its data stays where it is
		checks = nil
	}
	for _, check := range checks {
		if err := check(at); err != nil {
			return err
		}
	}
	running, err := m.Running()
	if err == nil && running && m.Manifest == "" {
		return m.errHeld()
	}
	return err
}

// checkLeftovers finds what Take would mistake for its own work, and run in place of today's data.
func (m *Member) checkLeftovers(at Places) error {
	leftovers := []string{filepath.Join(m.DataDir, asideName), filepath.Join(at.Data, "member")}
	if m.WALDir != "" {
		logs := etcd.LogTarget(m.WALDir, at.Data)
		if has, _ := etcd.HasLog(logs); has {
			leftovers = append(leftovers, logs)
		}
	}
	for _, leftover := range leftovers {
		if _, err := os.Lstat(leftover); err == nil {
			return fmt.Errorf("%s is left from an earlier adoption: if the data in %s is the newer, move the leftover away", leftover, filepath.Join(m.DataDir, "member"))
		}
	}
	return nil
}

// checkTwins finds another manifest that would keep this member's data or its port.
func (m *Member) checkTwins(Places) error {
	if m.Manifest == "" {
		return nil
	}
	folder := filepath.Dir(m.Manifest)
	others, err := kube.Beside(m.Manifest)
	for _, path := range others {
		if pod, err := kube.ReadEtcd(path); err == nil && m.clashesWith(pod.Flags) {
			return fmt.Errorf(`kubelet runs every file in %s, whatever its name ends in, so %s would keep an etcd running in this one's place: run "%s"`,
				folder, filepath.Base(path), command("mv", "--backup=numbered", path, filepath.Dir(folder)))
		}
	}
	return err
}

func (m *Member) clashesWith(flags map[string]string) bool {
	if flags["data-dir"] == m.flags["data-dir"] || disk.Same(flags["data-dir"], m.DataDir) {
		return true
	}
	for _, theirs := range etcd.List(flags["listen-client-urls"]) {
		for _, ours := range etcd.List(m.flags["listen-client-urls"]) {
			a, errA := listenedOn(theirs, m.Address)
			b, errB := listenedOn(ours, m.Address)
			if errA == nil && errB == nil && (a.Covers(b.At) || b.Covers(a.At)) {
				return true
			}
		}
	}
	return false
}

// device follows links, and is zero for what is not there.
func device(path string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	return stat.Dev
}

// checkDisks goes by devices, since under a unit or in a pod every granted directory is a mount.
func (m *Member) checkDisks(at Places) error {
	member := filepath.Join(m.DataDir, "member")
	snap, log := filepath.Join(member, "snap"), etcd.LogPath(m.DataDir)
	for _, path := range []string{member, snap, log} {
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || device(path) == device(filepath.Dir(path)) {
			continue
		}
		return fmt.Errorf("a disk is mounted at %s, which the agent has to move: stop etcd, mount that disk elsewhere, and put a link to it in that place", path)
	}
	// A pod sees the master's own disk in the files that it has of it.
	system := []uint64{device("/"), device("/etc/hosts"), device(filepath.Dir(cmp.Or(m.Manifest, "/")))}
	own := cmp.Or(device(snap), device(m.DataDir))
	if at.AcrossDisks || own == device(at.Home) || slices.Contains(system, own) || !slices.Contains(system, device(at.Home)) && isWholeDisk(at.Home) {
		return nil
	}
	cure := "give a --data-dir on that disk"
	if beside := filepath.Join(m.DataDir, "pilot"); device(m.DataDir) == own {
		cure = fmt.Sprintf(`run "%s", and give "--data-dir %s"`, command("mkdir", "-p", beside), command(beside))
	}
	return fmt.Errorf("the data in %s has a disk of its own, and would leave it for that of %s: %s; or, to move it all the same, add --adopt-across-disks",
		m.DataDir, at.Home, cure)
}

// isWholeDisk reports whether dir is the top of a file system, which is a disk that someone has chosen for it.
func isWholeDisk(dir string) bool {
	dir, _ = filepath.EvalSymlinks(dir)
	mounts, _ := procfs.GetMounts()
	return slices.ContainsFunc(mounts, func(mount *procfs.MountInfo) bool { return mount.MountPoint == dir && mount.Root == "/" })
}

func (m *Member) checkRoom(at Places) error {
	for _, dir := range []string{m.DataDir, cmp.Or(m.WALDir, m.DataDir), filepath.Dir(cmp.Or(m.Manifest, at.Scratch))} {
		if err := disk.Writable(dir); err != nil {
			return err
		}
	}
	// A rename of what does not exist tells whether the two are on one mount.
	if err := os.Rename(filepath.Join(m.DataDir, "absent"), filepath.Join(at.Home, "absent")); !errors.Is(err, syscall.EXDEV) {
		return nil
	}
	need := int64(cluster.DiskMargin)
	_ = filepath.WalkDir(filepath.Join(m.DataDir, "member"), func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil {
			if info, err := entry.Info(); err == nil {
				need += info.Size()
			}
		}
		return nil
	})
	if free, err := disk.Free(at.Home); err != nil || free < need {
		return cmp.Or(err, fmt.Errorf("%s needs %s free for a copy of %s: make room there", at.Home, cluster.Size(need), m.DataDir))
	}
	return nil
}
