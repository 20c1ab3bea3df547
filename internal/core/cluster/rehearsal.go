package cluster

import "time"

// Rehearsal is what came of running a version of etcd on a copy of a backup.
type Rehearsal struct {
	Version Version `json:"version"`
	// Member is the master that it ran on.
	Member     Name       `json:"member"`
	Backup     BackupName `json:"backup"`
	BackupTime time.Time  `json:"backupTime,omitzero"`
	// Keys are the v3 keys that it served, and Bytes their names and values together.
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
	// StartMs is how long etcd took until it served, and TookMs the whole with fetching and reading.
	StartMs int64 `json:"startMs"`
	TookMs  int64 `json:"tookMs"`
	// DroppedFlags are that master's flags which the version does not have.
	DroppedFlags []string `json:"droppedFlags,omitempty"`
	// Problem is empty if it passed.
	Problem string `json:"problem,omitempty"`
}
