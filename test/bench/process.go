package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

func procFigure(pid int, field string) (value float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if m := regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status); m != nil {
		_, _ = fmt.Sscan(string(m[1]), &value)
	}
	return math.Round(value / 1024)
}

// peakMemory returns the most anonymous memory, in MiB, that any agent and its supervisor had during do.
func (b *bench) peakMemory(do func()) float64 {
	var done atomic.Bool
	defer done.Store(true)
	peak := make(chan float64, 1)
	go func() {
		var most float64
		children := map[int]int{}
		for _, a := range b.Agents {
			children[a.PID()] = a.Child()
		}
		for ; !done.Load(); time.Sleep(50 * time.Millisecond) {
			for supervisor, agent := range children {
				most = max(most, procFigure(supervisor, "RssAnon")+procFigure(agent, "RssAnon"))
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

// agentSeconds is the processor time of an agent and its supervisor.
func agentSeconds(a *rig.Agent) float64 { return cpuSeconds(a.PID()) + cpuSeconds(a.Child()) }
