package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
)

// write stands for one acknowledged write. A cluster's data is the list of them.
type write int

// generation is an etcd cluster.
type generation struct {
	// ofSecondCluster is true if masters elsewhere committed it. An older copy of the store can bring its record back.
	ofSecondCluster bool

	id cluster.GenerationID
	// serial orders generations, also across a record that was begun again.
	serial int
	// data is all that it has committed.
	data []write
	// revision has grown with each write from baseRevision.
	baseRevision, revision int64
	members                []cluster.Member
	// version is the cluster's; lowered holds it down for a downgrade.
	version cluster.Version
	lowered bool
	// committed is true once the store has accepted it, and keeps is then whether it must hold every earlier write.
	committed, keeps, opened bool
	// lateCommit is the record that committed it, if the store had accepted its abort before, and then gone back.
	lateCommit *cluster.Record
	// verified is true once a backup of it has passed verification.
	verified bool
	// v2Leftovers would stop 3.6 from starting.
	v2Leftovers bool
	// scattered is true once all its members have moved at once, and cannot find each other.
	scattered bool
	// outlived is true if members that the operator declared gone run on with it.
	outlived bool
	// isCopy is true for one that runs on copies of the members' disks.
	isCopy bool
	copyOf *generation
	// noSpace and corrupt are its alarms.
	noSpace, corrupt bool
	// compared is when its members' data was last compared to the end.
	compared time.Time
	lastID   cluster.MemberID
}

// directory is one member's data, and its process.
type directory struct {
	generation *generation
	// id is zero until a joiner has started.
	id cluster.MemberID
	// held is how much of the generation's data its log has.
	held int
	up   bool
	// trust, credentials and schemes are as the process started.
	trust       int
	credentials credentials
	schemes     cluster.Schemes
	started     node.Running
	flags       cluster.FlagSet
	setup       cluster.Setup
	forwarding  bool
	// suspended is true while a signal has stopped the process.
	suspended bool
	// v2Logged is true while its log may have a v2 entry after its last snapshot.
	v2Logged bool
	// diverged is when its data was changed in a way that only comparing shows, and stands for its hash.
	diverged time.Time
	// copied is true if that was passed on in a join, and demoted once it has had to hand over raft's leadership.
	copied, demoted bool
	// bloated is true while its database fills the quota, mostly with unused pages.
	bloated bool
	// unreadable is true if etcd crashes over it.
	unreadable bool
}

var unreadable = cluster.Exit{Reason: "panic while reading its database", Damaged: true}

// firstMemberID is that of the founder with an index among the first members. As in etcd, no two generations share one.
func (g *generation) firstMemberID(index int) cluster.MemberID {
	return cluster.MemberID(1000*g.serial + index + 1)
}

func (g *generation) member(id cluster.MemberID) *cluster.Member {
	if i := slices.IndexFunc(g.members, func(m cluster.Member) bool { return m.ID == id }); i >= 0 {
		return &g.members[i]
	}
	return nil
}

// edit changes the member list. Reports hold the old one, so it is copied first.
func (g *generation) edit(change func()) {
	g.members = slices.Clone(g.members)
	change()
}

// revisionAt is that of a copy which holds so many of its writes.
func (g *generation) revisionAt(held int) int64 { return g.revision - int64(len(g.data)-held) }

func (g *generation) voters() (n int) {
	for _, m := range g.members {
		if !m.Learner {
			n++
		}
	}
	return n
}

// rank makes the highest among the running voters raft's leader.
func (d *directory) rank() int {
	if d.demoted {
		return -1
	}
	return int(d.id * 7 % 5)
}

func (d *directory) votes() bool {
	m := d.generation.member(d.id)
	return m != nil && !m.Learner
}

// each visits a generation's directories.
func (w *world) each(g *generation, visit func(*master, *directory)) {
	for _, m := range w.masters {
		for _, d := range m.disk {
			if d.generation == g {
				visit(m, d.directory)
			}
		}
	}
}

// divergedMembers are the voters whose data has diverged.
func (w *world) divergedMembers(g *generation) (ids []cluster.MemberID) {
	w.each(g, func(_ *master, d *directory) {
		if !d.diverged.IsZero() && d.votes() {
			ids = append(ids, d.id)
		}
	})
	return ids
}

// reachable visits the running voters that a master's etcd can talk to.
func (w *world) reachable(from *master, g *generation, visit func(*directory)) {
	w.each(g, func(m *master, d *directory) {
		if d.up && !d.suspended && d.votes() && w.etcdReaches(from, m) && (!g.scattered || m == from) {
			visit(d)
		}
	})
}

// serves reports whether a member would answer a linearizable read.
func (w *world) serves(m *master, d *directory) bool {
	if d == nil || !d.up || d.suspended || !d.votes() {
		return false
	}
	voters, whole := 0, false
	w.reachable(m, d.generation, func(other *directory) { voters, whole = voters+1, whole || other.held == len(d.generation.data) })
	return voters >= cluster.Quorum(d.generation.voters()) && whole
}

// takesWrites reports whether a client on the real port would get a write through.
func (w *world) takesWrites(m *master, d *directory) bool {
	return (!d.setup.Standby || d.forwarding) && w.serves(m, d)
}

