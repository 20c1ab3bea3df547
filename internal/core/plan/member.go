package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ActionKind names something that a member does to itself.
type ActionKind string

// The actions.
const (
	// Bootstrap makes the data directory of a founding member, and MakeEmpty that of a joining one.
	Bootstrap ActionKind = "bootstrap"
	MakeEmpty ActionKind = "make-empty"
	Start     ActionKind = "start"
	// Halt kills etcd at once, and StopGracefully has it exit in order. Both end a generation.
	Halt           ActionKind = "halt"
	StopGracefully ActionKind = "stop-gracefully"
	// StopForRestart stops etcd for a restart, and only if the others, asked afresh, can do without it.
	StopForRestart ActionKind = "stop-for-restart"
	Forward        ActionKind = "forward"
	// Announce corrects its own peer URL in etcd's member list.
	Announce        ActionKind = "announce"
	ReadLogEnd      ActionKind = "read-log-end"
	OfflineSnapshot ActionKind = "offline-snapshot"
	Discard         ActionKind = "discard"
)

// Action is the next thing to do about one data directory.
type Action struct {
	Kind ActionKind
	Dir  cluster.Dir
	// Generation and Assignment are set where the directory has them.
	Generation *cluster.Generation
	Assignment cluster.Assignment
	// OfflineSnapshot is the order for an action of that kind.
	OfflineSnapshot *cluster.OfflineSnapshot
	// Peers has the peer URLs to bootstrap, start or announce with.
	Peers map[cluster.Name]string
}

// Converge returns what this member must do to match the record that it has saved: at most one
// action for each directory. It needs neither the store nor a leader.
func Converge(v *cluster.View) (actions []Action) {
	p := newPlanner(v)
	if g := p.adopting(); g != nil && v.Looked {
		c := Action{Kind: Start, Dir: cluster.Dir(g.Token), Generation: g, Assignment: g.Assignments[0]}
		c.Peers = map[cluster.Name]string{v.Self.Name: v.Self.URL(Schemes(v).Peer, v.Self.Real.Peer)}
		switch u := v.Self.Instances.Get(c.Dir); {
		case u.Up && u.Hang == cluster.Suspended:
			c.Kind = StopForRestart
		case u.Up || u.Content != cluster.Data:
			return nil
		}
		return []Action{c}
	}
	if p.record == nil || !v.Looked {
		return nil
	}
	instances, assignedDirs := v.Self.Instances, make([]cluster.Dir, 0, 2)
	for _, g := range []*cluster.Generation{p.current, p.standby} {
		if assigned := g.Assignment(v.Self.Name); assigned != nil && !assigned.Unmanaged && p.report(v.Self.Name).Boot == v.Self.Boot {
			c := Action{Dir: g.Dir(*assigned), Generation: g, Assignment: *assigned}
			c.OfflineSnapshot = p.snapshotDue(c.Dir)
			c.Kind = p.memberAction(&c, instances.Get(c.Dir))
			if c.Kind != "" {
				actions = append(actions, p.withPeers(c))
			}
			assignedDirs = append(assignedDirs, c.Dir)
		}
	}
	for dir, u := range instances.All() {
		if slices.Contains(assignedDirs, dir) {
			continue
		}
		switch due := p.snapshotDue(dir); {
		case u.Up && len(u.Health.Members) == 1 && v.Local.Rescue != nil && v.Local.Rescue.Dir == dir:
			actions = append(actions, Action{Kind: StopGracefully, Dir: dir}) // a sole voter can answer before it has logged
		case u.Up:
			actions = append(actions, Action{Kind: Halt, Dir: dir})
		case due != nil && !p.newGenerationComesFirst(due.Version):
			actions = append(actions, Action{Kind: OfflineSnapshot, Dir: dir, OfflineSnapshot: due})
		case p.obsolete(dir) && u.Content != cluster.Absent:
			actions = append(actions, Action{Kind: Discard, Dir: dir})
		}
	}
	return actions
}

// newGenerationComesFirst reports whether saving an old directory must wait, so as not to lengthen the write gap.
// etcd2's also waits for this agent to take the first backup, since its keyspace takes as much memory again.
func (p *planner) newGenerationComesFirst(old cluster.Version) bool {
	if p.op == nil {
		return false
	}
	stage := p.op.Stage().Kind
	return stage == cluster.StageOpen || old.IsV2() && stage == cluster.StageSettle && Leading(p.View) && p.awaitFirstBackup() != nil
}

// withPeers adds the member's own peer URL, unless the action has all of them already.
func (p *planner) withPeers(c Action) Action {
	if c.Peers == nil {
		c.Peers = map[cluster.Name]string{c.Assignment.Name: p.peerURL(p.Self.Node, c.Assignment)}
	}
	return c
}

