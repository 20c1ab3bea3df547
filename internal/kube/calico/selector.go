package calico

import (
	"regexp"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Calico's selectors:
//
//	selector = term { ("&&" | "||") term }
//	term     = { "!" } ( "(" selector ")" | test )
//
// Only whether one parses matters here, so precedence does not.
const (
	selectorLabel = `[a-zA-Z0-9_./-]{1,512}`
	selectorText  = `(?:'[^']*'|"[^"]*")`
	selectorSet   = `\{\s*(?:` + selectorText + `\s*(?:,\s*` + selectorText + `\s*)*(?:,\s*)?)?\}`
)

var (
	selectorTest = regexp.MustCompile(`^(?:all\(\s*\)|has\(\s*` + selectorLabel + `\s*\)|` +
		selectorLabel + `(?:\s*[=!]=\s*` + selectorText + `|\s+(?:not\s*)?in\s*` + selectorSet + `))`)
	selectorSpace = " \t"
)

func parses(selector string) bool {
	rest, depth := strings.Trim(selector, selectorSpace), 0
	for rest != "" {
		term := strings.TrimLeft(rest, "!("+selectorSpace)
		depth += strings.Count(rest[:len(rest)-len(term)], "(")
		test := selectorTest.FindString(term)
		rest = strings.TrimLeft(term[len(test):], ")"+selectorSpace)
		depth -= strings.Count(term[len(test):len(term)-len(rest)], ")")
		if test == "" || depth < 0 {
			return false
		}
		if rest != "" {
			if !strings.HasPrefix(rest, "&&") && !strings.HasPrefix(rest, "||") || len(rest) == 2 {
				return false
			}
			rest = rest[2:]
		}
	}
	return depth == 0
}

// selector converts a selector, and adds a test for tag if there is one. It renames the namespace label by plain text
// replacement, so also within quotes.
func selector(old, tag string) (string, error) {
	s := strings.ReplaceAll(old, oldNamespace, newNamespace)
	switch {
	case tag != "" && s != "":
		s = "(" + s + ") && " + tag + " == ''"
	case tag != "":
		s = tag + " == ''"
	}
	return s, unless(parses(s), "the selector %s does not parse: correct it", cluster.Quote(s))
}
