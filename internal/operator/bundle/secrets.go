package bundle

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const hidden = "[hidden]"

var (
	// plainValue matches the values of flags that cannot be a secret: numbers, durations and switches.
	plainValue = regexp.MustCompile(`^(true|false|([0-9.]+(ns|us|ms|s|m|h)?)*)$`)
	// ageKey matches a private key, which an error may quote if it was put where the public one belongs.
	ageKey = regexp.MustCompile(`(?i)AGE-SECRET-KEY-[0-9A-Z-]+`)
)

// secrets are the flags of etcd whose values are free text. Nothing tells a harmless one from a password.
type secrets []cluster.Flag

// findIn adds the flags in a JSON document, wherever they stand.
func (s *secrets) findIn(document []byte) {
	var value any
	_ = json.Unmarshal(document, &value)
	s.walk(value, false)
}

func (s *secrets) walk(value any, inFlags bool) {
	switch v := value.(type) {
	case string:
		if inFlags {
			s.add(cluster.FlagSet(v).Flags()...)
		}
	case []any:
		for _, item := range v {
			s.walk(item, inFlags)
		}
	case map[string]any:
		name, _ := v["name"].(string)
		if text, isFlag := v["value"].(string); inFlags && isFlag {
			s.add(cluster.Flag{Name: name, Value: text})
			return
		}
		for key, item := range v {
			s.walk(item, strings.Contains(strings.ToLower(key), "flags"))
		}
	}
}

func (s *secrets) add(flags ...cluster.Flag) {
	for _, f := range flags {
		if !plainValue.MatchString(f.Value) && !slices.Contains(*s, f) {
			*s = append(*s, f)
		}
	}
}

// hide takes the secrets out of a text, in which they may stand as they are, or quoted for JSON or for the log.
func (s secrets) hide(text string) string {
	// A shorter value is hidden only after its flag's name, since it may be an ordinary word elsewhere.
	const distinctive = 12
	longestFirst := slices.SortedFunc(slices.Values(s), func(a, b cluster.Flag) int { return cmp.Compare(len(b.Value), len(a.Value)) })
	var pairs []string
	for _, f := range longestFirst {
		asJSON, _ := json.Marshal(f.Value)
		for _, quoted := range []string{string(asJSON), strconv.Quote(f.Value), `"` + f.Value + `"`} {
			form := quoted[1 : len(quoted)-1]
			pairs = append(pairs, f.Name+"="+form, f.Name+"="+hidden, `"value": `+quoted, `"value": "`+hidden+`"`)
			if len(f.Value) >= distinctive {
				pairs = append(pairs, form, hidden)
			}
		}
	}
	return ageKey.ReplaceAllLiteralString(strings.NewReplacer(pairs...).Replace(text), hidden)
}
