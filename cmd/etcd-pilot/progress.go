package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

// worthSaying is how long a reason must last before it is printed to a pipe. Most are over in a moment.
const worthSaying = 2 * time.Second

// progress shows one live line on a terminal. In a pipe it prints each step once, and any reason that lasts.
type progress struct {
	w     io.Writer
	width int // zero in a pipe
	now   func() time.Time
	began time.Time
	// awaited is the version that the command waits for, if any.
	awaited cluster.Version

	// underWay is the operation in the status that is about to be shown. looked is false until one status has been shown.
	underWay *cluster.Operation
	looked   bool
	// op is the operation whose steps are being printed, and printed is the index of the next step to print.
	op      *cluster.Operation
	printed int
	// reason is the latest status line, unchanged since reasonSince. said has the lines not to print again during this step.
	reason      string
	reasonSince time.Time
	said        map[string]bool
}

func newProgress(w io.Writer, awaited cluster.Version) *progress {
	width, _ := terminalWidth(w)
	return &progress{w: w, width: width, now: time.Now, began: time.Now(), awaited: awaited, said: map[string]bool{}}
}

func (p *progress) running(op *cluster.Operation) { p.underWay = op }

func (p *progress) show(s cluster.Status) {
	line, urgent := s.Reason, s.Phase == cluster.Blocked || s.Phase == cluster.Down || s.Code == cluster.CodeOperationStopped
	if s.Stale && !s.UpdatedAt.IsZero() {
		line, urgent = "waiting for a leader: none has published since "+cluster.Stamp(s.UpdatedAt), true
	} else if operator.NotDesired(s, p.awaited) {
		line, urgent = fmt.Sprintf("waiting for the desired version to change from %s to %s", s.DesiredVersion, p.awaited), true
	}
	if p.width > 0 {
		p.showLive(s, line)
		return
	}
	p.printSteps(s.LastOperation)
	if line != p.reason {
		p.reason, p.reasonSince = line, p.now()
	}
	// A ready status is not printed. Either it is the result, which goes to stdout, or the leader has not yet noticed the change.
	lasts := s.Phase != cluster.Ready && p.now().Sub(p.reasonSince) >= worthSaying
	if p.said[line] || !urgent && !lasts {
		return
	}
	p.said[line] = true
	if p.op != nil {
		line = "      " + strings.TrimPrefix(line, p.op.Why+": ")
	}
	fmt.Fprintln(p.w, line)
}

// printSteps prints the steps that the operation has reached, including those that came and went between two statuses.
// It takes them from the record, because the status's reason may be about the next step already.
func (p *progress) printSteps(last *cluster.Outcome) {
	op := p.underWay
	if p.op != nil && (op == nil || op.ID != p.op.ID) {
		if last != nil && last.Started.Equal(p.op.Started) {
			p.printUpTo(len(last.Stages))
		}
		p.op = nil
	}
	if op != nil && p.op == nil {
		p.printed = 0
		if !p.looked { // it was under way before this command
			p.printed = op.At
		}
	}
	p.op, p.looked = op, true
	if op != nil {
		p.printUpTo(op.At + 1)
	}
}

func (p *progress) printUpTo(count int) {
	for steps := plan.Steps(*p.op); p.printed < min(count, len(steps)); p.printed++ {
		fmt.Fprintf(p.w, "[%d/%d] %s: %s\n", p.printed+1, len(steps), p.op.Why, steps[p.printed].Does)
		clear(p.said)
		for _, step := range steps {
			p.said[p.op.Why+": "+step.Does] = true
		}
	}
}

func (p *progress) showLive(s cluster.Status, line string) {
	if op := s.Operation; op != nil && op.Total > 0 {
		const cells = 12
		filled := min(cells, cells*op.Done/op.Total)
		_, step, _ := strings.Cut(line, ": ")
		bar := strings.Repeat("█", filled) + strings.Repeat("░", cells-filled)
		line = fmt.Sprintf("%s %s: %s", bar, op.Kind, cmp.Or(step, line))
	}
	runes := []rune(fmt.Sprintf("%3.0fs %s", p.now().Sub(p.began).Seconds(), line))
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
