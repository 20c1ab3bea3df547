package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// rebuildLeap is added to the term and the sequence number of a rebuilt record. That puts it after any lost record
// that the store had accepted and no member had saved.
const rebuildLeap = 1000

// elect decides who leads. Gossip only says when to try: the swap decides.
func (p *planner) elect() *Step {
	mine, stored := p.record.Edition(), p.Stored
	switch {
	case Leading(p.View):
		return p.outbidRivals()
	case p.record.Frozen() && p.record.Leader.Boot == p.Self.Boot && !p.Local.MayCommit &&
		p.Local.Abandoned != p.op.ID && !stored.Edition.After(mine):
		return p.giveUp(cluster.Aborted, "the store no longer has its record") // that releases the members even without the store
	case stored.Newer:
		return say(cluster.CodeAgentOutdated, cluster.Blocked,
			"the store's record has a newer format than this agent knows: upgrade etcd-pilot on %s", p.Self.Name)
	case p.Local.Contested && p.rivalHasGone():
		return p.rebuild()
	case p.Local.Contested && (stored.Edition.After(mine) || foreign(stored.Edition, mine)):
		return p.contested()
	case StoreIsForeign(p.View) && p.record.Store == stored.Label && p.serves(p.Self.Name):
		return p.besideAnotherCluster()
	case StoreIsForeign(p.View), adoptedAnother(&p.Self, stored.Edition):
		return say(cluster.CodeStoreForeign, cluster.Blocked,
			"the store holds another cluster than the data on %s: correct --store or --data-dir; "+
				"or, if that cluster is no more, delete pilot/record.json from the store", p.Self.Name)
	case !stored.Read && stored.Problem == "":
		return say(cluster.CodeReadingStore, p.phase(), "reading the store")
	case stored.Problem != "" && p.record == nil:
		return say(cluster.CodeStoreUnreachable, p.phase(), "waiting for the store: %s", stored.Problem)
	case stored.Problem != "" && p.record.Frozen() && p.Local.Abandoned != p.op.ID && !p.leaderReachable():
		return say(cluster.CodeCommitUndecided, cluster.Down,
			"the members stay stopped: their leader %s went away while it was about to commit generation %d, "+
				"and only it or the store can tell whether it did: bring back either (%s)",
			p.record.Leader.Name, p.op.Generation, stored.Problem)
	case stored.Problem != "":
		return say(cluster.CodeStoreUnreachable, p.phase(), "running from local state: %s", stored.Problem)
	case p.refusesCommit(stored.Record), p.doubtsCommit(stored.Record):
		return p.settleOutcome()
	case stored.Edition.UID != "" && stored.Edition.UID != mine.UID && mine.Committed == 0,
		stored.Edition.UID == mine.UID && stored.Edition.After(mine):
		return say(cluster.CodeSyncingRecord, p.phase(), "saving the record")
	case p.record == nil && slices.ContainsFunc(p.Peers, func(r *cluster.Report) bool { return r.Saved.Committed > 0 }):
		return say(cluster.CodeSyncingRecord, p.phase(), "waiting for the members' record")
	case p.record == nil:
		step := say(cluster.CodeElecting, cluster.Forming, "%s leads, and begins the record", p.Self.Name)
		step.Swap = &cluster.Record{
			Format: cluster.Format, UID: cluster.UID(p.Self.Boot), Term: 1, Seq: 1, Store: stored.Label,
			Leader: p.asLeader(), Goal: cluster.Goal{Settings: cluster.DefaultSettings()},
		}
		return step.and(p.noteAdopting)
	case !p.leaderReachable() && p.displaced():
		return p.awaitSilence()
	case stored.Edition != mine:
		return p.rebuild()
	case p.mayClaim():
		return p.claim(say(cluster.CodeElecting, p.phase(), "%s takes the lead", p.Self.Name), 1)
	}
	return p.follow()
}

func (p *planner) follow() *Step {
	if p.leaderReachable() {
		return say(cluster.CodeFollowing, p.phase(), "following %s", p.record.Leader.Name)
	}
	return say(cluster.CodeElecting, p.phase(), "waiting for a leader")
}

func (p *planner) asLeader() cluster.Leader {
	return cluster.Leader{Name: p.Self.Name, Boot: p.Self.Boot, Machine: p.Self.Machine}
}

