package cluster

// Quorum is the majority of n.
func Quorum(n int) int { return n/2 + 1 }

// CanStop reports whether one of n voters may stop while this many of the others are healthy.
// With fewer than three there is no way to restart one without a gap.
func CanStop(n, healthyOthers int) bool { return n < 3 || healthyOthers >= Quorum(n) }

// Voters returns the members that are known to have a vote.
func (g *Generation) Voters() []Name {
	return g.Names(func(s Assignment) bool { return s.State == Voter })
}

// Electorate returns the members that count towards quorum: the voters, and any whose removal may not have taken effect.
func (g *Generation) Electorate() []Name {
	return g.Names(func(s Assignment) bool { return s.State == Voter || s.State == Leaving })
}
