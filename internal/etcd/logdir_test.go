package etcd_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// Each case is what a crash leaves after one more step.
func TestAnInterruptedMoveOfALogIsFinished(t *testing.T) {
	const own, moved = "data/g1/member/wal/1.wal", "disk/g1/wal/1.wal"
	for name, c := range map[string]struct {
		files map[string]string
		link  string
	}{
		"not begun":       {files: map[string]string{own: "the log"}},
		"half copied":     {files: map[string]string{own: "the log", moved: "the", "disk/g1/wal/9.wal": ""}},
		"link made":       {map[string]string{own: "the log", moved: "the log"}, "wal.next"},
		"old log deleted": {map[string]string{"data/g1/member/snap/db": "", moved: "the log"}, "wal.next"},
		"done":            {map[string]string{"data/g1/member/snap/db": "", moved: "the log"}, "wal"},
	} {
		dir := t.TempDir()
		data, first, second := filepath.Join(dir, "data/g1"), filepath.Join(dir, "disk"), t.TempDir()
		for file, content := range c.files {
			path := filepath.Join(dir, file)
			testenv.Must(t, errors.Join(os.MkdirAll(first, 0o700), os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
		}
		if c.link != "" {
			testenv.Must(t, os.Symlink(etcd.LogTarget(first, data), filepath.Join(data, "member", c.link)))
		}
		for _, disk := range []string{first, second} {
			testenv.Must(t, etcd.MoveLog(data, disk))
			files, _ := os.ReadDir(etcd.LogPath(data))
			log, _ := os.ReadFile(filepath.Join(dir, own))
			if string(log) != "the log" || len(files) != 1 || etcd.LinkedLog(data) != etcd.LogTarget(disk, data) {
				t.Errorf("%s: the log is %q, among %v, in %q", name, log, files, etcd.LinkedLog(data))
			}
		}
		if left, _ := os.ReadDir(first); len(left) > 0 {
			t.Errorf("%s: %v is left on the disk before", name, left)
		}
		testenv.Must(t, os.RemoveAll(filepath.Join(second, "g1")))
		if _, err := etcd.HasData(data); !errors.Is(err, etcd.ErrLogAway) || !errors.Is(etcd.MoveLog(data, first), etcd.ErrLogAway) {
			t.Errorf("%s: a log whose disk is away gives %v, or is made anew", name, err)
		}
	}
}
