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

// Check finds anything that would stop Take half way. It checks last that the member is stopped, because every other
// problem can be fixed while the member serves.
func (m *Member) Check(at Places) error {
	checks := []func(Places) error{m.checkLeftovers, m.checkOtherManifests, m.checkDisks, m.checkRoom}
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

// checkLeftovers finds data from an earlier adoption, which Take would mistake for its own work and run in place of
// the current data.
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
			return fmt.Errorf("%s is left from an earlier adoption: if the data in %s is the newer, move the leftover away",
				leftover, filepath.Join(m.DataDir, "member"))
		}
	}
	return nil
}

// checkOtherManifests finds another static pod that would hold on to this member's data or its port.
func (m *Member) checkOtherManifests(Places) error {
	if m.Manifest == "" {
		return nil
	}
	folder := filepath.Dir(m.Manifest)
	others, err := kube.OtherManifests(m.Manifest)
	for _, path := range others {
		if pod, err := kube.ReadEtcd(path); err == nil && m.clashesWith(pod.Flags) {
			return fmt.Errorf("kubelet runs every file in %s, whatever its name ends in, "+
				`so %s would keep an etcd running in this one's place: run "%s"`,
				folder, filepath.Base(path), shellCommand("mv", "--backup=numbered", path, filepath.Dir(folder)))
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

// device returns the device that holds a path, following links, or zero if the path does not exist.
func device(path string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	return stat.Dev
}

// checkDisks refuses to move data off a dedicated disk. It compares devices rather than mounts, because under a
// systemd unit or in a pod every granted directory is a mount.
func (m *Member) checkDisks(at Places) error {
	member := filepath.Join(m.DataDir, "member")
	snap, log := filepath.Join(member, "snap"), etcd.LogPath(m.DataDir)
	for _, path := range []string{member, snap, log} {
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || device(path) == device(filepath.Dir(path)) {
			continue
		}
		return fmt.Errorf("a disk is mounted at %s, which the agent has to move: "+
			"stop etcd, mount that disk elsewhere, and put a link to it in that place", path)
	}
	// In a pod, / is not the master's system disk, but /etc/hosts and the manifests' folder are on it.
	system := []uint64{device("/"), device("/etc/hosts"), device(filepath.Dir(cmp.Or(m.Manifest, "/")))}
	own := cmp.Or(device(snap), device(m.DataDir))
	toDedicatedDisk := !slices.Contains(system, device(at.AgentDir)) && isWholeDisk(at.AgentDir)
	if at.AcrossDisks || own == device(at.AgentDir) || slices.Contains(system, own) || toDedicatedDisk {
		return nil
	}
	cure := "give a --data-dir on that disk"
	if beside := filepath.Join(m.DataDir, "pilot"); device(m.DataDir) == own {
		cure = fmt.Sprintf(`run "%s", and give "--data-dir %s"`, shellCommand("mkdir", "-p", beside), shellCommand(beside))
	}
	return fmt.Errorf("the data in %s has a disk of its own, and would leave it for that of %s: %s; "+
		"or, to move it anyway, add --adopt-across-disks",
		m.DataDir, at.AgentDir, cure)
}

// isWholeDisk reports whether dir is the root of a mounted file system, which means that someone chose a disk for it.
func isWholeDisk(dir string) bool {
	dir, _ = filepath.EvalSymlinks(dir)
	mounts, _ := procfs.GetMounts()
	return slices.ContainsFunc(mounts, func(mount *procfs.MountInfo) bool {
		return mount.MountPoint == dir && mount.Root == "/"
	})
}

func (m *Member) checkRoom(at Places) error {
	for _, dir := range []string{m.DataDir, cmp.Or(m.WALDir, m.DataDir), filepath.Dir(cmp.Or(m.Manifest, at.Scratch))} {
		if err := disk.Writable(dir); err != nil {
			return err
		}
	}
	// Renaming a file that does not exist fails with EXDEV only if the two directories are on different mounts.
	err := os.Rename(filepath.Join(m.DataDir, "absent"), filepath.Join(at.AgentDir, "absent"))
	if !errors.Is(err, syscall.EXDEV) {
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
	if free, err := disk.Free(at.AgentDir); err != nil || free < need {
		return cmp.Or(err, fmt.Errorf("%s needs %s free for a copy of %s: make room there", at.AgentDir, cluster.Size(need), m.DataDir))
	}
	return nil
}
