package cluster

import (
	"cmp"
	"time"
)

// Exit is how an etcd process ended, or why it did not start.
type Exit struct {
	Reason string `json:"reason"`
	// Graceful is true if it shut down in order, and so logged all that it had acknowledged.
	Graceful bool `json:"graceful,omitempty"`
	// Damaged is true if it says that its own data is unusable.
	Damaged bool `json:"damaged,omitempty"`
	// Differs is true if it says that its data is not the same as another member's. Either may be the wrong one.
	Differs bool `json:"differs,omitempty"`
	// TooOld is true if it says that the cluster's version is later than its own.
	TooOld bool `json:"tooOld,omitempty"`
}

// LogEnd is the end of a member's log.
type LogEnd struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}

// Compare orders logs as raft does: the greater one holds more of what was committed.
func (e LogEnd) Compare(o LogEnd) int {
	return cmp.Or(cmp.Compare(e.Term, o.Term), cmp.Compare(e.Index, o.Index))
}

// Content says what a data directory holds.
type Content string

// The contents.
const (
	Absent Content = ""
	// Empty is a directory that a member has made to join with.
	Empty Content = "empty"
	Data  Content = "data"
	// Unreadable is never taken for Absent.
	Unreadable Content = "unreadable"
)

// Hang says how an etcd has ceased to work without exiting.
type Hang string

// The ways. Each is the end of a sentence.
const (
	Suspended Hang = "has been stopped by a signal"
	Silent    Hang = "has stopped answering"
	// Unannounced is a newcomer whose first request to the cluster came back inside a snapshot, and so was never answered.
	Unannounced Hang = "waits for an answer that it has missed"
)

// Instance is a data directory, and the etcd that runs on it.
type Instance struct {
	Content Content `json:"content,omitempty"`
	// Setup is what it was last started with. Up is true from before it starts until it can write no more.
	Setup  Setup  `json:"setup,omitzero"`
	Up     bool   `json:"up,omitempty"`
	Health Health `json:"health,omitzero"`
	// Forwarding is true while the real client port leads to it.
	Forwarding bool `json:"forwarding,omitempty"`
	// Hang is empty unless it hangs.
	Hang Hang `json:"hang,omitempty"`
	// Stale says why it needs a restart.
	Stale string `json:"stale,omitempty"`
	// OldNames is true while it has cached addresses that the hosts file no longer has.
	OldNames bool `json:"oldNames,omitempty"`
	// Auth is true if etcd's own authentication is on. It is probed only where the upgrade path depends on it.
	Auth bool `json:"auth,omitempty"`
	// Failures counts the tries in a row to bootstrap or run it that failed. Exit is how the latest ended.
	Failures int  `json:"failures,omitempty"`
	Exit     Exit `json:"exit,omitzero"`
	// Crashes counts the exits over damaged data, also with good runs in between.
	Crashes int `json:"crashes,omitempty"`
	// LogEnd is read only when asked for, and is zero if the log cannot be read.
	LogEnd *LogEnd `json:"tip,omitempty"`
}

// Instances are those of one master.
type Instances = Table[Dir, Instance]

