package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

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

// evict drops a file from the page cache, except for pages that a process has mapped.
func evict(path string) {
	f := checked(os.Open(path))
	defer f.Close()
	check(f.Sync())
	check(unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}
