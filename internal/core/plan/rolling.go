package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// awaitHealth waits for every member, and then makes way for repairs.
func (p *planner) awaitHealth() *Step { return p.awaitHealthOf(p.members()) }

func (p *planner) awaitHealthOf(names []cluster.Name) *Step {
	troubles := cmp.Or(p.troubles(p.current), "etcd's member list to match the record")
	if p.waitedTooLongFor(names) || slices.ContainsFunc(names, p.broken) {
		return p.skipOrAbort("it waited too long for " + troubles)
	}
	return p.doing("waiting for %s", troubles)
}

// skipOrAbort gives up the stage. After a commit the operation goes on, and the members are restarted later.
func (p *planner) skipOrAbort(reason string) *Step {
	if p.op.Generation > 0 && p.record.Attempt() == nil {
		return p.advance(nil)
	}
	return p.giveUp(cluster.Aborted, "%s", reason)
}

// roll restarts, one at a time, each member whose setup is not what want makes of it. It returns nil when none is left.
func (p *planner) roll(want func(cluster.Assignment) cluster.Setup) *Step {
	if last := p.op.Rolling; last != "" && !p.healthy(last) && !p.op.Soaking {
		return p.awaitRestarted(last)
	}
	todo := p.followersFirst(p.current.Names(func(s cluster.Assignment) bool { return want(s) != s.Setup }))
	if len(todo) == 0 {
		return nil
	}
	if step := p.pace(todo); step != nil {
		return step
	}
	// A member that is down already costs nothing to restart, and that may be what it needs.
	next := slices.Concat(where(todo, func(name cluster.Name) bool { return p.present(name) && !p.serves(name) }), todo)[0]
	others := without(p.members(), next)
	if !p.present(next) || count(others, p.healthy) < len(others) || !p.canStop(next) {
		return p.awaitHealth()
	}
	if starting := p.startingAPIServers(); len(starting) > 0 && p.serves(next) && p.stuck() < apiServerPatience {
		return p.doing("waiting for kube-apiserver to restart on %s", cluster.List(starting))
	}
	return p.restartMember(next, want(*p.current.Assignment(next)))
}

func (p *planner) restartMember(name cluster.Name, setup cluster.Setup) *Step {
	return p.swapping(p.restarting(name, setup), func(r *cluster.Record) {
		assigned := r.Current.Assignment(name)
		r.Operation.Rolling, r.Operation.Before, r.Operation.FlagsBefore = name, assigned.Setup, assigned.Flags
		if p.op.Stage().Kind == cluster.StageSettle && p.flagsDue(*assigned) {
			assigned.Flags = r.Goal.Settings.EtcdFlags
		}
		p.noteChanged(r, name)
		assigned.Setup = setup
	})
}

func (p *planner) restarting(name cluster.Name, setup cluster.Setup) *Step {
	switch stage := p.op.Stage().Kind; {
	case stage == cluster.StageRoll:
		return p.doing("restarting %s on %s", name, setup.Version)
	case stage == cluster.StageRestart || stage == cluster.StageSettle && p.op.Generation == 0:
		return p.doing("restarting %s", name)
	case stage == cluster.StageSettle:
		return p.doing("restarting %s in its final place", name)
	case stage == cluster.StageDefragment:
		return p.doing("restarting %s, to move its clients to the others", name)
	case stage == cluster.StageServeV2 || stage == cluster.StageShedV2:
		return p.doing("restarting %s to clear the v2 API's leftovers", name)
	}
	return p.doing("%s: restarting %s", describe(*p.op, p.op.Stage()), name)
}

