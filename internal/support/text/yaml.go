package text

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The limits of a YAML document, in which an alias counts as all that it stands for.
const (
	maxValues = 10_000
	maxDepth  = 50
	maxBytes  = 1 << 20
	// maxRepeats is low because the decoder reports every pair of equal keys.
	maxRepeats = 100
)

// CheckYAML refuses a document that would take much time or memory to decode. Its errors quote nothing.
// For a document within the limits, it returns a rough measure of the work, in bytes.
func CheckYAML(document *yaml.Node) (weight int, err error) {
	const valueWeight = 32
	var seen tally
	err = seen.add(document, 0)
	return seen.bytes + seen.values*valueWeight, err
}

type tally struct{ values, bytes, repeats int }

func (t *tally) add(n *yaml.Node, depth int) error {
	t.values++
	t.bytes += len(n.Value)
	switch {
	case t.values > maxValues:
		return overLimit(n, "%d keys and values, with aliases written out", maxValues)
	case t.bytes > maxBytes:
		return overLimit(n, "%d MiB of text, with aliases written out", maxBytes>>20)
	case depth > maxDepth:
		return overLimit(n, "%d levels of nesting", maxDepth)
	case n.Alias != nil:
		return t.add(n.Alias, depth+1)
	}
	keys := map[string]bool{}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			if keys[child.Value] {
				t.repeats++
			}
			keys[child.Value] = true
		}
		if t.repeats > maxRepeats {
			return overLimit(child, "%d repeated keys", maxRepeats)
		}
		if err := t.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func overLimit(n *yaml.Node, what string, limit int) error {
	return fmt.Errorf("line %d: it is over the limit of %s: check that it is the right file", n.Line, fmt.Sprintf(what, limit))
}
