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
	Soak    Soak   `json:"soak,omitzero"`
	Version Canary `json:"version,omitzero"`
	Flags   Canary `json:"flags,omitzero"`
}

// Soak is a member that has been changed, and has yet to stay healthy for long enough.
type Soak struct {
	Member Name `json:"member"`
	// Before and FlagsBefore are what it goes back to if it does not.
	Before      Setup   `json:"before"`
	FlagsBefore FlagSet `json:"flagsBefore,omitempty"`
	// Begun is true once it has come up.
	Begun bool `json:"begun,omitempty"`
}

// Canary is the first member to have had a change. The others wait until the operator has released it.
type Canary struct {
	Member   Name `json:"member"`
	Released bool `json:"released,omitempty"`
}
