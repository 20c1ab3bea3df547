package cluster

import "time"

// View is everything that one agent knows at one moment. The planner decides from nothing else.
type View struct {
	Now   time.Time `json:"now"`
	Self  Report    `json:"self"`
	Peers []Report  `json:"peers,omitempty"`
	Local Local     `json:"local"`
	// Looked is true once a starting agent has had its chance to hear of a newer record.
	Looked bool   `json:"looked"`
	Stored Stored `json:"stored"`
	Wish   Wish   `json:"wish"`
	Shelf  Shelf  `json:"shelf"`
	Work   Work   `json:"work"`
	Timers Timers `json:"timers"`
}

// Stored is what the store last said of the record.
type Stored struct {
	// Read is false until it has answered once, with a record or with "there is none".
	Read    bool    `json:"read"`
	Edition Edition `json:"edition"`
	// Problem says why the last try failed.
	Problem string `json:"problem,omitempty"`
	// Newer is true for a record in a later format. An object that is no record counts as none.
	Newer bool `json:"newer,omitempty"`
	// Silent is how long the store has been seen to answer with no new status from the leader.
	Silent time.Duration `json:"silent,omitempty"`
}

// Shelf is what else the leader has found in the store.
type Shelf struct {
	Read   bool `json:"read"`
	Marker bool `json:"marker,omitempty"`
	// Newest is the newest backup of any cluster.
	Newest *Backup `json:"newest,omitempty"`
	// Commands are etcd-manager's restore commands, oldest first.
	Commands []Request `json:"commands,omitempty"`
}

// Timers note, by this agent's own clock, when things last were so.
type Timers struct {
	// Heard is when each member's agent last had a report, and Served when its etcd last served.
	Heard  map[Name]time.Time `json:"heard,omitempty"`
	Served map[Name]time.Time `json:"served,omitempty"`
	// Moved is when the operation last began, ended or took a step, and Place where it is.
	Moved time.Time `json:"moved"`
	Place Place     `json:"place"`
}

// Place is a point in an operation.
type Place struct {
	Term      int64       `json:"term"`
	Operation OperationID `json:"operation,omitempty"`
	At        int         `json:"at,omitempty"`
	Rolling   Name        `json:"rolling,omitempty"`
	Freeze    Freeze      `json:"freeze,omitempty"`
}

// JobKind names slow work that the leader does itself.
type JobKind string

// The jobs of operations. Each runs once for a stage.
const (
	JobBackup     JobKind = "backup"
	JobBase       JobKind = "base"
	JobCatchUp    JobKind = "catch-up"
	JobDrain      JobKind = "drain"
	JobTail       JobKind = "tail"
	JobLower      JobKind = "lower"
	JobRaise      JobKind = "raise"
	JobClearV2    JobKind = "clear-v2"
	JobNudge      JobKind = "nudge"
	JobAdd        JobKind = "add"
	JobPromote    JobKind = "promote"
	JobRemove     JobKind = "remove"
	JobCompact    JobKind = "compact"
	JobDefragment JobKind = "defragment"
	JobDisarm     JobKind = "disarm"
	JobMigrate    JobKind = "migrate"
)

// The jobs of upkeep, which run beside operations.
const (
	JobRoutineBackup JobKind = "routine-backup"
	JobVerify        JobKind = "verify"
	JobPrune         JobKind = "prune"
	JobSurvey        JobKind = "survey"
	JobCompare       JobKind = "compare"
	JobMarker        JobKind = "marker"
	JobWriteKey      JobKind = "write-key"
	JobDropCommand   JobKind = "drop-command"
	JobCalicoPlan    JobKind = "calico-plan"
)

// Run is the latest run of a job.
type Run struct {
	Started time.Time `json:"started"`
	// Ended is zero while it runs.
	Ended time.Time `json:"ended,omitzero"`
	// Failures counts those in a row, up to and including this one.
	Failures int `json:"failures,omitempty"`
	Yield
}

// Yield is what a job comes back with.
type Yield struct {
	Problem string `json:"problem,omitempty"`
	// Lasting is true for a problem that trying again will not cure.
	Lasting bool    `json:"lasting,omitempty"`
	Backup  *Backup `json:"backup,omitempty"`
	Survey  *Survey `json:"survey,omitempty"`
	Base    *Base   `json:"base,omitempty"`
	// Says is for whoever asked.
	Says string `json:"says,omitempty"`
	// Dissenter is the one member whose data differs from all the others'.
	Dissenter MemberID `json:"dissenter,omitempty"`
}

// Work is what a leader remembers. It is lost with the leadership, and no safety rests on it.
type Work struct {
	// Stage has the jobs of the stage under way, and Upkeep the others.
	Stage  map[JobKind]Run `json:"stage,omitempty"`
	Upkeep map[JobKind]Run `json:"upkeep,omitempty"`

	// SwapProblem says why the last write of the record, at SwapFailed, has no known outcome.
	SwapProblem string    `json:"swapProblem,omitempty"`
	SwapFailed  time.Time `json:"swapFailed,omitzero"`
	// Held is when it ordered its own member to stop, for the attempt under way.
	Held time.Time `json:"held,omitzero"`
	// Verdict is how an attempt that it has abandoned is to be recorded.
	Verdict Outcome `json:"verdict,omitzero"`

	LastBackup *Backup `json:"lastBackup,omitempty"`
	// Proved is when a backup last passed its proof.
	Proved time.Time `json:"proved,omitzero"`
	// Survey is of the current generation's v2 keyspace, as of SurveyOf.
	Survey   *Survey     `json:"survey,omitempty"`
	SurveyOf SurveyBasis `json:"surveyOf,omitzero"`
	// SurveyFor is the last request for a survey that has been met.
	SurveyFor RequestID `json:"surveyFor,omitempty"`
	// PlannedFor is the last request for a plan of Calico's conversion that has been met.
	PlannedFor RequestID `json:"plannedFor,omitempty"`
	// Asked is when it first saw each open request for a backup.
	Asked map[RequestID]time.Time `json:"asked,omitempty"`

	Journal        Journal `json:"journal,omitzero"`
	JournalProblem string  `json:"journalProblem,omitempty"`
	// JournalBroke is when it last needed a full backup to start again from, and BrokeBecause why.
	JournalBroke time.Time `json:"journalBroke,omitzero"`
	BrokeBecause string    `json:"brokeBecause,omitempty"`
	DNSProblems  []string  `json:"dnsProblems,omitempty"`
}

// SurveyBasis is what a survey depends on.
type SurveyBasis struct {
	Generation GenerationID `json:"generation"`
	V2Index    int64        `json:"v2Index"`
	Keep       string       `json:"keep"`
}
