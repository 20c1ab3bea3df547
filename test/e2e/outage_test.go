package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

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
	w.says(stray, cluster.CodeStoreForeign, "etcd-a", "--store")
	w.holdsExactly(cluster.V3, data)
	out, err := other.Run("wait", "--timeout", "1m")
	must(t, err)
	contains(t, out, "1 of 1 members healthy at "+etcd2)

	newer := strings.Replace(w.get("pilot/record.json"), `"format": 1`, `"format": 2`, 1)
	w.put("pilot/record.json", newer)
	stray.Flags = nil
	w.restart(stray)
	w.says(stray, cluster.CodeAgentOutdated)
	w.holdsExactly(cluster.V3, data)
	equal(t, "the newer record", w.get("pilot/record.json"), newer)
}

func TestEtcdRunsOnWithoutTheStore(t *testing.T) {
	w := formed(t, 3, linked)
	w.put("control/settings.yaml", "backupInterval: 2s\n")
	w.run("wait")
	data := w.load(cluster.V3, 20)
	for i, fault := range []testenv.Interceptor{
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
		if i == 0 {
			w.says(w.Agents[0], cluster.CodeStoreUnreachable)
			w.refused("store-unreachable is critical", "status", "--check", "--agent", httpAddress(w.Agents[0]))
			w.readiness(http.StatusOK, "ok")
		}
	}
	healed := time.Now()
	w.S3.Intercept(nil)
	w.until(func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && newest(s).Time.After(healed) && s.Generation == 1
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
		w.flushEveryMember()
		for _, a := range []*rig.Agent{w.leader(), w.follower()} {
			must(t, a.Wipe())
			w.start(a)
		}
		w.becomes(cluster.Down, cluster.CodeNoQuorum, "it has no data", `"etcd-pilot recover"`)
		w.run("recover", "--yes")
		w.becomesReady()
		w.holdsExactly(cluster.V3, data)
	})
	t.Run("the survivor has more than keys", func(t *testing.T) {
		slow(t)
		w := formed(t, 2, linked) // of two, each has logged every write
		w.load(cluster.V3, 10)
		roleIsThere, lost := w.addRoleAfterTheLastKey(), w.follower()
		must(t, lost.Wipe())
		w.start(lost)
		w.becomes(cluster.Down, cluster.CodeNoQuorum, "it has no data")
		w.run("recover", "--yes")
		roleIsThere()
	})
	t.Run("every disk wiped", func(t *testing.T) {
		slow(t)
		w := formed(t, 3, etcd2)
		data := w.load(cluster.V2, 100) // which only the journal holds
		w.journalPasses()
		for _, a := range w.Agents {
			must(t, a.Wipe())
		}
		w.start(w.Agents...)
		w.becomes(cluster.Blocked, cluster.CodeDisksBlank, "etcd-pilot restore 2")
		w.readiness(http.StatusServiceUnavailable, "not serving")
		w.refused("disks-blank is critical", "status", "--check")
		w.prometheus().shows(firing("CriticalProblem", `code="disks-blank"`))
		w.run("recover", "--yes", "--asked-by", "carol")
		w.holdsExactly(cluster.V2, data)
		equal(t, "that the history says who recovered", slices.ContainsFunc(decoded[[]operator.Entry](w, "history"), func(e operator.Entry) bool {
			return e.Kind == cluster.Recover && e.AskedBy == "carol"
		}), true)
	})
	t.Run("two masters away, and back", func(t *testing.T) {
		slow(t)
		w := formed(t, 3, linked)
		data, name, survivor := w.load(cluster.V3, 100), w.run("backup", "now"), w.leader()
		away := slices.DeleteFunc(slices.Clone(w.Agents), func(a *rig.Agent) bool { return a == survivor })
		gone := string(away[0].Name + "," + away[1].Name)
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
			for _, a := range away {
				for _, pid := range a.Processes() {
					must(t, syscall.Kill(pid, signal))
				}
			}
			if signal == syscall.SIGSTOP {
				w.becomes(cluster.Down, cluster.CodeNoQuorum, "recover --gone "+gone)
				w.refused("add --gone "+gone, "recover", "--yes")
			}
		}
		equal(t, "the generation", w.becomesReady().Generation, 1)

		away[0].Kill()
		away[1].Kill()
		w.becomes(cluster.Down, cluster.CodeNoQuorum, "recover --gone "+gone)
		w.run("restore", name, "--yes", "--gone", gone)
		writer := w.write(cluster.V3)
		w.start(away...)
		w.becomesReady()
		w.holds(cluster.V3, data, w.acknowledged(writer))
		for _, a := range away {
			oldDir := filepath.Base(filepath.Dir(filepath.Dir(w.files(a, "wal")[0])))
			starts := strings.Count(w.log(a), `msg="starting etcd `+linked+`" dir=`+oldDir+" ")
			equal(t, "the number of times that the old generation was started", starts, 1)
		}
	})
}
