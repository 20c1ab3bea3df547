package dns

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAMountOfAReplacedHostsFileIsAWarning(t *testing.T) {
	if !testenv.OwnMounts(t) {
		return
	}
	dir := t.TempDir()
	testenv.Mount(t, "tmpfs", dir, 0)
	onMaster, inPod, edited := filepath.Join(dir, "master"), filepath.Join(dir, "pod"), filepath.Join(dir, "edited")
	for _, file := range []string{onMaster, inPod, edited} {
		must(t, os.WriteFile(file, nil, 0o644))
	}
	testenv.Mount(t, onMaster, inPod, syscall.MS_BIND)
	hosts := HostsFile{Path: inPod, Owner: "main"}
	if result, err := hosts.Sync(t.Context(), table); err != nil || len(result.Conflicts) > 0 {
		t.Fatalf("before the edit: %v, %v", result, err)
	}
	must(t, os.Rename(edited, onMaster))
	result, err := hosts.Sync(t.Context(), table)
	if err != nil || len(result.Conflicts) != 1 || !strings.Contains(result.Conflicts[0], "restart the agent's pod") {
		t.Fatalf("after the edit: %v, %v", result, err)
	}
}
