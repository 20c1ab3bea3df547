package main

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

const (
	s3Delay = 30 * time.Millisecond
	// retryAfter is how long the writer gives each try.
	retryAfter = 300 * time.Millisecond
	valueBytes = 2048
)

var cases = []struct {
	name string
	run  func(*bench)
}{{"switchover", switchover}, {"backup", backupAndRestore}, {"hop", hop}, {"healing", healing}, {"idle", idle}}

func (b *bench) run(args ...string) string { return checked(b.Run(args...)) }

// start forms a cluster and fills it, and returns the data and what to call its size.
func (b *bench) start(version string, api cluster.API, keys int) (rig.Data, string) {
	check(b.Form(3, version))
	data := rig.Objects(keys*b.scale, valueBytes)
	check(b.Load(b.ctx, api, data))
	b.run("wait")
	return data, fmt.Sprintf(", %dk keys", len(data)/1000)
}

func (b *bench) nothingLost(want ...rig.Data) {
	if lost := checked(b.Read(b.ctx, cluster.V3)).Missing(want...); len(lost) > 0 {
		check(fmt.Errorf("%d acknowledged writes are lost: %s", len(lost), cluster.Some(lost)))
	}
}

func (b *bench) lastTook() time.Duration {
	last := checked(b.Status()).LastOperation
	return last.Ended.Sub(last.Started)
}

func procFigure(pid int, field string) (value float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if m := regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status); m != nil {
		_, _ = fmt.Sscan(string(m[1]), &value)
	}
	return math.Round(value / 1024)
}

// peakMemory returns the most anonymous memory, in MiB, that any agent had during do.
func (b *bench) peakMemory(do func()) float64 {
	var done atomic.Bool
	defer done.Store(true)
	peak := make(chan float64, 1)
	go func() {
		var most float64
		for ; !done.Load(); time.Sleep(50 * time.Millisecond) {
			for _, a := range b.Agents {
				most = max(most, procFigure(a.PID(), "RssAnon"))
			}
		}
		peak <- most
	}()
	do()
	done.Store(true)
	return <-peak
}

func switchover(b *bench) {
	data, size := b.start("2.3.8", cluster.V2, 20_000)
	writer := checked(b.Write(cluster.V2, retryAfter))
	defer writer.Stop()
	b.run("set-version", "3.6.17", "--no-wait")
	edited := time.Now()
	memory := b.peakMemory(func() { b.run("wait", "--version", "3.6.17") })
	b.noteTime("switchover: from the edit to ready"+size, time.Since(edited), 0)
	check(writer.Await())
	writes := writer.Stop()
	b.nothingLost(data, writes.Acknowledged)
	b.noteTime("switchover: write gap at the commit"+size, writes.SwitchGap, 2*time.Second)
	b.noteTime("switchover: longest wait of the writer"+size, writes.Gap, 2*time.Second)
	b.note("switchover: agent's anonymous memory"+size, memory, "MiB", 0)
}

func backupAndRestore(b *bench) {
	data, size := b.start(etcd.LinkedVersion.String(), cluster.V3, 50_000)
	leader := b.Agent(checked(b.Status()).Leader)
	time.Sleep(6 * time.Second) // for the journal to finish with the loading
	etcdctl := filepath.Join(filepath.Dir(checked(filepath.EvalSymlinks(filepath.Join(testenv.EtcdDir(), "3.4.16", "etcd")))), "etcdctl")
	began := time.Now()
	check(exec.Command(etcdctl, "--endpoints", leader.URL(), "--cacert", b.ClientFile("ca.crt"), "--cert", b.ClientFile("client.crt"),
		"--key", b.ClientFile("client.key"), "snapshot", "save", filepath.Join(b.Dir, "snapshot.db")).Run())
	stock := time.Since(began)
	var name string
	memory := b.peakMemory(func() { began, name = time.Now(), b.run("backup", "now") })
	whole := time.Since(began)
	logged := regexp.MustCompile(`took backup ` + name + `.* took=(\S+)`).FindSubmatch(checked(os.ReadFile(leader.LogFile())))
	ours := checked(time.ParseDuration(string(logged[1])))
	b.noteTime("etcdctl snapshot save"+size, stock, 0)
	b.noteTime("backup: until published"+size, ours, 0)
	b.note("backup: against etcdctl"+size, math.Round(100*ours.Seconds()/stock.Seconds())/100, "x", 1.3)
	b.noteTime("backup now: with asking and the proof"+size, whole, 0)
	b.note("backup: agent's anonymous memory"+size, memory, "MiB", 150)

	writer := checked(b.Write(cluster.V3, retryAfter))
	defer writer.Stop()
	memory = b.peakMemory(func() { b.run("restore", name, "--yes") })
	check(writer.Await())
	b.noteTime("restore: whole"+size, b.lastTook(), 0)
	b.noteTime("restore: write gap at the commit, by the leader's clock"+size, time.Duration(checked(b.Status()).LastOperation.WriteGapMs)*time.Millisecond, time.Second)
	b.noteTime("restore: longest wait of the writer"+size, writer.Stop().Gap, time.Second)
	b.note("restore: agent's anonymous memory"+size, memory, "MiB", 150)
	b.nothingLost(data)
}

