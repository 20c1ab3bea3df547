package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const (
	// current is the newest version that the cache has a stock binary of.
	current = "3.6.17"
	// retryAfter is the writer's timeout for each attempt.
	retryAfter = 300 * time.Millisecond
	valueBytes = 2048
	crashGap   = "raft's leader killed: write gap"
	tenTimes   = ", 10x the keys"
)

var cases = []struct {
	name   string
	run    func(*bench)
	scales bool
}{
	{"pinned", pinned, true}, {"by-hand", pinnedByHand, false},
	{"crash", crash, false}, {"switchover", switchover, true}, {"backup", backupAndRestore, true},
	{"hop", hop, false}, {"form", form, false}, {"rate", rate, false}, {"idle", idle, false},
	{"undo", undo, true},
}

func (b *bench) run(args ...string) string { return checked(b.Run(args...)) }

// start forms a cluster and fills it.
func (b *bench) start(version string, api cluster.API, keys int) rig.Data {
	b.fresh()
	check(b.Form(3, version))
	data := rig.Objects(keys*b.scale, valueBytes)
	check(b.Load(b.ctx, api, data))
	b.run("wait")
	return data
}

// scaled records a figure that is also measured with ten times the keys. growth is the factor by which it may then
// grow.
func (b *bench) scaled(name string, value float64, unit string, usual target, growth float64) {
	if b.scale > 1 {
		name, usual = name+tenTimes, times(growth, name)
	}
	b.note(name, value, unit, usual)
}

func ms(d time.Duration) float64 { return float64(d.Milliseconds()) }

func (b *bench) nothingLost(want ...rig.Data) {
	if lost := checked(b.Read(b.ctx, cluster.V3)).Missing(want...); len(lost) > 0 {
		check(fmt.Errorf("%d acknowledged writes are lost: %s", len(lost), cluster.Some(lost)))
	}
}

func crash(b *bench) {
	data := b.start(current, cluster.V3, 20_000)
	old, began := b.Agent(checked(b.Status()).Leader), time.Now()
	old.Kill()
	for checked(b.Status()).Leader == old.Name && b.ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	b.noteTime("the agents' leader killed: until status shows the next", time.Since(began), atMost(3000))
	client := checked(b.V3())
	defer client.Close()
	before := checked(client.MemberList(b.ctx)).Members
	wiped := before[slices.IndexFunc(before, func(m *etcdserverpb.Member) bool { return m.Name == string(old.Name) })]
	check(old.Wipe())
	began = time.Now()
	check(old.Start())
	b.awaitVoting(client, wiped)
	b.noteTime("a member wiped, 20k: until it votes again", time.Since(began), atMost(2000))
	b.run("wait")
	b.noteTime("a member wiped, 20k: until wait returns", time.Since(began), target{})

	writer := checked(b.Write(cluster.V3, retryAfter))
	defer writer.Stop()
	members := checked(b.Status()).Members
	b.Agent(members[slices.IndexFunc(members, func(m cluster.MemberStatus) bool { return m.RaftLeader })].Name).Kill()
	check(writer.Await())
	b.noteTime(crashGap, writer.Stop().Gap, target{})
	b.nothingLost(data, writer.Stop().Acknowledged)
}

// awaitVoting returns once etcd lists a wiped member again, with a new ID, as a voter that has started.
func (b *bench) awaitVoting(client *clientv3.Client, wiped *etcdserverpb.Member) {
	votes := func(m *etcdserverpb.Member) bool { return m.Name == wiped.Name && m.ID != wiped.ID && !m.IsLearner }
	for !slices.ContainsFunc(checked(client.MemberList(b.ctx)).Members, votes) {
		time.Sleep(10 * time.Millisecond)
	}
}

func switchover(b *bench) {
	const runbookGap, runbookWhole = "runbook, 20k: write gap", "runbook, 20k: whole"
	if b.scale == 1 {
		gap, whole := b.runbook(rig.Objects(20_000, valueBytes))
		b.noteTime(runbookGap, gap, target{})
		b.noteTime(runbookWhole, whole, target{})
	} else {
		alone := b.etcd2Alone(rig.Objects(20_000*b.scale, valueBytes))
		b.noteTime("etcd2 with no agent, 20k: the writer's longest wait"+tenTimes, alone, target{})
	}
	data := b.start("2.3.8", cluster.V2, 20_000)
	writer := checked(b.Write(cluster.V2, retryAfter))
	defer writer.Stop()
	b.put("control/etcd-version", current)
	edited := time.Now()
	memory := b.peakMemory(func() { b.run("wait", "--version", current) })
	b.scaled("switchover, 20k: edit to ready", ms(time.Since(edited)), "ms", times(3, runbookWhole), 10)
	check(writer.Await())
	writes := writer.Stop()
	b.nothingLost(data, writes.Acknowledged)
	b.scaled("switchover, 20k: write gap", ms(writes.SwitchGap), "ms", times(1.0/25, runbookGap), 2)
	if b.scale == 1 {
		b.noteTime("switchover, 20k: the same", writes.SwitchGap, times(1.0/4, crashGap))
	}
	wait := "switchover, 20k: the writer's longest wait"
	if b.scale > 1 {
		wait += tenTimes
	}
	b.noteTime(wait, writes.Gap, times(1.0/4, crashGap))
	b.scaled("switchover, 20k: agent's peak", memory, "MiB", atMost(float64(2*len(data)*valueBytes>>20)), 10)
}

