package cluster

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Format is the version of the record, the local state, requests and the status.
// An agent that meets a higher one leaves it alone.
const Format = 1

// Boot identifies one run of one agent.
type Boot string

// Leader is the one run of an agent that may write the record. The zero Leader means that nobody leads.
type Leader struct {
	Name    Name    `json:"name,omitempty"`
	Boot    Boot    `json:"boot,omitempty"`
	Machine Machine `json:"machine,omitempty"`
}

// Edition places a record among the others of its cluster.
type Edition struct {
	UID UID `json:"uid,omitempty"`
	// Committed is the current generation, and zero before the cluster has formed.
	Committed GenerationID `json:"committed,omitempty"`
	Term      int64        `json:"term,omitempty"`
	Seq       int64        `json:"seq,omitempty"`
	// Adopted is [Record.Adopted].
	Adopted ID `json:"adopted,omitempty"`
}

// After reports whether e is later than o. A commit outranks any term, so that no record that was
// rebuilt without it can undo it.
func (e Edition) After(o Edition) bool {
	return cmp.Or(cmp.Compare(e.Committed, o.Committed), cmp.Compare(e.Term, o.Term), cmp.Compare(e.Seq, o.Seq)) > 0
}

// Record is pilot/record.json: what should run where. Only the leader writes it, always by compare-and-swap.
type Record struct {
	Format int   `json:"format"`
	UID    UID   `json:"uid"`
	Term   int64 `json:"term"`
	Seq    int64 `json:"seq"`
	// Write is new for every attempt to store it, so that its writer can tell whether that attempt landed.
	Write  string `json:"write,omitempty"`
	Leader Leader `json:"leader"`

	// Store stands for the store's URL, and Replaces is the cluster that this one was restored
	// from there after its record was lost.
	Store    StoreLabel `json:"store,omitempty"`
	Replaces UID        `json:"replaces,omitempty"`
	// Lineage has the cluster in Replaces, and those that it had replaced in turn.
	Lineage Lineage `json:"lineage,omitempty"`
	// Absentees are the latest members that were not seen to stop when their generation ended.
	Absentees []Absentee `json:"absentees,omitempty"`

	// Adopting names a master that has led with a member to adopt, until the first generation is on record.
	Adopting Name `json:"adopting,omitempty"`
	// Adopted is the ID of the first generation, if that was taken over and not formed.
	Adopted ID            `json:"adopted,omitempty"`
	Schemes Schemes       `json:"schemes,omitzero"`
	Nodes   map[Name]Node `json:"nodes,omitempty"`
	// TLS is empty unless the cluster has been told to leave plain HTTP.
	TLS TLSStep `json:"tls,omitempty"`
	// Rotation is the latest change of the CAs.
	Rotation Rotation `json:"rotation,omitzero"`
	// Inherited has how each adopted member served its clients.
	Inherited Inheritance `json:"inherited,omitempty"`
	// Departed are the latest masters to have left, whose DNS records are to go.
	Departed []Node `json:"departed,omitempty"`

	// Current is the committed generation, and Standby one that is being prepared beside it.
	Current        *Generation  `json:"current,omitempty"`
	Standby        *Generation  `json:"standby,omitempty"`
	Previous       *Previous    `json:"previous,omitempty"`
	LastGeneration GenerationID `json:"lastGeneration,omitempty"`
	// LastVerified is the latest generation to have had a backup verified.
	LastVerified GenerationID `json:"proven,omitempty"`
	// Drill is the last that passed.
	Drill Drill `json:"drill,omitzero"`
	// Mark is a revision and index that the cluster has reached.
	Mark int64 `json:"mark,omitempty"`
	// OfflineSnapshot orders a member to turn a stopped generation's data into a backup.
	OfflineSnapshot *OfflineSnapshot `json:"salvage,omitempty"`
	// Unsaved are such orders that were still open when a later one was given. Their donors carry them out when they can.
	Unsaved []OfflineSnapshot `json:"unsaved,omitempty"`
	// SettingsUnknown is true while the goal has default settings in place of a file that the leader cannot follow.
	// Only the leader reads that file, and nobody may store data meanwhile.
	SettingsUnknown bool `json:"settingsUnknown,omitempty"`
	// Wanted are the versions that every agent should get ready.
	Wanted Versions `json:"wanted,omitempty"`

	Goal   Goal  `json:"goal"`
	Edits  Edits `json:"edits,omitzero"`
	Paused bool  `json:"paused,omitempty"`
	// Ejected is true while the members are being handed back to plain etcd. It is paused too, which every release obeys.
	Ejected bool         `json:"ejected,omitempty"`
	Rollout RolloutState `json:"rollout,omitzero"`
	// Removed are the latest masters that the operator has taken out. They do not join again at the same address.
	Removed []Removal `json:"removed,omitempty"`
	// SpecIgnored is when the spec's version was last changed to no effect, because of the version key.
	SpecIgnored time.Time `json:"specIgnored,omitzero"`
	// Pending is a request for an operation, from when it is taken until it is done or has failed.
	Pending   *Request   `json:"pending,omitempty"`
	Operation *Operation `json:"operation,omitempty"`
	Failed    *Failure   `json:"failed,omitempty"`
	// FailedFlags are not rolled out again until the operator says so.
	FailedFlags *FlagFailure `json:"failedFlags,omitempty"`
	History     []Outcome    `json:"history,omitempty"`
	Answers     Answers      `json:"answers,omitempty"`
	Outages     Outages      `json:"outages,omitempty"`
}