func hop(b *bench) {
	data, size := b.start("3.5.36", cluster.V3, 50_000)
	for _, to := range []string{"3.6.17", etcd.LinkedVersion.String()} {
		writer := checked(b.Write(cluster.V3, retryAfter))
		b.run("set-version", to)
		check(writer.Await())
		writes := writer.Stop()
		b.noteTime("hop to "+to+size, b.lastTook(), 15*time.Second)
		b.noteTime("hop to "+to+": longest wait of the writer"+size, writes.Gap, 350*time.Millisecond)
		b.nothingLost(data, writes.Acknowledged)
	}
}

func healing(b *bench) {
	data, size := b.start(etcd.LinkedVersion.String(), cluster.V3, 20_000)
	old, began := b.Agent(checked(b.Status()).Leader), time.Now()
	old.Kill()
	for checked(b.Status()).Leader == old.Name && b.ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	b.noteTime("a killed leader is replaced, as status shows it", time.Since(began), 3*time.Second)
	check(old.Wipe())
	began = time.Now()
	check(old.Start())
	b.run("wait")
	b.noteTime("a wiped member votes again"+size, time.Since(began), 15*time.Second)

	writer := checked(b.Write(cluster.V3, retryAfter))
	defer writer.Stop()
	members := checked(b.Status()).Members
	b.Agent(members[slices.IndexFunc(members, func(m cluster.MemberStatus) bool { return m.RaftLeader })].Name).Kill()
	check(writer.Await())
	b.noteTime("for comparison: write gap when raft's leader is killed", writer.Stop().Gap, 0)
	b.nothingLost(data)
}

func cpuSeconds(pid int) (total float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range threads {
		var nanoseconds float64
		stat, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(stat), &nanoseconds)
		total += nanoseconds / 1e9
	}
	return total
}

func idle(b *bench) {
	// S3's list prices per request, and the month that they are counted over.
	const window, getPrice, otherPrice, month = 30 * time.Second, 0.0004 / 1000, 0.005 / 1000, 30 * 24 * time.Hour
	check(b.Form(3, etcd.LinkedVersion.String()))
	leader := b.Agent(checked(b.Status()).Leader)
	time.Sleep(3 * time.Second)
	var gets, others atomic.Int64
	b.S3.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		map[bool]*atomic.Int64{true: &gets, false: &others}[r.Method == http.MethodGet && !r.URL.Query().Has("list-type")].Add(1)
		time.Sleep(s3Delay)
		next.ServeHTTP(w, r)
	})
	before := cpuSeconds(leader.PID())
	time.Sleep(window)
	b.note("idle: S3 requests of three agents", math.Round(100*(float64(gets.Load())*getPrice+float64(others.Load())*otherPrice)*float64(month/window))/100, "$/month", 6)
	b.note("idle: the leader's share of a core", math.Round(10000*(cpuSeconds(leader.PID())-before)/window.Seconds())/100, "%", 0.5)
	b.note("idle: the leader's resident memory", procFigure(leader.PID(), "VmRSS"), "MiB", 40)
	b.note("idle: of that, anonymous", procFigure(leader.PID(), "RssAnon"), "MiB", 0)
}
