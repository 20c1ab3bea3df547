package plan

import (
	"maps"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ChoreKind names something that a member does to itself.
type ChoreKind string

// The chores.
const (
	// Plant makes a founder's data directory; MakeEmpty a joiner's.
	Plant     ChoreKind = "plant"
	MakeEmpty ChoreKind = "make-empty"
	Start     ChoreKind = "start"
	// Halt kills etcd at once, and Quiesce has it exit in order. Both end a generation.
	Halt    ChoreKind = "halt"
	Quiesce ChoreKind = "quiesce"
	// StepAside stops etcd for a restart, and only if the others, asked afresh, can do without it.
	StepAside ChoreKind = "step-aside"
	Forward   ChoreKind = "forward"
	// Announce corrects its own peer URL in etcd's member list.
	Announce ChoreKind = "announce"
	ReadTip  ChoreKind = "read-tip"
	Salvage  ChoreKind = "salvage"
	Discard  ChoreKind = "discard"
)

// Chore is the next thing to do about one data directory.
type Chore struct {
	Kind ChoreKind
	Dir  cluster.Dir
	// Generation and Seat are set where the directory has them.
	Generation *cluster.Generation
	Seat       cluster.Seat
	// Salvage is the order for a chore of that kind.
	Salvage *cluster.Salvage
	// Peers has the peer URLs to plant, start or announce with.
	Peers map[cluster.Name]string
}

// Converge returns what this member must do to match the record that it has saved: at most one
// chore for each directory. It needs neither the store nor a leader.
func Converge(v cluster.View) (chores []Chore) {
	p := newPlanner(&v)
	if g := p.adopting(); g != nil && v.Looked {
		c := Chore{Kind: Start, Dir: cluster.Dir(g.Token), Generation: g, Seat: g.Seats[0]}
		c.Peers = map[cluster.Name]string{v.Self.Name: v.Self.URL(Schemes(v).Peer, v.Self.Real.Peer)}
		if u := v.Self.Units[c.Dir]; !u.Up && u.Content == cluster.Data {
			return []Chore{c}
		}
		return nil
	}
	if p.record == nil || !v.Looked {
		return nil
	}
	others := maps.Clone(v.Self.Units)
	for _, g := range []*cluster.Generation{p.current, p.standby} {
		if seat := g.Seat(v.Self.Name); seat != nil && !seat.Unmanaged && p.report(v.Self.Name).Boot == v.Self.Boot {
			c := Chore{Dir: g.Dir(*seat), Generation: g, Seat: *seat}
			c.Salvage = p.salvageDue(c.Dir)
			c.Kind = p.seatChore(&c, others[c.Dir])
			if c.Kind != "" {
				chores = append(chores, c)
			}
			delete(others, c.Dir)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(others)) {
		switch {
		case others[dir].Up && len(others[dir].Health.Members) == 1 && v.Local.Rescue != nil && v.Local.Rescue.Dir == dir:
			chores = append(chores, Chore{Kind: Quiesce, Dir: dir}) // a sole voter can answer before it has logged
		case others[dir].Up:
			chores = append(chores, Chore{Kind: Halt, Dir: dir})
		case p.salvageDue(dir) != nil && (p.op == nil || p.op.Stage().Kind != cluster.StageOpen): // not within the write gap
			chores = append(chores, Chore{Kind: Salvage, Dir: dir, Salvage: p.salvageDue(dir)})
		case p.spent(dir) && others[dir].Content != cluster.Absent:
			chores = append(chores, Chore{Kind: Discard, Dir: dir})
		}
	}
	return chores
}

func (p *planner) seatChore(c *Chore, u cluster.Unit) ChoreKind {
	g, seat := c.Generation, c.Seat
	c.Peers = map[cluster.Name]string{seat.Name: p.peerURL(p.Self.Node, seat)}
	abandoned := p.record.Attempt() != nil && p.Local.Abandoned == p.op.ID
	listed, _ := u.Health.Self()
	switch {
	case g == p.standby && u.Content == cluster.Absent && !abandoned && p.op != nil && p.op.Stage().Kind == cluster.StageStandby && p.attemptIsLive():
		// Only before anything is written to it: a member that has lost its data must never found the cluster again.
		for _, s := range g.Seats {
			c.Peers[s.Name] = s.PeerURL
		}
		return Plant
	case seat.State == cluster.Preparing && u.Content == cluster.Absent:
		return MakeEmpty
	case g == p.standby && (seat.Stopped || abandoned), g == p.current && !abandoned && p.ordersStop(seat):
		return p.stoppedChore(c, u)
	case !u.Up && g == p.standby && slices.ContainsFunc(g.Names(nil), p.planting):
		return "" // leases start to run with the first quorum, and nobody renews them until every member is up
	case !u.Up && u.Content == cluster.Data && seat.State != cluster.Preparing:
		return p.startIfPortsFree(c)
	case !u.Up && u.Content == cluster.Empty && seat.State == cluster.Joining && p.findPeers(c):
		return p.startIfPortsFree(c)
	case !u.Up:
		return ""
	case u.Setup != seat.Setup:
		return StepAside
	case g == p.current && u.OldNames && (len(g.Voters()) == 1 && len(g.Seats) > 1 || p.since(p.Timers.Served[seat.Name]) > patience/2):
		return StepAside // no rolling restart can begin while it cannot find the others
	case g == p.current && seat.Standby && !u.Forwarding && p.opened() && !p.anotherIsUp(c.Dir, false):
		return Forward
	case g == p.current && u.Health.Serving && listed.PeerURL != "" && listed.PeerURL != c.Peers[seat.Name] && len(g.Unmanaged()) == 0:
		return Announce
	}
	return ""
}

// attemptIsLive reports whether its leader is heard to be still at it. The record alone may be an older copy.
func (p *planner) attemptIsLive() bool {
	leader := p.report(p.record.Leader.Name)
	return leader.Boot == p.record.Leader.Boot && leader.Saved.Term == p.record.Term && leader.Saved.Committed < p.op.Generation
}

func (p *planner) planting(name cluster.Name) bool {
	return p.present(name) && p.unitIn(p.standby, name).Content == cluster.Absent
}

// ordersStop reports whether this member of the current generation must not run.
func (p *planner) ordersStop(seat cluster.Seat) bool {
	if !p.record.Frozen() || p.record.Leader.Name != seat.Name {
		return seat.Stopped
	}
	// The leader's own stop is in no record. If its agent has restarted since, the commit may be on its way.
	return seat.Stopped || !p.Work.Held.IsZero() || p.Local.MayCommit || p.record.Leader.Boot != p.Self.Boot
}

func (p *planner) stoppedChore(c *Chore, u cluster.Unit) ChoreKind {
	switch {
	case u.Up && c.Generation == p.current && len(p.current.Seats) == 1 && p.op != nil && p.op.Source.Lossless():
		return Quiesce // a sole voter can answer before it has logged
	case u.Up:
		return Halt
	case u.Content != cluster.Data || c.Generation != p.current:
		return ""
	case c.Salvage != nil:
		return Salvage
	case p.op != nil && p.op.Source.Freshest && u.Tip == nil:
		return ReadTip
	}
	return ""
}

func (p *planner) startIfPortsFree(c *Chore) ChoreKind {
	if p.anotherIsUp(c.Dir, c.Seat.Standby) {
		return ""
	}
	return Start
}

func (p *planner) anotherIsUp(than cluster.Dir, onStandby bool) bool {
	for dir, u := range p.Self.Units {
		if dir != than && u.Up && u.Setup.Standby == onStandby {
			return true
		}
	}
	return false
}

// findPeers gives a joiner etcd's member list, once some member shows one that has it in.
func (p *planner) findPeers(c *Chore) bool {
	for _, name := range p.members() {
		list := p.health(name).Members
		if !slices.ContainsFunc(list, func(m cluster.Member) bool { return m.Name == "" && m.PeerURL == c.Seat.PeerURL }) {
			continue
		}
		for _, m := range list {
			if m.PeerURL == c.Seat.PeerURL {
				m.Name = c.Seat.Name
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

// opened reports whether the current generation may take clients' writes. Until a majority holds
// its commit, losing the store's record could lose the commit with it.
func (p *planner) opened() bool {
	holders := where(p.members(), func(name cluster.Name) bool {
		saved := p.report(name).Saved
		return saved.UID == p.record.UID && saved.Committed >= p.current.ID
	})
	return p.current.Open || len(holders) >= cluster.Quorum(len(p.current.Seats))
}

// salvageDue returns the order to save a directory that is still to be carried out, or nil.
func (p *planner) salvageDue(dir cluster.Dir) *cluster.Salvage {
	due := func(s *cluster.Salvage) bool {
		again := p.Self.SalvageProblem != "" && !p.Self.SalvageDamaged && !p.Self.SalvageRewound
		return s != nil && s.Donor == p.Self.Name && s.Dir == dir && p.Self.Units[dir].Content == cluster.Data && (p.Self.Salvaged != s.Backup || again)
	}
	switch ordered := p.record.Salvage; {
	case due(ordered):
		return ordered
	case ordered != nil && ordered.Donor == p.Self.Name: // a report has room for one
	case p.Local.Rescued.IsZero() && due(p.Local.Rescue):
		return p.Local.Rescue
	}
	return nil
}

// spent reports whether a directory without a seat may be deleted: safety rule 6.
func (p *planner) spent(dir cluster.Dir) bool {
	if rescue := p.Local.Rescue; rescue != nil && rescue.Dir == dir && p.Local.Rescued.IsZero() {
		return false
	}
	if _, void := dir.Generation(p.Local.Void); void && p.Local.Void != p.record.UID {
		return true
	}
	id, ours := dir.Generation(p.record.UID)
	committed := p.record.Edition().Committed
	switch previous := p.record.Previous; {
	case !ours && (p.current == nil || dir.Token() != p.current.Token), previous != nil && dir.Token() == previous.Token, p.standby != nil && dir.Token() == p.standby.Token:
		return false
	case id > committed:
		return id <= p.record.LastGeneration // an attempt that was aborted
	case dir.Token() == p.current.Token:
		// Of the directories that a member has left behind in being replaced, the latest stays.
		later := 0
		for other, u := range p.Self.Units {
			if other.Token() == dir.Token() && other.Joined() > dir.Joined() && u.Content != cluster.Absent {
				later++
			}
		}
		return later > 1
	}
	return p.record.Proven == committed
}
