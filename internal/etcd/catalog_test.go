package etcd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestScanAsksSideBySideAndKeepsTheFirstOfAVersion(t *testing.T) {
	dir := t.TempDir()
	install := func(folder, before, version string) string {
		path := filepath.Join(dir, folder, "etcd")
		if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\n%s\necho 'etcd Version: %s'\n", before, version), 0o700); err != nil {
			t.Fatal(err)
		}
		return path
	}
	// The first answers only once the second has been asked.
	asked := filepath.Join(dir, "asked")
	first := install("3.4.1", fmt.Sprintf("until [ -e '%s' ]; do sleep 0.05; done", asked), "3.4.13")
	install("3.4.13", fmt.Sprintf("touch '%s'", asked), "3.4.13")
	install("3.5.0", "exit 1", "3.5.0")
	oldest := install("etcd-v3.3.10", "", "3.3.10")

	var got []string
	for _, b := range (&Catalog{Dirs: []string{dir}}).Scan(t.Context()) {
		if b.path != "" {
			got = append(got, b.path)
		}
	}
	if want := []string{oldest, first}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
