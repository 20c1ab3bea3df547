package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/klauspost/compress/zstd"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The cluster in this case takes 20 writes a second, and has the default intervals: a segment every 5 s, and a backup
// every 15 minutes. The namespace is deleted just before the next backup is due, when there is the most to replay.
const (
	writesPerSegment  = 100
	segmentEvery      = 5 * time.Second
	segmentsPerBackup = int(15 * time.Minute / segmentEvery)
	segmentsPerHour   = int(time.Hour / segmentEvery)
)

func undo(b *bench) {
	const restore = "restore --to-time, 50k"
	data, shop := rig.Objects(50_000*b.scale, valueBytes), rig.Namespace("shop", 1000, valueBytes)
	b.fresh()
	b.put("control/settings.yaml", "compareInterval: 0s\njournalInterval: 0s\n") // The loading is no part of the day.
	check(b.Form(3, current))
	check(b.Load(b.ctx, cluster.V3, data))
	check(b.Load(b.ctx, cluster.V3, shop))
	b.run("backup", "now")
	b.writeSinceBackup(data)
	before := cluster.FineStamp(time.Now())
	time.Sleep(time.Second)
	check(b.Delete(b.ctx, shop))
	b.storeRestOfDay(data)

	var changes []struct{ Op string }
	check(json.Unmarshal([]byte(b.run("log", "--since", "1h", "--json")), &changes))
	if want := segmentsPerHour * writesPerSegment; len(changes) < want*99/100 {
		check(fmt.Errorf("the last hour has %d changes, and should have %d", len(changes), want))
	}
	for range 3 {
		took, memory := b.timeCommand("log", "--since", "1h")
		b.scaled("log --since 1h, 50k", ms(took), "ms", atMost(2000), 10)
		b.scaled("log --since 1h, 50k: the command's peak", memory, "MiB", atMost(150), 1.25)
	}
	time.Sleep(11 * time.Second) // An idle leader looks for requests less often.

	writer := checked(b.Write(cluster.V3, 5*time.Second))
	defer writer.Stop()
	var took time.Duration
	memory := b.peakMemory(func() { took, _ = b.timeCommand("undelete", "--namespace", "shop", "--to-time", before, "--yes") })
	writes := writer.Stop()
	if writes.Failed > 0 {
		check(fmt.Errorf("%d of another client's writes failed during the undelete", writes.Failed))
	}
	b.nothingLost(data, shop, writes.Acknowledged)
	b.scaled("undelete 1,000 objects, 50k", ms(took), "ms", atMost(10_000), 10)
	b.scaled("undelete, 50k: agent's peak", memory, "MiB", atMost(150), 1.25)
	b.scaled("undelete, 50k: the writer's longest wait", ms(writes.Gap), "ms", target{}, 0)
	if b.scale == 1 {
		writer := checked(b.Write(cluster.V3, retryAfter))
		defer writer.Stop()
		whole, _ := b.timeCommand("restore", "--to-time", before, "--yes")
		b.noteTime("undelete, 50k: the same", took, times(0.5, restore))
		b.noteTime(restore, whole, target{})
	}
}

// timeCommand returns how long a command took, and the most anonymous memory that it had, in MiB.
func (b *bench) timeCommand(args ...string) (took time.Duration, memory float64) {
	var stderr strings.Builder
	cmd, began, ended := b.Command(args...), time.Now(), make(chan error, 1)
	cmd.Stderr = &stderr
	check(cmd.Start())
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				check(fmt.Errorf("etcd-pilot %s: %w\n%s", args[0], err, &stderr))
			}
			return time.Since(began), memory
		case <-time.After(50 * time.Millisecond):
			memory = max(memory, procFigure(cmd.Process.Pid, "RssAnon"))
		}
	}
}

// writeSinceBackup makes the writes of 15 minutes as fast as etcd takes them, with the journal's interval shortened to
// give about as many segments. It compacts as kube-apiserver does, every five minutes' worth.
func (b *bench) writeSinceBackup(data rig.Data) {
	b.put("control/settings.yaml", "compareInterval: 0s\njournalInterval: 100ms\n")
	for b.ctx.Err() == nil && checked(b.Status()).JournalThrough.IsZero() {
		b.run("wait")
	}
	keys, client := slices.Sorted(maps.Keys(data)), checked(b.V3())
	defer client.Close()
	for third := range 3 {
		revision := checked(client.Get(b.ctx, "\x00")).Header.Revision
		for segment := range segmentsPerBackup / 3 {
			var g errgroup.Group
			g.SetLimit(25)
			paced, first := time.After(140*time.Millisecond), (third*segmentsPerBackup/3+segment)*writesPerSegment
			for _, key := range keys[first : first+writesPerSegment] {
				g.Go(func() error {
					_, err := client.Put(b.ctx, key, data[key])
					return err
				})
			}
			check(g.Wait())
			<-paced
		}
		checked(client.Compact(b.ctx, revision, clientv3.WithCompactPhysical()))
	}
	b.put("control/settings.yaml", "compareInterval: 0s\n")
	b.run("wait")
}

// storeRestOfDay makes up the journal of the 23 hours and 45 minutes before that, as an earlier cluster's, in the format
// of docs/formats.md. Before the last hour its values are cut short, which spares the S3 server 2 GB of memory.
func (b *bench) storeRestOfDay(data rig.Data) {
	const all = 24*segmentsPerHour - segmentsPerBackup
	b.S3.Delay(0)
	defer b.S3.Delay(s3Delay)
	keys, client, packer := slices.Sorted(maps.Keys(data)), b.S3.S3(), checked(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)))
	// The last hour is stored last and dated then, so that the time that the rest takes does not shorten it.
	var newest time.Time
	var g errgroup.Group
	g.SetLimit(4)
	for i := range all {
		inLastHour := all-i <= segmentsPerHour-segmentsPerBackup
		if i == 0 || all-i == segmentsPerHour-segmentsPerBackup {
			newest = time.Now().Add(-14 * time.Minute)
			if !inLastHour {
				newest = newest.Add(-time.Minute)
			}
		}
		end, from := newest.Add(-time.Duration(all-1-i)*segmentEvery).UnixMilli(), 1+i*writesPerSegment
		g.Go(func() error {
			lines := []byte(`{"format":1}` + "\n")
			for n := range writesPerSegment {
				key := keys[(from+n)%len(keys)]
				value := data[key]
				if !inLastHour {
					value = value[:8]
				}
				lines = fmt.Appendf(lines, `{"seen":%d,"revision":%d,"ops":[{"key":"%s","value":"%s","create":1,"version":2}]}`+"\n",
					end-int64(50*(writesPerSegment-1-n)), from+n+1,
					base64.StdEncoding.EncodeToString([]byte(key)), base64.StdEncoding.EncodeToString([]byte(value)))
			}
			body := packer.EncodeAll(lines, nil)
			name := fmt.Sprintf("pilot/journal/%013d_1_%d_%d_0_0_earlier_1_%d_%[3]d_00.zst", end, from, from+writesPerSegment, len(body))
			_, err := client.PutObject(b.ctx, &s3.PutObjectInput{Bucket: new(testenv.Bucket), Key: b.key(name), Body: bytes.NewReader(body)})
			return err
		})
	}
	check(g.Wait())
}
