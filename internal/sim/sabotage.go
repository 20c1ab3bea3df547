package sim

// sabotage breaks one mechanism on purpose, to show that the checks can fail.
type sabotage string

// The ways to break it.
const (
	intact sabotage = ""
	// noFence has the store accept a commit whatever record it was meant to replace.
	noFence sabotage = "fence"
	// noFreeze has a member that the record stops say so, and run on.
	noFreeze sabotage = "freeze"
	// noTail commits without replaying the end of the log.
	noTail sabotage = "tail"
)