func (b *bench) key(name string) *string {
	return new(strings.TrimPrefix(b.Store, "s3://"+testenv.Bucket+"/") + "/" + name)
}

func (b *bench) put(name, body string) {
	object := &s3.PutObjectInput{Bucket: new(testenv.Bucket), Key: b.key(name), Body: strings.NewReader(body)}
	checked(b.S3.S3().PutObject(b.ctx, object))
}

func backupAndRestore(b *bench) {
	const save, byHand = "etcdctl snapshot save, 50k", "restore by hand, 50k"
	data := b.start(current, cluster.V3, 50_000)
	leader := b.Agent(checked(b.Status()).Leader)
	time.Sleep(6 * time.Second) // for the journal to finish with the loading
	var name string
	for range 3 { // Alternate the two, since a machine's speed drifts by more than the target's margin.
		b.scaled(save, ms(b.saveByHand(leader)), "ms", target{}, 0)
		began := time.Now()
		memory := b.peakMemory(func() { name = b.run("backup", "now") })
		whole := time.Since(began)
		published := b.untilPublished(name)
		b.scaled("backup, 50k: until published", ms(published), "ms", times(1.1, save), 10)
		if b.scale > 1 {
			b.noteTime("backup, 50k: the same"+tenTimes, published, times(1.1, save+tenTimes))
		}
		b.scaled("backup, 50k: with the request and verification", ms(whole), "ms", target{}, 10)
		b.scaled("backup, 50k: agent's peak", memory, "MiB", atMost(150), 10)
	}

	writer := checked(b.Write(cluster.V3, retryAfter))
	defer writer.Stop()
	began := time.Now()
	memory := b.peakMemory(func() { b.run("restore", name, "--yes") })
	b.scaled("restore, 50k: whole", ms(time.Since(began)), "ms", times(5, byHand), 10)
	check(writer.Await())
	b.scaled("restore, 50k: write gap", ms(writer.Stop().SwitchGap), "ms", times(0.1, byHand), 2)
	b.scaled("restore, 50k: the writer's longest wait", ms(writer.Stop().Gap), "ms", target{}, 0)
	b.scaled("restore, 50k: agent's peak", memory, "MiB", atMost(150), 10)
	b.nothingLost(data)
	if b.scale == 1 {
		snapshot := &s3.GetObjectInput{Bucket: new(testenv.Bucket), Key: b.key(name + "/etcd.backup.gz")}
		object := checked(b.S3.S3().GetObject(b.ctx, snapshot))
		defer object.Body.Close()
		b.noteTime(byHand, b.restoreByHand(checked(io.ReadAll(object.Body)), data), target{})
	}
}

// untilPublished is how long a backup took, by the log of the agent that led then.
func (b *bench) untilPublished(name string) time.Duration {
	line := regexp.MustCompile(`took backup ` + name + `.* took=(\S+)`)
	for _, a := range b.Agents {
		if logged := line.FindSubmatch(checked(os.ReadFile(a.LogFile()))); logged != nil {
			return checked(time.ParseDuration(string(logged[1])))
		}
	}
	panic(failed{fmt.Errorf("no agent's log has the backup %s", name)})
}

func hop(b *bench) {
	data := b.start("3.5.36", cluster.V3, 50_000)
	for _, to := range []string{current, etcd.LinkedVersion.String()} {
		writer := checked(b.Write(cluster.V3, retryAfter))
		b.run("set-version", to)
		check(writer.Await())
		writes, last := writer.Stop(), checked(b.Status()).LastOperation
		b.noteTime("hop to "+to+", 50k: whole", last.Ended.Sub(last.Started), atMost(15000))
		b.noteTime("hop to "+to+", 50k: write gap", writes.Gap, times(1.0/8, crashGap))
		b.nothingLost(data, writes.Acknowledged)
	}
}

// form is tried several times in each run, since most of it is raft's random wait for a first election.
func form(b *bench) {
	for range 3 {
		formOnce(b)
	}
}

func formOnce(b *bench) {
	const byHand = "starting three etcd by hand"
	b.fresh()
	start, began := b.stock(current), time.Now()
	start()
	b.noteTime(byHand, time.Since(began), target{})
	b.fresh()
	b.run("init", "--members", "3", "--version", current)
	began = time.Now()
	for _, a := range b.Agents {
		check(a.Start())
	}
	b.run("wait")
	b.noteTime("forming three members, to ready", time.Since(began), times(3, byHand))
}