func (p *planner) memberAction(c *Action, u cluster.Instance) ActionKind {
	g, assigned := c.Generation, c.Assignment
	abandoned := p.record.Attempt() != nil && p.Local.Abandoned == p.op.ID
	listed, _ := u.Health.Self()
	mayForward := g == p.current && u.Setup.Standby && !u.Forwarding && p.opened() && !p.anotherIsUp(c.Dir, false)
	switch {
	case g == p.standby && u.Content == cluster.Absent && !abandoned && p.op != nil &&
		p.op.Stage().Kind == cluster.StageStandby && p.attemptIsLive():
		// Only before anything is written to it: a member that has lost its data must never found the cluster again.
		c.Peers = map[cluster.Name]string{}
		for _, s := range g.Assignments {
			c.Peers[s.Name] = s.PeerURL
		}
		return Bootstrap
	case assigned.State == cluster.Preparing && u.Content == cluster.Absent:
		return MakeEmpty
	case g == p.standby && (assigned.Stopped || abandoned), g == p.current && !abandoned && p.ordersStop(assigned):
		return p.stoppedAction(c, u)
	case !u.Up && g == p.current && p.Local.FrozenIn != 0:
		return ""
	case !u.Up && g == p.standby && slices.ContainsFunc(g.Names(nil), p.bootstrapping):
		return "" // leases start to run with the first quorum, and nobody renews them until every member is up
	case !u.Up && u.Content == cluster.Data && assigned.State != cluster.Preparing:
		return p.startIfPortsFree(c)
	case !u.Up && u.Content == cluster.Empty && assigned.State == cluster.Joining && p.findPeers(c):
		return p.startIfPortsFree(c)
	case !u.Up:
		return ""
	case mayForward && !assigned.Standby && !p.canStop(assigned.Name):
		return Forward // it cannot restart yet, and is looked for at its real port meanwhile
	case u.Setup != assigned.Setup && !p.mayBeCopy():
		return StopForRestart
	case u.Hang == cluster.Suspended, u.Hang != "" && p.canStop(assigned.Name): // one that is only silent may still vote
		return StopForRestart
	case g == p.current && u.OldNames &&
		(len(g.Voters()) == 1 && len(g.Assignments) > 1 || p.since(p.Timers.Served.Get(assigned.Name)) > patience/2):
		return StopForRestart // no rolling restart can begin while it cannot find the others
	case mayForward && assigned.Standby:
		return Forward
	case g == p.current && u.Health.Serving && listed.PeerURL != "" &&
		listed.PeerURL != p.peerURL(p.Self.Node, assigned) && len(g.Unmanaged()) == 0:
		return Announce
	}
	return ""
}

// attemptIsLive reports whether the attempt's leader reports that it is still working on it.
// The record alone may be an older copy.
func (p *planner) attemptIsLive() bool {
	leader := p.report(p.record.Leader.Name)
	return leader.Boot == p.record.Leader.Boot && leader.Saved.Term == p.record.Term && leader.Saved.Committed < p.op.Generation
}

func (p *planner) bootstrapping(name cluster.Name) bool {
	return p.present(name) && p.instanceIn(p.standby, name).Content == cluster.Absent
}

// ordersStop reports whether this member of the current generation must not run.
func (p *planner) ordersStop(assigned cluster.Assignment) bool {
	if !p.record.Frozen() || p.record.Leader.Name != assigned.Name {
		return assigned.Stopped
	}
	// The leader's own stop is in no record. If its agent has restarted since, the commit may be on its way.
	return assigned.Stopped || !p.Work.Held.IsZero() || p.Local.MayCommit || p.record.Leader.Boot != p.Self.Boot
}

func (p *planner) stoppedAction(c *Action, u cluster.Instance) ActionKind {
	switch {
	case u.Up && c.Generation == p.current && len(p.current.Assignments) == 1 && p.op != nil && p.op.Source.Lossless():
		return StopGracefully // a sole voter can answer before it has logged
	case u.Up:
		return Halt
	case u.Content != cluster.Data || c.Generation != p.current:
		return ""
	case c.OfflineSnapshot != nil:
		return OfflineSnapshot
	case p.op != nil && (p.op.Source.Freshest || p.op.Freeze == cluster.FreezeAll) && u.LogEnd == nil:
		return ReadLogEnd
	}
	return ""
}

func (p *planner) startIfPortsFree(c *Action) ActionKind {
	if p.anotherIsUp(c.Dir, c.Assignment.Standby) {
		return ""
	}
	return Start
}

func (p *planner) anotherIsUp(than cluster.Dir, onStandby bool) bool {
	for dir, u := range p.Self.Instances.All() {
		if dir != than && u.Up && u.Setup.Standby == onStandby {
			return true
		}
	}
	return false
}

