package cluster

import "time"

// OperationKind says what an operation is for.
type OperationKind string

// The operations. Each has an entry in the planner's table of kinds.
const (
	Form       OperationKind = "form"
	Adopt      OperationKind = "adopt"
	Switchover OperationKind = "switchover"
	Upgrade    OperationKind = "upgrade"
	Downgrade  OperationKind = "downgrade"
	Restore    OperationKind = "restore"
	Rollback   OperationKind = "rollback"
	Recover    OperationKind = "recover"
	Restart    OperationKind = "restart"
	Resize     OperationKind = "resize"
	Replace    OperationKind = "replace"
	Defragment OperationKind = "defragment"
	Regroup    OperationKind = "regroup"
	Undelete   OperationKind = "undelete"
)

// The operations by which an operator acts on one member, or hands them all back to plain etcd.
const (
	MemberRestart OperationKind = "member-restart"
	MemberRebuild OperationKind = "member-rebuild"
	MemberRemove  OperationKind = "member-remove"
	Eject         OperationKind = "eject"
)

// The operations that change whom the members trust.
const (
	RotateCAs OperationKind = "pki-rotate"
	EnableTLS OperationKind = "tls-enable"
)

// The operations on what was left on the v2 API.
const (
	CalicoConvert  OperationKind = "calico-convert"
	CalicoComplete OperationKind = "calico-complete"
	CalicoAbort    OperationKind = "calico-abort"
	MoveV2         OperationKind = "v2-move"
	DropV2         OperationKind = "v2-drop"
)

// StageKind names a step of an operation.
type StageKind string

// The stages that make a new generation.
const (
	StageBackup  StageKind = "backup"
	StageBase    StageKind = "base"
	StageStandby StageKind = "standby"
	StageCatchUp StageKind = "catch-up"
	// StageSwitch freezes the old generation and commits the new, with no write of the record between the two.
	StageSwitch StageKind = "switch"
	// StageStop, StageOfflineSnapshot and StageCommit replace StageSwitch where the old generation must stop first.
	StageStop            StageKind = "stop"
	StageOfflineSnapshot StageKind = "salvage"
	StageCommit          StageKind = "commit"
	StageOpen            StageKind = "open"
	StageSettle          StageKind = "settle"
	StageFinish          StageKind = "finish"
)

// The stages that change a running generation.
const (
	StageRoll       StageKind = "roll"
	StageAgree      StageKind = "agree"
	StageLower      StageKind = "lower"
	StageServeV2    StageKind = "serve-v2"
	StageClearV2    StageKind = "clear-v2"
	StageShedV2     StageKind = "shed-v2"
	StageRestart    StageKind = "restart"
	StageCompare    StageKind = "compare"
	StageEject      StageKind = "eject"
	StageRemove     StageKind = "remove"
	StagePrepare    StageKind = "prepare"
	StageJoin       StageKind = "join"
	StageCompact    StageKind = "compact"
	StageDefragment StageKind = "defragment"
	StageDisarm     StageKind = "disarm"
	StagePutBack    StageKind = "put-back"
)

// The stages that change whom the members trust.
const (
	StageTrust    StageKind = "trust-cas"
	StageSign     StageKind = "sign"
	StageDropCAs  StageKind = "drop-cas"
	StageDistrust StageKind = "distrust-cas"

	StageDialTLS   StageKind = "dial-tls"
	StagePeersTLS  StageKind = "peers-tls"
	StageServeBoth StageKind = "serve-both"
	StageOnlyTLS   StageKind = "only-tls"
)

// The stages of the operations on what was left on the v2 API.
const (
	StageCheck            StageKind = "check"
	StageSave             StageKind = "save"
	StagePause            StageKind = "pause"
	StageAwaitAllocations StageKind = "drain"
	StageConvert          StageKind = "convert"
	StageComplete         StageKind = "complete"
	StageResume           StageKind = "resume"
	StageRelease          StageKind = "release"
)

// Stage is one step of an operation, with whichever of the other fields its kind needs.
type Stage struct {
	Kind    StageKind `json:"kind"`
	Version Version   `json:"version,omitzero"`
	Member  Name      `json:"member,omitempty"`
	ID      MemberID  `json:"id,omitempty"`
}

