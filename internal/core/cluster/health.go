package cluster

import (
	"fmt"
	"slices"
	"strconv"
)

// MemberID is etcd's own number for a member of one generation.
type MemberID uint64

func (id MemberID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText writes it as etcd does. As a JSON number it would lose digits in most readers.
func (id MemberID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *MemberID) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%x", (*uint64)(id))
	return err
}

// Member is one line of etcd's own member list.
type Member struct {
	ID MemberID `json:"id"`
	// Name is empty until the member has started once.
	Name    Name   `json:"name,omitempty"`
	PeerURL string `json:"peerURL"`
	Learner bool   `json:"learner,omitempty"`
}

// Health is what a running etcd says of itself.
type Health struct {
	// Serving is true when the member has just answered a linearizable read.
	Serving bool `json:"serving"`
	// Problem says why it is not serving.
	Problem string `json:"problem,omitempty"`
	// Denied is true when etcd's own authentication shuts the agent out.
	Denied bool `json:"denied,omitempty"`
	// LogConflicts is true when it takes no entries from raft's leader, and so can never serve. Problem says that too.
	LogConflicts bool `json:"logConflicts,omitempty"`
	// Version is what the server reports. The other two have patch 0, and are zero until decided;
	// only 3.6 and later have a storage version.
	Version        Version  `json:"version,omitzero"`
	ClusterVersion Version  `json:"clusterVersion,omitzero"`
	StorageVersion Version  `json:"storageVersion,omitzero"`
	ID             MemberID `json:"id,omitempty"`
	RaftLeader     bool     `json:"raftLeader,omitempty"`
	Members        []Member `json:"members,omitempty"`
	// Revision is zero on etcd2, and V2Index where the v2 API is off.
	Revision int64 `json:"revision,omitempty"`
	V2Index  int64 `json:"v2Index,omitempty"`
	// DBBytes is the size of the v3 database, and DBInUse what it would be if defragmented: zero before 3.4.
	DBBytes int64 `json:"dbBytes,omitempty"`
	DBInUse int64 `json:"dbInUse,omitempty"`
	// RaftIndex is the last entry that it has applied or, before 3.4, knows to be committed. It is zero on etcd2.
	RaftIndex int64 `json:"raftIndex,omitempty"`
	// Behind is how many entries it had yet to apply when it was asked.
	Behind int64 `json:"behind,omitempty"`
	// SyncMicros is a time within which 99% of its log's recent syncs ended, or zero if that is not known.
	SyncMicros int64 `json:"syncMicros,omitempty"`
	// NoSpace is true while any member has that alarm, and the cluster refuses writes.
	NoSpace bool `json:"noSpace,omitempty"`
	// Corrupt is the same for the CORRUPT alarm.
	Corrupt bool `json:"corrupt,omitempty"`
}

// Self returns the member's own line of the member list.
func (h Health) Self() (Member, bool) {
	if i := slices.IndexFunc(h.Members, func(m Member) bool { return m.ID == h.ID }); i >= 0 {
		return h.Members[i], true
	}
	return Member{}, false
}

// SameState reports whether h and o differ at most in the figures that clients' writes move.
func (h Health) SameState(o Health) bool {
	return h.Serving == o.Serving && h.Problem == o.Problem && h.Denied == o.Denied && h.ID == o.ID &&
		h.Version == o.Version && h.ClusterVersion == o.ClusterVersion && h.StorageVersion == o.StorageVersion &&
		h.RaftLeader == o.RaftLeader && h.NoSpace == o.NoSpace && h.Corrupt == o.Corrupt && slices.Equal(h.Members, o.Members)
}