func (p *planner) awaitRestarted(name cluster.Name) *Step {
	assigned, u := *p.current.Assignment(name), p.instance(name)
	started := u.Setup == assigned.Setup
	lacksData := func(name cluster.Name) bool { return !p.holdsData(name) || p.broken(name) }
	switch {
	case started && u.Exit.Differs && !assigned.Unchecked:
		return p.startUnchecked() // it served until now, and the members are compared once the operation has ended
	case started && u.Exit.Differs && p.stuck() < longPatience:
	case started && (u.Failures >= mostFailures || p.stuck() > longPatience):
		return p.revertMember(name, "does not come up", cmp.Or(u.Exit.Reason, u.Health.Problem))
	case !p.present(name) || !started && p.stuck() > patience || u.Content != cluster.Data:
		if p.since(p.Timers.LastSeen.Get(name)) > patience || p.present(name) {
			return p.skipOrAbort("it waited too long for " + p.troubles(p.current))
		}
	case p.stuckWithoutQuorum(patience) && (len(p.current.Assignments) > 2 || slices.ContainsFunc(p.members(), lacksData)):
		return p.skipOrAbort("quorum was lost")
	}
	return p.restarting(name, assigned.Setup)
}

// revertMember returns a member that has failed to what it ran before, where etcd allows that, and leaves
// the others alone. How says in what way it failed.
func (p *planner) revertMember(name cluster.Name, how, exitMessage string) *Step {
	assigned, before := *p.current.Assignment(name), p.op.Before
	if assigned.Flags != p.op.FlagsBefore {
		return p.revertFlags(name, how, exitMessage)
	}
	tooLate := slices.ContainsFunc(p.members(), func(other cluster.Name) bool {
		return p.health(other).ClusterVersion.Compare(before.Version.MinorOnly()) > 0
	})
	reason := fmt.Sprintf("etcd %s %s on %s: %s", assigned.Version, how, name, exitMessage)
	step := p.skipOrAbort(reason)
	if p.kind().failsWithMember {
		step = p.giveUp(cluster.Failed, "%s", reason)
	}
	return step.and(func(r *cluster.Record) {
		if !tooLate {
			r.Current.Assignment(name).Setup = before
		}
	})
}

// followClusterVersion is for a member that was put back just as the cluster's version rose, which no report showed yet.
// It can start only on the next minor, and no roll can begin while it is down.
func (p *planner) followClusterVersion() *Step {
	if p.record.Paused {
		return nil
	}
	for _, name := range p.members() {
		setup, u := p.current.Assignment(name).Setup, p.instance(name)
		if u.Up || !u.Exit.TooOld || u.Setup != setup {
			continue
		}
		to := p.nextMinor(setup.Version)
		if to.IsZero() {
			continue
		}
		step := p.noting("the cluster's version has risen past %s, so %s goes on to %s", setup.Version, name, to)
		return p.swapping(step, func(r *cluster.Record) {
			setup.Version = to
			setup.V2 = steadyV2(p.current, setup)
			r.Current.Assignment(name).Setup = setup
		})
	}
	return nil
}

// callOffDowngrade withdraws the order to restart on an older version, if the operation ends before the member has
// obeyed it. By the time that the member could restart, the cluster's version may have risen past that version.
func (p *planner) callOffDowngrade(r *cluster.Record) {
	op := r.Operation
	assigned, u := r.Current.Assignment(op.Rolling), p.instance(op.Rolling)
	if assigned != nil && u.Up && u.Setup == op.Before && assigned.Version.Compare(op.Before.Version) < 0 {
		assigned.Setup = op.Before
	}
}

// steadyV2 is how a member should treat the v2 API when nothing is being done about it.
func steadyV2(g *cluster.Generation, s cluster.Setup) cluster.V2Mode {
	_, highest := g.Versions()
	switch {
	case !s.Version.AtLeast(3, 2) || !s.Version.HasV2():
		return cluster.V2Default
	case !highest.HasV2():
		// One v2 request, even a health check, would stop its neighbours on 3.6.
		return cmp.Or(s.V2, cluster.V2Off)
	case g.ServesV2:
		return cluster.V2Serve
	case s.V2 == cluster.V2Off:
		return cluster.V2Off
	}
	return cluster.V2Default
}

// asksForRestart reports whether a member says that it needs a restart, and has not been told to restart yet.
func (p *planner) asksForRestart(assigned cluster.Assignment) bool {
	u := p.instance(assigned.Name)
	return u.Up && u.Setup == assigned.Setup && u.Stale != ""
}

