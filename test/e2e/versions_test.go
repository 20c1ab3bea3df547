package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func (w world) httpGet(url string) (int, string) {
	w.t.Helper()
	reply, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: w.TLS, DisableKeepAlives: true}, Timeout: limit}).Get(url)
	must(w.t, err)
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(body)
}

func TestFromEndToEndAndBack(t *testing.T) {
	t.Parallel()
	for _, kills := range []bool{false, true} {
		t.Run(fmt.Sprint("leader killed: ", kills), func(t *testing.T) {
			needs(t, etcdtest.V3Versions...)
			w := formed(t, 3, "3.1.12")
			data, stillLeased, writer := w.load(cluster.V3, 200), w.leasedKey(3600), w.write(cluster.V3)
			// Both leave behind what stops 3.6.
			must(t, w.Agents[0].V2().PutV2(t.Context(), "/empty/directory", "", true, 0))
			w.httpGet(w.Agents[0].URL() + "/health")
			for _, hop := range []struct{ to, killAt, killOn string }{
				{linked, "restarting etcd-", " on 3.4.16"}, {"3.5.36", "restarting etcd-", " on 3.6.17"}, {"3.4.16", "step=base", ""},
			} {
				forecast := decoded[plan.Forecast](w, "plan", "--version", hop.to)
				if kills {
					hit := w.when(crash, "phase=working", hop.killAt, hop.killOn)
					w.put("control/etcd-version", hop.to)
					killed := await(w, hit)
					killed.Kill()
					w.start(killed)
				}
				w.put("control/etcd-version", hop.to)
				w.run("wait", "--version", hop.to, "--timeout", "5m")
				if !kills {
					w.cameTrue(forecast)
				}
				for _, a := range w.Agents {
					_, body := w.httpGet(a.URL() + "/version")
					contains(t, body, `"etcdserver":"`+hop.to)
				}
				stillLeased()
			}
			w.holds(cluster.V3, data, w.acknowledged(writer))
		})
	}
}

func TestLeftoversOfASwitchoverDoNotStop36(t *testing.T) {
	needs(t, "3.5.36", "3.6.17")
	w := formed(t, 3, etcd2, "--etcd-flag", "enable-v2=true")
	data := w.load(cluster.V2, 20)
	w.run("set-version", "3.5.36")
	w.putV2("/skydns/record", "real data", 0)
	w.refused("the v2 keyspace holds keys under /skydns", "set-version", "3.6.17")
	must(t, w.Agents[0].V2().DeleteV2(t.Context(), "/skydns/record", false))
	// Someone else's monitoring goes on probing throughout.
	var done atomic.Bool
	defer done.Store(true)
	go func() {
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: w.TLS}, Timeout: time.Second}
		for i := 0; !done.Load(); i++ {
			if reply, err := client.Get(w.Agents[i%3].URL() + "/health"); err == nil {
				_ = reply.Body.Close()
			}
			time.Sleep(30 * time.Millisecond)
		}
	}()
	w.run("set-version", "3.6.17")
	w.run("set-version", "3.5.36")
	w.holdsExactly(cluster.V3, data)
}

func TestAMemberThatWillNotComeUpGoesBack(t *testing.T) {
	needs(t, "3.4.16", "3.5.36")
	w := formed(t, 3, "3.4.16")
	odd := w.follower()
	fix := w.stub(odd, "3.5.36")
	w.restart(odd)
	w.run("wait")
	data, writer := w.load(cluster.V3, 20), w.write(cluster.V3)
	w.refused("does not come up on "+string(odd.Name)+": exit status 2: panic: out of cheese", "set-version", "3.5.36")
	w.until(func(s cluster.Status) bool {
		unhealthy := func(m cluster.MemberStatus) bool { return !m.Healthy }
		return s.Code == cluster.CodeOperationFailed && !slices.ContainsFunc(s.Members, unhealthy)
	})
	equal(t, "the number of operations", len(w.history()), 2)
	w.run("set-version", "3.4.16")
	fix()
	w.run("set-version", "3.5.36")
	w.holds(cluster.V3, data, w.acknowledged(writer))
}

