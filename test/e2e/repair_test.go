package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func (w world) files(a *rig.Agent, pattern string) []string {
	found, _ := filepath.Glob(filepath.Join(a.DataDir(), "data", "*", "member", pattern))
	return found
}

func TestMembersAreRebuilt(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcd2, "3.3.15", linked} {
		t.Run(version, func(t *testing.T) {
			if version != linked {
				slow(t)
			}
			w, api := formed(t, 3, version), apiOf(version)
			data, writer := w.load(api, 100), w.write(api)
			w.remove("2") // with no backup to fall back on
			since, wiped := time.Now(), w.leader()
			must(t, wiped.Wipe())
			w.start(wiped)
			w.finishes(cluster.Replace, since)

			since, damaged := time.Now(), w.Agents[(slices.Index(w.Agents, wiped)+1)%3]
			damaged.Kill()
			log, err := os.OpenFile(w.files(damaged, "wal/*.wal")[0], os.O_WRONLY, 0)
			must(t, err)
			_, err = log.WriteAt([]byte(strings.Repeat("rot", 10)), 3000)
			must(t, errors.Join(err, log.Close()))
			w.start(damaged)
			w.finishes(cluster.Replace, since)
			equal(t, "the number of data directories, with the one set aside", len(w.files(damaged, "wal")), 2)
			w.holds(api, data, w.acknowledged(writer))
		})
	}
}

func TestResize(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcd2, linked} {
		t.Run(version, func(t *testing.T) {
			slow(t)
			w, api := formed(t, 1, version), apiOf(version)
			w.start(w.add(), w.add(), w.add(), w.add())
			data, writer := w.load(api, 100), w.write(api)
			for _, size := range []int{3, 5, 3, 1} {
				w.run("set-members", fmt.Sprint(size))
				equal(t, "the number of members", len(w.status().Members), size)
				must(t, writer.Await())
			}
			w.refused("cannot have 0 members", "set-members", "0")
			w.put("control/etcd-cluster-spec", fmt.Sprintf(`{"member_count":"2","etcd_version":%q}`, linked))
			w.run("wait", "--version", linked)
			w.warns(cluster.CodeEvenMemberCount)
			w.holds(cluster.V3, data, w.acknowledged(writer))
		})
	}
}

func TestASpareReplacesAMemberThatIsGone(t *testing.T) {
	slow(t)
	needs(t, "3.6.17")
	w := formed(t, 3, "3.6.17")
	data, gone, spare := w.load(cluster.V3, 50), w.follower(), w.add()
	fix := w.stub(spare, "3.6.17")
	w.start(spare)
	gone.Kill()
	w.becomes(cluster.Degraded, cluster.CodeMemberDown, string(gone.Name))
	w.put("control/settings.yaml", "replaceAfter: 1s\n")
	w.until(func(s cluster.Status) bool {
		return s.LastOperation.Result == cluster.Aborted && strings.Contains(s.LastOperation.Reason, "out of cheese")
	})
	fix()
	w.becomesReady()
	w.start(gone)
	w.until(func(s cluster.Status) bool {
		return fmt.Sprint(s.Spares) == "["+string(gone.Name)+"]" && len(gone.Etcds()) == 0
	})
	w.holdsExactly(cluster.V3, data)
}

func TestASecondAgentWithTheSameNameIsRefused(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	newcomer := w.add()
	newcomer.Name = w.leader().Name
	w.start(newcomer)
	w.logs(newcomer, "is taken by the agent at "+w.leader().Address.String())
	w.becomesReady()
	equal(t, "the number of operations", len(w.history()), 1)
}

// ownHosts has an agent and its etcd resolve names through the agent's hosts file, which a mount namespace of their own
// shows at /etc/hosts.
func (w world) ownHosts(a *rig.Agent) {
	a.Wrap = []string{
		testenv.Program(w.t, "unshare"), "--map-root-user", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, a.HostsFile(),
	}
}

func TestEveryMasterMovesAtOnce(t *testing.T) {
	t.Parallel()
	for peerBy, generation := range map[string]cluster.GenerationID{"name": 2, "address": 3} {
		t.Run(peerBy, func(t *testing.T) {
			slow(t)
			w := empty(t, rig.Options{Flags: []string{"--dns-suffix", ".internal.example.test", "--peer-by", peerBy}})
			for range 3 {
				w.ownHosts(w.add())
			}
			must(t, w.Form(3, etcd2))
			data := w.load(cluster.V2, 50)
			w.run("set-version", linked)
			written, roleIsThere := w.acknowledged(w.write(cluster.V3)), w.addRoleAfterTheLastKey()
			w.Close()
			for _, a := range w.Agents {
				a.Address = testenv.Addr(t)
			}
			w.start(w.Agents...)
			w.run("wait")
			w.hostsAreRight(w.Agents...)
			equal(t, "the generation", w.status().Generation, generation)
			w.holds(cluster.V3, data, written)
			roleIsThere()
		})
	}
}

func TestALoneDivergedMemberIsRebuilt(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	data, odd := w.load(cluster.V3, 20), w.follower()
	w.flushEveryMember()
	await(w, odd.Signal(syscall.SIGTERM))
	path := w.files(odd, "snap/db")[0]
	content, err := os.ReadFile(path)
	must(t, errors.Join(err, os.WriteFile(path, bytes.ReplaceAll(content, []byte(`"object-7"`), []byte(`"object-?"`)), 0o600)))
	w.start(odd)
	w.put("control/settings.yaml", "compareInterval: 1s\n")
	w.finishes(cluster.Replace, time.Time{})
	contains(t, w.run("history"), "rebuilding "+string(odd.Name)+", which has data that differs")
	w.holdsExactly(cluster.V3, data)
}
