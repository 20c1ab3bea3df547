package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// pinned is a client that knows one master, as kube-apiserver does, and keeps a watch open.
type pinned struct {
	world
	master *rig.Agent
	client *clientv3.Client
	ctx    context.Context
	watch  clientv3.WatchChan
	// own is the member that answered first.
	own uint64
}

func (w world) pin(a *rig.Agent) *pinned {
	w.t.Helper()
	client, ctx := w.v3()
	client.SetEndpoints(a.URL())
	p := &pinned{world: w, master: a, client: client, ctx: ctx}
	members, err := client.MemberList(ctx)
	must(w.t, err)
	for _, m := range members.Members {
		if m.Name == string(a.Name) {
			p.own = m.ID
		}
	}
	p.servedBy(true)
	p.watch = client.Watch(ctx, p.key(), clientv3.WithCreatedNotify())
	await(w, p.watch)
	return p
}

func (p *pinned) key() string { return "/pinned/" + string(p.master.Name) }

// servedBy waits until its own member, or another, answers a write, and the watch has seen that.
func (p *pinned) servedBy(own bool) {
	p.t.Helper()
	var revision int64
	testenv.Poll(p.t, limit, time.Millisecond, func() error {
		ctx, cancel := context.WithTimeout(p.ctx, 20*time.Second)
		defer cancel()
		reply, err := p.client.Put(ctx, p.key(), "x")
		if err != nil {
			return err
		}
		if revision = reply.Header.Revision; (reply.Header.MemberId == p.own) == own {
			return nil
		}
		if own && p.watch != nil {
			time.Sleep(5 * time.Second) // only a quiet connection comes back
		}
		return fmt.Errorf("%x answers on %s, whose own member is %x", reply.Header.MemberId, p.master.Name, p.own)
	})
	for seen := int64(0); p.watch != nil && seen < revision; {
		reply := await(p.world, p.watch)
		must(p.t, reply.Err())
		for _, event := range reply.Events {
			seen = event.Kv.ModRevision
		}
	}
}

// holdBack keeps an agent's etcd of some version from starting, for as long as the file that it returns exists.
func (w world) holdBack(a *rig.Agent, version string) (gate string) {
	dir := filepath.Join(a.Dir, "gated", version)
	gate = filepath.Join(dir, "gate")
	w.install(dir, fmt.Sprintf("#!/bin/sh\ncase $* in *--version) ;; *) while [ -e %s ]; do sleep 0.05; done;; esac\nexec %s \"$@\"\n",
		gate, testenv.Etcd(w.t, version)))
	a.EtcdDirs = append([]string{filepath.Dir(dir)}, a.EtcdDirs...)
	return gate
}

func TestAPinnedClientIsServedThroughoutAnUpgrade(t *testing.T) {
	const from, to = "3.3.15", "3.4.16"
	needs(t, from, to)
	w, gates := empty(t, rig.Options{}), map[*rig.Agent]string{}
	for range 3 {
		a := w.add()
		gates[a] = w.writeFile(w.holdBack(a, to), "")
	}
	must(t, w.Form(3, from))
	w.enableAuthentication()
	var clients []*pinned
	for _, a := range w.Agents {
		clients = append(clients, w.pin(a))
	}
	w.put("control/etcd-version", to)
	for waiting := slices.Clone(clients); len(waiting) > 0; time.Sleep(50 * time.Millisecond) {
		must(t, clients[0].ctx.Err())
		waiting = slices.DeleteFunc(waiting, func(p *pinned) bool {
			down := strings.Contains(w.log(p.master), "starting etcd "+to)
			if down {
				p.servedBy(false)
				must(t, os.Remove(gates[p.master]))
			}
			return down
		})
	}
	w.run("wait", "--version", to)
	for _, p := range clients {
		p.servedBy(true)
	}
}

func TestAPinnedClientOutlastsItsMember(t *testing.T) {
	const version = "3.6.17"
	needs(t, version)
	w := empty(t, rig.Options{})
	w.LeaderMayChange() // one whose member is down gives up the lead
	a := w.add()
	gate := w.holdBack(a, version)
	must(t, w.Form(3, version))
	client := w.pin(a)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		w.writeFile(gate, "")
		before := a.Etcds()[0]
		must(t, syscall.Kill(before, signal))
		client.servedBy(false)
		must(t, os.Remove(gate))
		client.servedBy(true)
		equal(t, "the old process's running on", slices.Contains(a.Etcds(), before), false)
		w.becomesReady()
	}
	w.logs(a, "restarting etcd, which "+string(cluster.Suspended))

	must(t, a.Wipe())
	w.writeFile(gate, "")
	w.start(a)
	client.servedBy(false)
	must(t, os.Remove(gate))
	w.finishes(cluster.Replace, time.Time{})
}

