package cluster

import "time"

// JobKind names slow work that the leader does itself.
type JobKind string

// The jobs of operations. Each runs once for a stage.
const (
	JobBackup     JobKind = "backup"
	JobBase       JobKind = "base"
	JobCatchUp    JobKind = "catch-up"
	JobQuorumRead JobKind = "drain"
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
	JobPutBack    JobKind = "put-back"
)

// The routine jobs, which run beside operations.
const (
	JobRoutineBackup JobKind = "routine-backup"
	JobVerify        JobKind = "verify"
	JobPrune         JobKind = "prune"
	JobCopy          JobKind = "copy"
	JobDrill         JobKind = "drill"
	JobSurvey        JobKind = "survey"
	JobCompare       JobKind = "compare"
	JobClearCorrupt  JobKind = "clear-corrupt"
	JobFloor         JobKind = "floor"
	JobMarker        JobKind = "marker"
	JobWriteKey      JobKind = "write-key"
	JobDropCommand   JobKind = "drop-command"
	JobClearRequest  JobKind = "clear-request"
	JobCalicoPlan    JobKind = "calico-plan"
	JobUndeletePlan  JobKind = "undelete-plan"
	JobRehearse      JobKind = "rehearse"
)

// Run is the latest run of a job.
type Run struct {
	Started time.Time `json:"started"`
	// Ended is zero while it runs.
	Ended time.Time `json:"ended,omitzero"`
	// Failures counts the failed runs in a row, up to and including this one.
	Failures int `json:"failures,omitempty"`
	// LastingFailures counts those of them that trying again would not cure.
	LastingFailures int `json:"lastingFailures,omitempty"`
	JobResult
}

// JobResult is what a job comes back with.
type JobResult struct {
	Problem string `json:"problem,omitempty"`
	// Lasting is true for a problem that trying again will not cure.
	Lasting bool    `json:"lasting,omitempty"`
	Backup  *Backup `json:"backup,omitempty"`
	Survey  *Survey `json:"survey,omitempty"`
	Base    *Base   `json:"base,omitempty"`
	// Says is the answer for whoever requested the operation.
	Says string `json:"says,omitempty"`
	// Agreed is true if a comparison found the same data on every member.
	Agreed bool `json:"agreed,omitempty"`
	// Diverged is a member whose data differs from the majority's.
	Diverged MemberID `json:"dissenter,omitempty"`
	// Damaged is true for a backup that failed because the member's data cannot be read.
	Damaged bool `json:"damaged,omitempty"`
	// Split is true if the members differ, and no majority of them holds the same data.
	Split bool `json:"split,omitempty"`
	// Rewound says how the members hold less than the store does.
	Rewound string `json:"rewound,omitempty"`
	// Unfinished is true for a copy that has left something for the next run.
	Unfinished bool `json:"unfinished,omitempty"`
	// PruneProblem says why a copy that is otherwise complete could not remove old backups from the second store.
	PruneProblem string `json:"pruneProblem,omitempty"`
	// Drill is set by a drill that passed.
	Drill *Drill `json:"drill,omitempty"`
	// Rehearsal holds its own problem, and leaves Problem empty, so that one which fails is not tried again.
	Rehearsal *Rehearsal `json:"rehearsal,omitempty"`
}

// Work is what a leader remembers. It is lost with the leadership, and no safety rests on it.
type Work struct {
	// Stage has the jobs of the stage under way, and Routine has the routine jobs.
	Stage   map[JobKind]Run `json:"stage,omitempty"`
	Routine map[JobKind]Run `json:"upkeep,omitempty"`

	// SwapProblem says why the last write of the record, at SwapFailed, has no known outcome.
	SwapProblem string    `json:"swapProblem,omitempty"`
	SwapFailed  time.Time `json:"swapFailed,omitzero"`
	// Held is when the leader ordered its own member to stop, for the attempt under way.
	Held time.Time `json:"held,omitzero"`
	// Verdict is the outcome to record for an attempt that it has abandoned.
	Verdict Outcome `json:"verdict,omitzero"`

	LastBackup *Backup `json:"lastBackup,omitempty"`
	// Verified is when a backup last passed verification.
	Verified time.Time `json:"proved,omitzero"`
	// Copied is how far the second store has come, and Drill is the last that passed under this leader.
	Copied Copied `json:"copied,omitzero"`
	Drill  Drill  `json:"drill,omitzero"`
	// Survey is of the current generation's v2 keyspace, as of SurveyOf.
	Survey   *Survey     `json:"survey,omitempty"`
	SurveyOf SurveyBasis `json:"surveyOf,omitzero"`
	// SurveyFor is the last request for a survey that has been met.
	SurveyFor RequestID `json:"surveyFor,omitempty"`
	// PlannedFor is the last request that has been met for a rehearsal, or for a plan of Calico's conversion or of an undelete.
	PlannedFor RequestID `json:"plannedFor,omitempty"`
	// Compared is what its comparisons have shown. It copies that to the record.
	Compared Comparison `json:"compared,omitzero"`
	// FloorNoted is true once its finding that the disks are rewound is in the record, where the operator can clear it.
	FloorNoted bool `json:"floorNoted,omitempty"`
	// QuorumLost is when it last saw an open generation without a quorum that no operation explains.
	QuorumLost time.Time `json:"quorumLost,omitzero"`
	// Asked is when it first saw each open request for a backup.
	Asked map[RequestID]time.Time `json:"asked,omitempty"`

	Journal        Journal `json:"journal,omitzero"`
	JournalProblem string  `json:"journalProblem,omitempty"`
	// JournalBroke is when it last needed a full backup to start again from, and BrokeBecause why.
	JournalBroke time.Time `json:"journalBroke,omitzero"`
	BrokeBecause string    `json:"brokeBecause,omitempty"`
	DNSProblems  []string  `json:"dnsProblems,omitempty"`
}

// Comparison is what is known from comparing the members of one generation.
type Comparison struct {
	Of GenerationID `json:"of"`
	// Members took part in the last comparison that had a result, and Split is true if it found no majority.
	Members []Name `json:"members"`
	Split   bool   `json:"split,omitempty"`
	// Diverged are those that any comparison has found to differ from a majority.
	Diverged []Divergence `json:"diverged,omitempty"`
}

// Divergence names a member that differs. After a rebuild it has another directory and another ID.
type Divergence struct {
	Name Name     `json:"name"`
	Dir  Dir      `json:"dir"`
	ID   MemberID `json:"id"`
}

// SurveyBasis is what a survey depends on.
type SurveyBasis struct {
	Generation GenerationID `json:"generation"`
	V2Index    int64        `json:"v2Index"`
	Keep       string       `json:"keep"`
}