// Removal is a master that is to have no member.
type Removal struct {
	Name    Name       `json:"name"`
	Address netip.Addr `json:"address"`
}

// StoreLabel tells one store from another.
type StoreLabel string

// Absentee is a member that may have run on after its generation ended.
type Absentee struct {
	Name Name `json:"name"`
	// Generation is zero for a member of the cluster that this one replaces.
	Generation GenerationID `json:"generation,omitempty"`
	// Gone is true if the operator promised that it was off.
	Gone bool `json:"gone,omitempty"`
	// At is when the operation that ended its generation began.
	At time.Time `json:"at"`
}

// Previous is the generation before the current one: what a rollback returns to.
type Previous struct {
	ID      GenerationID `json:"id"`
	Token   Token        `json:"token"`
	Version Version      `json:"version"`
	API     API          `json:"api,omitempty"`
	Ended   time.Time    `json:"ended"`
	// Voters are those that it had at its end.
	Voters []Name `json:"voters,omitempty"`
	// Backup is the last that there is of it, and Final says whether that holds its very last write.
	Backup BackupName `json:"backup,omitempty"`
	Final  bool       `json:"final,omitempty"`
	// Partial is true if Backup is of a member that may have lagged behind the others.
	Partial bool `json:"partial,omitempty"`
	// RolledBack is true if a rollback ended it.
	RolledBack bool `json:"rolledBack,omitempty"`
}

// OfflineSnapshot names a stopped member's data, and the backup that it is to become.
type OfflineSnapshot struct {
	Donor      Name         `json:"donor"`
	Dir        Dir          `json:"dir"`
	Generation GenerationID `json:"generation"`
	Version    Version      `json:"version"`
	Backup     BackupName   `json:"backup"`
	At         time.Time    `json:"at"`
	// Apart keeps the backup out of its generation's history, from which this data has forked.
	Apart bool `json:"apart,omitempty"`
	// Member is the donor's ID, if that is known.
	Member MemberID `json:"member,omitempty"`
	// Partial is true if the donor is not known to have the generation's last write.
	Partial bool `json:"partial,omitempty"`
}

// Failure is an operation that is not tried again by itself.
type Failure struct {
	Reason string `json:"reason"`
	// Request is what asked for it. If that is nil, the desired version did, and stays blocked for as long as it is Version.
	Request *Request `json:"request,omitempty"`
	Version Version  `json:"version,omitzero"`
}

// Edition returns r's place among the records of its cluster. It is zero for a nil record.
func (r *Record) Edition() (e Edition) {
	if r == nil {
		return e
	}
	if r.Current != nil {
		e.Committed = r.Current.ID
	}
	e.UID, e.Term, e.Seq, e.Adopted = r.UID, r.Term, r.Seq, r.Adopted
	return e
}

