package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// planner is a view, with the methods that rules share.
type planner struct {
	*cluster.View
	// record is the one that this agent holds. The next three are parts of it, and may be nil.
	record           *cluster.Record
	current, standby *cluster.Generation
	op               *cluster.Operation
	// reports has one for each name in this cluster that is reachable, this agent's own included, in order of name.
	reports []*cluster.Report
	// memberNames and their instances are looked up once, since nearly every rule asks for them.
	memberNames []cluster.Name
	instances   []*cluster.Instance
}

// newPlanner is short enough to be inlined, so that most planners stay on their caller's stack. A turn makes about ten.
func newPlanner(v *cluster.View) *planner {
	p := &planner{View: v, record: v.Local.Record}
	p.load()
	return p
}

func (p *planner) load() {
	p.reports = append(make([]*cluster.Report, 0, 1+len(p.Peers)), &p.Self)
	mine := p.record.Edition()
	if p.record != nil {
		p.current, p.standby, p.op = p.record.Current, p.record.Standby, p.record.Operation
	}
	for _, peer := range p.Peers {
		if !foreign(peer.Saved, mine) {
			p.addReport(peer)
		}
	}
}

func (p *planner) addReport(peer *cluster.Report) {
	at := len(p.reports)
	for at > 0 && p.reports[at-1].Name > peer.Name {
		at--
	}
	switch {
	case at == 0 || p.reports[at-1].Name != peer.Name:
		p.reports = append(p.reports, nil)
		for i := len(p.reports) - 1; i > at; i-- {
			p.reports[i] = p.reports[i-1]
		}
		p.reports[at] = peer
	case p.outranks(peer, p.reports[at-1]):
		p.reports[at-1] = peer
	}
}

// unreachable stands for the report of an agent from which there is none.
var unreachable cluster.Report

func (p *planner) report(name cluster.Name) *cluster.Report {
	for _, r := range p.reports {
		if r.Name == name {
			return r
		}
	}
	return &unreachable
}

// foreign reports whether two records are of different clusters that have both formed.
func foreign(a, b cluster.Edition) bool { return a.Committed > 0 && b.Committed > 0 && a.UID != b.UID }

// outranks settles which of two agents with one name is the member: the one with the data, then
// the one at the address on record.
func (p *planner) outranks(a, b *cluster.Report) bool {
	claim := func(r *cluster.Report) (points int) {
		assigned := p.current.Assignment(r.Name)
		if assigned != nil && r.Instances.Get(p.current.Dir(*assigned)).Content != cluster.Absent {
			points += 2
		}
		if p.record != nil && p.record.Nodes[r.Name].At(p.record.Nodes[r.Name].Gossip) == r.At(r.Gossip) {
			points++
		}
		return points
	}
	return cmp.Or(cmp.Compare(claim(a), claim(b)), cmp.Compare(b.Boot, a.Boot)) > 0
}

// Namesake returns the agent that has a better claim to this one's name, if there is one.
func Namesake(v *cluster.View) (*cluster.Report, bool) {
	for i := range v.Peers {
		if v.Peers[i].Name == v.Self.Name {
			r := newPlanner(v).report(v.Self.Name)
			return r, r.Boot != v.Self.Boot
		}
	}
	return nil, false
}

func (p *planner) names() []cluster.Name {
	names := make([]cluster.Name, len(p.reports))
	for i, r := range p.reports {
		names[i] = r.Name
	}
	return names
}

func (p *planner) present(name cluster.Name) bool { return p.report(name) != &unreachable }

// members returns the names in the current generation. The caller must not change the slice.
func (p *planner) members() []cluster.Name {
	if p.memberNames == nil && p.current != nil {
		p.findMembers()
	}
	return p.memberNames
}

func (p *planner) findMembers() {
	p.memberNames = p.current.Names(nil)
	p.instances = make([]*cluster.Instance, len(p.memberNames))
	for i, name := range p.memberNames {
		p.instances[i] = p.findInstance(p.current, name)
	}
}

// spares are the agents without a member.
func (p *planner) spares() []cluster.Name {
	return where(p.names(), func(name cluster.Name) bool { return p.current.Assignment(name) == nil })
}

// noInstance stands for that of a member which reports none.
var noInstance cluster.Instance

// instanceIn returns what a member reports of its part in a generation. The caller must not change it.
func (p *planner) instanceIn(g *cluster.Generation, name cluster.Name) *cluster.Instance {
	if g == p.current {
		return p.instance(name)
	}
	return p.findInstance(g, name)
}

