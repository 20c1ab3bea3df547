package cluster

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// BackupName is a backup's folder in the store: a time and a counter, as etcd-manager has them.
type BackupName string

// Latest stands for the newest backup that has no [Flaw], or failing that the newest.
const Latest BackupName = "latest"

var backupPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)-\d{1,9}$`)

// NewBackupName names the backup begun at t.
func NewBackupName(t time.Time, counter int) BackupName {
	return BackupName(fmt.Sprintf("%s-%06d", Stamp(t), counter))
}

// The counters of rescued and of imported data are above those that a leader uses.
const firstRescue, firstImport, importCounters = 900_000, 950_000, 50_000

// counter returns the number at the end of a name, or -1.
func (n BackupName) counter() int {
	counter, err := strconv.Atoi(string(n[strings.LastIndexByte(string(n), '-')+1:]))
	if err != nil {
		return -1
	}
	return counter
}

// CounterAt returns the counter that a backup begun at t must exceed in order to sort after this one.
func (n BackupName) CounterAt(t time.Time) int {
	if counter := n.counter(); counter < firstRescue && n == NewBackupName(t, counter) {
		return counter
	}
	return 0
}

// IsLastState reports whether a name is that of a generation's last state, which is read from a stopped member.
func IsLastState(n BackupName) bool { return n.counter() == 0 }

// NewRescueName names the data of a member that missed the end of its generation at t. Its place among the members
// keeps it apart from the others', and [Local.Returns] from what the same member saved before.
func NewRescueName(t time.Time, place, returns int) BackupName {
	return NewBackupName(t, firstRescue+(returns*MaxMembers+place)%(firstImport-firstRescue))
}

// IsRescued reports whether a name is from [NewRescueName].
func IsRescued(n BackupName) bool {
	return n.counter() >= firstRescue && n.counter() < firstImport
}

// NewImportName names a backup that is imported at t. A random number, not negative, keeps apart those of one second.
func NewImportName(t time.Time, random int) BackupName {
	return NewBackupName(t, firstImport+random%importCounters)
}

// IsImported reports whether a name is that of data from elsewhere, which is no part of the cluster's history.
func IsImported(n BackupName) bool {
	return n.counter() >= firstImport && n.counter() < firstImport+importCounters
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

// Origin is the generation that data comes from.
type Origin struct {
	UID        UID          `json:"uid,omitempty"`
	Generation GenerationID `json:"generation,omitempty"`
}

// Position is a place in a generation's history.
type Position struct {
	// Revision is the v3 revision, and Raft the last log entry that the v2 keyspace includes.
	Revision int64  `json:"revision,omitempty"`
	Raft     uint64 `json:"raft,omitempty"`
}

// Covers reports whether p is at or past o in both keyspaces.
func (p Position) Covers(o Position) bool { return p.Revision >= o.Revision && p.Raft >= o.Raft }

// Max returns the least position that covers both.
func (p Position) Max(o Position) Position {
	return Position{max(p.Revision, o.Revision), max(p.Raft, o.Raft)}
}

// Timeline numbers a stretch of a generation's history in which backups and journal have been shown to continue
// one another. A later timeline has a higher number. Zero means that nothing was shown, as for a stopped member's data.
type Timeline int64

// Anchor identifies an entry of the raft log. A member whose log holds it has the same history up to there.
type Anchor struct {
	Index uint64 `json:"index"`
	Hash  string `json:"hash"`
}

// Ancestor is the last place in a timeline that a stopped member's log was seen to hold.
type Ancestor struct {
	Timeline Timeline `json:"timeline"`
	Anchor   Anchor   `json:"anchor"`
	Position
}

// ClockSlack is how far ahead of the clock a backup may be dated, and still be believed.
const ClockSlack = time.Minute

// Flaw says why a backup is never taken for the latest.
type Flaw string

// The flaws.
const (
	FailedVerification Flaw = "failed-verification"
	DivergedMember     Flaw = "diverged-member"
	FutureDate         Flaw = "future-date"
)

// Words describes the flaw for a person.
func (f Flaw) Words() string {
	switch f {
	case FailedVerification:
		return "it failed verification"
	case DivergedMember:
		return "it is from a member that was later found to differ"
	case FutureDate:
		return "it is dated in the future"
	}
	return ""
}

// Backup describes one published backup.
type Backup struct {
	Name    BackupName `json:"name"`
	Time    time.Time  `json:"time"`
	Version Version    `json:"etcdVersion"`
	// Size is what it takes in the store.
	Size int64 `json:"size"`
	// Flaw is what a listing of the store shows to be wrong with it.
	Flaw Flaw `json:"flaw,omitempty"`
	// The rest is known only of etcd-pilot's own backups.
	Origin
	Lineage Lineage `json:"lineage,omitempty"`
	// Position is one that the backup is known to cover. It may hold a few more v3 writes.
	Position
	V2Index int64 `json:"v2Index,omitempty"`
	// Mark is the record's when it was taken. It is above the backup's own revision if a later generation had begun.
	Mark int64 `json:"mark,omitempty"`
	// Anchor is at or just after its last change.
	Timeline Timeline `json:"timeline,omitempty"`
	Anchor   Anchor   `json:"anchor,omitzero"`
	// Ancestor is set only on a stopped member's data.
	Ancestor Ancestor `json:"ancestor,omitzero"`
	// Lacks is a place in the journal at which a stopped member's log has another entry, which was never committed.
	Lacks Ancestor `json:"lacks,omitzero"`
	// TakenFrom is the member whose data it holds.
	TakenFrom MemberID `json:"takenFrom,omitempty"`
	// DataBytes is its size once unpacked.
	DataBytes int64 `json:"dataBytes,omitempty"`
	Encrypted bool  `json:"encrypted,omitempty"`
	// Why says what it was taken for.
	Why string `json:"why,omitempty"`
	// Verified is true once it has been read back and opened, by whoever holds this value.
	Verified bool `json:"verified,omitempty"`
}

// Span is a stretch of time to any moment of which the cluster can be restored.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	Origin
}

// Journal is how far a running journal has come.
type Journal struct {
	Origin
	Timeline Timeline `json:"timeline,omitempty"`
	// Position is that of the last change stored, and Through a time up to which there was no later one.
	Position
	Through time.Time `json:"through,omitzero"`
}

// Ahead reports whether backup a is of a later state than b, whatever their dates say. A new generation begins above
// every revision that was served, also in a cluster that replaces another.
func Ahead(a, b Backup) bool {
	switch {
	case a.UID == "" || b.UID == "":
		return false
	case a.UID == b.UID && a.Generation != b.Generation:
		return a.Generation > b.Generation
	}
	return max(a.Revision, a.V2Index) > max(b.Revision, b.V2Index)
}
