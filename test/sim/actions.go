package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// act carries out an action that can fail. It goes into the story if it has a name.
func (a *agent) act(dir cluster.Dir, name string, most time.Duration, do func() node.ActionEnded) {
	if name != "" {
		a.world.tell(a.master.node.Name, "· "+name+" "+string(dir))
	}
	a.later(most, func() node.Event {
		ended := node.ActionEnded{Problem: mishap, Cause: node.Transient}
		if !a.fails() {
			ended = do()
		}
		ended.Dir, ended.Content = dir, a.master.content(dir)
		return ended
	})
}

func (a *agent) bootstrap(action plan.Action) node.ActionEnded {
	w, wanted, assigned := a.world, action.Generation, action.Assignment
	from, stored := w.store.bases[wanted.Token]
	switch {
	case wanted.Base != nil && !w.storeAnswers(a.master):
		return node.ActionEnded{Problem: noStore.Problem, Cause: node.Transient}
	case wanted.Base != nil && !stored:
		return node.ActionEnded{Problem: "the base is missing"}
	}
	g := w.generations[wanted.Token]
	if g == nil {
		g = &generation{id: wanted.ID, serial: len(w.generations) + 1, data: slices.Clip(from.data), version: assigned.Version.MinorOnly(),
			revision: 1}
		for i, first := range wanted.Assignments {
			g.lastID = g.firstMemberID(i)
			g.members = append(g.members, cluster.Member{ID: g.lastID, Name: first.Name, PeerURL: action.Peers[first.Name]})
		}
		if wanted.Base != nil {
			g.baseRevision, g.revision, g.v2Leftovers = wanted.Base.Revision, wanted.Base.Revision, assigned.Version.HasV2()
		}
		w.generations[wanted.Token] = g
	}
	id := g.firstMemberID(slices.IndexFunc(wanted.Assignments, func(s cluster.Assignment) bool { return s.Name == assigned.Name }))
	if g.opened && slices.Contains(w.lost, lostVote{g, id}) {
		w.fail("rule 2: %s, which lost its disk, founded generation %d again", assigned.Name, g.id)
	}
	a.master.disk = append(a.master.disk, namedDirectory{action.Dir, &directory{generation: g, id: id, held: len(from.data)}})
	return node.ActionEnded{}
}

func (a *agent) makeEmpty(dir cluster.Dir) {
	a.act(dir, "make empty", 50*time.Millisecond, func() node.ActionEnded {
		a.master.disk = append(a.master.disk, namedDirectory{dir, &directory{generation: a.world.generations[dir.Token()]}})
		return node.ActionEnded{}
	})
}

// start may tell of an exit before it tells that the process has started.
func (a *agent) start(e node.Start) node.ActionEnded {
	m, version := a.master, e.Assignment.Version
	d := m.dir(e.Dir)
	if _, ok := m.installed(a.world).StandIn(version); !ok {
		return node.ActionEnded{Problem: "that version is not installed"}
	}
	if d.unreadable && !version.AtLeast(3, 5) { // the real host checks these versions' databases first
		return node.ActionEnded{Problem: unreadable.Reason, Cause: node.Damaged}
	}
	if e.Assignment.Flags == badFlags {
		return node.ActionEnded{Problem: "invalid value"}
	}
	process := node.Process{Version: version, Limits: cluster.DefaultLimits, Flags: e.Assignment.Flags}
	d.schemes = e.Schemes
	d.flags, d.started = e.Assignment.Flags, node.Running{
		ID: e.ID, Process: process, Dir: e.Dir, Setup: e.Assignment.Setup, Since: a.now(), Certificates: e.Certificates,
	}
	if exit := a.world.boot(m, d, e.Assignment, e.Peers[e.Assignment.Name]); exit.Reason != "" {
		a.answer(100*time.Millisecond, node.Exited{Process: e.ID, Exit: exit})
	} else {
		a.world.checkSchemes(m, d, e.OnlyTLS)
	}
	return node.ActionEnded{Process: process}
}

// process returns the directory that one runs on, or nil if it has gone.
func (a *agent) process(id node.ID) *directory {
	for _, d := range a.master.disk {
		if d.up && d.started.ID == id {
			return d.directory
		}
	}
	return nil
}

// endProcess ends a master's etcd, if it runs, and lets its agent know.
func (m *master) endProcess(d *directory, exit cluster.Exit) {
	if d.up && m.agent != nil {
		m.agent.answer(100*time.Millisecond, node.Exited{Process: d.started.ID, Exit: exit})
	}
	d.up, d.forwarding, d.suspended = false, false, false
}

// useAnswer returns when the others were asked whether they serve. An answer counts once, so that no fault excuses
// an agent that has not asked.
func (a *agent) useAnswer() (asked time.Time) {
	asked, a.asked = cmp.Or(a.asked, a.world.now), time.Time{}
	return asked
}

func (a *agent) stop(e node.Stop) {
	w, m, record, asked := a.world, a.master, a.view.Local.Record, a.useAnswer()
	d := m.dir(e.Dir)
	a.mustHaveSaved("stopped etcd")
	w.tell(m.node.Name, "· stop ("+string(e.Manner)+") "+string(e.Dir))
	a.later(200*time.Millisecond, func() node.Event {
		exit := cluster.Exit{Graceful: e.Manner == node.Graceful && d.up && !w.oneIn(10)}
		end := func() { m.endProcess(d, exit) }
		if e.Manner != node.Restart {
			// A sole voter that is killed may not have logged its last write. Were it started again that
			// would be etcd's own loss, so here it is only out of a copy's reach.
			w.unlogged, asked = nil, w.now
			if !exit.Graceful && d.generation.voters() == 1 {
				w.unlogged = d
			}
		}
		endsGeneration := record.Frozen() || !record.Formed() || d.generation != w.generations[record.Current.Token]
		now := m.local.Record // a restart may have been overtaken by a freeze
		orderedToStop := now.Frozen() && now.Operation.Freeze == cluster.FreezeAll
		switch {
		case a.terminated:
			w.lastFault = w.now
			end()
		case e.Manner != node.Restart && endsGeneration, orderedToStop:
			end()
		default:
			w.mustKeepQuorum(m, d, "stopping", asked, end)
		}
		return node.ActionEnded{Dir: e.Dir, Content: m.content(e.Dir), Exit: exit}
	})
}