// instance is instanceIn for the current generation.
func (p *planner) instance(name cluster.Name) *cluster.Instance {
	if i := slices.Index(p.members(), name); i >= 0 {
		return p.instances[i]
	}
	return &noInstance
}

func (p *planner) findInstance(g *cluster.Generation, name cluster.Name) *cluster.Instance {
	if assigned := g.Assignment(name); assigned != nil {
		if u := p.report(name).Instances.Find(g.Dir(*assigned)); u != nil {
			return u
		}
	}
	return &noInstance
}

func (p *planner) health(name cluster.Name) *cluster.Health { return &p.instance(name).Health }
func (p *planner) holdsData(name cluster.Name) bool         { return p.holdsDataIn(p.current, name) }

func (p *planner) holdsDataIn(g *cluster.Generation, name cluster.Name) bool {
	return p.instanceIn(g, name).Content == cluster.Data
}

// peerURL is the URL under which etcd should list a member.
func (p *planner) peerURL(node cluster.Node, assigned cluster.Assignment) string {
	return node.URL(p.record.Schemes.PeerScheme(assigned.Setup), node.Ports(assigned.Standby).Peer)
}

// list returns etcd's own member list, from the leader's member if that serves.
func (p *planner) list() []cluster.Member {
	lists := func(name cluster.Name) bool { return p.serves(name) && len(p.health(name).Members) > 0 }
	if !lists(p.Self.Name) {
		if i := slices.IndexFunc(p.members(), lists); i >= 0 {
			return p.health(p.members()[i]).Members
		}
	}
	return p.health(p.Self.Name).Members
}

func assignedAs(m cluster.Member, assigned cluster.Assignment) bool {
	return m.Name == assigned.Name || m.Name == "" && m.PeerURL == assigned.PeerURL
}

// listed returns a member's line in etcd's list.
func (p *planner) listed(name cluster.Name) (cluster.Member, bool) {
	if assigned := p.current.Assignment(name); assigned != nil {
		for _, m := range p.list() {
			if assignedAs(m, *assigned) {
				return m, true
			}
		}
	}
	return cluster.Member{}, false
}

// unknownMembers are in etcd's list and have no assignment.
func (p *planner) unknownMembers() (unknown []cluster.Member) {
	for _, m := range p.list() {
		if !slices.ContainsFunc(p.current.Assignments, func(assigned cluster.Assignment) bool { return assignedAs(m, assigned) }) {
			unknown = append(unknown, m)
		}
	}
	return unknown
}

// followersFirst orders names for restarts. Raft's leader comes last, so that it hands over only once.
func (p *planner) followersFirst(names []cluster.Name) []cluster.Name {
	leads := func(name cluster.Name) bool { return p.health(name).RaftLeader }
	return append(where(names, not(leads)), where(names, leads)...)
}

func (p *planner) since(t time.Time) time.Duration { return p.Now.Sub(t) }

// stuck is how long ago the operation last made progress or, without one, the last one ended or this term began.
func (p *planner) stuck() time.Duration { return p.since(p.Timers.Moved) }

// limits returns the lowest of each limit among the named members.
func (p *planner) limits(names []cluster.Name) cluster.Limits {
	least := p.Self.Limits
	for _, name := range where(names, p.present) {
		l := p.report(name).Limits
		least = cluster.Limits{RequestBytes: min(least.RequestBytes, l.RequestBytes), QuotaBytes: min(least.QuotaBytes, l.QuotaBytes)}
	}
	return least
}

func (p *planner) survey() cluster.Survey {
	if p.Work.Survey == nil {
		return cluster.Survey{}
	}
	return *p.Work.Survey
}

// dataBytes estimates the database that both keyspaces would make together.
func (p *planner) dataBytes() int64 { return p.health(p.Self.Name).DBBytes + p.survey().V3Bytes() }

// knownAPI says which keyspace the data is in, or returns "". A survey knows better than the record,
// but there is none without a quorum.
func (p *planner) knownAPI() cluster.API {
	switch version, _ := p.current.Versions(); {
	case p.current == nil:
		return ""
	case p.Work.Survey == nil || version.IsV2() || !version.HasV2():
		return p.current.API()
	case p.survey().InV2():
		return cluster.V2
	}
	return cluster.V3
}

// api takes a 3.x cluster's data to be in v3 until it is known not to be.
func (p *planner) api() cluster.API {
	if p.current == nil {
		return ""
	}
	return cmp.Or(p.knownAPI(), cluster.V3)
}