// Report is what an agent really has.
type Report struct {
	Node
	Boot Boot `json:"boot"`
	// Saved is the record that it holds durably, and follows.
	Saved Edition `json:"saved"`
	// Abandoned is an attempt that it knows will never be committed.
	Abandoned OperationID `json:"abandoned,omitempty"`
	// Frozen is true while [Local.FrozenIn] keeps its member stopped.
	Frozen bool `json:"frozen,omitempty"`
	// Reachable are the agents that it has reports from, and Candidate says that it could lead them.
	Reachable []Boot `json:"hears,omitempty"`
	Candidate bool   `json:"candidate,omitempty"`

	// Forwards is true if its client port can lead to another member, and NotForwarded has the URLs that cannot.
	Forwards     bool       `json:"forwards,omitempty"`
	NotForwarded []Endpoint `json:"notForwarded,omitempty"`
	// ServesBoth is true if its client port can take TLS and plain HTTP at one address.
	ServesBoth bool `json:"servesBoth,omitempty"`
	// NotForLocalhost is true if its member's certificate lacks 127.0.0.1, and so cannot serve another master's local clients.
	NotForLocalhost bool `json:"notForLocalhost,omitempty"`
	// HandingOver is true while its member gives up raft's leadership. PausedFor is the agent for which it holds its
	// clients back meanwhile.
	HandingOver bool `json:"handingOver,omitempty"`
	PausedFor   Boot `json:"pausedFor,omitempty"`

	Instances Instances  `json:"units,omitempty"`
	Adopted   *Adopted   `json:"adopted,omitempty"`
	APIServer *APIServer `json:"apiserver,omitempty"`
	Plain     *PlainEtcd `json:"plain,omitempty"`
	// Flags are those that its etcd last started with, and that ought to be the same on every master.
	Flags FlagSet `json:"flags,omitempty"`
	// Snapshotted is the last offline snapshot that it tried, and SnapshotProblem says why that failed.
	Snapshotted     BackupName `json:"salvaged,omitempty"`
	SnapshotProblem string     `json:"salvageProblem,omitempty"`
	// SnapshotTransient is true for a problem that may pass by itself, such as a store that is away.
	SnapshotTransient bool `json:"salvagePassing,omitempty"`
	// SnapshotDamaged is true if the data itself cannot be read.
	// SnapshotRewound is true if the data is older than what the store holds.
	SnapshotDamaged bool `json:"salvageDamaged,omitempty"`
	SnapshotRewound bool `json:"salvageRewound,omitempty"`

	Versions Versions `json:"versions,omitempty"`
	// Downloads is true if it fetches the versions that it lacks, and Unfetched says why it could not.
	Downloads bool               `json:"downloads,omitempty"`
	Unfetched map[Version]string `json:"unfetched,omitempty"`
	// Unready says why it could not run a standby generation or, if it has no member yet, any generation.
	Unready    string      `json:"unready,omitempty"`
	FreeBytes  int64       `json:"freeBytes"`
	Limits     Limits      `json:"limits"`
	Schemes    Schemes     `json:"schemes"`
	Recipients []Recipient `json:"recipients,omitempty"`
	CAExpiry   time.Time   `json:"caExpiry,omitzero"`
	CAs        CAs         `json:"cas,omitzero"`
	// RereadFor is the last request that the leader had seen when this agent read its certificates.
	RereadFor  RequestID  `json:"rereadFor,omitempty"`
	OldClients OldClients `json:"oldClients,omitzero"`
	// Problems are this master's own warnings, and Warnings their texts. See [Report.Warn].
	Problems Problems `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Unreachable are the other masters' ports that it has tried, and cannot reach.
	Unreachable []Unreachable `json:"unreachable,omitempty"`
}

// Local is what an agent keeps on its own disk, and saves before it acts on it.
type Local struct {
	Format int     `json:"format"`
	Name   Name    `json:"name"`
	Record *Record `json:"record,omitempty"`
	// Attempt is the last attempt that this agent began, and MayCommit says that its commit may have been sent.
	Attempt   OperationID `json:"attempt,omitempty"`
	MayCommit bool        `json:"mayCommit,omitempty"`
	Abandoned OperationID `json:"abandoned,omitempty"`
	// FrozenIn keeps its member stopped after a new leader has aborted a freeze, until a quorum has saved that abort.
	// It is a term in which the freeze still stood.
	FrozenIn int64 `json:"frozenIn,omitempty"`
	// Void is a cluster that never formed, and whose data directories it may therefore delete.
	Void UID `json:"void,omitempty"`
	// Contested is true once it has refused a record that gives its place to another master.
	Contested bool `json:"contested,omitempty"`
	// Rescue is its own order to save data that ran on after its generation had ended, and Rescued when that was done.
	Rescue  *OfflineSnapshot `json:"rescue,omitempty"`
	Rescued time.Time        `json:"rescued,omitzero"`
	// Returns counts how often it has gone back to a generation that it had begun to rescue, and that had not ended after all.
	Returns int `json:"returns,omitempty"`
}
