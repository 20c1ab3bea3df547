package cluster

import "time"

// Rollout paces a change of version or of etcdFlags. The zero Rollout goes as fast as is safe.
type Rollout struct {
	// Soak is how long a member must stay healthy before the next is changed.
	Soak time.Duration `json:"soak,omitempty"`
	// HoldAfterFirst stops after the first member, until the operator resumes.
	HoldAfterFirst bool   `json:"holdAfterFirst,omitempty"`
	Window         Window `json:"window,omitempty"`
}

// RolloutState is how far the changes under way have come. It outlasts an operation, which gives way to repairs.
type RolloutState struct {
	Version PacedChange `json:"version,omitzero"`
	Flags   PacedChange `json:"flags,omitzero"`
}

// PacedChange is how far one of them has come.
type PacedChange struct {
	// First is the first member to have got it. Held is true from the stop after that one until the operator has Released it.
	First    Name `json:"first,omitempty"`
	Held     bool `json:"held,omitempty"`
	Released bool `json:"released,omitempty"`
	Soak     Soak `json:"soak,omitzero"`
}

// Soak is a member that has been changed, and has yet to stay healthy for long enough.
type Soak struct {
	Member Name `json:"member"`
	// Before and FlagsBefore are what it goes back to if it does not.
	Before      Setup   `json:"before"`
	FlagsBefore FlagSet `json:"flagsBefore,omitempty"`
}
