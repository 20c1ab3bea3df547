package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// typeOnTerminal makes the standard input a terminal on which a text has been typed.
func typeOnTerminal(t *testing.T, text string) {
	keyboard, terminal, err := pty.Open()
	testenv.Must(t, err)
	stdin := os.Stdin
	os.Stdin = terminal
	t.Cleanup(func() {
		os.Stdin = stdin
		_, _ = keyboard.Close(), terminal.Close()
	})
	_, err = keyboard.WriteString(text)
	testenv.Must(t, err)
}

// storeOfThree returns the store of a cluster with three members, and points the commands at it.
func storeOfThree(t *testing.T) store.Store {
	url := "file://" + t.TempDir()
	t.Setenv("ETCD_PILOT_STORE", url)
	if status, _, stderr := call(t, "init", "--members", "3", "--version", "3.6.17"); status != 0 {
		t.Fatal(stderr)
	}
	s, err := store.Open(t.Context(), url)
	testenv.Must(t, err)
	published := cluster.Published{}
	published.Format, published.UpdatedAt, published.Members = cluster.Format, time.Now(), make([]cluster.MemberStatus, 3)
	testenv.Must(t, control.WriteStatus(t.Context(), s, published))
	return s
}

func TestSetMembersAsksOnATerminalBeforeItGivesUpFaultTolerance(t *testing.T) {
	for name, c := range map[string]struct {
		args, typed string
		asks        bool
		members     int
	}{
		"refused":    {"1", "no\n", true, 3},
		"only Enter": {"1", "\n", true, 3},
		"agreed":     {"1", " Yes \n", true, 1},
		"with --yes": {"1 --yes", "no\n", false, 1},
		"growing":    {"5", "no\n", false, 5},
		"a script":   {"1", "", false, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := storeOfThree(t)
			if c.typed != "" {
				typeOnTerminal(t, c.typed)
			}
			status, _, stderr := call(t, strings.Fields("set-members --no-wait "+c.args)...)
			files, err := control.ReadFiles(t.Context(), s)
			testenv.Must(t, err)
			members, asked := files.Desired().Spec.Members, strings.Contains(stderr, `Type "yes"`)
			if members != c.members || asked != c.asks || (status == 0) != (members != 3) {
				t.Errorf("exit status %d, and the spec has %d members:\n%s", status, members, stderr)
			}
		})
	}
}
