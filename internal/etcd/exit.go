package etcd

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var (
	fatalLine = regexp.MustCompile(`^(panic|fatal error): |"level":"(fatal|panic)"| C \| |^flag provided|^invalid value`)
	logPrefix = regexp.MustCompile(`^[-0-9/]+ [0-9:.]+ ([A-Z] \| )?`)
	// damagedData matches what any version of etcd says when it cannot read its own files.
	damagedData = regexp.MustCompile(`(?i)crc mismatch|invalid database|checksum error|(wal|walpb): |read wal error|` +
		`failed to (read|open) wal|is the raft log corrupted|was the raft log corrupted|freepages: failed|snapshot file doesn't exist|` +
		`failed to recover v3 backend|recovering backend from snapshot|already been bootstrapped|permanently removed|` +
		`failed to unmarshal|cannot unmarshal|` + inBolt + "|" + inLog)
	// boltFrame matches a line of a stack trace in the database's library, which has many ways to panic on a damaged page.
	boltFrame = regexp.MustCompile(`^\S*(/bbolt|boltdb/bolt)\S*\.\S*\(`)
	// logFrame matches one in the write-ahead log's decoder, which in old versions panics on a damaged length.
	logFrame = regexp.MustCompile(`^\S*/wal\.\(\*decoder\)`)
)

// These are put before the message of such a panic.
const (
	inBolt = "while reading its database"
	inLog  = "while reading its log"
)

// ErrDamaged means that a member's files cannot be read.
var ErrDamaged = errors.New("its data is damaged")

// exitError says that etcd exited when it should have served.
type exitError struct {
	version cluster.Version
	exit    cluster.Exit
}

func (e exitError) Error() string {
	return fmt.Sprintf("etcd %s cannot read the data: %s", e.version, e.exit.Reason)
}

func (e exitError) Is(target error) bool { return target == ErrDamaged && e.exit.Damaged }

// exitMessage passes each line of etcd's log to output, and returns the line most likely to say why etcd exited.
func exitMessage(r io.Reader, output func(string)) string {
	var fatal, last string
	goroutines := 0 // the first in a stack trace is the one that panicked
	lines := bufio.NewReaderSize(r, 64<<10)
	for {
		raw, _, err := lines.ReadLine() // an overlong line comes in pieces
		if err != nil {
			return cmp.Or(fatal, last)
		}
		line := string(raw)
		output(line)
		if fatal != "" && strings.HasPrefix(line, "goroutine ") {
			goroutines++
		}
		if goroutines == 1 && boltFrame.MatchString(line) {
			fatal, goroutines = inBolt+": "+logMessage(fatal), 2
		}
		if goroutines == 1 && logFrame.MatchString(line) {
			fatal, goroutines = inLog+": "+logMessage(fatal), 2
		}
		if fatal == "" && (fatalLine.MatchString(line) || strings.Contains(line, "permanently removed")) {
			fatal = line
		} else if strings.TrimSpace(line) != "" {
			last = line
		}
	}
}

// logMessage takes the message out of a line of etcd's log.
func logMessage(line string) string {
	var structured struct{ Msg, Error string }
	if json.Unmarshal([]byte(line), &structured) == nil {
		line = strings.TrimSuffix(structured.Msg+": "+structured.Error, ": ")
	}
	return logPrefix.ReplaceAllString(line, "")
}

// machineFault matches causes that lie in the machine, so that another copy of the data would not help.
var machineFault = regexp.MustCompile(`no space left|disk quota exceeded|read-only file system|permission denied|` +
	`operation not permitted|cannot allocate memory|out of memory|too many open files|file already locked|no locks available`)

func explainExit(cmd *exec.Cmd, line string) cluster.Exit {
	message := logMessage(line)
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	exit := cluster.Exit{
		Reason:   cmd.ProcessState.String(),
		Graceful: cmd.ProcessState.Success() || status.Signal() == syscall.SIGTERM,
	}
	if message != "" && !status.Signaled() {
		exit.Reason += ": " + strings.ToValidUTF8(message[:min(len(message), 300)], "")
		exit.Damaged = damagedData.MatchString(message) && !machineFault.MatchString(message)
		exit.Differs = strings.Contains(message, "data inconsistency")
		exit.TooOld = strings.Contains(message, "is lower than determined cluster version")
	}
	return exit
}
