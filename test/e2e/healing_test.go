package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

func apiOf(version string) cluster.API {
	if version == etcd2 {
		return cluster.V2
	}
	return cluster.V3
}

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
			w.warns("choose an odd number")
			w.holds(cluster.V3, data, w.acknowledged(writer))
		})
	}
}

func TestASpareTakesTheSeatOfOneThatIsGone(t *testing.T) {
	slow(t)
	needs(t, "3.6.17")
	w := formed(t, 3, "3.6.17")
	data, gone, spare := w.load(cluster.V3, 50), w.follower(), w.add()
	mend := w.stub(spare, "3.6.17")
	w.start(spare)
	gone.Kill()
	w.becomes(cluster.Degraded, "2 of 3", string(gone.Name)+" (its agent is not heard)")
	w.put("control/settings.yaml", "replaceAfter: 1s\n")
	w.until(func(s cluster.Status) bool {
		return s.LastOperation.Result == cluster.Aborted && strings.Contains(s.LastOperation.Reason, "out of cheese")
	})
	mend()
	w.becomes(cluster.Ready)
	w.start(gone)
	w.until(func(s cluster.Status) bool {
		return fmt.Sprint(s.Spares) == "["+string(gone.Name)+"]" && len(gone.Etcds()) == 0
	})
	w.holdsExactly(cluster.V3, data)
}

func TestANamesakeIsRefused(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	newcomer := w.add()
	newcomer.Name = w.leader().Name
	w.start(newcomer)
	w.logs(newcomer, "is taken by the agent at "+w.leader().Address.String())
	w.becomes(cluster.Ready)
	equal(t, "the number of operations", len(w.history()), 1)
}

// With a hosts file of its own at /etc/hosts, in a mount namespace, each master finds the others by name.
// ownHosts has an agent and its etcd resolve names through the agent's hosts file.
func (w world) ownHosts(a *rig.Agent) {
	a.Wrap = []string{testenv.Program(w.t, "unshare"), "--map-root-user", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, a.HostsFile()}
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

// addRoleAfterTheLastKey makes a change that only the members' own data has, when the journal has got as far as they have.
func (w world) addRoleAfterTheLastKey() (check func()) {
	w.t.Helper()
	w.journaled()
	add := func() error {
		client, ctx := w.v3()
		_, err := client.RoleAdd(ctx, "reader")
		return err
	}
	must(w.t, add())
	return func() { w.t.Helper(); equal(w.t, "adding the role again", add(), rpctypes.ErrRoleAlreadyExist) }
}

func TestLosingTheStoreHarmsNothing(t *testing.T) {
	w := formed(t, 3, linked)
	data, undisturbed := w.load(cluster.V3, 100), w.watchOver(cluster.V3)
	spec, oldRecord := w.get("control/etcd-cluster-spec"), w.get("pilot/record.json")
	has := func(key string) { w.until(func(cluster.Status) bool { return len(w.keys(key)) > 0 }) }
	w.run("pause")
	w.put("pilot/record.json", oldRecord)
	w.until(func(cluster.Status) bool { return strings.Contains(w.get("pilot/record.json"), `"paused": true`) })
	w.run("resume")

	w.remove("")
	has("pilot/record.json")
	has("control/etcd-cluster-created")
	has("2")
	w.put("control/etcd-cluster-spec", spec)
	w.run("wait")
	written := undisturbed()

	w.Close()
	w.remove("")
	w.put("control/etcd-cluster-spec", spec)
	w.put("pilot/record.json", "{garbled")
	w.start(w.Agents...)
	w.run("wait")
	has("2")
	equal(t, "the generation", w.status().Generation, 1)
	w.holds(cluster.V3, data, written)
}

func TestTheWrongStoreHarmsNeitherCluster(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	other, err := rig.New(rig.Options{Dir: t.TempDir(), Program: program})
	must(t, err)
	defer other.Close()
	must(t, other.Form(1, etcd2))
	data, stray := w.load(cluster.V3, 20), w.Agents[0]
	stray.Flags = []string{"--store", other.Store}
	w.restart(stray)
	w.logs(stray, "the store holds another cluster than the data on etcd-a: correct --store")
	w.holdsExactly(cluster.V3, data)
	out, err := other.Run("wait", "--timeout", "1m")
	must(t, err)
	contains(t, out, "1 of 1 members healthy at "+etcd2)

	newer := strings.Replace(w.get("pilot/record.json"), `"format": 1`, `"format": 2`, 1)
	w.put("pilot/record.json", newer)
	stray.Flags = nil
	w.restart(stray)
	w.logs(stray, "newer format")
	w.holdsExactly(cluster.V3, data)
	equal(t, "the newer record", w.get("pilot/record.json"), newer)
}

func TestEtcdRunsOnWithoutTheStore(t *testing.T) {
	w := formed(t, 3, linked)
	w.put("control/settings.yaml", "backupInterval: 2s\n")
	w.run("wait")
	data := w.load(cluster.V3, 20)
	for _, fault := range []testenv.Interceptor{
		unavailable,
		func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
			testenv.Refuse(rw, http.StatusForbidden, "AccessDenied")
		},
		func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() },
	} {
		w.S3.Intercept(fault)
		w.Close()
		w.start(w.Agents...)
		w.holds(cluster.V3, data, w.acknowledged(w.write(cluster.V3)))
		status, _ := w.httpGet(fmt.Sprintf("http://%s:3986/healthz", w.Agents[0].Address))
		equal(t, "liveness", status, http.StatusOK)
	}
	healed := time.Now()
	w.S3.Intercept(nil)
	w.until(func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && s.LastBackup.Time.After(healed) && s.Generation == 1
	})
}

