package sim

import (
	"fmt"
	"strings"
	"time"
)

// outcome is how a history went.
type outcome struct {
	seed uint64
	// broken is the first rule that it broke, or how it did not end as desired. It is empty if all went well.
	broken string
	story  []line
}

type line struct {
	at        time.Time
	who, what string
}

// String tells the story. Of a long one it tells how it began and how it ended.
func (o outcome) String() string {
	const head, tail = 100, 300
	lines := []string{fmt.Sprintf("seed %d: %s", o.seed, o.broken)}
	for i, l := range o.story {
		if i < head || i >= len(o.story)-tail {
			lines = append(lines, fmt.Sprintf("%8.3f %-8s %s", l.at.Sub(epoch).Seconds(), l.who, l.what))
		} else if i == head {
			lines = append(lines, fmt.Sprintf("(%d lines left out)", len(o.story)-head-tail))
		}
	}
	return strings.Join(lines, "\n")
}
