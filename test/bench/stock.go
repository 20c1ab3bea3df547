package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// This file does by hand what the agents do: on all three masters at once, and with no pause between steps.

const quotaFlag = "quota-backend-bytes=8589934592"

func stockEtcd(version string) string { return filepath.Join(testenv.EtcdDir(), version, "etcd") }

func etcdctl(version string) string {
	return filepath.Join(filepath.Dir(checked(filepath.EvalSymlinks(stockEtcd(version)))), "etcdctl")
}

func stockDir(a *rig.Agent) string { return filepath.Join(a.Dir, "stock") }

func (b *bench) identity(a *rig.Agent) []string {
	var peers []string
	for _, peer := range b.Agents {
		peers = append(peers, fmt.Sprintf("%s=https://%s:2380", peer.Name, peer.Address))
	}
	return []string{
		"--name", string(a.Name), "--data-dir", stockDir(a), "--initial-cluster", strings.Join(peers, ","),
		"--initial-advertise-peer-urls", fmt.Sprintf("https://%s:2380", a.Address),
	}
}

func (b *bench) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, args[0], args[1:]...)
	cmd.Env, cmd.SysProcAttr = []string{"ETCDCTL_API=3", memoryLimit}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// onEach runs a command on every master.
func (b *bench) onEach(command func(*rig.Agent) []string) {
	var all errgroup.Group
	for _, a := range b.Agents {
		cmd := b.command(command(a)...)
		all.Go(func() error {
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", cmd, err, out)
			}
			return nil
		})
	}
	check(all.Wait())
}

// stock prepares three members with no agents. start returns once all serve, with a function that stops them.
func (b *bench) stock(version string, flags ...string) (start func() (stop func(syscall.Signal))) {
	var members []*exec.Cmd
	for _, a := range b.Agents {
		members = append(members, b.stockMember(a, version, flags...))
	}
	stop := func(signal syscall.Signal) {
		for _, cmd := range members {
			_ = cmd.Process.Signal(signal)
		}
		for _, cmd := range members {
			_ = cmd.Wait()
		}
	}
	return func() func(syscall.Signal) {
		for _, cmd := range members {
			check(cmd.Start())
		}
		b.ending = append(b.ending, func() { stop(syscall.SIGKILL) })
		b.awaitServing(version, b.Agents...)
		return stop
	}
}

func (b *bench) stockMember(a *rig.Agent, version string, flags ...string) *exec.Cmd {
	if !cluster.MustVersion(version).IsV2() {
		flags = append(slices.Clip(flags), "--"+quotaFlag)
	}
	id := pki.Identity{Name: string(a.Name), Address: a.Address}
	f := checked(pki.NewKeeper(b.PKI(), filepath.Join(a.Dir, "pki"), id, 24*time.Hour)).Files()
	return b.command(slices.Concat([]string{
		stockEtcd(version), "--listen-client-urls", a.URL(), "--advertise-client-urls", a.URL(),
		"--listen-peer-urls", fmt.Sprintf("https://%s:2380", a.Address),
		"--cert-file", f.ServerCert, "--key-file", f.ServerKey, "--trusted-ca-file", f.ClientCA, "--client-cert-auth",
		"--peer-cert-file", f.PeerCert, "--peer-key-file", f.PeerKey, "--peer-trusted-ca-file", f.PeerCA, "--peer-client-cert-auth",
	}, b.identity(a), flags)...)
}

func (b *bench) awaitServing(version string, agents ...*rig.Agent) {
	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Minute)
	defer cancel()
	for _, a := range agents {
		client := checked(etcd.Dial(a.URL(), cluster.MustVersion(version), b.TLS))
		for !client.Health(ctx).Serving {
			check(ctx.Err())
			time.Sleep(10 * time.Millisecond)
		}
		client.Close()
	}
}

// runbook is the documented way from etcd2 to etcd3: stop all, migrate, start all.
func (b *bench) runbook(data rig.Data) (gap, whole time.Duration) {
	b.fresh()
	stop, start3 := b.stock("2.3.8")(), b.stock("3.2.21", "--enable-v2=false")
	check(b.Load(b.ctx, cluster.V2, data))
	writer := checked(b.Write(cluster.V2, retryAfter))
	defer writer.Stop()
	began := time.Now()
	stop(syscall.SIGTERM)
	b.onEach(func(a *rig.Agent) []string { return []string{etcdctl("3.2.21"), "migrate", "--data-dir", stockDir(a)} })
	start3()
	whole = time.Since(began)
	check(writer.Await())
	b.nothingLost(data)
	return writer.Stop().SwitchGap, whole
}

// etcd2Alone returns a writer's longest wait on an etcd2 that nothing is done to, over as many writes as it takes for
// etcd2 to save one raft snapshot. Each snapshot copies the whole keyspace, and may fall within a switchover.
func (b *bench) etcd2Alone(data rig.Data) time.Duration {
	const snapshotCount, whileItIsSaved = 10_000, 2_000
	b.fresh()
	b.stock("2.3.8")()
	check(b.Load(b.ctx, cluster.V2, data))
	time.Sleep(20 * time.Second) // for the snapshot that the loading has set off
	writer := checked(b.Write(cluster.V2, retryAfter))
	defer writer.Stop()
	for writer.Count() < snapshotCount+whileItIsSaved {
		check(writer.Await())
	}
	return writer.Stop().Gap
}

// restoreByHand starts from a backup that is on each master's disk already.
func (b *bench) restoreByHand(backup []byte, data rig.Data) time.Duration {
	b.fresh()
	file := func(a *rig.Agent) string { return filepath.Join(a.Dir, "snapshot") }
	for _, a := range b.Agents {
		check(os.WriteFile(file(a)+".gz", backup, 0o600))
	}
	syscall.Sync()
	start, began := b.stock(current), time.Now()
	b.onEach(func(a *rig.Agent) []string { return []string{"gunzip", file(a) + ".gz"} })
	b.onEach(func(a *rig.Agent) []string {
		etcdutl := filepath.Join(testenv.Root(), ".cache", "bin", "etcdutl")
		return append([]string{etcdutl, "snapshot", "restore", file(a)}, b.identity(a)...)
	})
	start()
	took := time.Since(began)
	b.nothingLost(data)
	return took
}

// saveByHand times "etcdctl snapshot save" to a member's own disk.
func (b *bench) saveByHand(a *rig.Agent) time.Duration {
	file, began := filepath.Join(b.Dir, "snapshot.db"), time.Now()
	defer os.Remove(file)
	check(b.command(etcdctl("3.4.16"), "--endpoints", a.URL(),
		"--cacert", b.ClientFile("ca.crt"), "--cert", b.ClientFile("client.crt"),
		"--key", b.ClientFile("client.key"), "snapshot", "save", file).Run())
	return time.Since(began)
}
