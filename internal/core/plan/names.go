package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func where(names []cluster.Name, test func(cluster.Name) bool) (passing []cluster.Name) {
	for i, name := range names {
		if test(name) {
			passing = append(slices.Grow(passing, len(names)-i), name)
		}
	}
	return passing
}

func count(names []cluster.Name, test func(cluster.Name) bool) (n int) {
	for _, name := range names {
		if test(name) {
			n++
		}
	}
	return n
}

func without(names []cluster.Name, name cluster.Name) []cluster.Name {
	return where(names, func(other cluster.Name) bool { return other != name })
}

func not(test func(cluster.Name) bool) func(cluster.Name) bool {
	return func(name cluster.Name) bool { return !test(name) }
}

// verb picks the form that goes with so many names.
func verb(names []cluster.Name, one, several string) string {
	if len(names) == 1 {
		return cluster.List(names) + " " + one
	}
	return cluster.List(names) + " " + several
}

func commas(names []cluster.Name) string {
	var b strings.Builder
	for _, name := range names {
		b.WriteString("," + string(name))
	}
	return strings.TrimPrefix(b.String(), ",")
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// sentences collects those of some sentences that apply.
type sentences []string

func (w *sentences) add(when bool, format string, args ...any) {
	if when {
		*w = append(*w, fmt.Sprintf(format, args...))
	}
}