// claim begins a new term. An attempt cannot outlive the leader that began it, so the same swap aborts it.
func (p *planner) claim(step *Step, leap int64) *Step {
	return p.swapping(step, func(r *cluster.Record) {
		r.Term, r.Seq, r.Leader = r.Term+leap, r.Seq+leap-1, p.asLeader()
		r.Store = p.Stored.Label
		p.noteAdopting(r)
		if r.Attempt() != nil {
			p.end(r, cluster.Aborted, "its leader was replaced")
		}
	})
}

// leaderReachable reports whether this agent, or any of its peers, has a report from the leader.
// Otherwise two agents that cannot reach each other would depose each other in turn.
func (p *planner) leaderReachable() bool {
	leader := p.record.Leader.Boot
	for _, r := range p.reports {
		if leader != "" && (r.Boot == leader || r.Boot != p.Self.Boot && slices.Contains(r.Reachable, leader)) {
			return true
		}
	}
	return false
}

// leaderMayBeSlow gives a leader that has fallen silent a little longer while its process is still there: on an
// overloaded master, gossip takes it for dead. With the members frozen there is no time for that.
func (p *planner) leaderMayBeSlow() bool {
	leader := p.record.Leader
	return leader.Boot != "" && p.LeaderGone != leader.Boot && !p.present(leader.Name) &&
		!p.record.Frozen() && p.since(p.Timers.Led) < patience
}

// SilentLeader returns where to see whether the leader's process is still there, if an election depends on that.
func SilentLeader(v *cluster.View) (gossip netip.AddrPort, ok bool) {
	p := newPlanner(v)
	if p.record == nil || p.leaderReachable() || !p.leaderMayBeSlow() {
		return gossip, false
	}
	// A record that has only been begun has no addresses, and its leader was there a moment ago.
	node, known := p.record.Nodes[p.record.Leader.Name]
	return node.At(node.Gossip), known || p.record.Formed()
}

func (p *planner) seesMajority() bool {
	if p.current != nil {
		managed := p.managed()
		return count(managed, p.accountedFor) >= cluster.Quorum(len(managed))
	}
	return p.record != nil && len(p.reports) >= cluster.Quorum(p.record.Goal.Members)
}

// first reports whether this agent comes first among those that pass a test: the lowest name,
// among those whose member serves if any does, since a leader works through its own member.
func (p *planner) first(test func(*cluster.Report) bool) bool {
	names := where(p.names(), func(name cluster.Name) bool { return test(p.report(name)) })
	names = slices.Concat(where(names, p.serves), where(names, p.holdsData), names)
	return len(names) > 0 && p.report(names[0]).Boot == p.Self.Boot
}

func (p *planner) mayClaim() bool {
	leader := p.record.Leader
	candidate := func(r *cluster.Report) bool { return r.Candidate && r.Boot != leader.Boot }
	switch silent := p.Stored.Silent; {
	case p.report(p.Self.Name).Boot != p.Self.Boot:
		return false
	case silent > cluster.SilentAfter+patience:
		return true
	case silent > cluster.SilentAfter:
		anyCandidate := slices.ContainsFunc(p.names(), func(name cluster.Name) bool { return candidate(p.report(name)) })
		return p.first(func(r *cluster.Report) bool { return candidate(r) || !anyCandidate && r.Boot != leader.Boot })
	case p.leaderReachable(), p.leaderMayBeSlow():
		return false
	case leader.Name == p.Self.Name && (p.current == nil || p.holdsData(p.Self.Name)):
		return true // it has restarted
	case leader.Name == "" && !p.seesMajority():
		return p.first(func(*cluster.Report) bool { return true })
	}
	return p.first(candidate)
}