func (a *agent) forward(e node.Forward) node.ActionEnded {
	d := a.process(e.Process)
	if d == nil {
		return node.ActionEnded{Problem: noEtcd.Problem}
	}
	d.forwarding = true
	return node.ActionEnded{}
}

// route is rule 1 for the client port: it leads only to the generation of the record that this master has saved.
func (a *agent) route(r cluster.Routing) {
	a.master.routing = r
	if record := a.view.Local.Record; len(r.Others) > 0 && (record.Current.Token != r.Token || record.Frozen()) {
		a.world.fail("rule 1: the client port of %s leads to a generation that is not open", a.master.node.Name)
	}
}

func (a *agent) announce(e node.Announce) node.ActionEnded {
	d := a.process(e.Process)
	if !a.world.serves(a.master, d) {
		return node.ActionEnded{Problem: noEtcd.Problem}
	}
	g := d.generation
	g.edit(func() { g.member(d.id).PeerURL = e.PeerURL })
	return node.ActionEnded{Health: a.world.health(a.master, d)}
}

func (a *agent) offlineSnapshot(e node.OfflineSnapshot) node.ActionEnded {
	w, d := a.world, a.master.dir(e.Dir)
	switch {
	case d.up:
		w.fail("%s read the files of an etcd that runs", a.master.node.Name)
	case d.unreadable:
		return node.ActionEnded{Problem: unreadable.Reason, Cause: node.Damaged}
	case !w.storeAnswers(a.master):
		return node.ActionEnded{Problem: noStore.Problem, Cause: node.Transient}
	}
	if rewound := w.belowFloor(d.generation, w.logged(d, d.held)); e.CheckFloor && rewound != "" {
		return node.ActionEnded{Problem: rewound, Cause: node.Rewound}
	}
	taken := w.verify(w.takeBackup(e.Backup, e.Backup.Time, d))
	if taken.Problem != "" && !taken.Lasting {
		return node.ActionEnded{Problem: taken.Problem, Cause: node.Transient}
	}
	return node.ActionEnded{Problem: taken.Problem}
}

func (a *agent) discard(dir cluster.Dir) node.ActionEnded {
	m := a.master
	if m.dir(dir) == nil {
		return node.ActionEnded{Problem: "no such directory"}
	}
	a.world.mayDiscard(m, m.dir(dir))
	m.disk = slices.DeleteFunc(m.disk, func(d namedDirectory) bool { return d.name == dir })
	return node.ActionEnded{}
}

// probe is answered with how etcd was when it was asked. One without a quorum keeps it waiting.
func (a *agent) probe(e node.Probe) {
	w, found, wait := a.world, node.Probed{Process: e.Process}, 100*time.Millisecond
	switch d := a.process(e.Process); {
	case d == nil:
	case d.suspended:
		found.Suspended = true
	case d.generation.member(d.id) == nil:
		a.run(0, func() {
			if a.process(e.Process) == d {
				a.master.endProcess(d, cluster.Exit{Reason: "permanently removed", Damaged: true})
			}
		})
	default:
		found.Health, found.Content = w.health(a.master, d), cluster.Data
		if e.Auth && found.Health.Serving {
			found.Auth = &w.auth
		}
	}
	if !found.Health.Serving {
		wait = time.Second/2 + w.within(time.Second/2)
	} else {
		wait = w.within(wait)
	}
	w.schedule(wait, event{agent: a, forNode: found})
}

// dial returns a member that answers a linearizable read at its URL, or nil.
func (a *agent) dial(member node.Member) (*master, *directory) {
	w := a.world
	for _, m := range w.masters {
		if m.node.Name != member.Name || !w.etcdReaches(a.master, m) {
			continue
		}
		for _, d := range m.disk {
			listens := func(ports cluster.Ports) bool {
				scheme, at, _ := strings.Cut(member.URL, "://")
				return at == m.node.At(ports.Client).String() && d.speaks(cluster.Scheme(scheme), ports == m.node.Standby)
			}
			if w.serves(m, d.directory) && (listens(m.node.Ports(d.setup.Standby)) || d.forwarding && listens(m.node.Real)) {
				return m, d.directory
			}
		}
	}
	return nil, nil
}

func (a *agent) askMembers(e node.AskMembers) {
	a.later(100*time.Millisecond, func() node.Event {
		answer := node.MembersAnswered{For: e.For}
		for _, member := range e.Others {
			if _, d := a.dial(member); d != nil {
				answer.Serving = append(answer.Serving, d.id)
			}
		}
		if d := a.process(e.Own); d != nil {
			answer.Own = a.world.health(a.master, d)
		}
		a.asked = a.world.now
		return answer
	})
}

// logged is the data that reading a member's files yields.
func (w *world) logged(d *directory, held int) []write {
	if w.unlogged == d && !d.up {
		held = max(0, held-1)
	}
	return slices.Clip(d.generation.data[:held])
}
