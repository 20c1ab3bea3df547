package node

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func matches(t *testing.T, path, pattern string) (names []string) {
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range regexp.MustCompile(pattern).FindAllSubmatch(source, -1) {
		names = append(names, string(m[1]))
	}
	if len(names) == 0 {
		t.Fatalf("%s has nothing like %s", path, pattern)
	}
	return names
}

// An effect that a host passed over would never end, and the node would wait for it for ever.
func TestBothHostsHaveACaseForEveryEffect(t *testing.T) {
	const inCase = `(?m)(?:^\tcase |, )(\*?node\.\w+)\b`
	store := matches(t, "../../host/storeio/storeio.go", inCase)
	for _, host := range []string{"../../host/effects.go", "../../../test/sim/agent.go"} {
		cases := slices.Concat(matches(t, host, inCase), store)
		for _, effect := range matches(t, "effect.go", `func \((\*?\w+)\) effect`) {
			if name := regexp.MustCompile(`\w+`).ReplaceAllString(effect, "node.$0"); !slices.Contains(cases, name) {
				t.Errorf("%s has no case for %s", host, name)
			}
		}
	}
}
