package cluster

// ClusterID is etcd's own number for one generation.
type ClusterID = MemberID //nolint:revive // it is etcd's word

// Adopted is a member that an agent has taken over, as the agent reports it until every master has one.
type Adopted struct {
	Cluster ClusterID `json:"cluster"`
	// Token names its data directory, and is the same on every master.
	Token   Token   `json:"token"`
	Setup   Setup   `json:"setup"`
	Schemes Schemes `json:"schemes"`
	// Nodes are the members that its data lists, with the addresses that their names had then.
	Nodes []Node `json:"nodes"`
}

// Unmanaged returns the members that no agent has taken over yet. A nil generation has none.
func (g *Generation) Unmanaged() []Name { return g.Names(func(s Seat) bool { return s.Unmanaged }) }
