package etcd

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestSyncTimeIsThatOfTheLatestSyncs(t *testing.T) {
	var timer SyncTimer
	for _, c := range []struct {
		counts []int
		want   time.Duration
	}{
		{[]int{0, 0, 0}, 0},
		{[]int{9990, 10000, 10000}, time.Millisecond},
		{[]int{10000, 10020, 10020}, 8 * time.Millisecond}, // over its whole life, it is still quick
		{[]int{10000, 10020, 10020}, 8 * time.Millisecond},
		{[]int{99999}, 8 * time.Millisecond}, // cut short
		{[]int{10100, 10120, 10120}, time.Millisecond},
		{[]int{10100, 10120, 10130}, 8 * time.Millisecond},
	} {
		metrics := "# TYPE etcd_disk_wal_fsync_duration_seconds histogram\n"
		for i, count := range c.counts {
			metrics += fmt.Sprintf("etcd_disk_wal_fsync_duration_seconds_bucket{le=%q} %d\n", []string{"0.001", "0.008", "+Inf"}[i], count)
		}
		if timer.add(readSyncBuckets(strings.NewReader(metrics))); timer.p99 != c.want {
			t.Errorf("after %v: got %s, want %s", c.counts, timer.p99, c.want)
		}
	}
}
