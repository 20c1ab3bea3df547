package e2e

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// outage waits for the history to have one.
func (w world) outage(code cluster.Code, member cluster.Name, result cluster.Result) {
	w.t.Helper()
	w.until(func(cluster.Status) bool {
		return slices.ContainsFunc(decoded[[]operator.Entry](w, "history"), func(e operator.Entry) bool {
			return e.Kind == operator.KindOutage && e.Code == code && e.Member == member && e.Result == result
		})
	})
}

// readiness waits for every agent's /readyz to give a status, and a text.
func (w world) readiness(status int, saying string) {
	w.t.Helper()
	for _, a := range w.Agents {
		w.eventually(func() error {
			if got, text := w.httpGet("http://" + httpAddress(a) + "/readyz"); got != status || !strings.Contains(text, saying) {
				return fmt.Errorf("%s answers %d: %s", a.Name, got, text)
			}
			return nil
		})
	}
}

func (w world) dashboardQueries() (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(w.t, json.Unmarshal([]byte(w.readFile(filepath.Join(testenv.Root(), "images", "grafana-dashboard.json"))), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$job", "main"))
		}
	}
	return queries
}

// unpacked returns the files of a support bundle, each after its name.
func (w world) unpacked(path string) string {
	compressed, err := gzip.NewReader(strings.NewReader(w.readFile(path)))
	must(w.t, err)
	var all strings.Builder
	for archive := tar.NewReader(compressed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all.String()
		}
		must(w.t, err)
		fmt.Fprintln(&all, header.Name)
		_, err = io.Copy(&all, archive)
		must(w.t, err)
	}
}

// printsEachStepOnce changes the version, and holds what the command prints against the plan.
func (w world) printsEachStepOnce(version string, flags ...string) {
	w.t.Helper()
	forecast := decoded[plan.Forecast](w, "plan", "--version", version)
	out, err := w.Command(append([]string{"set-version", version, "--timeout", limit.String()}, flags...)...).CombinedOutput()
	must(w.t, err)
	var want []string
	for i, step := range forecast.Steps {
		want = append(want, fmt.Sprintf("[%d/%d] %s: %s", i+1, len(forecast.Steps), forecast.Summary, step.Does))
	}
	if got := regexp.MustCompile(`(?m)^\[.*`).FindAllString(string(out), -1); len(want) == 0 || !slices.Equal(got, want) {
		w.t.Fatalf("want the steps %q, and got:\n%s", want, out)
	}
}

func TestAnOperatorSeesMembersGoDown(t *testing.T) {
	slow(t)
	w := formed(t, 3, etcd2)
	w.load(cluster.V2, 20)
	timed := func(s cluster.Status) bool {
		return s.Phase == cluster.Ready && !slices.ContainsFunc(s.Members, func(m cluster.MemberStatus) bool { return m.DiskSyncMs == 0 })
	}
	w.until(timed)
	w.printsEachStepOnce(linked, "--asked-by", "alice")
	s := w.until(timed)
	equal(t, "the problems after set-version", fmt.Sprint(s.Problems), "[]")
	for _, m := range s.Members {
		if m.DBBytes == 0 || m.QuotaBytes != cluster.DefaultLimits.QuotaBytes || m.Lag == nil || s.RestorableTo.Before(newest(s).Time) {
			t.Fatalf("figures are missing: %+v", s)
		}
	}
	contains(t, w.run("status", "--check"), "of 2 GiB (0%)", " ms ", "raft", "restorable:")
	leader, first := w.leader(), w.follower()
	second := w.Agents[slices.IndexFunc(w.Agents, func(a *rig.Agent) bool { return a != leader && a != first })]
	w.says(first, cluster.CodeHealthy)
	contains(t, w.run("status", "--agent", httpAddress(first), "--store", ""), "3 of 3 members healthy")
	p := w.prometheus()
	p.shows(nothingFires)

	// The panels for what this cluster has not done are in the next test.
	p.shows(slices.DeleteFunc(w.dashboardQueries(), regexp.MustCompile(`_(problem|copy|drill)`).MatchString)...)

	w.put("control/etcd-cluster-spec", `{"memberCount":3,"etcdVersion":"3.5.36"}`)
	w.warns(cluster.CodeSpecVersionIgnored, "set-version 3.5.36")

	first.Kill()
	w.becomes(cluster.Degraded, cluster.CodeMemberDown)
	w.refused("the phase is degraded", "status", "--check")
	contains(t, w.run("plan"), "nothing to do", "without "+string(first.Name))
	p.shows(firing("Degraded"), firing("AgentDown", fmt.Sprintf("instance=%q", first.Name)), nothingPages)
	w.outage(cluster.CodeMemberDown, first.Name, operator.Ongoing)

	// Its agent stays, so the leader knows that it is not the one that is cut off.
	w.run("pause", "--asked-by", "bob")
	must(t, second.Wipe())
	w.start(second)
	w.becomes(cluster.Down, cluster.CodeNoQuorum)
	w.refused("no-quorum is critical", "status", "--check", "--agent", httpAddress(leader))
	p.shows(firing("Down"))
	w.outage(cluster.CodeNoQuorum, "", operator.Ongoing)
	settled := w.LeaderMayChange() // it resigns if another member serves again before its own does
	w.start(first)
	w.outage(cluster.CodeNoQuorum, "", operator.Ended)
	w.outage(cluster.CodeMemberDown, first.Name, operator.Ended)
	w.run("resume")
	w.finishes(cluster.Replace, s.UpdatedAt)
	settled()
	for _, line := range []string{`switchover +done +\d+ ms +alice `, `command +done +- +bob +pause`, `replace +done +- +- +rebuilding`} {
		if history := w.run("history"); !regexp.MustCompile(line).MatchString(history) {
			t.Fatalf("no %s in:\n%s", line, history)
		}
	}

	leader = w.leader() // which goes last, and says so in its status
	for _, a := range append(slices.DeleteFunc(slices.Clone(w.Agents), func(a *rig.Agent) bool { return a == leader }), leader) {
		await(w, a.Signal(syscall.SIGTERM))
	}
	w.refused("no-leader is critical", "status", "--check")
	equal(t, "a healthy member in a stale status", strings.Contains(w.run("status"), "healthy"), false)
	equal(t, "the same in JSON", slices.ContainsFunc(w.status().Members, func(m cluster.MemberStatus) bool { return m.Healthy }), false)
	w.refused("no agent answers", "status", "--agent", httpAddress(leader))
	p.shows(firing("NoLeader"))
}

