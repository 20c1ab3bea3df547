package etcd

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Metrics cost etcd more than any other probe does, so they are read rarely, and not while it starts.
const firstSyncSample, syncSampleEvery = 2 * time.Second, time.Minute

// syncBucket matches a line of the histogram of the log's syncs, under its name in etcd 2.3 and its name in 3.x.
var syncBucket = regexp.MustCompile(`^etcd_(?:disk_wal_fsync_duration|wal_fsync_durations)_seconds_bucket\{le="([^"]+)"\} (\S+)`)

// bucket counts the syncs that took at most so many seconds.
type bucket struct{ seconds, count float64 }

// SyncTimer follows how long one etcd process takes to sync its log. The zero value is ready, and safe for concurrent use.
type SyncTimer struct {
	mu      sync.Mutex
	next    time.Time
	buckets []bucket
	p99     time.Duration
}

// P99 returns a time within which 99% of the syncs between the last two samples ended, or zero if that is not known.
// It takes a sample if one is due.
func (t *SyncTimer) P99(ctx context.Context, c *Client) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch now := time.Now(); {
	case t.next.IsZero():
		t.next = now.Add(firstSyncSample)
	case now.After(t.next):
		t.next = now.Add(syncSampleEvery)
		t.add(readSyncBuckets(bytes.NewReader(c.metrics(ctx))))
	}
	return t.p99
}

// add keeps the last figure if the sample is missing, or has no new sync.
func (t *SyncTimer) add(sample []bucket) {
	if len(sample) == 0 {
		return
	}
	before := t.buckets
	if len(before) != len(sample) {
		before = make([]bucket, len(sample))
	}
	t.buckets = sample
	total := sample[len(sample)-1].count - before[len(sample)-1].count
	for i := 0; total > 0 && i < len(sample); i++ {
		if !math.IsInf(sample[i].seconds, 0) { // the last bucket has no bound, so the one before stands for it
			t.p99 = time.Duration(sample[i].seconds * float64(time.Second)).Round(time.Microsecond)
		}
		if sample[i].count-before[i].count >= 0.99*total {
			return
		}
	}
}

// readSyncBuckets picks one histogram out of thousands of lines. It returns nil unless that is whole.
func readSyncBuckets(metrics io.Reader) (buckets []bucket) {
	for lines := bufio.NewScanner(metrics); lines.Scan(); {
		if !strings.Contains(lines.Text(), "wal_fsync") {
			continue
		}
		if match := syncBucket.FindStringSubmatch(lines.Text()); match != nil {
			seconds, _ := strconv.ParseFloat(match[1], 64)
			count, _ := strconv.ParseFloat(match[2], 64)
			buckets = append(buckets, bucket{seconds, count})
		}
	}
	if len(buckets) == 0 || !math.IsInf(buckets[len(buckets)-1].seconds, 1) {
		return nil
	}
	return buckets
}
