package cluster

// ID is etcd's cluster ID, which is new in every generation.
type ID uint64

func (id ID) String() string { return MemberID(id).String() }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return MemberID(id).MarshalText() }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) error { return (*MemberID)(id).UnmarshalText(text) }

// Adopted is a member that an agent has taken over, as the agent reports it until every master has an agent.
type Adopted struct {
	Cluster ID `json:"cluster"`
	// Token names its data directory, and is the same on every master.
	Token   Token   `json:"token"`
	Setup   Setup   `json:"setup"`
	Schemes Schemes `json:"schemes"`
	// Nodes are the members that its data lists, with the addresses that their names had then.
	Nodes []Node `json:"nodes"`
	Inherited
}

// Unmanaged returns the members that no agent has taken over yet. A nil generation has none.
func (g *Generation) Unmanaged() []Name {
	return g.Names(func(s Assignment) bool { return s.Unmanaged })
}
