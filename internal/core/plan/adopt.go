package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// A cluster is adopted one master at a time. The first agent puts all of etcd's members on record,
// the others as unmanaged; until each has its agent, nothing is changed.

// adopting returns a generation of this agent's adopted member alone, for as long as the record has no assignment for it.
func (p *planner) adopting() *cluster.Generation {
	a, assigned := p.Self.Adopted, p.current.Assignment(p.Self.Name)
	onRecord := assigned != nil && !assigned.Unmanaged
	if a == nil || p.current != nil && (p.current.Token != a.Token || onRecord || len(p.current.Unmanaged()) == 0) {
		return nil
	}
	return &cluster.Generation{Token: a.Token, Assignments: []cluster.Assignment{{Name: p.Self.Name, Setup: a.Setup}}}
}

// Schemes returns the URL schemes that this agent's etcd serves.
func Schemes(v *cluster.View) cluster.Schemes {
	if r := v.Local.Record; v.Self.Adopted == nil || r.Formed() {
		return r.Schemes
	}
	return v.Self.Adopted.Schemes
}

// adoptedAnother reports whether a record is of another cluster than the member that this agent has adopted.
func adoptedAnother(self *cluster.Report, e cluster.Edition) bool {
	return self.Adopted != nil && e.Committed > 0 && e.Adopted != self.Adopted.Cluster
}

// adoptedTwice reports whether two records are of one etcd cluster, and the first has not got beyond adopting it. That
// happens if a record is lost in the middle of an adoption. Nothing has been changed under that one, so it can give way.
func adoptedTwice(unfinished, other *cluster.Record) bool {
	if !unfinished.Formed() || !other.Formed() || unfinished.UID == other.UID || unfinished.Adopted != other.Adopted ||
		unfinished.Current.Token != other.Current.Token || len(unfinished.Current.Unmanaged()) == 0 {
		return false
	}
	// A record from an earlier adoption, since which the members have been changed by other means, is no substitute.
	return !slices.ContainsFunc(unfinished.Current.Assignments, func(assigned cluster.Assignment) bool {
		there := other.Current.Assignment(assigned.Name)
		return !assigned.Unmanaged && (there == nil || there.Version != assigned.Version)
	})
}

// givesWayTo reports whether this agent's record of an adoption gives way to another: the store's, or one that is complete.
func (p *planner) givesWayTo(offered *cluster.Record) bool {
	return adoptedTwice(p.record, offered) && (offered == p.Stored.Record || len(offered.Current.Unmanaged()) == 0)
}

// noteAdopting keeps a later leader from forming an empty cluster, if this agent goes away before its own is on record.
func (p *planner) noteAdopting(r *cluster.Record) {
	if p.Self.Adopted != nil && !r.Formed() {
		r.Adopting = p.Self.Name
	}
}

// adopt makes the first generation of a cluster that is there already.
func (p *planner) adopt() *Step {
	i := slices.IndexFunc(p.reports, func(r *cluster.Report) bool { return r.Adopted != nil })
	if p.current != nil || i < 0 {
		return nil
	}
	serves := func(r *cluster.Report) bool {
		return r.Adopted != nil && r.Instances.Get(cluster.Dir(r.Adopted.Token)).Health.Serving
	}
	by := p.reports[i]
	if by.Instances.Get(cluster.Dir(by.Adopted.Token)).Failures >= mostFailures && slices.ContainsFunc(p.reports, serves) {
		by = p.reports[slices.IndexFunc(p.reports, serves)] // the others have a quorum without it
	}
	a := by.Adopted
	u := by.Instances.Get(cluster.Dir(a.Token))
	switch {
	case !p.Desired.Read:
		return say(cluster.CodeReadingStore, cluster.Forming, "reading the control files")
	case slices.ContainsFunc(p.Peers, func(r *cluster.Report) bool { return r.Saved.Committed > 0 && r.Saved.Adopted == a.Cluster }):
		return say(cluster.CodeSyncingRecord, cluster.Forming, "waiting for the members' record")
	case u.Failures >= mostFailures:
		return say(cluster.CodeAdoptedEtcdFailed, cluster.Blocked,
			"etcd %s does not start on the data that %s adopted: %s", a.Setup.Version, by.Name, u.Exit.Reason)
	case !u.Health.Serving || !slices.ContainsFunc(u.Health.Members, func(m cluster.Member) bool { return m.Name == by.Name }):
		return say(cluster.CodeAdopting, cluster.Forming, "adopting the cluster of %s: waiting until its etcd has a quorum", by.Name)
	}
	return p.swapping(say(cluster.CodeAdopting, cluster.Forming, "adopting the cluster of %s", by.Name), func(r *cluster.Record) {
		r.LastGeneration++
		r.Adopting = ""
		r.Operation, r.Standby, r.Adopted, r.Schemes, r.Nodes = nil, nil, a.Cluster, a.Schemes, map[cluster.Name]cluster.Node{}
		r.Current = &cluster.Generation{ID: r.LastGeneration, Token: a.Token, Open: true, ServesV2: a.Setup.V2 == cluster.V2Serve}
		assignListed(r, a, u.Health.Members)
		r.Current.Assignment(by.Name).Unmanaged, r.Nodes[by.Name] = false, by.Node
		r.Inherited = cluster.Inheritance{by.Name: a.Inherited}
		p.concludeAdoption(r)
	})
}

