package etcd

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyAMemberThatFollowsInVainHasAConflictingLog(t *testing.T) {
	lines := map[rune]string{
		'e': "raft.node: 8e9e05c52164694d elected leader 91bc3c398fb3c146 at term 4",
		'c': "raft.node: 8e9e05c52164694d changed leader from 91bc3c398fb3c146 to fd422379fda50e48 at term 5",
		'l': "raft.node: 8e9e05c52164694d lost leader 91bc3c398fb3c146 at term 5",
		'p': "etcdserver: publish error: etcdserver: request timed out",
		'q': "failed to publish local member to cluster through raft: etcdserver: too many requests",
		'f': `{"level":"warn","msg":"failed to publish local member to cluster through raft"}`,
	}
	// In a story, w is a write to the log, and s one to a snapshot that is being received. Only q follows at once.
	for story, want := range map[string]bool{
		"epppp": true, "effff": true, "ewpppp": true, "eppwpppp": true, "elepppp": true,
		"eppp": false, "pppp": false, "elpppp": false, "eppcpp": false, "eppwpp": false, "eppspp": false, "efqqqq": false,
		"efqfqfqfq": false,
	} {
		p, now := &Process{dataDir: t.TempDir()}, time.Now()
		files := map[rune]string{'w': filepath.Join(LogPath(p.dataDir), "0.wal"), 's': filepath.Join(p.dataDir, "member", "snap", "tmp1")}
		for _, file := range files {
			if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(file, nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		for _, step := range story {
			if step != 'q' {
				now = now.Add(7 * time.Second)
			}
			if file, writes := files[step]; !writes {
				p.announcements.saw(lines[step], now)
			} else if err := os.Chtimes(file, now, now); err != nil {
				t.Fatal(err)
			}
		}
		if got := p.LogConflicts(); got != want {
			t.Errorf("%s: got %t", story, got)
		}
	}
}
