package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is safety rule 12: a name is not an identity.

// atRecordedAddress reports whether a member's agent is reachable at the address where the
// record last saw that member's data.
func (p *planner) atRecordedAddress(name cluster.Name) bool {
	assigned := p.current.Assignment(name)
	return assigned != nil && p.present(name) && p.report(name).Address == cmp.Or(assigned.LastAt, p.record.Nodes[name].Address)
}

// accountedFor reports whether an agent can speak for a member's etcd: it has that member's data, or its address.
// A blank agent somewhere else has only the name, and the member may be serving all the while.
func (p *planner) accountedFor(name cluster.Name) bool {
	return p.instance(name).Content != cluster.Absent || p.atRecordedAddress(name) || p.current == nil && p.present(name)
}

// onRecordedMachine reports whether a member's agent is at its address, on a master that has not been booted since.
func (p *planner) onRecordedMachine(name cluster.Name) bool {
	return p.atRecordedAddress(name) && !p.report(name).Machine.Differs(p.record.Nodes[name].Machine)
}

// displaced reports whether no member is where the record last saw it. Masters that have all moved, or all been
// rebooted, look just like copies of them, so these agents lead only once the leader has stopped publishing.
func (p *planner) displaced() bool {
	return len(p.managed()) > 0 && !slices.ContainsFunc(p.members(), p.onRecordedMachine) && p.Stored.Silent <= cluster.SilentAfter
}

func (p *planner) awaitSilence() *Step {
	finding := "no member is at the address that the record has: these masters have moved"
	if slices.ContainsFunc(p.members(), p.atRecordedAddress) {
		finding = "no member's master has stayed up: these masters have been rebooted"
	}
	return say(cluster.CodeMastersMoved, p.phase(),
		"%s, or are copies, and one takes the lead only when no leader has published a status for %s", finding, cluster.SilentAfter)
}

// succeeds reports whether a record is of a cluster that was restored in place of this agent's, after its record was lost.
// A cluster that was restored from a copy of the backups in another store, as for a drill, is not.
func (p *planner) succeeds(offered *cluster.Record) bool {
	mine := p.record
	if !mine.Formed() || !offered.Formed() || offered.UID == mine.UID || !p.vouchedFor(offered) {
		return false
	}
	sameStore, declaredGone := mine.Store != "" && mine.Store == offered.Store, p.absenteeIn(offered, p.Self.Name).Gone
	if offered.Replaced(mine.UID) {
		return sameStore || declaredGone
	}
	// The backup may not have named its cluster, or those before that.
	restored := offered.Replaces != "" || declaredGone
	return sameStore && restored && offered.Mark > mine.Mark && beganAfter(offered, mine)
}

// beganAfter reports whether the first operation that one record knows of came after the last of another.
func beganAfter(later, earlier *cluster.Record) bool {
	var first, last time.Time
	if len(later.History) > 0 {
		first = later.History[0].Started
	} else if later.Operation != nil {
		first = later.Operation.Started
	}
	if earlier.Operation != nil {
		last = earlier.Operation.Started
	} else if n := len(earlier.History); n > 0 {
		last = earlier.History[n-1].Started
	}
	return first.After(last)
}

// StoreIsForeign reports whether the store holds another cluster's record. That of the cluster which this one
// replaced there is only an older copy, and so is an unfinished adoption of this one.
func StoreIsForeign(v *cluster.View) bool {
	r := v.Local.Record
	return foreign(v.Stored.Edition, r.Edition()) && (!r.Replaced(v.Stored.Edition.UID) || v.Stored.Label != r.Store) &&
		(!adoptedTwice(v.Stored.Record, r) || len(r.Current.Unmanaged()) > 0)
}

// absenteeIn returns what a record says of a member having missed the end of its generation.
func (p *planner) absenteeIn(offered *cluster.Record, name cluster.Name) cluster.Absentee {
	sameCluster := offered.UID == p.record.UID
	for _, a := range offered.Absentees {
		if a.Name == name && (sameCluster && a.Generation >= p.record.Edition().Committed || !sameCluster && a.Generation == 0) {
			return a
		}
	}
	return cluster.Absentee{}
}

