package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestGoingBackIsAskedOnlyIfTheGenerationIsKnownOrLost(t *testing.T) {
	for record, wantAsked := range map[string]bool{"junk": true, `{"format": 999}`: false} {
		dir := t.TempDir()
		testenv.Must(t, os.Mkdir(filepath.Join(dir, "pilot"), 0o700))
		testenv.Must(t, os.WriteFile(filepath.Join(dir, "pilot", "record.json"), []byte(record), 0o600))
		_, _, stderr := call(t, "recover", "--store", "file://"+dir)
		if asked := strings.Contains(stderr, "add --yes"); asked != wantAsked {
			t.Errorf("with the record %s: %s", record, stderr)
		}
	}
}
