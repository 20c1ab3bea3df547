package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// This file measures what Kubernetes feels: the requests to an apiserver that knows one member.

const (
	previous       = "3.5.36"
	whenIdle       = "apiserver, idle"
	restartsByHand = "apiserver, each member restarted by hand"
	killedByHand   = "apiserver, its etcd killed and started again by hand"
	restoredByHand = "apiserver, a restore by script"
	slowest        = ": slowest request"
)

// noteRequests records both figures of a case. Every target after the first gets a line of its own.
func (b *bench) noteRequests(name string, saw requests, failed target, targets ...target) {
	b.scaled(name+": failed requests", float64(saw.failed), "", failed, 0)
	if b.scale > 1 {
		b.find(name + ": failed requests" + tenTimes).target = failed
	}
	b.scaled(name+slowest, ms(saw.slowest), "ms", targets[0], 2)
	for _, t := range targets[1:] {
		if b.scale == 1 {
			b.noteTime(name+": the same", saw.slowest, t)
		}
	}
}

func pinned(b *bench) {
	b.start(current, cluster.V3, 50_000)
	local := b.Agents[0]
	s := b.startAPIServer(local)
	measure := func(name string, do func(), failed target, targets ...target) {
		b.noteRequests(name, s.during(name, do), failed, targets...)
	}
	planned := func(name string, do func()) {
		measure(name, do, never(), atMost(300), times(1.0/5, restartsByHand+slowest))
	}
	unfelt := func(name string, do func()) { measure(name, do, never(), atMost(100), times(0, whenIdle+slowest)) }
	time.Sleep(3 * time.Second) // for the apiserver to fill its caches
	if b.scale == 1 {
		measure(whenIdle, func() { time.Sleep(5 * time.Second) }, never(), target{})
	}
	planned("apiserver, one minor down", func() { b.run("set-version", previous) })
	planned("apiserver, one minor up", func() { b.run("set-version", current) })
	if b.scale == 1 {
		unfelt("apiserver, agent killed", func() {
			back := b.replaceAgent(local, func() { local.SignalChild(syscall.SIGKILL) })
			b.noteTime("agent killed: until the next answers on its HTTP port", back, atMost(2000))
		})
		unfelt("apiserver, agent upgraded", func() { b.replaceAgent(local, func() { local.Signal(syscall.SIGHUP) }) })
		unfelt("apiserver, comparing hashes", b.compareOnce)
		var name string
		unfelt("apiserver, a backup", func() { name = b.run("backup", "now") })
		b.makeFollower(local)
		measure("apiserver, its etcd killed", func() {
			check(syscall.Kill(local.Etcds()[0], syscall.SIGKILL))
			time.Sleep(time.Second)
			b.run("wait")
		}, atMost(1), atMost(500), times(0, killedByHand+slowest))
		measure("apiserver, a restore", func() { b.run("restore", name, "--yes") }, atMost(1), atMost(1000), times(0, restoredByHand+slowest))
	}
	b.run("pause")
	b.bloat()
	planned("apiserver, defragmenting", func() {
		b.run("resume")
		b.until(func() bool {
			last := checked(b.Status()).LastOperation
			return last.Kind == cluster.Defragment && last.Result == cluster.Done
		})
	})
}

func (b *bench) until(done func() bool) {
	for deadline := time.Now().Add(10 * time.Minute); !done(); time.Sleep(500 * time.Millisecond) {
		if check(b.ctx.Err()); time.Now().After(deadline) {
			check(fmt.Errorf("waited in vain: %s", checked(b.Status()).Reason))
		}
	}
}

// replaceAgent ends an agent, and returns how long it took until the next one answered.
func (b *bench) replaceAgent(a *rig.Agent, end func()) time.Duration {
	web, before, began := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, a.Child(), time.Now()
	end()
	for syscall.Kill(before, 0) == nil {
		time.Sleep(10 * time.Millisecond)
	}
	for ; ; time.Sleep(10 * time.Millisecond) {
		check(b.ctx.Err())
		if reply, err := web.Get(fmt.Sprintf("http://%s:3986/healthz", a.Address)); err == nil {
			check(reply.Body.Close())
			defer b.run("wait")
			return time.Since(began)
		}
	}
}