// commit replicates a write to a bare majority, and leaves the others behind.
func (w *world) commit(m *master, d *directory, value write) {
	g := d.generation
	g.data, g.revision = append(g.data, value), g.revision+1
	var voters []*directory
	w.reachable(m, g, func(other *directory) { voters = append(voters, other) })
	w.rng.Shuffle(len(voters), func(i, j int) { voters[i], voters[j] = voters[j], voters[i] })
	for _, holder := range voters[:cluster.Quorum(g.voters())] {
		holder.held = len(g.data)
	}
}

// agree moves the cluster's version up to the lowest of its members', as raft's leader does.
func (w *world) agree(g *generation) {
	var lowest, highest cluster.Version
	running := 0
	w.each(g, func(_ *master, d *directory) {
		if v := d.setup.Version.MinorOnly(); d.up && g.member(d.id) != nil {
			running++
			if running == 1 || v.Compare(lowest) < 0 {
				lowest = v
			}
			if v.Compare(highest) > 0 {
				highest = v
			}
		}
	})
	if running < len(g.members) {
		return
	}
	g.lowered = g.lowered && highest != g.version
	if !g.lowered && lowest.Compare(g.version) > 0 {
		g.version = lowest
	}
}

func (w *world) health(m *master, d *directory) cluster.Health {
	g := d.generation
	h := cluster.Health{Version: d.setup.Version, ID: d.id, Members: g.members, Serving: w.serves(m, d), Revision: g.revision}
	if !h.Serving {
		return h
	}
	w.agree(g)
	h.ClusterVersion, h.RaftLeader, h.NoSpace, h.Corrupt = g.version, true, g.noSpace, g.corrupt
	if h.Version.AtLeast(3, 1) {
		h.DBBytes, h.DBInUse = 1<<20, 1<<20
	}
	if d.bloated {
		h.DBBytes = cluster.DefaultLimits.QuotaBytes
	}
	if h.Version.AtLeast(3, 6) {
		h.StorageVersion = g.version
	}
	w.reachable(m, g, func(other *directory) { h.RaftLeader = h.RaftLeader && other.rank() <= d.rank() })
	if h.Version.IsV2() || h.Version.HasV2() && (d.setup.V2 == cluster.V2Serve ||
		d.setup.V2 == cluster.V2Default && !h.Version.AtLeast(3, 4)) {
		h.V2Index = g.revision
	}
	return h
}

// boot starts a process, and returns why it ends at once, if it does.
func (w *world) boot(m *master, d *directory, assigned cluster.Assignment, peerURL string) (exit cluster.Exit) {
	g, setup, v := d.generation, assigned.Setup, assigned.Version
	if d.unreadable {
		return unreadable
	}
	if d.id != 0 && w.initialCheck && !assigned.Unchecked && v.AtLeast(3, 3) && w.differsFromAPeer(m, d) {
		return cluster.Exit{Reason: "data inconsistency", Differs: true}
	}
	if g.isCopy && v.MinorOnly() != g.version { // the originals have been prepared for it, and their copies have not
		return cluster.Exit{Reason: "the data is of another version"}
	}
	if v == m.cannotRun {
		return cluster.Exit{Reason: "this binary is broken"}
	}
	if d.id == 0 {
		i := slices.IndexFunc(g.members, func(m cluster.Member) bool { return m.PeerURL == peerURL })
		if i < 0 || g.members[i].Name != "" {
			return cluster.Exit{Reason: "member count is unequal"}
		}
		if g.lowered || v.Minor < g.version.Minor {
			return cluster.Exit{Reason: "incompatible with current running cluster"}
		}
		g.edit(func() { g.members[i].Name, d.id = m.node.Name, g.members[i].ID })
		w.sendSnapshot(m, d)
	}
	switch {
	case g.member(d.id) == nil:
		return cluster.Exit{Reason: "permanently removed", Damaged: true}
	case v.Major != g.version.Major || v.Minor > g.version.Minor+1:
		w.fail("%s skipped from %s to %s", m.node.Name, g.version, v)
	case v.Minor < g.version.Minor:
		return cluster.Exit{Reason: "cannot be downgraded", TooOld: true}
	case w.auth && v.AtLeast(3, 5) && !g.version.AtLeast(3, 5):
		w.fail("%s started %s beside %s with authentication on", m.node.Name, v, g.version)
	case !v.HasV2() && (d.v2Logged || g.v2Leftovers):
		w.fail("%s started %s on v2 leftovers", m.node.Name, v)
	}
	d.up, d.setup, d.trust, d.credentials = true, setup, m.trust, m.issued
	if w.restarting[m] {
		w.restarting[m], w.restarted = false, w.now
	}
	if v.HasV2() && setup.V2 != cluster.V2Shed && setup.V2 != cluster.V2Off { // someone probes /health
		w.each(g, func(other *master, peer *directory) {
			peer.v2Logged = true
			if peer.up && g.member(peer.id) != nil && !peer.setup.Version.HasV2() {
				w.fail("%s serves the v2 API beside %s on %s", m.node.Name, other.node.Name, peer.setup.Version)
			}
		})
	}
	return cluster.Exit{}
}
