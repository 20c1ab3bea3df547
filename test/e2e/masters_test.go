package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The tests in this file are about what real masters have: shared directories, firewalls and old builds of etcd.

func TestALeaderOnADirectoryStoreStaysUntilItFreezes(t *testing.T) {
	slow(t)
	t.Parallel()
	w := exactly(t, rig.Options{})
	must(t, w.Form(3, linked))
	leader := w.leader()
	time.Sleep(cluster.SilentAfter + cluster.Heartbeat) // a leader that seems silent is replaced within this
	equal(t, "the leader", w.leader().Name, leader.Name)
	leader.SignalChild(syscall.SIGSTOP)
	w.until(func(s cluster.Status) bool { return s.Leader != leader.Name })
	leader.SignalChild(syscall.SIGCONT)
	w.run("wait")
}

// inOwnNetwork runs the test again in a network and a mount namespace of its own, and reports whether this is that run.
func inOwnNetwork(t *testing.T) bool {
	const inside = "PILOT_TEST_OWN_NETWORK"
	unshare, ip := testenv.Program(t, "unshare"), testenv.Program(t, "ip")
	if os.Getenv(inside) != "" {
		must(t, exec.Command(ip, "link", "set", "lo", "up").Run())
		return true
	}
	t.Parallel()
	cmd := exec.Command(unshare, "--map-root-user", "--net", "--mount", os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1")
	if program == "" { // it is built already
		cmd.Env = append(cmd.Env, "PILOT_TEST_PROGRAM="+filepath.Join(testenv.Root(), "bin", "etcd-pilot"))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v:\n%s", err, out)
	}
	return false
}

func TestAFirewallIsNamedBeforeItMatters(t *testing.T) {
	needs(t, etcd2)
	nft := testenv.Program(t, "nft")
	if !inOwnNetwork(t) {
		return
	}
	firewall := func(rules ...string) {
		cmd := exec.Command(nft, "-f", "-")
		cmd.Stdin = strings.NewReader("flush ruleset\ntable ip test { chain in { type filter hook input priority 0;\n" +
			strings.Join(rules, "\n") + "\n}\n}\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	w := another(t, rig.Options{})
	a, b, c := w.add(), w.add(), w.add()
	w.run("init", "--members", "3", "--version", etcd2)
	healed := w.LeaderMayChange() // the other two may reach each other first
	firewall("tcp dport 3996 drop", "udp dport 3996 drop")
	w.start(a)
	w.becomes(cluster.Forming, cluster.CodeTooFewAgents, "1 of 3")
	w.start(b, c)
	w.becomes(cluster.Forming, cluster.CodeTooFewAgents, fmt.Sprintf("etcd-b's gossip port, %s:3996 (no answer)", b.Address),
		"etcd-c's gossip port")

	firewall(fmt.Sprintf("ip daddr %s tcp dport 3984 drop", b.Address),
		fmt.Sprintf("ip daddr %s tcp dport 3994 reject with icmp type host-prohibited", c.Address))
	w.run("wait")
	healed()
	data := w.load(cluster.V2, 20)
	w.warns(cluster.CodePortUnreachable, "etcd-c", fmt.Sprintf("etcd-b's standby peer port, %s:3984", b.Address))
	w.warns(cluster.CodePortUnreachable, "etcd-a", "etcd-c's standby client port")
	w.refused("open that port between the masters", "set-version", linked)

	firewall()
	w.until(func(s cluster.Status) bool { return !s.Problems.Has(cluster.CodePortUnreachable) })
	w.run("set-version", linked)
	w.holdsExactly(cluster.V3, data)
}

func TestEtcd32HandsOverUnderAnOpenWatch(t *testing.T) {
	needs(t, "3.2.21", "3.3.15")
	w := formed(t, 3, etcd2)
	for _, a := range w.Agents { // as each master's apiserver does
		client, err := etcd.Dial(a.URL(), etcd.LinkedVersion, w.TLS)
		must(t, err)
		t.Cleanup(client.Close)
		go func() {
			for ; t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
				for range client.V3.Watch(t.Context(), "/registry") {
					continue
				}
			}
		}()
	}
	handovers := func() (n int) {
		for _, a := range w.Agents {
			n += strings.Count(w.log(a), "finished leadership transfer")
		}
		return n
	}
	w.run("set-version", "3.2.21") // the watches pass through the forwarder
	afterSettling := handovers()
	w.run("set-version", "3.3.15")
	if afterSettling == 0 || handovers() == afterSettling {
		t.Fatalf("raft's leader handed over %d times while the members settled, and %d times in the upgrade",
			afterSettling, handovers()-afterSettling)
	}
}

func TestAnEtcdThatCachesTheHostsFileIsRestartedWhenThatChanges(t *testing.T) {
	slow(t)
	w := empty(t, rig.Options{Flags: []string{"--dns-suffix", suffix}})
	dir := filepath.Join(w.Dir, "old", etcd2)
	w.install(dir, fmt.Sprintf("#!/bin/sh\n[ \"$*\" = --version ] && printf 'etcd Version: %s\\nGo Version: go1.5.1\\n' && exit\n"+
		"exec %s \"$@\"\n", etcd2, testenv.Etcd(t, etcd2)))
	for range 3 {
		a := w.add()
		a.EtcdDirs = []string{filepath.Dir(dir)}
		w.ownHosts(a)
	}
	must(t, w.Form(3, etcd2))
	data, mover, since := w.load(cluster.V2, 20), w.follower(), time.Now()
	var before []int
	for _, a := range w.Agents {
		before = append(before, a.Etcds()...)
	}
	equal(t, "the number of operations", len(w.history()), 1)
	mover.Kill()
	mover.Address = testenv.Addr(t)
	w.start(mover)
	w.finishes(cluster.Restart, since)
	for _, a := range w.Agents {
		equal(t, string(a.Name)+"'s running on with the old addresses", slices.Contains(before, a.Etcds()[0]), false)
	}
	w.holdsExactly(cluster.V2, data)
}
