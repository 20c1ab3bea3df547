// Package release holds today's program to the first release: what that stored or sent must still be read whole,
// and the agents and commands of the two must work together.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// releasedCommit is the first release. The Makefile names it too, to build it.
const releasedCommit = "74952f97cd2a29e64ae76599e20bc5567b2c9e0a"

// program is the path of a build of etcd-pilot.
type program string

var (
	released = program(filepath.Join(testenv.Root(), ".cache", "release", releasedCommit, "etcd-pilot"))
	today    = program(filepath.Join(testenv.Root(), "bin", "etcd-pilot"))
	must     = testenv.Must
)

func TestMain(m *testing.M) {
	etcd.RunLinkedIfAsked()
	os.Exit(m.Run())
}

// needsRelease skips t unless the first release has been built. CI may skip only for lack of the history.
func needsRelease(t *testing.T) {
	t.Helper()
	testenv.Full(t, "the first release, built from the repository's history")
	if _, err := os.Stat(string(released)); err == nil {
		return
	}
	if exec.Command("git", "cat-file", "-e", releasedCommit).Run() != nil {
		t.Skipf("needs commit %.7s, which a shallow clone or an export does not have", releasedCommit)
	}
	if os.Getenv("CI") != "" {
		t.Fatal("the first release is not built, and CI may not skip")
	}
	t.Skip("the first release is not built: run make test-full")
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}
