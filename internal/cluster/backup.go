package cluster

import (
	"fmt"
	"regexp"
	"time"
)

// UID identifies one cluster for its whole life, across generations.
type UID string

// GenerationID numbers the generations of a cluster, attempts that never committed included.
type GenerationID int

// BackupName is a backup's folder in the store: a time and a counter, as etcd-manager has them.
type BackupName string

// Latest stands for the newest backup.
const Latest BackupName = "latest"

var backupPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)-\d{1,9}$`)

// NewBackupName names the backup begun at t.
func NewBackupName(t time.Time, counter int) BackupName {
	return BackupName(fmt.Sprintf("%s-%06d", t.UTC().Format(time.RFC3339), counter))
}

// Time returns the time in the name, and false if the name has another shape.
func (n BackupName) Time() (time.Time, bool) {
	m := backupPattern.FindStringSubmatch(string(n))
	if m == nil {
		return time.Time{}, false
	}
	t, err := time.Parse(time.RFC3339, m[1])
	return t, err == nil
}

// Backup describes one published backup.
type Backup struct {
	Name    BackupName `json:"name"`
	Time    time.Time  `json:"time"`
	Version Version    `json:"etcdVersion"`
	// Size is what it takes in the store.
	Size int64 `json:"size"`
	// The rest is known only of etcd-pilot's own backups.
	UID        UID          `json:"uid,omitempty"`
	Generation GenerationID `json:"generation,omitempty"`
	// Revision is the v3 revision, or on etcd2 the v2 index.
	Revision int64 `json:"revision,omitempty"`
	// DataBytes is its size once unpacked.
	DataBytes int64 `json:"dataBytes,omitempty"`
	Encrypted bool  `json:"encrypted,omitempty"`
}

// Span is a stretch of time to any second of which the cluster can be restored.
type Span struct {
	From       time.Time    `json:"from"`
	To         time.Time    `json:"to"`
	Generation GenerationID `json:"generation"`
}

// Retention says how long backups are kept: every one, one an hour, and one a day.
type Retention struct {
	All    time.Duration `json:"all"`
	Hourly time.Duration `json:"hourly"`
	Daily  time.Duration `json:"daily"`
}

// Spec is etcd-manager's cluster spec.
type Spec struct {
	Members int     `json:"memberCount"`
	Version Version `json:"etcdVersion"`
}

// Base is the starting state of a generation, as it lies in the store.
type Base struct {
	// SHA256 is that of the stored object.
	SHA256 string `json:"sha256"`
	// Bytes is its size once unpacked.
	Bytes    int64 `json:"bytes"`
	Revision int64 `json:"revision"`
}