// givesPlaceAway reports whether a record comes from masters that this agent cannot reach, and displaces a member that
// serves with a quorum, without the operator's promise that it is gone. Spares and members that are down refuse it too, or
// they would pass it on to the others whenever those restart.
func (p *planner) givesPlaceAway(offered *cluster.Record) bool {
	gone := func(name cluster.Name) bool {
		return p.absenteeIn(offered, name).Gone || offered.Pending != nil && slices.Contains(offered.Pending.Gone, name)
	}
	if p.current == nil || p.reaches(offered.Leader) || gone(p.Self.Name) {
		return false
	}
	endsGeneration := offered.UID != p.record.UID || offered.Edition().Committed != p.current.ID || offered.Frozen()
	// A cluster whose leader is here is alive also while no member serves, as in a freeze.
	alive := offered.UID != p.record.UID && p.leaderReachable() && count(p.members(), p.holdsData) >= cluster.Quorum(len(p.members()))
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool {
		member := p.report(name)
		stillRefuses := p.Local.Contested && member.Saved.UID == p.record.UID && !member.Saved.After(p.record.Edition())
		if !p.holdsData(name) || !p.serves(name) && !stillRefuses && !alive || gone(name) {
			return false
		}
		there := offered.Nodes[name]
		return p.fromNamesakes(offered, name) || endsGeneration && (there.Address != member.Address || there.Machine.Differs(member.Machine))
	})
}

// fromNamesakes reports whether a record puts its leader, or a member, in a new place while it is still running in the
// old one. A machine never comes back after a reboot, so two masters have that name.
func (p *planner) fromNamesakes(offered *cluster.Record, member cluster.Name) bool {
	twinned := func(name cluster.Name, elsewhere cluster.Machine) bool {
		here := p.report(name).Machine
		return here.Differs(elsewhere) && here == p.record.Nodes[name].Machine
	}
	there, here := offered.Nodes[member], p.report(member).Address
	readdressed := there.Address.IsValid() && there.Address != here && p.record.Nodes[member].Address == here
	return twinned(offered.Leader.Name, offered.Leader.Machine) || twinned(member, there.Machine) || readdressed
}

// vouchedFor reports whether a record is the store's, or that of a cluster with a member that can be reached.
// A copy that only a spare has kept may be of a cluster that the operator has since put an end to.
func (p *planner) vouchedFor(offered *cluster.Record) bool {
	return offered.UID == p.Stored.Edition.UID || p.hasMemberInReach(offered)
}

func (p *planner) hasMemberInReach(offered *cluster.Record) bool {
	return slices.ContainsFunc(p.Peers, func(r *cluster.Report) bool {
		assigned := offered.Current.Assignment(r.Name)
		return assigned != nil && r.Instances.Get(offered.Current.Dir(*assigned)).Content == cluster.Data
	})
}

func (p *planner) reaches(leader cluster.Leader) bool {
	return leader.Boot == p.Self.Boot || slices.ContainsFunc(p.Peers, func(r *cluster.Report) bool { return r.Boot == leader.Boot })
}

// mayBeCopy reports whether the record's orders for this agent's name may be meant for another master.
func (p *planner) mayBeCopy() bool {
	recorded, known := p.record.Nodes[p.Self.Name]
	return known && (recorded.Address != p.Self.Address || recorded.Machine.Differs(p.Self.Machine)) && !p.leaderReachable()
}

// rivalHasGone reports whether the masters whose record this agent has refused no longer publish, and committed nothing.
func (p *planner) rivalHasGone() bool {
	mine, stored := p.record.Edition(), p.Stored.Edition
	return stored.UID == mine.UID && stored.Committed == mine.Committed && stored.After(mine) && p.Stored.Silent > cluster.SilentAfter
}

// outbidRivals is for a leader that has refused a later record of its generation, which one of its peers has taken.
// That peer would ignore its orders, so it begins a term that is later still. It returns nil if there is no such peer.
func (p *planner) outbidRivals() *Step {
	mine := p.record.Edition()
	ahead := func(r *cluster.Report) bool {
		return r.Saved.UID == mine.UID && r.Saved.Committed == mine.Committed && r.Saved.After(mine)
	}
	if !p.Local.Contested || !slices.ContainsFunc(p.reports, ahead) {
		return nil
	}
	return p.claim(say(cluster.CodeElecting, p.phase(), "%s takes the lead back from masters elsewhere", p.Self.Name), rebuildLeap)
}

// closeRivalsRequests keeps a request that other masters have taken from being carried out a second time.
func (p *planner) closeRivalsRequests(r *cluster.Record) {
	for _, answer := range p.Stored.Record.Answers {
		if _, known := r.Answers.To(answer.ID); known {
			continue
		}
		if answer.Result == "" {
			answer.Result, answer.Text = cluster.Failed, "other masters with the same names took it, and have gone: ask again"
		}
		r.Answers = r.Answers.With(answer)
	}
}