// compareOnce brings the hourly comparison forward.
func (b *bench) compareOnce() {
	comparisons := func() (n int) {
		for _, a := range b.Agents {
			n += strings.Count(string(checked(os.ReadFile(a.LogFile()))), "the members hold the same data")
		}
		return n
	}
	before := comparisons()
	b.put("control/settings.yaml", "compareInterval: 6s\n")
	b.until(func() bool { return comparisons() > before })
	b.put("control/settings.yaml", "")
	b.run("wait")
}

func (b *bench) makeFollower(a *rig.Agent) {
	client := checked(etcd.Dial(a.URL(), cluster.MustVersion(current), b.TLS))
	defer client.Close()
	h := client.Health(b.ctx)
	check(client.HandOver(b.ctx, h.Members[slices.IndexFunc(h.Members, func(m cluster.Member) bool { return m.ID != h.ID })].ID))
}

// bloat leaves more than half of each database unused.
func (b *bench) bloat() {
	client := checked(b.V3())
	defer client.Close()
	// etcd keeps its last 10,000 entries or so in memory, so more data must come in smaller values.
	value, size := strings.Repeat("x", 1<<20/b.scale), checked(client.Status(b.ctx, b.Agents[0].URL())).DbSize
	var revision int64
	for range size * 5 / 4 / int64(len(value)) {
		revision = checked(client.Put(b.ctx, "/bloat", value)).Header.Revision
	}
	b.run("backup", "now") // which lets the journal get past it
	checked(client.Compact(b.ctx, revision, clientv3.WithCompactPhysical()))
	time.Sleep(2 * time.Second)
}

// pinnedByHand has the baselines: the same apiserver on three members with no agents.
func pinnedByHand(b *bench) {
	b.fresh()
	members := map[*rig.Agent]*exec.Cmd{}
	start := func(version string, agents ...*rig.Agent) {
		for _, a := range agents {
			members[a] = b.stockMember(a, version)
			check(members[a].Start())
		}
		b.awaitServing(version, agents...)
	}
	stop := func(signal syscall.Signal, agents ...*rig.Agent) {
		for _, a := range agents {
			if cmd := members[a]; cmd != nil {
				_, _ = cmd.Process.Signal(signal), cmd.Wait()
			}
		}
	}
	b.ending = append(b.ending, func() { stop(syscall.SIGKILL, b.Agents...) })
	start(previous, b.Agents...)
	check(b.Load(b.ctx, cluster.V3, rig.Objects(50_000, valueBytes)))
	local := b.Agents[0]
	s := b.startAPIServer(local)
	measure := func(name string, do func()) { b.noteRequests(name, s.during(name, do), target{}, target{}) }
	measure(restartsByHand, func() {
		for _, a := range b.Agents {
			stop(syscall.SIGTERM, a)
			start(current, a)
		}
	})
	b.makeFollower(local)
	measure(killedByHand, func() {
		stop(syscall.SIGKILL, local)
		start(current, local)
	})
	snapshot := checked(os.Create(filepath.Join(b.Dir, "snapshot.db")))
	defer snapshot.Close()
	client := checked(etcd.Dial(local.URL(), cluster.MustVersion(current), b.TLS))
	defer client.Close()
	check(client.Snapshot(b.ctx, snapshot))
	measure(restoredByHand, func() {
		stop(syscall.SIGKILL, b.Agents...)
		b.onEach(func(a *rig.Agent) []string {
			check(os.RemoveAll(stockDir(a)))
			etcdutl := filepath.Join(testenv.Root(), ".cache", "bin", "etcdutl")
			return append([]string{etcdutl, "snapshot", "restore", snapshot.Name(), "--bump-revision=1000000000", "--mark-compacted"},
				b.identity(a)...)
		})
		start(current, b.Agents...)
	})
}