// settled is the setup that a member should come to rest in.
func (p *planner) settled(assigned cluster.Assignment) cluster.Setup {
	s := assigned.Setup
	s.Standby, s.V2 = false, steadyV2(p.current, s)
	if p.asksForRestart(assigned) || p.flagsDue(assigned) {
		s.Restarts++
	}
	return s
}

func (p *planner) stageSettle() *Step {
	return p.orAdvance(cmp.Or(p.awaitFirstBackup(), p.roll(p.settled)))
}

func (p *planner) stageRoll() *Step {
	to := p.op.Stage().Version
	// etcd does not stop a member from skipping a minor version, so wait until the last hop has taken effect.
	lagging := where(p.members(), func(name cluster.Name) bool {
		return p.serves(name) && to.Major == 3 && p.health(name).ClusterVersion.Minor < to.Minor-1
	})
	if len(lagging) > 0 && p.op.Rolling == "" {
		return p.awaitAgreement(lagging)
	}
	return p.orAdvance(p.roll(func(assigned cluster.Assignment) cluster.Setup {
		s := assigned.Setup
		if s.Version != to {
			s.Version, s.Standby = to, false
			s.V2 = steadyV2(p.current, s)
		}
		return s
	}))
}

func (p *planner) awaitAgreement(behind []cluster.Name) *Step {
	if p.troubles(p.current) != "" {
		return p.awaitHealth()
	}
	// A downgrade that was begun and not finished holds the cluster's version down, until it is cancelled.
	lowest, _ := p.current.Versions()
	if lowest.AtLeast(3, 6) && p.op.Stage().Kind != cluster.StageLower && p.stuck() > patience {
		if _, step := p.job(cluster.JobRaise, p.working()); step != nil {
			return step
		}
	}
	if min(p.stuck(), p.since(p.Work.Stage[cluster.JobLower].Ended)) > 6*patience {
		return p.giveUp(cluster.Aborted, "%s on another cluster version", verb(behind, "stays", "stay"))
	}
	return p.working()
}

// disagreeing returns the members whose cluster and storage versions are not those of v's minor.
func (p *planner) disagreeing(v cluster.Version) []cluster.Name {
	return where(p.members(), func(name cluster.Name) bool {
		h := p.health(name)
		return !p.healthy(name) || h.ClusterVersion != v.MinorOnly() || h.Version.AtLeast(3, 6) && h.StorageVersion != v.MinorOnly()
	})
}

// stageAgree ends a hop, and checks that it has neither brought back a removed member nor turned a voter into a learner.
func (p *planner) stageAgree() *Step {
	to := p.op.Stage().Version
	if behind := p.disagreeing(to); len(behind) > 0 {
		return p.awaitAgreement(behind)
	}
	for _, name := range p.members() {
		list := p.health(name).Members
		hasLearner := slices.ContainsFunc(list, func(m cluster.Member) bool { return m.Learner })
		if len(list) > 0 && len(list) != len(p.members()) || hasLearner {
			return p.giveUp(cluster.Failed, `on %s, %s lists members or learners that the record does not have: `+
				`compare "etcdctl member list" on each`, to, name)
		}
	}
	return p.advance(nil)
}

func (p *planner) stageLower() *Step {
	to := p.op.Stage().Version
	behind := p.disagreeing(to)
	lowest, _ := p.current.Versions()
	if len(behind) == 0 {
		// A version that an earlier, cancelled downgrade has left low rises again when etcd next looks, within 4 s.
		_, enabled := p.Work.Stage[cluster.JobLower]
		if !enabled && lowest.AtLeast(3, 6) && lowest.Minor > to.Minor && p.stuck() < patience {
			return p.working()
		}
		return p.advance(nil)
	}
	own := p.health(p.Self.Name)
	if p.troubles(p.current) == "" && lowest.AtLeast(3, 6) && own.ClusterVersion.Compare(to.MinorOnly()) > 0 {
		if step := p.keepTrying(cluster.JobLower, time.Minute); step != nil {
			return step
		}
	}
	return p.awaitAgreement(behind)
}
