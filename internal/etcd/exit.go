package etcd

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

var (
	fatalLine = regexp.MustCompile(`^(panic|fatal error): |"level":"(fatal|panic)"| C \| |^flag provided|^invalid value`)
	logPrefix = regexp.MustCompile(`^[-0-9/]+ [0-9:.]+ ([A-Z] \| )?`)
	// damagedData matches what the versions say when they cannot read their own files.
	damagedData = regexp.MustCompile(`(?i)crc mismatch|invalid database|checksum error|(wal|walpb): |read wal error|` +
		`failed to (read|open) wal|is the raft log corrupted|was the raft log corrupted|freepages: failed|snapshot file doesn't exist|` +
		`failed to recover v3 backend|recovering backend from snapshot|data inconsistency|already been bootstrapped|permanently removed`)
)

// lastWords passes lines on, and returns the one most likely to say why etcd ended.
func lastWords(r io.Reader, output func(string)) string {
	var fatal, last string
	lines := bufio.NewReaderSize(r, 64<<10)
	for {
		raw, _, err := lines.ReadLine() // an overlong line comes in pieces
		if err != nil {
			return cmp.Or(fatal, last)
		}
		line := string(raw)
		if output != nil {
			output(line)
		}
		if fatal == "" && (fatalLine.MatchString(line) || strings.Contains(line, "permanently removed")) {
			fatal = line
		} else if strings.TrimSpace(line) != "" {
			last = line
		}
	}
}

func explainExit(cmd *exec.Cmd, words string) cluster.Exit {
	var structured struct{ Msg, Error string }
	if json.Unmarshal([]byte(words), &structured) == nil {
		words = strings.TrimSuffix(structured.Msg+": "+structured.Error, ": ")
	}
	words = logPrefix.ReplaceAllString(words, "")
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	exit := cluster.Exit{Reason: cmd.ProcessState.String(), Graceful: cmd.ProcessState.Success() || status.Signal() == syscall.SIGTERM}
	if words != "" && !status.Signaled() {
		exit.Reason += ": " + strings.ToValidUTF8(words[:min(len(words), 300)], "")
		exit.Damaged = damagedData.MatchString(words) && !strings.Contains(words, "no space left") && !strings.Contains(words, "permission denied")
	}
	return exit
}
