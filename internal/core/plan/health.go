package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func (p *planner) serves(name cluster.Name) bool {
	u := p.instance(name)
	return u.Up && u.Health.Serving
}

// hasQuorum is true if any one member serves, because serving means that a linearizable
// read, which takes a quorum, succeeded.
func (p *planner) hasQuorum() bool { return slices.ContainsFunc(p.members(), p.serves) }

// lastServed returns when any member was last seen to serve, or when this agent began to look.
func (p *planner) lastServed() (last time.Time) {
	for _, name := range p.members() {
		if served := p.Timers.Served.Get(name); served.After(last) {
			last = served
		}
	}
	return last
}

// stuckWithoutQuorum reports whether the operation has made no progress, and no member has served, for longer than limit.
// The two differ in a stage whose work takes long.
func (p *planner) stuckWithoutQuorum(limit time.Duration) bool {
	return !p.hasQuorum() && min(p.stuck(), p.since(p.lastServed())) > limit
}

func (p *planner) justStoppedServing(name cluster.Name) bool {
	return !p.serves(name) && p.since(p.Timers.Served.Get(name)) <= patience
}

// troubleIsNew reports whether all that is wrong with the named members is that some have only just stopped serving.
func (p *planner) troubleIsNew(names []cluster.Name) bool {
	unhealthy := where(names, not(p.healthy))
	return len(unhealthy) > 0 && count(unhealthy, p.justStoppedServing) == len(unhealthy)
}

// waitedTooLongFor gives one of the named members that stops serving the full patience, however long the stage has
// taken before. Members that keep failing in turn use up longPatience.
func (p *planner) waitedTooLongFor(names []cluster.Name) bool {
	return p.stuck() > patience && !p.troubleIsNew(names) || p.stuck() > longPatience
}

// troubleIn says why a member does not run as its assignment says, or returns "".
func (p *planner) troubleIn(g *cluster.Generation, name cluster.Name) string {
	assigned, u := g.Assignment(name), p.instanceIn(g, name)
	listed, _ := u.Health.Self()
	switch {
	case assigned != nil && assigned.Unmanaged:
		return "it is not adopted yet"
	case !p.present(name):
		return "its agent is unreachable"
	case u.Content == cluster.Unreadable:
		return "its data directory cannot be read"
	case !u.Health.Serving && u.Exit.Reason != "" && !u.Exit.Graceful:
		return "its etcd is not running: " + u.Exit.Reason
	case u.Content == cluster.Absent && g == p.standby:
		return "it is restoring the data"
	case u.Content == cluster.Absent:
		return "it has no data"
	case !u.Up && g == p.current && p.report(name).Frozen:
		return "it stays stopped until a quorum of the agents has saved the end of the freeze"
	case !u.Up || u.Setup != assigned.Setup:
		return "its etcd is starting"
	case u.Hang != "":
		return "its etcd " + string(u.Hang)
	case !u.Health.Serving:
		return cmp.Or(u.Health.Problem, "its etcd is starting")
	case !u.Health.Version.SameMinor(assigned.Version) || u.Health.Version.Patch < assigned.Version.Patch:
		return fmt.Sprintf("its etcd says that it is %s", u.Health.Version)
	case listed.PeerURL != "" && listed.PeerURL != p.peerURL(p.report(name).Node, *assigned):
		return "it is telling the others its new address"
	case assigned.State != cluster.Voter:
		return "it is " + string(assigned.State)
	}
	return ""
}

func (p *planner) healthy(name cluster.Name) bool { return p.troubleIn(p.current, name) == "" }

// troubles describes the members of g that are not healthy, or returns "".
func (p *planner) troubles(g *cluster.Generation) string {
	var lines []string
	for i := 0; g != nil && i < len(g.Assignments); i++ {
		name := g.Assignments[i].Name
		if trouble := p.troubleIn(g, name); trouble != "" {
			lines = append(lines, string(name)+" ("+trouble+")")
		}
	}
	return cluster.List(lines)
}

// canStop reports whether the others still make a healthy quorum while a member is stopped. That is safety rule 4.
func (p *planner) canStop(name cluster.Name) bool {
	voters := p.current.Electorate()
	return cluster.CanStop(len(voters), count(without(voters, name), p.serves))
}

// canRemove is safety rule 4 for a removal: those who stay must be a quorum of the smaller cluster.
func (p *planner) canRemove(name cluster.Name) bool {
	staying := without(p.current.Electorate(), name)
	return count(staying, p.serves) >= cluster.Quorum(len(staying))
}

// broken reports whether a member's data is gone or of no use, so that it must join afresh.
func (p *planner) broken(name cluster.Name) bool { return p.breakage(name) != "" }

// breakage says what is wrong with a member's data, as the end of a sentence, or returns "".
func (p *planner) breakage(name cluster.Name) string {
	switch u := p.instance(name); {
	case !p.present(name) || p.current.Assignment(name).State != cluster.Voter:
		return ""
	case u.Content == cluster.Absent || u.Content == cluster.Empty:
		return "has lost its data"
	case u.Exit.Damaged && u.Failures >= mostFailures, u.Crashes >= mostFailures:
		return "has damaged data"
	case u.Health.LogConflicts && !p.peerPortInDoubt(name): // a member that a snapshot cannot reach looks the same
		return "has a log that conflicts with the others'"
	case p.diverged(name), u.Exit.Differs && u.Failures >= mostFailures && !p.acrossMinors():
		return "has data that differs from all the others'"
	}
	return ""
}
