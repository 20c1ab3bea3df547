package rig

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestSnapshotDiskOfAMasterThatIsOff(t *testing.T) {
	c, err := New(Options{Dir: t.TempDir(), Insecure: true})
	testenv.Must(t, err)
	a, err := c.Add()
	testenv.Must(t, err)
	testenv.Must(t, os.WriteFile(filepath.Join(a.DataDir(), "file"), nil, 0o600))

	copied := filepath.Join(t.TempDir(), "copy")
	testenv.Must(t, a.SnapshotDisk(copied))
	_, err = os.Stat(filepath.Join(copied, "file"))
	testenv.Must(t, err)
}
