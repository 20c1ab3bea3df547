package plan

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file says who serves a master's clients while its own member cannot.

// evictAfter is how long a member keeps its connections after a probe has failed. Ending one fails the requests on it,
// which a member that is only slow would still have answered.
const evictAfter = 5 * time.Second

// Route returns where this master's client port may lead, and the agent whose handover it pauses for, if any.
func Route(v *cluster.View) (r cluster.Routing, pausedFor cluster.Boot) {
	p, self := newPlanner(v), v.Self.Name
	assigned := p.current.Assignment(self)
	if assigned == nil && !p.aboutToJoin(self) || p.report(self) != &v.Self {
		return r, ""
	}
	r.Token, r.Scheme, r.OnlyTLS = p.current.Token, p.record.Schemes.Client, p.record.TLS == cluster.OnlyTLS
	for _, report := range p.reports {
		if report.HandingOver {
			r.Pause, pausedFor = true, report.Boot
		}
	}
	r.Divert = assigned == nil || !p.takesClients(assigned)
	r.Evict = r.Divert && assigned != nil &&
		(assigned.Diverged || p.instance(self).Hang != "" || p.since(v.Timers.Served.Get(self)) > evictAfter)
	if !p.record.Frozen() && p.forwarding() {
		r.Others = p.standIns()
	}
	return r, pausedFor
}

// aboutToJoin covers the moment in a rebuild between a member's removal and its new assignment.
func (p *planner) aboutToJoin(name cluster.Name) bool {
	return p.current != nil && p.op != nil &&
		slices.Contains(p.op.Stages[p.op.At:], cluster.Stage{Kind: cluster.StagePrepare, Member: name})
}

// forwarding reports whether a client port may lead to another member. An agent of the first release, or one that is
// adopting a member, would take the answer for that of the member which it dialled, and so break safety rule 4.
func (p *planner) forwarding() bool {
	return !slices.ContainsFunc(p.reports, func(r *cluster.Report) bool { return !r.Forwards }) &&
		!slices.ContainsFunc(p.current.Assignments, func(a cluster.Assignment) bool { return a.Unmanaged })
}

func (p *planner) takesClients(assigned *cluster.Assignment) bool {
	defragmenting := p.op != nil && p.op.Stage() == cluster.Stage{Kind: cluster.StageDefragment, Member: assigned.Name}
	return assigned.State == cluster.Voter && !assigned.Diverged && !defragmenting && p.serves(assigned.Name)
}

// standIns returns the client ports of the other members that can serve. Raft's leader comes first, since it is
// restarted last, and answers soonest.
func (p *planner) standIns() (others []netip.AddrPort) {
	for i := range p.current.Assignments {
		assigned := &p.current.Assignments[i]
		if assigned.Name == p.Self.Name || !p.takesClients(assigned) {
			continue
		}
		report := p.report(assigned.Name)
		switch u, at := p.instance(assigned.Name), report.At(report.Real.Client); {
		case u.Setup.Standby && !u.Forwarding:
		case u.Health.RaftLeader:
			others = slices.Insert(others, 0, at)
		default:
			others = append(others, at)
		}
	}
	return others
}

// AllPaused reports whether every agent that can hold its clients back does so for this one's handover.
func AllPaused(v *cluster.View) bool {
	p := newPlanner(v)
	return !slices.ContainsFunc(p.members(), func(name cluster.Name) bool {
		report := p.report(name)
		return report.Forwards && report.PausedFor != v.Self.Boot
	})
}

// Promoted reports whether this master's member has just been made a voter beside two or more that all serve.
func Promoted(v *cluster.View) bool {
	p := newPlanner(v)
	assigned := p.current.Assignment(v.Self.Name)
	if assigned == nil || assigned.State != cluster.Joining || !AsLearner(p.current) {
		return false
	}
	listed, _ := p.listed(v.Self.Name)
	voters := p.current.Voters()
	return listed.Name != "" && !listed.Learner && len(voters) >= 2 && count(voters, p.serves) == len(voters)
}

// clientNotes say whose clients will wait for a restart, and why.
func (p *planner) clientNotes() (w sentences) {
	if len(p.members()) < 3 {
		return nil
	}
	for _, r := range p.reports {
		w.add(!r.Forwards, "the agent on %s is of the first release: until it is upgraded, a client that knows one member waits for its restart",
			r.Name)
		for _, url := range r.NotForwarded {
			w.add(true, "clients of %s on %s wait for its restart: the other members do not serve that protocol to other masters", url, r.Name)
		}
		w.add(r.NotForLocalhost, "the certificate of %s is not valid for 127.0.0.1, so it cannot serve another master's local clients, "+
			"which then wait for their own member's restart: add that address to it", r.Name)
	}
	return w
}
