package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file keeps the outages that "history" shows. Nothing is decided by them.

const (
	// outageAfter is how long a member may be away before that is worth a line: longer than an orderly restart takes.
	outageAfter = 5 * time.Second
	// operationMayPause is how long an operation may be without a member, or a quorum, before that counts as an outage.
	operationMayPause = 30 * time.Second
)

// notingOutages has a step that only waits also write down the outages that have begun or ended.
// So they hold up no other step, and hide no reason.
func (p *planner) notingOutages(s *Step) *Step {
	waits := s.Swap == nil && s.Save == nil && s.Job == nil && !s.Hold
	storeAway := p.Stored.Problem != "" || p.since(p.Work.SwapFailed).Abs() < patience
	if !waits || storeAway || !Leading(p.View) || p.current == nil || p.recordMustWait() {
		return s
	}
	outages := p.updatedOutages()
	if slices.Equal(outages, p.record.Outages) || cmp.Or(p.elect(), p.holdIfUnknown()) != nil {
		return s
	}
	return p.swapping(s, func(r *cluster.Record) { r.Outages = outages })
}

func (p *planner) updatedOutages() cluster.Outages {
	outages := p.record.Outages
	for i, o := range p.record.Outages {
		if o.Ended.IsZero() && p.isOver(o) {
			outages = slices.Clone(outages)
			outages[i].Ended = p.Now
		}
	}
	for _, o := range p.outages() {
		if outages.Lasting(o.Code, o.Member) < 0 && !p.isOver(o) {
			outages = outages.With(o)
		}
	}
	return outages
}

// outages returns those that are going on, and are not an operation's own doing.
func (p *planner) outages() (found cluster.Outages) {
	add := func(code cluster.Code, member cluster.Name, started time.Time, why string) {
		found = append(found, cluster.Outage{Code: code, Member: member, Started: started, Why: why})
	}
	if len(p.current.Unmanaged()) > 0 || p.record.Ejected {
		return nil // nothing is known of a member that runs without an agent
	}
	if !p.hasQuorum() {
		after := outageAfter
		if p.op != nil {
			after = operationMayPause
		} else if !p.seesMajority() {
			after += patience // it may be this agent that is cut off, and the others then take the lead first
		}
		if p.since(p.lastServed()) > after {
			add(cluster.CodeNoQuorum, "", p.lastServed(), "no quorum without "+p.troubles(p.current))
		}
		return found
	}
	for _, name := range p.members() {
		if p.isOut(name) {
			add(cluster.CodeMemberDown, name, p.Timers.Served.Get(name), string(name)+" was down: "+p.troubleIn(p.current, name))
		}
	}
	if p.noSpace() {
		add(cluster.CodeNoSpace, "", p.Now, "etcd refused writes, with a NOSPACE alarm")
	}
	if p.corruptAlarm() {
		add(cluster.CodeCorruptAlarm, "", p.Now, "etcd refused writes, with a CORRUPT alarm")
	}
	if why := p.backupsFailing(); why != "" {
		add(cluster.CodeBackupStale, "", p.withoutBackupSince(), "no backups were taken: "+why)
	}
	return found
}

// isOut reports whether a member has crashed, or has been away for longer than anything explains.
func (p *planner) isOut(name cluster.Name) bool {
	switch away := p.since(p.Timers.Served.Get(name)); {
	case p.serves(name) || p.current.Assignment(name).State != cluster.Voter:
		return false
	case p.op != nil:
		return p.op.Stage().Member != name && away > operationMayPause
	default:
		exit := p.instance(name).Exit
		return exit.Reason != "" && !exit.Graceful || away > outageAfter
	}
}

// isOver reports whether an outage is seen to have ended. It is not enough that no fault is known, since a new leader
// knows of none at first.
func (p *planner) isOver(o cluster.Outage) bool {
	//exhaustive:ignore // these are the codes that outages gives
	switch o.Code {
	case cluster.CodeMemberDown:
		return p.current.Assignment(o.Member) == nil || p.serves(o.Member)
	case cluster.CodeNoSpace:
		return p.hasQuorum() && !p.noSpace()
	case cluster.CodeCorruptAlarm:
		return p.hasQuorum() && !p.corruptAlarm()
	case cluster.CodeBackupStale:
		return p.Work.LastBackup != nil && p.Work.LastBackup.Time.After(o.Started) && p.backupsFailing() == ""
	}
	return p.hasQuorum()
}
