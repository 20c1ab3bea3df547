package control

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file reads the kinds of YAML value that settings are made of. Every error names its line.

// fieldReaders has a function for each name that a mapping may hold, which reads that name's value.
type fieldReaders map[string]func(*yaml.Node) error

// errorAt returns an error that names the line of a node.
func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

// withLine makes an error of the YAML parser begin with a line number, which the parser leaves out for the first line.
func withLine(message string) string {
	message = fmt.Sprintf("%.200s", message) // it may quote a name of any length
	if strings.HasPrefix(message, "line ") {
		return message
	}
	return "line 1: " + message
}

func readMapping(n *yaml.Node, readers fieldReaders) error {
	names := strings.Join(slices.Sorted(maps.Keys(readers)), ", ")
	if n.Kind != yaml.MappingNode && n.Tag != "!!null" {
		return errorAt(n, `write "name: value", with a name among %s`, names)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		name := pair[0].Value
		switch read := readers[name]; {
		case read == nil:
			return errorAt(pair[0], "%s is no setting: choose among %s", quote(name), names)
		case seen[name]:
			return errorAt(pair[0], "%s is set twice: remove one", name)
		default:
			seen[name] = true
			if err := read(pair[1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// quote keeps a private key that was pasted in the wrong place out of the status.
func quote(typed string) string {
	if strings.Contains(strings.ToUpper(typed), "AGE-SECRET-KEY") {
		return "a private key"
	}
	return cluster.Quote(typed)
}

func readDuration(n *yaml.Node, into *time.Duration, least time.Duration) error {
	d, err := time.ParseDuration(strings.TrimSpace(n.Value))
	if days, ok := strings.CutSuffix(n.Value, "d"); ok {
		d, err = time.ParseDuration(days + "h")
		if d > 100*365*time.Hour {
			d = -1
		}
		d *= 24
	}
	if err != nil || n.Kind != yaml.ScalarNode || d < least {
		return errorAt(n, "%s is not a time of at least %s: write one such as 90s, 15m, 24h or 7d", quote(n.Value), least)
	}
	*into = d
	return nil
}

func readBool(n *yaml.Node, into *bool) error {
	if n.Decode(into) != nil {
		return errorAt(n, "write true or false")
	}
	return nil
}

// readList calls each for every item. A single value counts as a list of one.
func readList(n *yaml.Node, each func(item *yaml.Node, value string) error) error {
	items := n.Content
	if n.Kind != yaml.SequenceNode && n.Tag != "!!null" {
		items = []*yaml.Node{n}
	}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return errorAt(item, "write a list such as [a, b]")
		}
		if err := each(item, strings.TrimSpace(item.Value)); err != nil {
			return err
		}
	}
	return nil
}