// assignListed gives an unmanaged assignment to each of etcd's members that has none.
func assignListed(r *cluster.Record, a *cluster.Adopted, list []cluster.Member) {
	for _, m := range list {
		if m.Name == "" || r.Current.Assignment(m.Name) != nil {
			continue
		}
		r.Current.Assignments = append(r.Current.Assignments, cluster.Assignment{
			Name: m.Name, Setup: a.Setup, PeerURL: m.PeerURL, Unmanaged: true,
		})
		r.Nodes[m.Name] = cluster.Node{Name: m.Name}
		if i := slices.IndexFunc(a.Nodes, func(n cluster.Node) bool { return n.Name == m.Name }); i >= 0 {
			r.Nodes[m.Name] = a.Nodes[i]
		}
	}
	slices.SortFunc(r.Current.Assignments, func(a, b cluster.Assignment) int { return cmp.Compare(a.Name, b.Name) })
}

func (p *planner) concludeAdoption(r *cluster.Record) {
	if len(r.Current.Unmanaged()) == 0 {
		version, _ := r.Current.Versions()
		r.History = append(r.History, cluster.Outcome{
			Kind: cluster.Adopt, Result: cluster.Done, Why: "adopting " + cluster.List(r.Current.Names(nil)),
			From: version, To: version, Started: p.Now, Ended: p.Now,
		})
	}
}

// awaitAdoption keeps the assignments in step with agents that arrive, and with what a person does to etcd's member list.
func (p *planner) awaitAdoption() *Step {
	todo := p.current.Unmanaged()
	if len(todo) == 0 {
		return nil
	}
	for _, name := range todo {
		by := p.report(name)
		_, listed := p.listed(name)
		if by.Adopted != nil && by.Adopted.Token == p.current.Token && p.holdsData(name) {
			return p.swapping(say(cluster.CodeAdopting, cluster.Forming, "%s is adopted", name), func(r *cluster.Record) {
				assigned := r.Current.Assignment(name)
				assigned.Unmanaged, assigned.Setup, r.Nodes[name] = false, by.Adopted.Setup, by.Node
				r.Inherited = with(r.Inherited, name, by.Adopted.Inherited)
				p.concludeAdoption(r)
			})
		}
		if !listed && p.serves(p.Self.Name) && len(p.list()) > 0 {
			return p.swapping(say(cluster.CodeAdopting, cluster.Forming, "%s has left etcd's member list", name), func(r *cluster.Record) {
				unassign(r, name)
				p.concludeAdoption(r)
			})
		}
	}
	grown := slices.ContainsFunc(p.unknownMembers(), func(m cluster.Member) bool { return m.Name != "" })
	if a := p.Self.Adopted; a != nil && p.serves(p.Self.Name) && grown {
		step := say(cluster.CodeAdopting, cluster.Forming, "etcd's member list has grown")
		return p.swapping(step, func(r *cluster.Record) { assignListed(r, a, p.list()) })
	}
	if step := p.resign(); step != nil {
		return step
	}
	mayComeUp := func(name cluster.Name) bool {
		return p.holdsData(name) && p.since(p.Timers.Served.Get(name)) < patience
	}
	done := p.managed()
	allAway := !slices.ContainsFunc(done, func(name cluster.Name) bool { return p.since(p.Timers.LastSeen.Get(name)) <= patience })
	if !p.hasQuorum() && !slices.ContainsFunc(p.members(), mayComeUp) && (allAway || slices.ContainsFunc(todo, p.lostBeforeAdoption)) {
		return p.reportDown()
	}
	text := fmt.Sprintf("%d of %d masters adopted; %s", len(done), len(p.members()), p.adoptionProblem())
	if sick := where(done, not(p.serves)); len(sick) > 0 {
		return say(cluster.CodeAdoptionIncomplete, cluster.Forming,
			"%s, once %s serves (%s)", text, sick[0], p.troubleIn(p.current, sick[0]))
	}
	return say(cluster.CodeAdoptionIncomplete, cluster.Forming, "%s", text)
}

// lostBeforeAdoption reports whether an unmanaged member's master has an agent with nothing to adopt, and no etcd on its ports.
func (p *planner) lostBeforeAdoption(name cluster.Name) bool {
	r := p.report(name)
	return p.atRecordedAddress(name) && r.Adopted == nil && r.Unready == "" && p.instance(name).Content == cluster.Absent
}

func (p *planner) managed() []cluster.Name {
	if len(p.current.Unmanaged()) == 0 {
		return p.members()
	}
	return p.current.Names(func(s cluster.Assignment) bool { return !s.Unmanaged })
}

// adoptionProblem says why nothing can be changed yet, or returns "".
func (p *planner) adoptionProblem() string {
	if todo := p.current.Unmanaged(); len(todo) > 0 {
		return fmt.Sprintf("nothing changes until %s adopted too: start the agent on %s with its member to adopt",
			verb(todo, "is", "are"), todo[0])
	}
	return ""
}
