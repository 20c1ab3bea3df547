package cluster

import (
	"cmp"
	"reflect"
	"slices"
	"time"
)

// Phase sums up a cluster's state in a word.
type Phase string

// The phases.
const (
	Forming  Phase = "forming"
	Working  Phase = "working"
	Ready    Phase = "ready"
	Degraded Phase = "degraded"
	Blocked  Phase = "blocked"
	Down     Phase = "down"
)

// Phases lists them all.
var Phases = []Phase{Forming, Working, Ready, Degraded, Blocked, Down}

const (
	// Heartbeat is how often the leader publishes a status that has not changed.
	Heartbeat = 10 * time.Second
	// SilentAfter is how long without a status before a leader is replaced, and its status is stale.
	SilentAfter = 25 * time.Second
)

// Status is pilot/status.json, and what "status --json" prints. Scripts depend on its names.
type Status struct {
	Format         int            `json:"format"`
	UpdatedAt      time.Time      `json:"updatedAt"`
	Stale          bool           `json:"stale"`
	Phase          Phase          `json:"phase"`
	Code           Code           `json:"code"`
	Reason         string         `json:"reason"`
	Leader         Name           `json:"leader"`
	Generation     GenerationID   `json:"generation"`
	DesiredVersion Version        `json:"desiredVersion"`
	Version        Version        `json:"version"`
	API            API            `json:"api"`
	Members        []MemberStatus `json:"members"`
	Operation      *Progress      `json:"operation"`
	LastOperation  *Outcome       `json:"lastOperation"`
	LastBackup     *BackupStatus  `json:"lastBackup"`
	Warnings       []string       `json:"warnings"`
	// Problems are the same warnings, in the same order, with their codes.
	Problems Problems `json:"problems"`

	DesiredMembers int  `json:"desiredMembers"`
	Paused         bool `json:"paused"`
	// Spares are agents without a member, other than the removed ones.
	Spares []Name `json:"spares,omitempty"`
	// Removed are agents whose member the operator has taken out. They do not join again by themselves.
	Removed []Name `json:"removed,omitempty"`
	// Unmanaged are the members of an adopted cluster that have no agent yet.
	Unmanaged []Name `json:"unmanaged,omitempty"`
	// LastVerified is when a backup was last read back and opened.
	LastVerified time.Time `json:"lastProved,omitzero"`
	// RestorableTo is the latest time that can be restored to: the journal's end, or without a journal the last backup's time.
	RestorableTo time.Time `json:"restorableTo,omitzero"`
	// JournalThrough is the latest time that the journal covers.
	JournalThrough time.Time `json:"journalThrough,omitzero"`
	// CopiedThrough is the latest time whose data the second store has.
	CopiedThrough time.Time `json:"copiedThrough,omitzero"`
	// LastDrill is the last trial restore that passed.
	LastDrill Drill `json:"lastDrill,omitzero"`
}

// WithCodes fills in what a status from a release without codes lacks.
func (s Status) WithCodes() Status {
	s.Code, s.Problems = cmp.Or(s.Code, CodeUnclassified), withCodes(s.Problems, s.Warnings, "")
	return s
}

// SameState reports whether two statuses differ at most in what moves with the clock or with clients' writes.
func SameState(a, b *Status) bool {
	return a.Format == b.Format && a.Stale == b.Stale && a.Phase == b.Phase && a.Code == b.Code && a.Reason == b.Reason &&
		a.Leader == b.Leader && a.Generation == b.Generation && a.DesiredVersion == b.DesiredVersion && a.Version == b.Version &&
		a.API == b.API && a.DesiredMembers == b.DesiredMembers && a.Paused == b.Paused &&
		a.LastVerified.Equal(b.LastVerified) && a.LastDrill == b.LastDrill &&
		slices.EqualFunc(a.Members, b.Members, sameMember) && slices.Equal(a.Spares, b.Spares) && slices.Equal(a.Unmanaged, b.Unmanaged) &&
		slices.Equal(a.Removed, b.Removed) && slices.Equal(a.Warnings, b.Warnings) && slices.Equal(a.Problems, b.Problems) &&
		sameValue(a.Operation, b.Operation) && sameValue(a.LastBackup, b.LastBackup) &&
		(a.LastOperation == b.LastOperation || reflect.DeepEqual(a.LastOperation, b.LastOperation))
}

func sameMember(a, b MemberStatus) bool {
	sameAPIServer := sameValue(a.APIServer, b.APIServer)
	a.APIServer, a.Figures = b.APIServer, b.Figures
	return sameAPIServer && a == b
}

func sameValue[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }

// WithoutLeader marks a status as stale, and adds the problem that no agent leads.
func (s Status) WithoutLeader() Status {
	s.Stale = true
	s.Problems = append(Problems{NewProblem(CodeNoLeader, "", "no agent leads, so nothing is backed up or repaired")}, s.Problems...)
	s.Warnings = s.Problems.Texts()
	return s
}

// Outdated is WithoutLeader for the last status that a leader published, which no longer says how the members are.
func (s Status) Outdated() Status {
	s.Members = slices.Clone(s.Members)
	for i := range s.Members {
		m := &s.Members[i]
		m.Healthy, m.RaftLeader, m.Problem, m.Figures, m.APIServer = false, false, "not known, since the status is stale", Figures{}, nil
	}
	return s.WithoutLeader()
}

// Published is the stored form of the status. The view lets a command run the planner itself.
type Published struct {
	Status
	View *View `json:"view,omitempty"`
}

// Role is a member's part in the cluster.
type Role string

// The roles.
const (
	RoleVoter   Role = "voter"
	RoleLearner Role = "learner"
)

// MemberStatus is one row of the status.
type MemberStatus struct {
	Name       Name    `json:"name"`
	Address    string  `json:"address"`
	ClientURL  string  `json:"clientURL"`
	Version    Version `json:"version"`
	Role       Role    `json:"role"`
	Healthy    bool    `json:"healthy"`
	RaftLeader bool    `json:"raftLeader"`
	// Problem says why it is not healthy.
	Problem string `json:"problem,omitempty"`
	// APIServer is nil unless its agent has --apiserver-manifest.
	APIServer *APIServerStatus `json:"apiserver,omitempty"`
	Figures
}

// Figures are a member's measurements. Each is left out where it is not known.
type Figures struct {
	// DBBytes is the size of its v3 database, and QuotaBytes the size at which it refuses writes.
	DBBytes    int64 `json:"dbBytes,omitempty"`
	QuotaBytes int64 `json:"quotaBytes,omitempty"`
	// DiskSyncMs is a time within which 99% of its log's recent syncs ended.
	DiskSyncMs float64 `json:"diskSyncMs,omitempty"`
	// Lag is how many entries of raft's log it has yet to apply.
	Lag *int64 `json:"lag,omitempty"`
}

// APIServerStatus is how a master's kube-apiserver is.
type APIServerStatus struct {
	// Backend is empty if the manifest does not set one.
	Backend Backend `json:"backend"`
	Healthy bool    `json:"healthy"`
}

// Progress is the operation under way.
type Progress struct {
	Kind  OperationKind `json:"kind"`
	Step  StageKind     `json:"step"`
	Done  int           `json:"done"`
	Total int           `json:"total"`
}

// BackupStatus is the newest backup.
type BackupStatus struct {
	Name     BackupName `json:"name"`
	Time     time.Time  `json:"time"`
	Verified bool       `json:"verified"`
	Size     int64      `json:"size"`
}
