package kube

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestACopyOfTheAPIServersManifestIsNamed(t *testing.T) {
	folder := t.TempDir()
	write := func(name, program string) string {
		path := filepath.Join(folder, name)
		testenv.Must(t, os.WriteFile(path, []byte("kind: Pod\nspec:\n  containers:\n  - command: ["+program+"]\n"), 0o600))
		return path
	}
	manifest := write("kube-apiserver.yaml", "kube-apiserver")
	write(".kube-apiserver.yaml.swp", "kube-apiserver")
	write("kube-scheduler.yaml", "kube-scheduler")
	testenv.Must(t, CheckSoleAPIServer(manifest))
	duplicate := write("kube-apiserver.yaml.backup", "kube-apiserver")
	if err := CheckSoleAPIServer(manifest); err == nil || !strings.Contains(err.Error(), duplicate) {
		t.Errorf("got %v", err)
	}
}