// rate loads the two clusters in turns: a machine's speed drifts by more than the target's margin.
func rate(b *bench) {
	const alone, turns = "write rate with no agent", 4
	b.fresh()
	b.stock(current)()
	stock := b.Cluster
	b.another()
	check(b.Form(3, current))
	spent := func() (agents, ports, etcds float64) {
		for _, a := range b.Agents {
			agents, ports, etcds = agents+cpuSeconds(a.Child()), ports+cpuSeconds(a.PID()), etcds+cpuSeconds(a.Etcds()[0])
		}
		return agents, ports, etcds
	}
	agentsBefore, portsBefore, etcdsBefore := spent()
	var without, with float64
	for range turns {
		without, with = without+b.writeRate(stock)/turns, with+b.writeRate(b.Cluster)/turns
	}
	b.note(alone, without, "/s", target{})
	b.note("write rate with the journal on", with, "/s", target{baseline: alone, least: 0.95})
	agents, ports, etcds := spent()
	b.note("meanwhile, the agents' processor time over etcd's", 100*(agents-agentsBefore)/(etcds-etcdsBefore), "%", target{})
	b.note("and the client ports'", 100*(ports-portsBefore)/(etcds-etcdsBefore), "%", target{})
	var direct, throughPort []time.Duration
	for range turns {
		direct, throughPort = append(direct, b.latencies(stock)...), append(throughPort, b.latencies(b.Cluster)...)
	}
	median := func(all []time.Duration) float64 {
		return float64(slices.Sorted(slices.Values(all))[len(all)/2].Microseconds()) / 1000
	}
	b.note("one writer's median with no agent", median(direct), "ms", target{})
	b.note("added to that with agents", median(throughPort)-median(direct), "ms", atMost(0.2))
	b.run("wait")
	if checked(b.Status()).JournalThrough.IsZero() {
		check(errors.New("the journal was not running"))
	}
}

// latencies are those of writes that are sent one after another, to each member in turn.
func (b *bench) latencies(c *rig.Cluster) (all []time.Duration) {
	client, value := checked(c.V3()), strings.Repeat("x", valueBytes)
	defer client.Close()
	for range 300 {
		began := time.Now()
		checked(client.Put(b.ctx, "/latency", value))
		all = append(all, time.Since(began))
	}
	return all
}

// writeRate has a few clients write as fast as they are answered, for one of the journal's intervals.
func (b *bench) writeRate(c *rig.Cluster) float64 {
	const clients, window = 8, 5 * time.Second
	data := rig.Objects(5000, valueBytes)
	keys, client := slices.Sorted(maps.Keys(data)), checked(c.V3())
	defer client.Close()
	ctx, cancel := context.WithTimeout(b.ctx, window)
	defer cancel()
	var next, done atomic.Int64
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for ctx.Err() == nil {
				key := keys[int(next.Add(1))%len(keys)]
				if _, err := client.Put(ctx, key, data[key]); err == nil {
					done.Add(1)
				}
			}
		})
	}
	all.Wait()
	time.Sleep(time.Second) // Let this cluster finish its work, so that it does not slow the other's turn.
	return float64(done.Load()) / window.Seconds()
}

func idle(b *bench) {
	// S3's list prices per request, and the month that they are counted over.
	const window, getPrice, otherPrice, month = 30 * time.Second, 0.0004 / 1000, 0.005 / 1000, 30 * 24 * time.Hour
	b.fresh()
	check(b.Form(3, current))
	leader := b.Agent(checked(b.Status()).Leader)
	follower := b.Agents[slices.IndexFunc(b.Agents, func(a *rig.Agent) bool { return a != leader })]
	time.Sleep(10 * time.Second) // for the agents to come to rest
	var gets, others atomic.Int64
	b.S3.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && !r.URL.Query().Has("list-type") {
			gets.Add(1)
		} else {
			others.Add(1)
		}
		time.Sleep(s3Delay)
		next.ServeHTTP(w, r)
	})
	leaderBefore, followerBefore := agentSeconds(leader), agentSeconds(follower)
	time.Sleep(window)
	cost := float64(gets.Load())*getPrice + float64(others.Load())*otherPrice
	b.note("idle: S3 requests of three agents", cost*float64(month/window), "$/month", atMost(6))
	b.note("idle: the leader's share of a core", 100*(agentSeconds(leader)-leaderBefore)/window.Seconds(), "%", atMost(0.5))
	b.note("idle: a follower's share of a core", 100*(agentSeconds(follower)-followerBefore)/window.Seconds(), "%", atMost(0.5))
	supervisor := procFigure(leader.PID(), "RssAnon") // the rest is the program's file, which the two share
	b.note("idle: the leader's resident memory", procFigure(leader.Child(), "VmRSS")+supervisor, "MiB", atMost(60))
	b.note("idle: of that, anonymous", procFigure(leader.Child(), "RssAnon")+supervisor, "MiB", target{})
}
