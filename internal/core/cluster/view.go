package cluster

import "time"

// View is everything that one agent knows at one moment. The planner decides from nothing else.
type View struct {
	Now   time.Time `json:"now"`
	Self  Report    `json:"self"`
	Peers []*Report `json:"peers,omitempty"`
	Local Local     `json:"local"`
	// Looked is true once a starting agent has had time to learn of a newer record.
	Looked bool `json:"looked"`
	// LeaderGone is the leader whose gossip port has been found not to take a connection, after its reports stopped.
	LeaderGone Boot      `json:"leaderGone,omitempty"`
	Stored     Stored    `json:"stored"`
	Desired    Desired   `json:"wish"`
	Inventory  Inventory `json:"shelf"`
	Work       Work      `json:"work"`
	Timers     Timers    `json:"timers"`
}

// Stored is what the store last said of the record.
type Stored struct {
	Label StoreLabel `json:"label,omitempty"`
	// Read is false until it has answered once, with a record or with "there is none".
	Read    bool    `json:"read"`
	Edition Edition `json:"edition"`
	// Record is the one with that edition, or nil. It is not published, since a leader's is the same as its own.
	Record *Record `json:"-"`
	// Problem says why the last try failed.
	Problem string `json:"problem,omitempty"`
	// Newer is true for a record in a later format. An object that is no record counts as none.
	Newer bool `json:"newer,omitempty"`
	// Silent is how long the store has been seen to answer with no new status from the leader.
	Silent time.Duration `json:"silent,omitempty"`
}

// Inventory is what else the leader has found in the store.
type Inventory struct {
	Read   bool `json:"read"`
	Marker bool `json:"marker,omitempty"`
	// SpecWritten is when the cluster spec was last written, by the store's clock.
	SpecWritten time.Time `json:"specWritten,omitzero"`
	// MisnamedSettings is a key that looks as if it were meant to be the settings, such as control/settings.yml.
	MisnamedSettings string `json:"misnamedSettings,omitempty"`
	// Newest is the newest backup of any cluster.
	Newest *Backup `json:"newest,omitempty"`
	// Commands are etcd-manager's restore commands, oldest first.
	Commands []Request `json:"commands,omitempty"`
	// InvalidCommand is the key of one that cannot be understood.
	InvalidCommand RequestID `json:"invalidCommand,omitempty"`
}

// Timers note, by this agent's own clock, when things last happened.
type Timers struct {
	// LastSeen is when each member's agent last had a report, and Served when its etcd last served.
	LastSeen Times `json:"heard,omitempty"`
	Served   Times `json:"served,omitempty"`
	// TermBegan is when it first had a record of the present term.
	TermBegan time.Time `json:"termBegan,omitzero"`
	// Led is when the leader was last seen.
	Led time.Time `json:"led,omitzero"`
	// Moved is when the operation last began, ended or took a step, and Place where it is.
	Moved time.Time `json:"moved"`
	Place Place     `json:"place"`
}

// Times holds a time for each of some members.
type Times = Table[Name, time.Time]

// Place is a point in an operation.
type Place struct {
	Term      int64       `json:"term"`
	Operation OperationID `json:"operation,omitempty"`
	At        int         `json:"at,omitempty"`
	Rolling   Name        `json:"rolling,omitempty"`
	Freeze    Freeze      `json:"freeze,omitempty"`
	Soaking   bool        `json:"soaking,omitempty"`
}