func TestAnOperatorSeesBackupsFail(t *testing.T) {
	slow(t)
	const value, password = "only-in-a-value", "only-in-a-flag"
	w, second := empty(t, rig.Options{Flags: []string{"--cert-lifetime", "240h"}}), filepath.Join(t.TempDir(), "second")
	settings := fmt.Sprintf("journalInterval: 200ms\ncopyTo: file://%s\netcdFlags: {no-such-flag: %s}\n", second, password)
	w.put("control/settings.yaml", settings+"drillInterval: 2s\n# "+value+"\n")
	must(t, w.Form(1, linked))
	a, p := w.Agents[0], w.prometheus()
	w.warns(cluster.CodeCopyFailed)
	p.shows(firing("SecondStoreBehind"), firing("Warning", `code="etcd-flag-ignored"`), firing("CertificateEnding"), nothingPages)
	w.run("status", "--check")

	must(t, os.Mkdir(second, 0o700))
	w.between(cluster.V3, rig.Data{"/registry/secrets/default/a": value})
	w.until(func(s cluster.Status) bool { return !s.CopiedThrough.IsZero() && s.LastDrill.Keys == 1 })
	p.shows(append(slices.DeleteFunc(w.dashboardQueries(), regexp.MustCompile(`_write_gap`).MatchString),
		"absent("+firing("SecondStoreBehind")+")", "absent("+firing("DrillsNotPassing")+")")...)
	for _, key := range w.keys("pilot/journal/") {
		w.put(key, strings.Repeat("x", len(w.get(key))))
	}
	w.warns(cluster.CodeDrillFailed)
	p.shows(firing("DrillsNotPassing"))

	bundle := filepath.Join(w.Dir, "support.tar.gz")
	w.run("support-bundle", "--out", bundle, "--agent", httpAddress(a), "--log", a.LogFile())
	content := w.unpacked(bundle)
	contains(t, content, "/record.json\n", "/backups.json\n", "drill-failed", "etcd_pilot_phase", "took backup", "no-such-flag=[hidden]")
	for _, never := range []string{value, password, "PRIVATE KEY", "testtest", `"caller":`, "missing.txt"} {
		equal(t, never+" in the bundle", strings.Contains(content, never), false)
	}

	w.put("control/settings.yaml", settings+"drillInterval: 0s\nbackupInterval: 1s\n")
	w.run("wait")
	w.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet && strings.HasSuffix(r.URL.Path, "/etcd.backup.gz") {
			testenv.Refuse(rw, http.StatusForbidden, "AccessDenied")
			return
		}
		next.ServeHTTP(rw, r)
	})
	w.outage(cluster.CodeBackupStale, "", operator.Ongoing)
	w.refused("backup-stale is critical", "status", "--check")
	p.shows(firing("BackupsStopped"), firing("CriticalProblem", `code="backup-failed"`), "absent("+firing("DrillsNotPassing")+")")
	w.readiness(http.StatusOK, "ok")

	// Without the store, an agent still answers.
	w.S3.Intercept(unavailable)
	w.refused("is critical", "status", "--check", "--agent", httpAddress(a))
	w.run("support-bundle", "--out", bundle, "--agent", httpAddress(a))
	contains(t, w.unpacked(bundle), "missing.txt\nthe store: ", "backup-stale")
	w.S3.Intercept(nil)
	w.put("control/settings.yaml", "")
	w.outage(cluster.CodeBackupStale, "", operator.Ended)

	for range 3 {
		w.replaceChild(a, func() { a.SignalChild(syscall.SIGKILL) })
		p.remember()
	}
	p.shows(firing("AgentRestarting"), nothingPages)
}