func TestAMemberThatIsPutBackTooLateGoesOn(t *testing.T) {
	const from, to = "3.4.16", "3.5.36"
	needs(t, from, to)
	w := empty(t, rig.Options{})
	a := w.add()
	// While the file exists, this etcd runs where no agent finds it, and is killed once it has raised the cluster's version.
	dir := filepath.Join(a.Dir, "unseen", to)
	unseen := filepath.Join(dir, "unseen")
	w.install(dir, fmt.Sprintf(`#!/bin/sh
case $* in *--version) exec %[1]s "$@";; esac
[ -e %[2]s ] || exec %[1]s "$@"
[ -e %[2]s.log ] && exit 2
%[1]s "$@" --listen-client-urls=http://127.0.0.1:0 2>%[2]s.log &
until grep -q 'cluster version is updated' %[2]s.log; do sleep 0.1; done
kill $! && wait
exit 2
`, testenv.Etcd(t, to), unseen))
	a.EtcdDirs = append([]string{filepath.Dir(dir)}, a.EtcdDirs...)
	w.writeFile(unseen, "")
	must(t, w.Form(1, from))
	data := w.load(cluster.V3, 20)
	w.put("control/etcd-version", to)
	w.logs(a, "does not come up on "+string(a.Name))
	must(t, os.Remove(unseen))
	w.logs(a, "the cluster's version has risen past "+from)
	w.run("wait", "--version", to)
	w.holdsExactly(cluster.V3, data)
}

func TestADesiredVersionChangedInMidRollIsFollowed(t *testing.T) {
	needs(t, "3.4.16", "3.5.36")
	w := formed(t, 3, "3.4.16")
	data := w.load(cluster.V3, 20)
	hit := w.when(func(*rig.Agent) {}, "restarting etcd-")
	w.put("control/etcd-version", linked)
	await(w, hit)
	w.put("control/etcd-version", "3.5.36")
	w.run("wait", "--version", "3.5.36")
	w.holdsExactly(cluster.V3, data)
}

func TestEtcd2Mode(t *testing.T) {
	t.Parallel()
	inV2 := func(s cluster.Status) bool {
		return s.API == cluster.V2 && s.Problems.Has(cluster.CodeEtcd2Mode)
	}
	t.Run("any change of version moves the data", func(t *testing.T) {
		needs(t, "3.3.15")
		w := formed(t, 3, "3.2.21")
		data, writer := w.load(cluster.V2, 100), w.write(cluster.V2)
		w.until(inV2)
		w.run("set-version", "3.3.15")
		w.holds(cluster.V3, data, w.acknowledged(writer))
		equal(t, "the API", w.status().API, cluster.V3)
		w.run("rollback", "--yes")
		w.until(inV2)
		w.holds(cluster.V2, data)
	})
	t.Run("keys in v3 are kept and a clash blocks", func(t *testing.T) {
		w := formed(t, 3, "3.3.15")
		data, own := w.load(cluster.V2, 100), rig.Data{"/own": "1", "/registry/same": "s", "/registry/clash": "v3"}
		must(t, w.Load(t.Context(), cluster.V3, own))
		must(t, w.Load(t.Context(), cluster.V2, rig.Data{"/registry/same": "s", "/registry/clash": "v2"}))
		w.until(inV2)
		undisturbed := w.watchOver(cluster.V3)
		w.refused(`different values for "/registry/clash"`, "switchover")
		written := undisturbed()
		must(t, w.Agents[0].V2().DeleteV2(t.Context(), "/registry/clash", false))
		writer := w.write(cluster.V3)
		w.run("switchover")
		w.holds(cluster.V3, data, own, written, w.acknowledged(writer))
		w.refused("nothing to move", "switchover")
	})
}

