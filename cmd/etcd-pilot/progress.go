package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

// progress shows one live line on a terminal, and in a pipe a plain line for each change.
type progress struct {
	w     io.Writer
	width int // zero in a pipe
	began time.Time
	last  string
	// awaited is the version that the command waits for, if any.
	awaited cluster.Version
}

func newProgress(w io.Writer, awaited cluster.Version) *progress {
	width, _ := terminalWidth(w)
	return &progress{w: w, width: width, began: time.Now(), awaited: awaited}
}

func (p *progress) show(s cluster.Status) {
	// A ready status is not printed in a pipe. Either it is the result, which goes to stdout, or the leader has not yet
	// noticed the change.
	line, news := s.Reason, s.Phase != cluster.Ready || s.Stale
	if s.Stale && !s.UpdatedAt.IsZero() {
		line = "waiting for a leader; the last one said: " + line
	} else if operator.NotDesired(s, p.awaited) {
		line, news = fmt.Sprintf("waiting for the desired version to change from %s to %s", s.DesiredVersion, p.awaited), true
	}
	if p.width == 0 {
		if op := s.Operation; op != nil {
			line = fmt.Sprintf("[%d/%d] %s", op.Done+1, op.Total, line)
		}
		if line != p.last && news {
			fmt.Fprintln(p.w, line)
		}
		p.last = line
		return
	}
	if op := s.Operation; op != nil {
		const cells = 12
		filled := cells * op.Done / op.Total
		_, step, _ := strings.Cut(line, ": ")
		bar := strings.Repeat("█", filled) + strings.Repeat("░", cells-filled)
		line = fmt.Sprintf("%s %s: %s", bar, op.Kind, cmp.Or(step, line))
	}
	runes := []rune(fmt.Sprintf("%3.0fs %s", time.Since(p.began).Seconds(), line))
	if len(runes) >= p.width {
		runes = append(runes[:max(0, p.width-2)], '…')
	}
	fmt.Fprintf(p.w, "\r\x1b[K%s", string(runes))
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}
