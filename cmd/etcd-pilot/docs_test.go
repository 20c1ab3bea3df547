package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// pages returns the text of every page of the manual, by its path.
func pages(t *testing.T) map[string]string {
	top, _ := filepath.Glob(filepath.Join(testenv.Root(), "*.md"))
	below, _ := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	texts := map[string]string{}
	for _, path := range append(top, below...) {
		raw, err := os.ReadFile(path)
		testenv.Must(t, err)
		texts[path] = string(raw)
	}
	return texts
}

var (
	// typedCommand is one in backticks or quotes, or at the start of a line in a shell's block.
	typedCommand = regexp.MustCompile("(?m)[`\"]etcd-pilot ([^`\"\n]+)|^(?:\\$ )?etcd-pilot ([a-z-]+(?: [^\n]*)?)$")
	shellBlock   = regexp.MustCompile("(?s)```(?:sh|console)\n.*?```|`[^`\n]+`")
	endOfCommand = regexp.MustCompile(`\s(?:[#|>]|&&).*`)
	flagInText   = regexp.MustCompile(`^--([a-z][a-z0-9-]*)`)
)

// unknownIn returns the first word of a command line that the program would not take as a command or a flag, or "".
func unknownIn(line string) string {
	words := strings.Fields(endOfCommand.ReplaceAllString(line, ""))
	cmd := rootCommand()
	cmd.InitDefaultCompletionCmd()
	for _, word := range words {
		flag := flagInText.FindStringSubmatch(word)
		switch sub := slices.IndexFunc(cmd.Commands(), func(c *cobra.Command) bool { return c.Name() == word }); {
		case word == "--": // the agent's flags follow
			cmd, _, _ = cmd.Root().Find([]string{"agent"})
		case sub >= 0:
			cmd = cmd.Commands()[sub]
		case flag == nil && cmd.HasSubCommands(), flag != nil && flag[1] != "help" && cmd.Flag(flag[1]) == nil:
			return word
		}
	}
	return ""
}

func TestTheManualsCommandsExist(t *testing.T) {
	for _, bad := range []string{"backup later", "status --wach", "manifest systemd -- --data-folder x"} {
		if unknownIn(bad) == "" {
			t.Errorf("%q was taken for a command", bad)
		}
	}
	checked := 0
	for path, text := range pages(t) {
		for _, code := range shellBlock.FindAllString(text, -1) {
			for _, m := range typedCommand.FindAllStringSubmatch(code, -1) {
				if word := unknownIn(m[1] + m[2]); word != "" {
					t.Errorf("%s: etcd-pilot %s: there is no %s", filepath.Base(path), m[1]+m[2], word)
				}
				checked++
			}
		}
	}
	if checked < 100 {
		t.Fatalf("only %d commands were found", checked)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading, dropped := regexp.MustCompile(`(?m)^#+ (.+)$`), regexp.MustCompile(`[^\w -]`)
	all := pages(t)
	for path, text := range all {
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			hasAnchor := slices.ContainsFunc(heading.FindAllStringSubmatch(all[target], -1), func(h []string) bool {
				return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			})
			if _, err := os.Stat(target); err != nil || m[2] != "" && !hasAnchor {
				t.Errorf("%s: the link %s leads nowhere", filepath.Base(path), m[0][1:])
			}
		}
	}
}
