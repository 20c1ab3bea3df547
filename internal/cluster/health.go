package cluster

// MemberID is etcd's own number for a member of one generation.
type MemberID uint64

// Health is what a running etcd says of itself.
type Health struct {
	// Serving is true when the member has just answered a linearizable read.
	Serving bool `json:"serving"`
	// Problem says why it has not.
	Problem string `json:"problem,omitempty"`
	// Version is the server's own word; ClusterVersion has patch 0, and is zero until decided.
	Version        Version  `json:"version,omitzero"`
	ClusterVersion Version  `json:"clusterVersion,omitzero"`
	ID             MemberID `json:"id,omitempty"`
	RaftLeader     bool     `json:"raftLeader,omitempty"`
	// PeerURL is where the cluster's member list says that this member is.
	PeerURL string `json:"peerURL,omitempty"`
	// Revision is the v3 revision, or on etcd2 the v2 index.
	Revision int64 `json:"revision,omitempty"`
	// DBBytes is the size of the v3 database; zero on etcd2.
	DBBytes int64 `json:"dbBytes,omitempty"`
}
