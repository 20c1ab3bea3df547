package kube

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
)

func TestCostlyManifestsAreRefusedCheaply(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(64 << 20)) // past it, the test crashes
	many := strings.Repeat
	script := func(text string) string { return head + "  - command: [sh, -c, '" + text + "']\n" }
	big := "    env: [{name: A, value: " + many("x", 20_000) + "}]\n"
	laughs := "a0: &a0 {x: y}\n"
	for i := range 30 {
		laughs += fmt.Sprintf("a%d: &a%[1]d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	for name, c := range map[string]struct{ manifest, want string }{
		"duplicate keys":          {head + many("a: b\n", 5000), "limit of 100 repeated keys"},
		"duplicate keys, aliased": {"c: &c {" + many("a: b,", 90) + "}\n" + head + many("  - *c\n", 50), "repeated keys"},
		"450,000 brackets":        {script(many("(", 450_000) + "etcd" + many(")", 450_000)), "limit of 256"},
		"20,000 brackets":         {script("echo $((" + many("(", 20_000)), "1000 opening brackets"},
		"100,000 variables":       {head + "  - command: [etcd, " + many("$(A)", 100_000) + "]\n" + big, "limit of 256"},
		"10,000 variables":        {head + "  - command: [etcd, " + many("$(A)", 10_000) + "]\n" + big, "variables that they use"},
		"variables in a script":   {script("etcd "+many("$A", 20_000)) + big, "variables that they use"},
		"variables in sidecars":   {head + many("  - command: [$(A)]\n"+big, 4), "variables that they use"},
		"aliases that multiply":   {laughs + head + "  - *a30\n", "10000 keys and values"},
		"an alias of a long text": {"a: &a " + many("x", 100_000) + "\n" + head + "  - command: [" + many("*a,", 3000) + "]\n",
			"1 MiB of text"},
		"an alias of itself":    {head + "  - &a {<<: *a}\n", "50 levels"},
		"deep YAML":             {head + "  - " + many("[", 9000) + many("]", 9000), "50 levels"},
		"deeper YAML":           {head + "  - " + many("[", 200_000), "not a pod"},
		"many values":           {head + "  - command: [" + many("a,", 60_000) + "]\n", "10000 keys and values"},
		"brackets at the limit": {script("echo $((" + many("(", maxBrackets-2)), "cannot be parsed"},
		"a word of many parts":  {script("echo "+many("$A", 20_000)) + "    env: [{name: A, value: x}]\n", "0 of its"},
		"a long pipe":           {script(many("a|", 30_000) + "a"), "0 of its"},
		"nested ifs":            {script(many("if ", 20_000)), "cannot be parsed"},
		"nested signs":          {script("echo $((" + many("!", 60_000)), "cannot be parsed"},
	} {
		for _, parse := range []func([]byte) error{
			func(raw []byte) error { _, err := parseEtcd(raw); return err },
			func(raw []byte) error { _, err := parseAPIServer(raw); return err },
		} {
			var err error
			if took := allocated(func() { err = parse([]byte(c.manifest)) }); took > 100<<20 {
				t.Errorf("%s took %d MiB", name, took>>20)
			}
			if !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%s: got %.200v, want %q", name, err, c.want)
			}
		}
	}
}

func TestTheEditsThatAPatchTriesAreBounded(t *testing.T) {
	manifest := strings.Repeat("# --address\n", 100) + head + "  - command: [kube-apiserver, --address=1]\n" +
		"more: [" + strings.Repeat("a,", 9000) + "]\n"
	var err error
	if took := allocated(func() { _, err = parseAPIServer([]byte(manifest)) }); took > 500<<20 {
		t.Errorf("it allocated %d MiB in all", took>>20)
	}
	if !strings.Contains(fmt.Sprint(err), "write that flag out") {
		t.Errorf("got %v", err)
	}
}

func TestAliasesWithinTheLimitsAreRead(t *testing.T) {
	e, err := parseEtcd([]byte("labels: {a: 1, a: 2}\nflags: &f [--name=a]\n" + head + "  - {command: [etcd], args: *f}\n"))
	if err != nil || e.Flags["name"] != "a" {
		t.Errorf("got %+v, %v", e, err)
	}
}

func allocated(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
