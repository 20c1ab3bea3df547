package e2e

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestNoSpace(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.2.21", linked} {
		t.Run(version, func(t *testing.T) {
			slow(t)
			w := formed(t, 3, version, "--etcd-flag", "quota-backend-bytes=16777216")
			client, ctx := w.v3()
			// The first alarms may come with room to spare, and be cleared.
			w.until(func(s cluster.Status) bool {
				for err := error(nil); err == nil; {
					_, err = client.Put(ctx, "/big", strings.Repeat("x", 200<<10))
				}
				return s.Phase == cluster.Blocked && s.Code == cluster.CodeNoSpace && strings.Contains(s.Reason, "16 MiB")
			})
			equal(t, "the severity", w.warns(cluster.CodeNoSpace).Severity, cluster.Critical)
			w.readiness(http.StatusServiceUnavailable, "NOSPACE")
			w.refused("no-space is critical", "status", "--check")
			w.prometheus().shows(firing("CriticalProblem", `code="no-space"`), firing("Blocked"), firing("QuotaNearlyFull"))
			w.restart(w.follower())
			w.run("backup", "now")
			w.put("control/settings.yaml", "keepRevisions: 5\n")
			w.eventually(func() error {
				_, err := client.Put(ctx, "/small", "fits again")
				return err
			})
			w.becomesReady()
			w.readiness(http.StatusOK, "ok")
			w.outage(cluster.CodeNoSpace, "", operator.Ended)
		})
	}
}

// onSmallDisk forms one member whose data directory is a small file system in the agent's own mount namespace.
func onSmallDisk(t *testing.T) (world, *rig.Agent) {
	unshare := testenv.Program(t, "unshare")
	needs(t, "3.6.17")
	w := empty(t, rig.Options{})
	a := w.add()
	a.Wrap = []string{unshare, "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=700m none "$0" && exec "$@"`, a.DataDir()}
	must(t, w.Form(1, "3.6.17"))
	return w, a
}

// fillDisk leaves only some bytes free on such a disk, and returns the file that takes up the rest.
func fillDisk(t *testing.T, a *rig.Agent, free int64) string {
	filler, err := os.Create(fmt.Sprintf("/proc/%d/root%s/filler", a.PID(), a.DataDir()))
	must(t, err)
	size, _ := io.Copy(filler, rand.NewChaCha8([32]byte{}))
	must(t, errors.Join(filler.Truncate(size-free), filler.Close()))
	return filler.Name()
}

func TestWithoutRoomABackupIsKeptAndVerifiedLater(t *testing.T) {
	slow(t)
	w, a := onSmallDisk(t)
	before, filler := len(w.backups()), fillDisk(t, a, cluster.DiskMargin/2)
	w.refused("not enough disk space", "backup", "now")
	w.warns(cluster.CodeVerificationFailed, "not enough disk space")
	must(t, os.Remove(filler))
	verified := newest(w.until(func(s cluster.Status) bool { return s.LastBackup != nil && s.LastBackup.Verified }))
	backups := w.backups()
	equal(t, "the number of backups", len(backups), before+1)
	equal(t, "the verified backup", verified.Name, backups[before].Name)
}

func TestAFullDisk(t *testing.T) {
	w, a := onSmallDisk(t)
	data, filler := w.load(cluster.V3, 20), fillDisk(t, a, 0)
	equal(t, "the member", w.warns(cluster.CodeDiskSpaceLow).Member, a.Name) // the agent looks once a second
	must(t, syscall.Kill(a.Etcds()[0], syscall.SIGKILL))
	w.refused("free in its data directory", "set-version", linked) // how much depends on whether etcd is up to tell its size
	must(t, os.Remove(filler))
	w.run("wait")
	w.run("backup", "now")
	w.run("set-version", linked)
	w.holdsExactly(cluster.V3, data)
}

// held returns the goroutines and descriptors of an agent, and the number of entries on its disk outside etcd's own.
func (w world) held(a *rig.Agent) (counts [3]int) {
	_, metrics := w.httpGet(fmt.Sprintf("http://%s:3986/metrics", a.Address))
	for i, name := range []string{"go_goroutines", "process_open_fds"} {
		_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
		_, err := fmt.Sscan(rest, &counts[i])
		must(w.t, err)
	}
	for _, pattern := range []string{"*", ".*", "*/*"} {
		entries, _ := filepath.Glob(filepath.Join(a.DataDir(), pattern))
		counts[2] += len(entries)
	}
	return counts
}

func TestChurnLeaksNothing(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	leader, follower := w.leader(), w.follower()
	w.load(cluster.V3, 100)
	churn := func() {
		follower.Kill()
		w.start(follower)
		must(t, syscall.Kill(leader.Etcds()[0], syscall.SIGKILL))
		w.run("wait")
		w.run("restore", w.run("backup", "now"), "--yes")
		w.run("wait")
	}
	churn()
	before := w.held(leader)
	const rounds = 8
	for range rounds {
		churn()
	}
	// Idle connections come and go, and leading takes a few more; a leak would have grown with every round.
	w.eventually(func() error {
		if after := w.held(leader); after[0] >= before[0]+rounds || after[1] >= before[1]+rounds || after[2] > before[2] {
			return fmt.Errorf("goroutines, descriptors and files went from %v to %v", before, after)
		}
		return nil
	})
}