func (w world) enableAuthentication() {
	client, ctx := w.v3()
	_, err1 := client.UserAdd(ctx, "root", "a password")
	_, err2 := client.RoleAdd(ctx, "root")
	_, err3 := client.UserGrantRole(ctx, "root", "root")
	_, err4 := client.AuthEnable(ctx)
	must(w.t, errors.Join(err1, err2, err3, err4))
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	t.Run("works through the agent's certificate", func(t *testing.T) {
		needs(t, "3.5.36", "3.6.17")
		w := formed(t, 3, "3.4.16")
		data := w.load(cluster.V3, 20)
		w.enableAuthentication()
		name := w.run("backup", "now")
		w.run("set-version", "3.6.17")
		equal(t, "the generation, since 3.4 cannot run beside 3.5", w.status().Generation, 2)
		w.run("restore", name, "--yes")
		w.run("set-version", "3.4.16")
		w.holdsExactly(cluster.V3, data)
		client, ctx := w.v3()
		if _, err := client.Authenticate(ctx, "root", "a password"); err != nil {
			t.Fatalf("users did not come along, or are not enforced: %v", err)
		}
	})
	t.Run("is blocked without one", func(t *testing.T) {
		needs(t, "3.6.17")
		w := empty(t, rig.Options{Insecure: true})
		must(t, w.Form(1, "3.6.17"))
		w.enableAuthentication()
		w.refused("run them with --pki-dir", "set-version", linked)
	})
}

// releaseArchive packs an etcd as its releases do.
func releaseArchive(t *testing.T, version string) []byte {
	t.Helper()
	binary, err := os.ReadFile(testenv.Etcd(t, version))
	must(t, err)
	var b bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&b, gzip.NoCompression)
	files := tar.NewWriter(zipped)
	must(t, files.WriteHeader(&tar.Header{Name: "etcd-v" + version + "-linux/etcd", Size: int64(len(binary))}))
	_, err = files.Write(binary)
	must(t, errors.Join(err, files.Close(), zipped.Close()))
	return b.Bytes()
}

func TestMissingVersionsAreDownloaded(t *testing.T) {
	archive, name := releaseArchive(t, "3.6.17"), "etcd-v3.6.17-linux-"+runtime.GOARCH+".tar.gz"
	var whole atomic.Bool
	mirror := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/v3.6.17/SHA256SUMS":
			fmt.Fprintf(rw, "%x  %s\n", sha256.Sum256(archive), name)
		case whole.Load():
			_, _ = rw.Write(archive)
		default:
			_, _ = rw.Write(archive[:1000])
		}
	}))
	t.Cleanup(mirror.Close)
	w := empty(t, rig.Options{Flags: []string{"--etcd-mirror", mirror.URL}})
	for range 3 {
		w.add().EtcdDirs = []string{t.TempDir()}
	}
	must(t, w.Form(3, linked))
	data := w.load(cluster.V3, 20)
	w.refused("cut short", "set-version", "3.6.17")
	equal(t, "the number of operations", len(w.history()), 1)
	whole.Store(true)
	w.finishes(cluster.Downgrade, time.Time{})
	w.holdsExactly(cluster.V3, data)
}

// earlierPatch installs, for every agent, a real etcd that says it is an earlier patch.
func (w world) earlierPatch(actual, claimed string) (remove func()) {
	dir := filepath.Join(w.Dir, "patches", claimed)
	script := fmt.Sprintf("#!/bin/sh\n[ \"$*\" = --version ] && echo 'etcd Version: %s' && exit\nexec %s \"$@\"\n",
		claimed, testenv.Etcd(w.t, actual))
	w.install(dir, script)
	for _, a := range w.Agents {
		a.EtcdDirs = append(a.EtcdDirs, filepath.Dir(dir))
	}
	return func() { must(w.t, os.RemoveAll(dir)) }
}