// rebuild replaces a record that is missing, garbled or older than the members' own.
func (p *planner) rebuild() *Step {
	mine := p.record.Edition()
	if p.leaderReachable() && p.record.Leader.Boot != p.Self.Boot && p.Stored.Silent <= cluster.SilentAfter {
		return p.follow()
	}
	request, gone := p.Desired.Request, p.Desired.Request.Gone
	if request.Generation == p.Stored.Edition.Committed {
		request.Generation = mine.Committed // the command could read only the store's old record, and is told so afterwards
	}
	if p.answered(request) || p.lapsed(request) != "" {
		gone = nil
	}
	// A generation opens only once a majority holds its commit, so one of any majority of copies has it.
	// In a freeze, the commit may be on its way to any single one.
	assignments := where(cmp.Or(p.current, p.standby).Names(nil), func(name cluster.Name) bool { return !slices.Contains(gone, name) })
	silent := where(assignments, not(p.accountedFor))
	copies := where(assignments, func(name cluster.Name) bool { return p.report(name).Saved.UID == mine.UID && p.holdsData(name) })
	newer := where(p.names(), func(name cluster.Name) bool {
		return p.report(name).Saved.UID == mine.UID && p.report(name).Saved.After(mine)
	})
	switch {
	case len(newer) > 0:
		return say(cluster.CodeSyncingRecord, p.phase(), "saving the record")
	case len(silent) > 0 && (p.record.Frozen() || len(copies) < cluster.Quorum(len(assignments))):
		return say(cluster.CodeRecordLost, cluster.Blocked,
			"the store's record is missing or old, and is rebuilt once %s reachable: start the agents, or check --store; "+
				`if they are lost, run "etcd-pilot recover --gone %s"`, verb(silent, "is", "are"), commas(silent))
	case p.record.Leader.Boot != p.Self.Boot && !p.first(func(*cluster.Report) bool { return true }) &&
		p.Stored.Silent <= cluster.SilentAfter:
		return p.follow()
	}
	return p.putRecordBack()
}

// putRecordBack takes the lead by writing this agent's record over whatever the store has.
func (p *planner) putRecordBack() *Step {
	step := p.claim(say(cluster.CodeSyncingRecord, p.phase(),
		"the store's record is missing or old: %s rebuilds it from the members' copies", p.Self.Name), rebuildLeap)
	step.Swap.Mark = p.reached() // the backups may have been lost with the record
	switch mine, stored := p.record.Edition(), p.Stored.Edition; {
	case Conflict(p.record, p.Stored.Record):
		step.Reason = fmt.Sprintf("the store has the commit of generation %d, which was aborted: %s puts the members' record back",
			stored.Committed, p.Self.Name)
		p.closeRivalsRequests(step.Swap)
		p.doubtControlFiles(step.Swap)
	case stored.UID == mine.UID && stored.After(mine):
		step.Reason = fmt.Sprintf("the masters that took the lead elsewhere have gone silent: %s takes it back", p.Self.Name)
		p.closeRivalsRequests(step.Swap)
	case p.current != nil && (stored.UID == mine.UID || stored.Committed > 0):
		p.doubtControlFiles(step.Swap)
	}
	return step
}

// resign passes the lead to an agent whose member serves: backups and copies go through the leader's own.
// Time without a quorum does not count against its own, since no member serves then.
func (p *planner) resign() *Step {
	behind := min(p.since(p.Timers.Served.Get(p.Self.Name)), p.since(p.Work.QuorumLost))
	if !p.anotherCanLead() || p.serves(p.Self.Name) || p.holdsData(p.Self.Name) && behind < patience {
		return nil
	}
	return p.vacate(fmt.Sprintf("%s gives up the lead, because its own etcd is not serving", p.Self.Name))
}

// anotherCanLead reports whether some other agent could lead, and has a member that serves.
func (p *planner) anotherCanLead() bool {
	return slices.ContainsFunc(without(p.members(), p.Self.Name), func(name cluster.Name) bool {
		return p.serves(name) && p.report(name).Candidate
	})
}

func (p *planner) vacate(reason string) *Step {
	step := p.claim(say(cluster.CodeElecting, p.phase(), "%s", reason), 1)
	step.Swap.Leader = cluster.Leader{}
	return step
}

// Leave returns the step with which a leader that is shutting down gives up the lead at once.
func Leave(v cluster.View) Step {
	return *newPlanner(&v).vacate(fmt.Sprintf("%s gives up the lead, because it is shutting down", v.Self.Name))
}

// SwapPause is how long to wait before another write of the record, after one with no known outcome.
const SwapPause = 300 * time.Millisecond

// Leading reports whether this agent is the leader of the record that the store has.
func Leading(v *cluster.View) bool {
	r := v.Local.Record
	return r != nil && r.Leader.Boot == v.Self.Boot && v.Stored.Edition == r.Edition()
}
