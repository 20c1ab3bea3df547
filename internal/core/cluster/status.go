package cluster

import (
	"cmp"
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
	// Spares are agents without a member.
	Spares []Name `json:"spares,omitempty"`
	// Unmanaged are the members of an adopted cluster that have no agent yet.
	Unmanaged []Name `json:"unmanaged,omitempty"`
	// LastVerified is when a backup was last read back and opened.
	LastVerified time.Time `json:"lastProved,omitzero"`
	// JournalThrough is the latest time that can be restored to.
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
