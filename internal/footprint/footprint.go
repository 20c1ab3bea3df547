// Package footprint keeps a process small that is idle most of its life, and moves gigabytes now and then.
package footprint

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Busy uses every core, and collects early, since most of the heap is then buffers that cost little to scan.
// Like Rest, it leaves alone what the environment has set.
func Busy() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.SetDefaultGOMAXPROCS()
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}

// Rest gives memory back, and keeps to one core: with more, each timer also wakes a thread that looks for work and finds none.
func Rest() {
	debug.FreeOSMemory()
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(100)
	}
	releaseProgram()
}

// RelaxTimers lets every timer be a millisecond late. After each wake-up, Go's monitor thread polls
// every 20 µs until the process sleeps again; then it looks once.
//
// Call it before any I/O: it stops the process until every thread has answered. With cgo it does nothing.
func RelaxTimers() {
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0)
}

// ExactTimers gives the calling thread the kernel's usual precision, for a child to inherit.
func ExactTimers() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(50*time.Microsecond), 0, 0, 0) }

// releaseProgram unmaps the pages of the program's own file; those still in use come back from the page
// cache. Most are of the linked-in etcd, and were touched only when its packages were initialised.
func releaseProgram() {
	program, err := os.Readlink("/proc/self/exe")
	maps, _ := os.ReadFile("/proc/self/smaps")
	var from, to uintptr
	readOnly := false
	for line := range strings.Lines(string(maps)) {
		switch fields := strings.Fields(line); {
		case err != nil || len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"):
			_, _ = fmt.Sscanf(fields[0], "%x-%x", &from, &to)
			readOnly = !strings.Contains(fields[1], "w") && strings.HasSuffix(line, " "+program+"\n")
		case readOnly && fields[0] == "Anonymous:" && fields[1] == "0": // a page that was relocated would lose its content
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
		}
	}
}
