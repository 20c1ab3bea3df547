package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var names = []string{"--dns-suffix", ".internal.example.test", "--peer-by", "address"}

func (w world) hostsAreRight(members ...*rig.Agent) {
	w.t.Helper()
	for _, a := range members {
		w.eventually(func() error {
			hosts, _ := os.ReadFile(a.HostsFile())
			right := strings.HasPrefix(string(hosts), "127.0.0.1 localhost\n") && strings.Count(string(hosts), "\n") == 3+len(members)
			for _, m := range members {
				right = right && strings.Contains(string(hosts), fmt.Sprintf("%s\t%s.internal.example.test\n", m.Address, m.Name))
			}
			if !right {
				return fmt.Errorf("the hosts file of %s is:\n%s", a.Name, hosts)
			}
			return nil
		})
	}
}

// cameTrue compares what "plan" predicted with the last operation.
func (w world) cameTrue(f plan.Forecast) {
	w.t.Helper()
	var predicted []cluster.StageKind
	for _, step := range f.Steps {
		predicted = append(predicted, step.Stage)
	}
	history := slices.DeleteFunc(w.history(), func(o cluster.Outcome) bool { return o.Kind != f.Kind })
	if last := history[len(history)-1]; last.Result != cluster.Done || !slices.Equal(last.Stages, predicted) {
		w.t.Fatalf("predicted %v, and then came %+v", predicted, last)
	}
}

// switchOver is the main job, with every kind of key, and with changes while the copy is made.
func (w world) switchOver(to string) (before rig.Data) {
	w.t.Helper()
	data := w.load(cluster.V2, 200)
	awkward := rig.Data{
		"/registry/_hidden": "h", "/registry/_dir/child": "c", "/registry/empty": "", "/registry/ключ/鍵 %?": "значение\n", "/outside": "o",
	}
	must(w.t, w.Load(w.t.Context(), cluster.V2, awkward))
	must(w.t, w.Load(w.t.Context(), cluster.V2, rig.Data{"/registry/doomed/a": "1", "/registry/doomed/_b": "2"}))
	w.putV2("/registry/events/lasting", "l", 3600)
	w.putV2("/registry/events/brief", "b", 4)
	forecast := decoded[plan.Forecast](w, "plan", "--version", to)
	writer := w.write(cluster.V2)
	during := w.duringTheCopy(func(c *etcd.Client) error { return c.DeleteV2(w.t.Context(), "/registry/doomed", true) })

	w.put("control/etcd-version", to+"\n")
	w.run("wait", "--version", to)
	must(w.t, await(w, during))
	acknowledged := w.acknowledged(writer)
	client, ctx := w.v3()
	w.eventually(func() error {
		got := w.read(cluster.V3)
		maps.DeleteFunc(got, func(key, _ string) bool { return strings.HasPrefix(key, rig.WriterPrefix) })
		if want := len(data) + len(awkward) + 1; len(got) != want {
			return fmt.Errorf("%d keys, want %d; beyond the objects: %v", len(got), want, data.Missing(got))
		}
		return nil
	})
	w.holds(cluster.V3, data, awkward, acknowledged)
	lasting, err := client.Get(ctx, "/registry/events/lasting")
	must(w.t, err)
	if lease, err := client.TimeToLive(ctx, clientv3.LeaseID(lasting.Kvs[0].Lease)); err != nil || lease.TTL < 3400 || lease.TTL > 3700 {
		w.t.Fatalf("an hour's TTL became %+v, %v", lease, err)
	}
	if s := w.status(); s.API != cluster.V3 || s.Version.String() != to || s.LastOperation.WriteGapMs == 0 || !newest(s).Verified {
		w.t.Fatalf("the status is %+v", s)
	}
	if w.Agents[0].V2().PutV2(ctx, "/registry/pods/late", "x", false, 0) == nil {
		w.t.Fatal("an apiserver that speaks etcd2 could still write")
	}
	w.cameTrue(forecast)
	return data
}