func TestAStoreWithoutConditionalWritesIsRefused(t *testing.T) {
	w := empty(t, rig.Options{})
	w.run("init", "--members", "1", "--version", linked)
	w.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("If-Match")
		next.ServeHTTP(rw, r)
	})
	w.refused("ignores conditional writes", append([]string{"agent"}, w.add().Args()...)...)
}

func TestLostQuorum(t *testing.T) {
	t.Parallel()
	t.Run("two disks wiped", func(t *testing.T) {
		slow(t)
		w := formed(t, 3, linked)
		w.put("control/settings.yaml", "journalInterval: 0s\n")
		w.run("wait")
		data := w.load(cluster.V3, 100) // which no backup holds
		w.everyMemberHasIt()
		for _, a := range []*rig.Agent{w.leader(), w.follower()} {
			must(t, a.Wipe())
			w.start(a)
		}
		w.becomes(cluster.Down, "it has no data", `"etcd-pilot recover"`)
		w.run("recover", "--yes")
		w.becomes(cluster.Ready, "3 of 3")
		w.holdsExactly(cluster.V3, data)
	})
	t.Run("the survivor has more than keys", func(t *testing.T) {
		slow(t)
		w := formed(t, 2, linked) // of two, each has logged every write
		w.load(cluster.V3, 10)
		roleIsThere, lost := w.addRoleAfterTheLastKey(), w.follower()
		must(t, lost.Wipe())
		w.start(lost)
		w.becomes(cluster.Down, "it has no data")
		w.run("recover", "--yes")
		roleIsThere()
	})
	t.Run("every disk wiped", func(t *testing.T) {
		slow(t)
		w := formed(t, 3, etcd2)
		data := w.load(cluster.V2, 100) // which only the journal holds
		wrote := time.Now()
		w.eventually(func() error {
			if spans := decoded[[]cluster.Span](w, "backup", "list", "--spans"); len(spans) == 0 || spans[0].To.Before(wrote) {
				return errors.New("the journal is behind")
			}
			return nil
		})
		for _, a := range w.Agents {
			must(t, a.Wipe())
		}
		w.start(w.Agents...)
		w.becomes(cluster.Blocked, "disks are blank", "etcd-pilot restore 2")
		w.run("recover", "--yes")
		w.holdsExactly(cluster.V2, data)
	})
	t.Run("two masters away, and back", func(t *testing.T) {
		slow(t)
		w := formed(t, 3, linked)
		data, name, survivor := w.load(cluster.V3, 100), w.run("backup", "now"), w.leader()
		away := slices.DeleteFunc(slices.Clone(w.Agents), func(a *rig.Agent) bool { return a == survivor })
		gone := string(away[0].Name + "," + away[1].Name)
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
			for _, a := range away {
				for _, pid := range append(a.Etcds(), a.PID()) {
					must(t, syscall.Kill(pid, signal))
				}
			}
			if signal == syscall.SIGSTOP {
				w.becomes(cluster.Down, "recover --gone "+gone)
				w.refused("add --gone "+gone, "recover", "--yes")
			}
		}
		equal(t, "the generation", w.becomes(cluster.Ready).Generation, 1)

		away[0].Kill()
		away[1].Kill()
		w.becomes(cluster.Down, "recover --gone "+gone)
		w.run("restore", name, "--yes", "--gone", gone)
		writer := w.write(cluster.V3)
		w.start(away...)
		w.becomes(cluster.Ready, "3 of 3")
		w.holds(cluster.V3, data, w.acknowledged(writer))
		for _, a := range away {
			equal(t, "the number of times that the old generation was started", strings.Count(w.log(a), `msg="starting etcd `+linked+`" dir=`+filepath.Base(filepath.Dir(filepath.Dir(w.files(a, "wal")[0])))+" "), 1)
		}
	})
}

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
				return s.Phase == cluster.Blocked && strings.Contains(s.Reason, "quota of 16 MiB")
			})
			w.restart(w.follower())
			w.run("backup", "now")
			w.put("control/settings.yaml", "keepRevisions: 5\n")
			w.eventually(func() error {
				_, err := client.Put(ctx, "/small", "fits again")
				return err
			})
			w.becomes(cluster.Ready)
		})
	}
}

func TestALoneDissenterIsRebuilt(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	data, odd := w.load(cluster.V3, 20), w.follower()
	w.everyMemberHasIt()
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

// The data directory is a small file system in the agent's own mount namespace, which the test reaches through /proc.
func TestAFullDisk(t *testing.T) {
	unshare := testenv.Program(t, "unshare")
	needs(t, "3.6.17")
	w := empty(t, rig.Options{})
	a := w.add()
	a.Wrap = []string{unshare, "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=700m none "$0" && exec "$@"`, a.DataDir()}
	must(t, w.Form(1, "3.6.17"))
	data := w.load(cluster.V3, 20)
	filler, err := os.Create(fmt.Sprintf("/proc/%d/root%s/filler", a.PID(), a.DataDir()))
	must(t, err)
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(chunk)
	}
	must(t, filler.Close())
	w.warns("etcd-a: its disk is nearly full") // the agent looks once a second
	must(t, syscall.Kill(a.Etcds()[0], syscall.SIGKILL))
	w.refused("free in its data directory", "set-version", linked) // how much depends on whether etcd is up to tell its size
	must(t, os.Remove(filler.Name()))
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