// findPeers gives a joiner etcd's member list, as soon as some member reports a list that includes it.
func (p *planner) findPeers(c *Action) bool {
	for _, name := range p.members() {
		list := p.health(name).Members
		if !slices.ContainsFunc(list, func(m cluster.Member) bool { return m.Name == "" && m.PeerURL == c.Assignment.PeerURL }) {
			continue
		}
		c.Peers = map[cluster.Name]string{}
		for _, m := range list {
			if m.PeerURL == c.Assignment.PeerURL {
				m.Name = c.Assignment.Name
			}
			if m.Name == "" {
				m.Name = cluster.Name("unstarted-" + m.ID.String())
			}
			c.Peers[m.Name] = m.PeerURL
		}
		return true
	}
	return false
}

// snapshotDue returns the order to save a directory that is still to be carried out, or nil.
func (p *planner) snapshotDue(dir cluster.Dir) *cluster.OfflineSnapshot {
	due := func(s *cluster.OfflineSnapshot) bool {
		again := p.Self.SnapshotProblem != "" && !p.Self.SnapshotDamaged && !p.Self.SnapshotRewound
		return s != nil && s.Donor == p.Self.Name && s.Dir == dir &&
			p.Self.Instances.Get(dir).Content == cluster.Data && (p.Self.Snapshotted != s.Backup || again)
	}
	switch ordered := p.record.OfflineSnapshot; {
	case p.record.SettingsUnknown:
	case (ordered != nil || p.Local.Rescue != nil || len(p.record.Unsaved) > 0) && p.mayBeCopy():
		// Its older data would be stored under the original's name. Writes that it may have taken after the operator
		// declared it gone are still saved: others have its name by then, and the backup is kept apart from the history.
		declaredGone := slices.ContainsFunc(p.record.Absentees, func(a cluster.Absentee) bool { return a.Name == p.Self.Name && a.Gone })
		if declaredGone && p.Local.Rescued.IsZero() && due(p.Local.Rescue) {
			return p.Local.Rescue
		}
	case due(ordered):
		return ordered
	case ordered != nil && ordered.Donor == p.Self.Name: // a report can tell of only one snapshot at a time
	case p.Local.Rescued.IsZero() && due(p.Local.Rescue):
		return p.Local.Rescue
	case p.record.Attempt() == nil:
		i := slices.IndexFunc(p.record.Unsaved, func(s cluster.OfflineSnapshot) bool { return s.Donor == p.Self.Name })
		if i >= 0 && due(&p.record.Unsaved[i]) {
			return &p.record.Unsaved[i]
		}
	}
	return nil
}

// obsolete reports whether a directory that no assignment uses may be deleted: safety rule 6.
func (p *planner) obsolete(dir cluster.Dir) bool {
	if rescue := p.Local.Rescue; rescue != nil && rescue.Dir == dir && p.Local.Rescued.IsZero() {
		return false
	}
	savesIt := func(s cluster.OfflineSnapshot) bool { return s.Donor == p.Self.Name && s.Dir == dir }
	if slices.ContainsFunc(p.snapshotOrders(), savesIt) {
		return false
	}
	if _, void := dir.Generation(p.Local.Void); void && p.Local.Void != p.record.UID {
		return true
	}
	id, ours := dir.Generation(p.record.UID)
	committed := p.record.Edition().Committed
	switch previous := p.record.Previous; {
	case !ours && (p.current == nil || dir.Token() != p.current.Token),
		previous != nil && dir.Token() == previous.Token,
		p.standby != nil && dir.Token() == p.standby.Token:
		return false
	case id > committed:
		return id <= p.record.LastGeneration // an attempt that was aborted
	case dir.Token() == p.current.Token:
		return p.obsoleteInGeneration(dir)
	}
	return p.record.LastVerified == committed
}

// obsoleteInGeneration decides the same for a directory of the current generation, which a rebuild or a failed join
// has left behind.
func (p *planner) obsoleteInGeneration(dir cluster.Dir) bool {
	assigned := p.current.Assignment(p.Self.Name)
	if assigned != nil && p.current.Dir(*assigned) == dir {
		return false
	}
	if p.Self.Instances.Get(dir).Content == cluster.Empty && dir.Joined() > 0 {
		return true
	}
	earlier, later := 0, 0
	for other, u := range p.Self.Instances.All() {
		switch {
		case other.Token() != dir.Token() || u.Content != cluster.Data:
		case other.Joined() < dir.Joined():
			earlier++
		case other.Joined() > dir.Joined():
			later++
		}
	}
	if assigned != nil && assigned.State == cluster.Voter && p.Self.Instances.Get(p.current.Dir(*assigned)).Content == cluster.Data {
		return later > 1 // the latest of those left behind stays
	}
	// Until the member votes again, later directories may hold only part of the data. The one that it last voted
	// from is among the two earliest, since at most one other was kept at that time.
	return earlier > 1 && later > 0
}