func TestSwitchoverAndRollback(t *testing.T) {
	w := formed(t, 3, etcd2, names...)
	w.hostsAreRight(w.Agents...)
	data := w.switchOver(linked)
	w.hostsAreRight(w.Agents...)
	contains(t, w.run("status"), "ready: 3 of 3 members healthy at "+linked, "write gap")
	equal(t, "a warning that the spec has the old version", w.status().Problems.Has(cluster.CodeSpecVersionIgnored), false)
	contains(t, w.run("backup", "list"), "before switching over", "the last state of generation 1")
	w.refused("rollback", "set-version", etcd2)

	client, ctx := w.v3()
	_, err := client.Put(ctx, "/registry/only-in-v3", "x")
	must(t, err)
	w.refused("--yes", "rollback")
	contains(t, w.run("rollback", "--yes"), "what the cluster held before is in backup")
	w.run("wait", "--version", etcd2)
	equal(t, "the version key", w.get("control/etcd-version"), etcd2+"\n")
	w.holds(cluster.V2, data)
	equal(t, "a write from after the switchover", w.read(cluster.V2)["/registry/only-in-v3"], "")

	// It stays there, also under a new leader, and goes again when the key is rewritten.
	old := w.leader()
	old.Kill()
	w.start(old)
	w.run("wait")
	equal(t, "the version", w.status().Version.String(), etcd2)
	w.run("set-version", linked)
	w.holds(cluster.V3, data)
}

func TestSwitchoverToEveryVersion(t *testing.T) {
	t.Parallel()
	for _, version := range etcdtest.V3Versions {
		for _, members := range []int{1, 3} {
			t.Run(fmt.Sprint(version, "x", members), func(t *testing.T) {
				slow(t)
				needs(t, version)
				formed(t, members, etcd2).switchOver(version)
			})
		}
	}
}

func TestSwitchoverOnSeaweedFSWithRoute53(t *testing.T) {
	needs(t, etcd2, "3.6.17")
	zone := testenv.Moto(t, "example.test")
	zone.Set("etcd-a.internal.example.test", types.RRTypeA, "203.0.113.123")
	zone.Set("api.example.test", types.RRTypeA, "10.1.1.1")
	w := empty(t, rig.Options{S3: testenv.Seaweed(t), Env: zone.Env(), Flags: append([]string{"--route53-zone-id", zone.ID}, names...)})
	zoneIsRight := func(members ...*rig.Agent) {
		t.Helper()
		want := map[string]string{"A api.example.test": "10.1.1.1"}
		for _, a := range members {
			want["A "+string(a.Name)+".internal.example.test"] = a.Address.String()
		}
		w.eventually(func() error {
			if got := zone.Records(); !maps.Equal(got, want) {
				return fmt.Errorf("the zone is %v, want %v", got, want)
			}
			return nil
		})
	}
	zone.Intercept(func(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
		testenv.Refuse(rw, http.StatusBadRequest, "Throttling")
	})
	must(t, w.Form(3, etcd2))
	w.warns(cluster.CodeDNSFailed, "Route53")
	zone.Intercept(nil)
	zoneIsRight(w.Agents...)
	zone.Set("etcd-b.internal.example.test", types.RRTypeA, "10.9.9.9")
	w.switchOver("3.6.17")
	zoneIsRight(w.Agents...)

	moved := w.follower()
	moved.Kill()
	moved.Address = testenv.Addr(t)
	w.start(moved)
	zoneIsRight(w.Agents...)
	w.hostsAreRight(w.Agents...)
	w.run("set-members", "1")
	zoneIsRight(w.leader())
	w.hostsAreRight(w.leader())
}

func TestLeaderKilledAtEachStep(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"backup": "step=backup", "base": "step=base", "standby": "step=standby", "catch-up": "step=catch-up",
		"freeze": "leaving the old generation", "quorum read": "reading through the bare quorum",
		"own stop": "the last vote", "tail": "copying the last writes",
		"commit": "committing generation", "open": "step=open", "settle": "in its final place\"", "finish": "step=finish",
	} {
		t.Run(name, func(t *testing.T) {
			if name != "commit" {
				slow(t)
			}
			w := formed(t, 3, etcd2)
			w.S3.Delay(20 * time.Millisecond) // so that the kill lands within the step
			data, writer := w.load(cluster.V2, 100), w.write(cluster.V2)
			hit := w.when(crash, line, "switching over")
			w.put("control/etcd-version", linked)
			killed := await(w, hit)
			killed.Kill()
			// The other two get writes flowing again by themselves.
			w.until(func(s cluster.Status) bool { return s.Leader != killed.Name })
			must(t, writer.Await())
			w.start(killed)
			w.run("wait", "--version", linked)
			w.holds(cluster.V3, data, w.acknowledged(writer))
		})
	}
}