func TestPatches(t *testing.T) {
	needs(t, "3.5.36", "3.6.17")
	w := empty(t, rig.Options{})
	w.add()
	uninstall := w.earlierPatch("3.5.36", "3.5.19")
	must(t, w.Form(1, "3.5.19"))
	data := w.load(cluster.V3, 20)
	var rolls []string
	for _, step := range decoded[plan.Forecast](w, "plan", "--version", "3.6.17").Steps {
		if step.Stage == cluster.StageRoll {
			rolls = append(rolls, step.Version.String())
		}
	}
	equal(t, "the path", fmt.Sprint(rolls), "[3.5.36 3.6.17]")
	uninstall()
	w.restart(w.Agents...)
	w.warns(cluster.CodeEtcdSubstituted, "3.5.36", "3.5.19")

	installed := w.Agents[0].EtcdDirs
	w.Agents[0].EtcdDirs = []string{t.TempDir()}
	w.restart(w.Agents...)
	w.becomes(cluster.Down, cluster.CodeNoQuorum, "neither etcd 3.5.19 nor a later patch of it is installed")
	w.Agents[0].EtcdDirs = installed
	w.restart(w.Agents...)
	w.run("wait")
	w.run("set-version", "3.6.17")
	w.holdsExactly(cluster.V3, data)
}

func TestAMemberIsRebuiltInTheMiddleOfADowngrade(t *testing.T) {
	needs(t, "3.6.17")
	w := formed(t, 3, linked)
	data, victim := w.load(cluster.V3, 20), w.follower()
	hit := w.when(func(*rig.Agent) { crash(victim) }, "restarting one member at a time on 3.6.17")
	w.put("control/etcd-version", "3.6.17")
	await(w, hit)
	must(t, victim.Wipe())
	w.start(victim)
	w.run("wait", "--version", "3.6.17")
	w.holdsExactly(cluster.V3, data)
}

// 3.4's restore leaves the old members in the v3 database, and 3.5.19 does not note a promotion there.
// 3.6 goes by that database.
func TestNoOldMemberOrLearnerComesBackOn36(t *testing.T) {
	needs(t, "3.4.16", "3.5.36", "3.6.17")
	flawed := testenv.Program(t, "etcd-3.5.19")
	w := empty(t, rig.Options{Insecure: true})
	etcd34, err := filepath.EvalSymlinks(testenv.Etcd(t, "3.4.16"))
	must(t, err)
	first, snapshot := w.add(), filepath.Join(w.Dir, "snapshot")
	restored, peer := filepath.Join(first.Dir, "restored"), fmt.Sprintf("http://%s:2380", first.Address)
	earlier := etcdtest.Start(t, "3.4.16", etcd.Seed{})
	_, err = earlier.V3.Put(t.Context(), "/old", "x")
	must(t, errors.Join(err, disk.Write(snapshot, func(f io.Writer) error { return earlier.Snapshot(t.Context(), f) })))
	must(t, exec.Command(filepath.Join(filepath.Dir(etcd34), "etcdctl"), "snapshot", "restore", snapshot, "--data-dir", restored,
		"--name", "etcd-a", "--initial-cluster", "etcd-a="+peer, "--initial-advertise-peer-urls", peer).Run())
	stop := w.unmanaged(first, "3.4.16", restored, byAddress)
	w.serves(cluster.V3)
	stop()
	first.Flags = []string{"--adopt-data-dir", restored}
	must(t, errors.Join(os.MkdirAll(filepath.Join(w.Dir, "flawed/3.5.19"), 0o700),
		os.Symlink(flawed, filepath.Join(w.Dir, "flawed/3.5.19/etcd"))))
	for _, a := range []*rig.Agent{first, w.add(), w.add()} {
		a.EtcdDirs = append(a.EtcdDirs, filepath.Join(w.Dir, "flawed"))
	}
	w.run("init", "--members", "1", "--version", "3.4.16")
	w.start(first)
	w.run("wait")
	w.start(w.Agents...)
	w.run("set-version", "3.5.19")
	w.run("set-members", "3")
	contains(t, w.run("plan", "--version", "3.6.17"), "on 3.5.36")
	w.run("set-version", "3.6.17")
	client, ctx := w.v3()
	list, err := client.MemberList(ctx)
	must(t, err)
	if len(list.Members) != 3 || strings.Contains(strings.ToLower(fmt.Sprint(list.Members)), "learner:true") {
		t.Fatalf("the members are %v", list.Members)
	}
	w.holdsExactly(cluster.V3, rig.Data{"/old": "x"})
}