// Freeze says how the old generation is brought to a stop.
type Freeze string

// The ways.
const (
	FreezeNone Freeze = ""
	// FreezeBare leaves a bare quorum with the leader's own member in it. That member's log then holds every commit.
	FreezeBare Freeze = "bare"
	// FreezeAll stops every member. It is used when they are not all healthy.
	FreezeAll Freeze = "all"
)

// OperationID is the sequence number of the record that began it.
type OperationID int64

// Operation is a script of stages, pinned when it starts.
type Operation struct {
	ID   OperationID   `json:"id"`
	Kind OperationKind `json:"kind"`
	// Why says what it is for, as the start of a sentence.
	Why     string    `json:"why"`
	Started time.Time `json:"started"`
	From    Version   `json:"from,omitzero"`
	To      Version   `json:"to,omitzero"`
	Stages  []Stage   `json:"stages"`
	At      int       `json:"at"`
	// Requested is true if it carries out the pending request.
	Requested bool `json:"requested,omitempty"`
	// Backup is the latest backup that it has taken.
	Backup BackupName `json:"backup,omitempty"`
	// Rolling is the member last restarted, and Before its setup until then.
	Rolling Name  `json:"rolling,omitempty"`
	Before  Setup `json:"before,omitzero"`
	// FlagsBefore are its flags until then.
	FlagsBefore FlagSet `json:"flagsBefore,omitempty"`
	// Soaking is true once that member has come up, and for as long as it is watched.
	Soaking bool `json:"soaking,omitempty"`
	// Says is the answer for whoever requested it.
	Says string `json:"says,omitempty"`
	// Undoing says why a join or a conversion is being undone.
	Undoing string `json:"undoing,omitempty"`
	// Undelete is what an undelete was asked to put back.
	Undelete UndeleteOptions `json:"undelete,omitzero"`

	// The rest is for an operation that makes a generation.
	Generation GenerationID `json:"generation,omitempty"`
	Members    []Name       `json:"members,omitempty"`
	Source     Source       `json:"source,omitzero"`
	Freeze     Freeze       `json:"freeze,omitempty"`
	WriteGapMs int64        `json:"writeGapMs,omitempty"`
	// Damaged are the members whose data it could not read, and went on without.
	Damaged []Name `json:"damaged,omitempty"`
}

// Source says where a new generation's data comes from. With no field set it starts empty.
type Source struct {
	// Live copies the v2 keyspace while it takes writes, and Final the old generation once it has
	// stopped. Neither may lose a write.
	Live  bool `json:"live,omitempty"`
	Final bool `json:"final,omitempty"`
	// Freshest takes the best of what survivors, backups and the journal hold.
	Freshest bool       `json:"freshest,omitempty"`
	Backup   BackupName `json:"backup,omitempty"`
	Time     time.Time  `json:"time,omitzero"`
	Move     Move       `json:"move,omitempty"`
}

// Lossless reports whether every acknowledged write must come along.
func (s Source) Lossless() bool { return s.Live || s.Final }

// Stage returns the stage under way.
func (o *Operation) Stage() Stage { return o.Stages[o.At] }

// Result is how an operation or a request ended.
type Result string

// The results.
const (
	Done Result = "done"
	// Aborted is tried again by itself; Failed waits for "retry" or another desired version.
	Aborted Result = "aborted"
	Failed  Result = "failed"
)

// Outcome is one line of the history.
type Outcome struct {
	Kind       OperationKind `json:"kind"`
	Result     Result        `json:"result"`
	Reason     string        `json:"reason"`
	WriteGapMs int64         `json:"writeGapMs"`
	Why        string        `json:"why"`
	From       Version       `json:"from,omitzero"`
	To         Version       `json:"to,omitzero"`
	Started    time.Time     `json:"started"`
	Ended      time.Time     `json:"ended"`
	// Request is the one that asked for it, if any did.
	Request RequestID `json:"request,omitempty"`
	// Stages are the stages that it went through.
	Stages []StageKind `json:"stages,omitempty"`
}
