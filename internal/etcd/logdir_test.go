package etcd_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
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
			must(t, errors.Join(os.MkdirAll(first, 0o700), os.MkdirAll(filepath.Dir(path), 0o700)))
			must(t, os.WriteFile(path, []byte(content), 0o600))
		}
		if c.link != "" {
			must(t, os.Symlink(etcd.LogTarget(first, data), filepath.Join(data, "member", c.link)))
		}
		if has, err := etcd.HasData(data); !has && err == nil {
			t.Errorf("%s: the member seems to have no data", name)
		}
		for _, disk := range []string{first, second} {
			must(t, etcd.MoveLog(data, disk))
			files, _ := os.ReadDir(etcd.LogPath(data))
			log, _ := os.ReadFile(filepath.Join(dir, own))
			if string(log) != "the log" || len(files) != 1 || etcd.LinkedLog(data) != etcd.LogTarget(disk, data) {
				t.Errorf("%s: the log is %q, among %v, in %q", name, log, files, etcd.LinkedLog(data))
			}
		}
		if left, _ := os.ReadDir(first); len(left) > 0 {
			t.Errorf("%s: %v is left on the disk before", name, left)
		}
		must(t, os.RemoveAll(filepath.Join(second, "g1")))
		if _, err := etcd.HasData(data); !errors.Is(err, etcd.ErrLogAway) || !errors.Is(etcd.MoveLog(data, first), etcd.ErrLogAway) {
			t.Errorf("%s: a log whose disk is away gives %v, or is made anew", name, err)
		}
	}
}

// memberWithLogOn returns a data directory whose log has been moved to walDir.
func memberWithLogOn(t *testing.T, walDir string) string {
	data := filepath.Join(t.TempDir(), "g1")
	must(t, os.MkdirAll(etcd.LogPath(data), 0o700))
	must(t, os.WriteFile(filepath.Join(etcd.LogPath(data), "1.wal"), nil, 0o600))
	must(t, etcd.MoveLog(data, walDir))
	return data
}

func TestALogMovesBackAfterAnInterruptedMove(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	data := memberWithLogOn(t, first)
	must(t, os.CopyFS(etcd.LogTarget(second, data), os.DirFS(etcd.LogPath(data))))
	must(t, os.Symlink(etcd.LogTarget(second, data), etcd.LogPath(data)+".next"))

	must(t, etcd.MoveLog(data, first))
	if has, err := etcd.HasData(data); !has || etcd.LinkedLog(data) != etcd.LogTarget(first, data) {
		t.Errorf("the link leads to %s, which has data: %v, %v", etcd.LinkedLog(data), has, err)
	}
}

func TestAnotherPathToTheSameDiskMovesNothing(t *testing.T) {
	walDir, alias := t.TempDir(), filepath.Join(t.TempDir(), "alias")
	data := memberWithLogOn(t, walDir)
	must(t, os.Symlink(walDir, alias))
	for _, want := range []bool{true, false} {
		must(t, etcd.MoveLog(data, alias))
		if has, err := etcd.HasData(data); has != want || err != nil {
			t.Errorf("it has data: %v, %v; want %v", has, err, want)
		}
		must(t, os.RemoveAll(etcd.LogTarget(walDir, data))) // as etcd does before it makes its first log
	}
}

func TestDataBehindABrokenLinkIsUnknown(t *testing.T) {
	for _, link := range []string{"g1", "g1/member"} {
		dir := t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, link)), 0o700))
		if has, err := etcd.HasData(filepath.Join(dir, "g1")); has || err != nil {
			t.Errorf("without %s: %v, %v", link, has, err)
		}
		must(t, os.Symlink(filepath.Join(dir, "not-mounted"), filepath.Join(dir, link)))
		if _, err := etcd.HasData(filepath.Join(dir, "g1")); err == nil {
			t.Errorf("with a broken link at %s, the member seems to have no data", link)
		}
	}
}