// duringTheCopy makes a change that is not in the base: it holds up the record that has the base until then.
func (w world) duringTheCopy(change func(*etcd.Client) error) <-chan error {
	done := make(chan error, 1)
	once := sync.OnceFunc(func() { done <- change(w.Agents[0].V2()) })
	w.onRecord(`"sha256"`, func(rw http.ResponseWriter, _ string, pass func(http.ResponseWriter)) {
		once()
		pass(rw)
	})
	return done
}

func TestStoreFailsInTheFreeze(t *testing.T) {
	t.Parallel()
	const freeze, commit = `"freeze": "bare"`, `"previous"`
	for name, c := range map[string]struct {
		record       string
		lands, crash bool
	}{
		"the order lands unanswered": {freeze, true, false}, "the commit is lost": {commit, false, false},
		"the commit lands unanswered": {commit, true, false}, "the commit lands and its leader dies": {commit, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			w := formed(t, 3, etcd2)
			data, writer, leader := w.load(cluster.V2, 100), w.write(cluster.V2), w.leader()
			struck := make(chan bool, 10)
			w.onRecord(c.record, func(rw http.ResponseWriter, _ string, pass func(http.ResponseWriter)) {
				w.S3.Intercept(unavailable)
				if c.lands {
					pass(httptest.NewRecorder())
				}
				unavailable(rw, nil, nil)
				struck <- true
			})
			w.put("control/etcd-version", linked)
			await(w, struck)
			if c.crash {
				leader.Kill()
				w.start(leader)
			}
			w.logs(leader, "HTTP 503")
			if c.record == freeze {
				must(t, writer.Await()) // without the store
			}
			w.S3.Intercept(nil)
			w.run("wait", "--version", linked)
			w.holds(cluster.V3, data, w.acknowledged(writer))
		})
	}
}

func TestDesiredVersionsThatCannotBeReached(t *testing.T) {
	w := formed(t, 3, etcd2)
	undisturbed := w.watchOver(cluster.V2)
	for _, c := range []struct {
		typed  string
		code   cluster.Code
		naming string
	}{
		{"latest", cluster.CodeControlFileInvalid, `"latest" is not pinned`},
		{"3.6", cluster.CodeControlFileInvalid, `"3.6" is not pinned`},
		{"", cluster.CodeControlFileInvalid, "is empty"},
		{"$(reboot)", cluster.CodeControlFileInvalid, `"$(reboot)" is not a version`},
		{strings.Repeat("#", 1<<20), cluster.CodeControlFileInvalid, "over the limit"},
		{"3.0.17", cluster.CodeVersionUnsupported, "3.0.17"},
		{"3.5.999", cluster.CodeEtcdMissing, "etcd-a, etcd-b and etcd-c have no etcd 3.5.999"},
	} {
		w.put("control/etcd-version", c.typed)
		w.becomes(cluster.Blocked, c.code, c.naming)
	}
	w.refused("blocked", "wait")
	contains(t, w.run("backup", "now"), "Z-0")
	w.remove("control/etcd-version")
	w.put("control/etcd-version", "\xff\xfe#\x00\r\x00\n\x00\"\x00v\x002\x00.\x003\x00.\x008\x00\"\x00 \x00\r\x00\n\x00")
	w.run("wait", "--version", etcd2)

	w.putV2("/calico/v1/Ready", "true", 0)
	w.putV2("/registry/huge", strings.Repeat("x", 1600<<10), 0)
	w.refused("keys under /calico must stay on the v2 API", "plan", "--version", linked)
	w.refused(`"/registry/huge" takes 1.6 MiB`, "set-version", linked)
	w.put("control/etcd-version", linked)
	w.becomes(cluster.Blocked, cluster.CodeDataTooLarge, "/registry/huge")
	must(t, w.Agents[0].V2().DeleteV2(t.Context(), "/registry/huge", false))
	w.becomes(cluster.Blocked, cluster.CodeV2KeysKept, "/calico")
	written := undisturbed()
	w.put("control/settings.yaml", "keepV2: []\n")
	w.finishes(cluster.Switchover, time.Time{})
	w.holds(cluster.V3, rig.Data{"/calico/v1/Ready": "true"}, written)
}

