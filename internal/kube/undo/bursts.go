package undo

import (
	"fmt"
	"slices"
	"time"
)

const (
	// burstGap is the longest pause within a burst. Kubernetes waits five seconds before it removes an empty Namespace.
	burstGap = 6 * time.Second
	// mostListed is the size up to which a burst is shown change by change.
	mostListed = 5
)

// Line is a change, or a burst of them, for a person to read.
type Line struct {
	Time time.Time
	Op   Op
	What string

	// order is the number of its first change.
	order int
}

// Bursts groups the puts, and the deletes, that follow one another closely in one namespace. The zero value is ready.
type Bursts struct {
	open    map[burstKey]*burst
	lines   []Line
	changes int
}

type burstKey struct {
	op Op
	// Only one of these is set. Objects without a namespace are grouped by [Object.group].
	namespace, group string
}

type burst struct {
	Tally
	// first has its first changes, up to mostListed.
	first []Line
	last  time.Time
}

// Add takes the next change.
func (b *Bursts) Add(e Entry) {
	key := burstKey{op: e.Op, namespace: e.home()}
	if key.namespace == "" {
		key.group = e.group()
	}
	if b.open == nil {
		b.open = map[burstKey]*burst{}
	}
	current := b.open[key]
	if current == nil || e.Time.Sub(current.last) > burstGap {
		b.lines = append(b.lines, current.lines()...)
		current = &burst{}
		b.open[key] = current
	}
	b.changes++
	current.Add(e.Object)
	current.last = e.Time
	if current.Total <= mostListed {
		current.first = append(current.first, Line{Time: e.Time, Op: e.Op, What: e.String(), order: b.changes})
	}
}

// Lines returns all that has been added, oldest first.
func (b *Bursts) Lines() []Line {
	lines := slices.Clone(b.lines)
	for _, open := range b.open {
		lines = append(lines, open.lines()...)
	}
	slices.SortFunc(lines, func(x, y Line) int { return x.order - y.order })
	return lines
}

func (b *burst) lines() []Line {
	if b == nil {
		return nil
	} else if b.Total <= mostListed {
		return b.first
	}
	line := b.first[0]
	line.What = b.String()
	if line.Op == Put { // one object is often written many times
		line.What = b.as("write")
	}
	if took := b.last.Sub(line.Time).Round(time.Second); took > 0 {
		line.What += fmt.Sprint(" over ", took)
	}
	return []Line{line}
}