func TestDefragmentingMovesTheClientsFirst(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked, "--etcd-flag", "quota-backend-bytes=67108864")
	client := w.pin(w.Agents[0])
	w.run("pause")
	var revision int64
	for range 24 {
		reply, err := client.client.Put(client.ctx, "/big", strings.Repeat("x", 1<<20))
		must(t, err)
		revision = reply.Header.Revision
	}
	client.servedBy(true)
	_, err := client.client.Compact(client.ctx, revision, clientv3.WithCompactPhysical())
	must(t, err)
	w.run("resume")
	w.eventually(func() error { // etcd counts pages as free only after some more transactions
		_, _ = client.client.Put(client.ctx, "/small", "x")
		if !strings.Contains(w.run("history"), "freeing unused space") {
			return fmt.Errorf("nothing has been defragmented: %s", w.status().Reason)
		}
		return nil
	})
	w.finishes(cluster.Defragment, time.Time{})
	moved := func(a *rig.Agent) bool {
		return hasAll(w.log(a), []string{"finished defragmenting"}) && strings.Count(w.log(a), "starting etcd "+linked) > 1
	}
	equal(t, "a member's having been restarted and defragmented", slices.ContainsFunc(w.Agents, moved), true)
	client.servedBy(true)
}

func TestEtcdFlagsRollOutAndStopAtAMemberThatDoesNotStart(t *testing.T) {
	slow(t)
	w := empty(t, rig.Options{})
	w.LeaderMayChange() // one whose member is down gives up the lead
	own := w.add("--etcd-flag", "max-txn-ops=200")
	must(t, w.Form(3, linked))
	client := w.pin(w.Agents[1])
	runsWith := func(flag string) (members int) {
		for _, a := range w.Agents {
			members += strings.Count(w.readFile(fmt.Sprintf("/proc/%d/cmdline", a.Etcds()[0])), flag)
		}
		return members
	}

	w.put("control/settings.yaml", "etcdFlags: {snapshot-count: 5000, max-txn-ops: 300, snapshot-cuont: 1}\n")
	w.finishes(cluster.Restart, time.Time{})
	equal(t, "the members with the new flag", runsWith("--snapshot-count=5000"), 3)
	equal(t, "those with the one that a master has its own of", runsWith("--max-txn-ops=300"), 2)
	w.warns(cluster.CodeEtcdFlagIgnored, string(own.Name), "max-txn-ops", "snapshot-cuont")

	w.put("control/settings.yaml", "etcdFlags: {election-timeout: 1}\n")
	w.becomes(cluster.Blocked, cluster.CodeEtcdFlagsFailed, "election-timeout")
	equal(t, "the members with the old flags", runsWith("--snapshot-count=5000"), 3)

	since := time.Now()
	w.put("control/settings.yaml", "")
	w.finishes(cluster.Restart, since)
	equal(t, "the members with the flag that was removed", runsWith("--snapshot-count"), 0)
	w.warns(cluster.CodeEtcdFlagsDiffer, "--max-txn-ops is 200 on "+string(own.Name))
	equal(t, "the number of problems", len(w.status().Problems), 1)
	client.servedBy(true)
}

func TestEtcdFlagsRaiseAQuotaThatIsFull(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	w.put("control/settings.yaml", "etcdFlags: {quota-backend-bytes: 4194304}\n")
	w.finishes(cluster.Restart, time.Time{})
	client, ctx := w.v3()
	full := w.until(func(s cluster.Status) bool {
		for err := error(nil); err == nil; {
			_, err = client.Put(ctx, "/big", strings.Repeat("x", 200<<10))
		}
		return s.Phase == cluster.Blocked && s.Code == cluster.CodeNoSpace
	})
	w.put("control/settings.yaml", strings.Split(full.Reason, `"`)[1])
	w.eventually(func() error {
		_, err := client.Put(ctx, "/small", "fits again")
		return err
	})
	w.becomesReady()
}
