package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// logsAreIn waits until a master has so many data directories, and each has its log, and nothing else does, in dir.
func (m *master) logsAreIn(dir string, generations int) {
	m.t.Helper()
	m.eventually(func() error {
		links, _ := filepath.Glob(filepath.Join(m.DataDir(), "data/*/member/wal"))
		logs, _ := filepath.Glob(m.in(dir + "/*/wal"))
		elsewhere := func(link string) bool { target, _ := os.Readlink(link); return !slices.Contains(logs, target) }
		if len(links) != generations || len(logs) != generations || slices.ContainsFunc(links, elsewhere) {
			return errors.New("the data directories have " + strings.Join(links, " ") + ", and the log's disk " + strings.Join(logs, " "))
		}
		return nil
	})
}

func TestSetupALogOnItsOwnDisk(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd2)
	m.mountDisk(m.in("log-disk"))
	m.flags["wal-dir"] = inPod + "/log-disk/wal"
	m.runPod()
	m.servesItsClients()
	data := m.load(cluster.V2, 20)
	m.adopt()
	m.logsAreIn("log-disk/wal", 1)
	m.run("set-version", etcd35)
	m.logsAreIn("log-disk/wal", 2)
	m.run("set-version", "3.4.16") // which runs a copy of the stopped member
	m.run("restore", m.run("backup", "now"), "--yes")
	m.logsAreIn("log-disk/wal", 3) // the adopted one is never deleted
	m.holds(cluster.V3, data)

	// With the disk away, the member is not taken for a blank one.
	await(m.world, m.Signal(syscall.SIGTERM))
	mountAgain := m.mountDisk(m.in("log-disk"))
	m.start(m.Agent)
	m.warns(cluster.CodeWALDiskMissing)
	m.becomes(cluster.Down, cluster.CodeNoQuorum, "its data directory cannot be read")
	left, err := os.ReadDir(m.in("log-disk"))
	must(t, err)
	equal(t, "the number of files on the empty mount point", len(left), 0)
	mountAgain()
	m.becomesReady()
	m.holds(cluster.V3, data)

	// With the disk lost for good, it takes the operator's word.
	await(m.world, m.Signal(syscall.SIGTERM))
	m.mountDisk(m.in("log-disk"))
	m.start(m.Agent)
	m.warns(cluster.CodeWALDiskMissing, "make "+m.in("log-disk/wal")+" ", "move "+m.in("data/data")+" ")
	must(t, errors.Join(os.Mkdir(m.in("log-disk/wal"), 0o700), os.Rename(m.in("data/data"), m.in("lost"))))
	m.becomes(cluster.Blocked, cluster.CodeDisksBlank)
	m.run("recover", "--yes")
	m.logsAreIn("log-disk/wal", 1)
	m.holds(cluster.V3, data)
}

func TestSetupTheWayBackWithALogDisk(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd35)
	m.flags["wal-dir"] = inPod + "/log-disk/wal"
	must(t, os.Mkdir(m.in("log-disk"), 0o700))
	stop := m.runUnit()
	m.servesItsClients()
	stop()
	m.give("--adopt-data-dir", m.in("etcd"))
	m.refusal("give the agent that as --wal-dir")
	m.give("--wal-dir", m.in("log-disk/wal"))
	m.adopt()
	data := m.load(cluster.V3, 20)

	await(m.world, m.Signal(syscall.SIGTERM))
	m.follow(`run "cd ` + m.Dir + ` && rm etcd && mv data/data/adopted-* etcd && rm etcd/member/wal && ` +
		`cd log-disk/wal && rm adopted-by-etcd-pilot.wal && mv adopted-*/wal/*.wal ."`)
	m.runUnit()
	m.servesItsClients()
	m.holds(cluster.V3, data)
}

func TestSetupTheDataDirectoryIsAMountPoint(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd35)
	m.mountDisk(m.in("etcd"))
	m.runPod()
	m.servesItsClients()
	data := m.load(cluster.V3, 20)
	m.follow(m.refusal("has a disk of its own"))
	m.adopt()
	m.holds(cluster.V3, data)
	contains(t, m.etcdCommand(), "--data-dir="+m.in("etcd/pilot/data/adopted-"))
}

func TestSetupTheDataLeavesItsDiskOnRequest(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := solePlainMaster(t, etcd35)
	m.mountDisk(m.in("etcd"))
	m.runPod()
	m.servesItsClients()
	data := m.load(cluster.V3, 20)
	m.refusal("add --adopt-across-disks")
	m.give("--adopt-across-disks")
	m.adopt()
	m.holds(cluster.V3, data)
}