// Formed reports whether a generation has ever been committed.
func (r *Record) Formed() bool { return r != nil && r.Current != nil }

// Attempt returns the operation that is preparing a generation and has not committed it, or nil.
func (r *Record) Attempt() *Operation {
	if r == nil || r.Operation == nil || r.Operation.Generation <= r.Edition().Committed {
		return nil
	}
	return r.Operation
}

// Frozen reports whether the current generation has been ordered down to a bare quorum, or less.
func (r *Record) Frozen() bool { return r.Attempt() != nil && r.Operation.Freeze != FreezeNone }

// InWriteGap reports whether a change of generation keeps clients from writing, or will in a moment.
func (r *Record) InWriteGap() bool { return r.Frozen() || r.Formed() && !r.Current.Open }

// Clone returns a copy that can be changed. Records are shared freely, and never changed in place.
// What is only ever replaced whole, such as the settings or a base, is still shared.
func (r *Record) Clone() *Record {
	c := *r
	c.Nodes, c.Departed, c.History = map[Name]Node{}, slices.Clone(r.Departed), slices.Clip(r.History)
	maps.Copy(c.Nodes, r.Nodes)
	c.Previous, c.Operation = copyOf(r.Previous), copyOf(r.Operation)
	if c.Operation != nil {
		c.Operation.Stages = slices.Clone(c.Operation.Stages)
	}
	for _, g := range []**Generation{&c.Current, &c.Standby} {
		*g = copyOf(*g)
		if *g != nil {
			(*g).Assignments = slices.Clone((*g).Assignments)
		}
	}
	return &c
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// Sound reports whether r is consistent, as every record that a leader writes is.
func (r *Record) Sound() bool {
	if r.UID == "" || r.Term < 1 || r.Goal.Members < 0 || r.Goal.Settings.BackupInterval <= 0 ||
		r.OfflineSnapshot != nil && (r.Current == nil || r.Previous == nil && r.OfflineSnapshot.Generation != r.Current.ID) {
		return false
	}
	for _, g := range []*Generation{r.Current, r.Standby} {
		if g != nil && (g.ID < 1 || len(g.Assignments) == 0 || g.Token == "" || strings.ContainsAny(string(g.Token), "/.")) {
			return false
		}
	}
	op := r.Operation
	if op == nil {
		return r.Standby == nil
	}
	if op.At < 0 || op.At >= len(op.Stages) {
		return false
	}
	needsRequest := op.Requested || op.Stage().Kind == StageAwaitAllocations
	needsStandby := slices.Contains([]StageKind{StageStandby, StageCatchUp, StageSwitch, StageCommit}, op.Stage().Kind)
	if needsRequest && r.Pending == nil || needsStandby && (r.Standby == nil || r.Attempt() == nil) {
		return false
	}
	return r.Current != nil || r.Attempt() != nil
}

// NotUnderstood names a value in r that only a later release knows, and that would be misread, or returns "".
// The kinds of operations and stages are left to the planner, which has their tables.
func (r *Record) NotUnderstood() string {
	for _, g := range []*Generation{r.Current, r.Standby} {
		for i := 0; g != nil && i < len(g.Assignments); i++ {
			if s := g.Assignments[i]; !slices.Contains([]MemberState{Voter, Preparing, Joining, Leaving}, s.State) {
				return "the member state " + Quote(string(s.State))
			}
		}
	}
	switch op := r.Operation; {
	case !slices.Contains([]RotationStep{"", TrustBoth, SignNew, DropOld}, r.Rotation.Step):
		return "the rotation's step " + Quote(string(r.Rotation.Step))
	case !slices.Contains(tlsSteps, r.TLS):
		return "the step to TLS " + Quote(string(r.TLS))
	case op == nil:
	case !slices.Contains([]Freeze{FreezeNone, FreezeBare, FreezeAll}, op.Freeze):
		return "the freeze " + Quote(string(op.Freeze))
	case !slices.Contains([]Move{MoveNone, MoveIfInV2, MoveAll}, op.Source.Move):
		return "the move " + Quote(string(op.Source.Move))
	}
	return ""
}