func (w world) install(dir, script string) {
	must(w.t, os.MkdirAll(dir, 0o700))
	syscall.ForkLock.Lock() // a child forked meanwhile would hold the file open, and it could not be run
	defer syscall.ForkLock.Unlock()
	must(w.t, os.WriteFile(filepath.Join(dir, "etcd"), []byte(script), 0o700))
}

// stub installs, for one agent, an etcd that knows its version and dies at once. It returns what takes it away again.
func (w world) stub(a *rig.Agent, version string) (remove func()) {
	dir := filepath.Join(a.Dir, "stubs", version)
	script := fmt.Sprintf("#!/bin/sh\ncase $* in *--version) echo 'etcd Version: %s';; *) echo 'panic: out of cheese' >&2; exit 2;; esac\n",
		version)
	w.install(dir, script)
	a.EtcdDirs = append([]string{filepath.Dir(dir)}, a.EtcdDirs...)
	return func() { must(w.t, os.RemoveAll(dir)) }
}

func TestAVersionThatCannotStartFailsUnseen(t *testing.T) {
	slow(t)
	w := formed(t, 3, etcd2)
	odd := w.follower()
	fix := w.stub(odd, linked)
	w.stub(w.leader(), "3.6.1")
	w.restart(odd, w.leader())
	w.run("wait")
	w.refused("have no etcd 3.6.1", "set-version", "3.6.1")
	undisturbed := w.watchOver(cluster.V2)
	w.refused("does not start on "+string(odd.Name)+": exit status 2: panic: out of cheese", "set-version", linked)
	equal(t, "the result", w.status().LastOperation.Result, cluster.Failed)
	written := undisturbed()
	fix()
	time.Sleep(2 * time.Second) // for the agent to look again
	w.run("retry")
	w.holds(cluster.V3, written)
}

func TestOverTheQuotaIsBlocked(t *testing.T) {
	slow(t)
	w := formed(t, 1, etcd2, "--etcd-flag", "quota-backend-bytes=200000")
	w.load(cluster.V2, 300)
	w.refused("quota-backend-bytes=", "set-version", linked)
}

func TestKeptKeysStayOnTheV2API(t *testing.T) {
	needs(t, "3.4.16", "3.5.36")
	w := formed(t, 3, etcd2)
	data := w.load(cluster.V2, 50)
	w.putV2("/calico/v1/Ready", "true", 0)
	w.putV2("/coreos.com/network/subnets/a", "lease", 3600)
	during := w.duringTheCopy(func(c *etcd.Client) error { return c.PutV2(t.Context(), "/calico/during", "the copy", false, 0) })
	kept := rig.Data{
		"/calico/v1/Ready": "true", "/coreos.com/network/subnets/a": "lease", "/calico/during": "the copy", "/registry": cluster.GuardValue,
	}
	w.run("set-version", "3.4.16")
	must(t, await(w, during))
	w.holdsExactly(cluster.V3, data)
	w.holdsExactly(cluster.V2, kept)

	w.run("set-version", "3.5.36")
	w.refused("/calico and /coreos.com/network must stay on the v2 API", "set-version", linked)
	since := time.Now()
	must(t, w.Agents[0].Wipe())
	w.start(w.Agents[0])
	w.finishes(cluster.Replace, since)
	w.putV2("/calico/journaled", "yes", 0)
	kept["/calico/journaled"] = "yes"
	moment := w.moment()
	w.putV2("/calico/too-late", "no", 0)
	w.run("restore", "--to-time", moment, "--yes")
	w.holdsExactly(cluster.V2, kept)
	w.holdsExactly(cluster.V3, data)
}