func (p *planner) besideAnotherCluster() *Step {
	return say(cluster.CodeStoreForeign, cluster.Blocked, "the store holds another cluster in place of the one that %s is serving, "+
		"which has no leader and no backups meanwhile: switch off the masters that are not wanted; "+
		"then, if that cluster is no more, delete pilot/record.json from the store", p.Self.Name)
}

func (p *planner) ownInstance() cluster.Instance {
	if assigned := p.current.Assignment(p.Self.Name); assigned != nil {
		return p.Self.Instances.Get(p.current.Dir(*assigned))
	}
	return cluster.Instance{}
}

func (p *planner) contested() *Step {
	return say(cluster.CodeNameContested, cluster.Blocked,
		"the store's record gives the place of %s to a master elsewhere, while the members here have a quorum, "+
			"so it takes no orders and no backups: switch off the masters that are not wanted "+
			"and, if these are to stay, delete pilot/record.json from the store", p.Self.Name)
}

// noteAbsentees records, with a commit, which members were not seen to stop.
func (p *planner) noteAbsentees(r *cluster.Record) {
	const most = 2 * cluster.MaxMembers
	var absent, gone []cluster.Name
	if p.op.Requested {
		gone = p.record.Pending.Gone
	}
	switch {
	case p.current == nil:
		absent = gone
	case p.op.Freeze == cluster.FreezeAll:
		// Reports lag behind the record. Where the stop came first, only a member that obeyed it has the new data.
		movedOn := func(name cluster.Name) bool {
			return p.op.Stage().Kind == cluster.StageCommit && p.accountedFor(name) && !p.instance(name).Up &&
				p.instanceIn(p.standby, name).Content == cluster.Data
		}
		absent = where(p.members(), func(name cluster.Name) bool { return !p.stopped(name) && !movedOn(name) })
	}
	ended := p.record.Edition().Committed
	if b := p.laterGeneration(); b != nil {
		ended = b.Generation
	}
	r.Absentees = slices.Clone(r.Absentees)
	for _, name := range absent {
		a := cluster.Absentee{Name: name, Generation: ended, Gone: slices.Contains(gone, name), At: p.op.Started}
		r.Absentees = append(r.Absentees, a)
	}
	r.Absentees = r.Absentees[max(0, len(r.Absentees)-most):]
}

// rescueFor returns the order to save this member's data, if a record shows that its generation ended without it.
// It may hold writes that it acknowledged, and that the new generation lacks.
func (p *planner) rescueFor(offered *cluster.Record) *cluster.OfflineSnapshot {
	if p.ownInstance().Content != cluster.Data || offered.UID == p.record.UID && offered.Edition().Committed == p.current.ID ||
		adoptedTwice(p.record, offered) {
		return nil
	}
	absentee := p.absenteeIn(offered, p.Self.Name)
	overruled := p.hasOtherOutcome(offered) && p.operatorHasChosen(offered)
	if absentee.Name == "" && offered.UID == p.record.UID && !overruled {
		return nil
	}
	// It is dated before the new generation, so that it is never the latest.
	at := absentee.At
	if at.IsZero() && len(offered.History) > 0 {
		at = offered.History[0].Started
	}
	rescue := p.snapshotBy(p.Self.Name)
	rescue.At, rescue.Apart = cmp.Or(at, p.Now), true
	rescue.Backup = cluster.NewRescueName(rescue.At, slices.Index(p.members(), p.Self.Name), p.Local.Returns)
	return rescue
}

// RescueWarning says what has become of such data, for a day after it was saved, or returns "".
func RescueWarning(v *cluster.View) string {
	s := v.Local.Rescue
	switch {
	case s == nil || !v.Local.Rescued.IsZero() && v.Now.Sub(v.Local.Rescued) > 24*time.Hour:
		return ""
	case v.Local.Rescued.IsZero():
		why := cmp.Or(v.Self.SnapshotProblem, "it is being taken")
		if v.Local.Record.SettingsUnknown {
			why = settingsNotFollowed
		}
		return fmt.Sprintf("its member missed the end of generation %d, and may hold writes that the cluster lacks: "+
			"they are in data/%s, and not in a backup yet (%s)",
			s.Generation, s.Dir, why)
	}
	return fmt.Sprintf(`its member missed the end of generation %d, and may have acknowledged writes that the cluster lacks: `+
		`see them with "etcd-pilot backup serve %s"`,
		s.Generation, s.Backup)
}
