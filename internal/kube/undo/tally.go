package undo

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Tally counts objects by kind, for a summary. The zero Tally is empty.
type Tally struct {
	Total  int
	groups map[string]int
	// homes has up to two of the namespaces, where "" stands for none.
	homes []string
	// foreign is true once it has a key that is not Kubernetes'.
	foreign bool
}

// Add counts an object.
func (t *Tally) Add(o Object) {
	if t.groups == nil {
		t.groups = map[string]int{}
	}
	t.Total++
	t.groups[o.group()]++
	t.foreign = t.foreign || o.Kind == ""
	if len(t.homes) < 2 && !slices.Contains(t.homes, o.home()) {
		t.homes = append(t.homes, o.home())
	}
}

// String is such as "43 objects in namespace shop (Secret 31, Deployment 12)".
func (t *Tally) String() string {
	if t.foreign {
		return t.as("key")
	}
	return t.as("object")
}

// as is String with another noun.
func (t *Tally) as(noun string) string {
	const mostGroups = 8
	text := count(t.Total, noun)
	if len(t.homes) == 1 && t.homes[0] != "" {
		text += " in namespace " + cluster.Plain(t.homes[0])
	}
	var parts []string
	for i, group := range slices.SortedFunc(maps.Keys(t.groups), func(a, b string) int {
		return cmp.Or(cmp.Compare(t.groups[b], t.groups[a]), cmp.Compare(a, b))
	}) {
		if i == mostGroups {
			parts = append(parts, "...")
			break
		}
		parts = append(parts, fmt.Sprint(cluster.Plain(group), " ", t.groups[group]))
	}
	if len(parts) == 0 {
		return text
	}
	return text + " (" + strings.Join(parts, ", ") + ")"
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
