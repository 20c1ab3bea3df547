package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// startJob lets a job take effect even if it has been cancelled meanwhile, as a real one may.
func (a *agent) startJob(j plan.Job) {
	if a.jobs[j.Kind] {
		return
	}
	then := a.view
	a.jobs[j.Kind] = true
	plan.Began(&a.view, j)
	a.later(time.Second, func() {
		a.jobs[j.Kind], a.view.Now = false, a.world.now
		if y := a.doJob(j, then); plan.Wanted(a.view, j, then.Timers.Place) {
			plan.Ended(&a.view, j, then, y)
		}
	})
}

func (a *agent) own(g *cluster.Generation) *directory {
	if assigned := g.Assignment(a.master.node.Name); assigned != nil {
		return a.master.dir(g.Dir(*assigned))
	}
	return nil
}

var (
	noStore = cluster.JobResult{Problem: "the store did not answer"}
	noEtcd  = cluster.JobResult{Problem: "etcd did not answer"}
)

func (a *agent) doJob(j plan.Job, then cluster.View) cluster.JobResult {
	w, r := a.world, then.Local.Record
	own := a.own(r.Current)
	switch j.Kind {
	case cluster.JobBackup, cluster.JobRoutineBackup, cluster.JobVerify, cluster.JobBase, cluster.JobMarker, cluster.JobWriteKey, cluster.JobPrune, cluster.JobFloor:
		if !w.storeAnswers(a.master) {
			return noStore
		}
		return a.storeJob(j, then, own)
	case cluster.JobSurvey:
		if own == nil {
			return noEtcd
		}
		return cluster.JobResult{Survey: own.survey()}
	case cluster.JobCatchUp, cluster.JobQuorumRead, cluster.JobTail:
		return a.copyJob(j.Kind, r, own)
	case cluster.JobCompare:
		return a.compare(then)
	case cluster.JobDropCommand:
		return cluster.JobResult{}
	default:
		through, id := plan.Through(then, j)
		for _, m := range w.masters {
			if assigned := r.Current.Assignment(through); m.node.Name == through && w.etcdReaches(a.master, m) && w.serves(m, m.dir(r.Current.Dir(*assigned))) {
				return w.etcdJob(j, r, m, m.dir(r.Current.Dir(*assigned)), id)
			}
		}
		return noEtcd
	}
}

func (d *directory) survey() *cluster.Survey {
	if d.setup.Version.IsV2() {
		return &cluster.Survey{Keys: 1}
	}
	return &cluster.Survey{HasV3: true, Leftovers: d.generation.v2Leftovers}
}

func (a *agent) storeJob(j plan.Job, then cluster.View, own *directory) cluster.JobResult {
	w, s, r := a.world, &a.world.store, then.Local.Record
	switch j.Kind {
	case cluster.JobBackup, cluster.JobRoutineBackup:
		if !w.serves(a.master, own) {
			return noEtcd
		}
		own.held = len(own.generation.data)
		y := w.takeBackup(cluster.NewBackupName(w.now, len(w.story)), w.now, cluster.Origin{UID: r.UID, Generation: own.generation.id}, own)
		if y.Problem == "" {
			y.Survey = own.survey()
		}
		return y
	case cluster.JobVerify:
		return w.verify(*then.Work.LastBackup)
	case cluster.JobFloor:
		if !w.serves(a.master, own) {
			return noEtcd
		}
		return cluster.JobResult{Rewound: w.belowFloor(own.generation, own.generation.data)}
	case cluster.JobMarker:
		s.marker = true
	case cluster.JobWriteKey:
		w.setKey(r.Goal.Version)
	case cluster.JobBase:
		return a.baseJob(then, own)
	default:
	}
	return cluster.JobResult{}
}

// revisionLeap is how far a base is put above the highest revision that is known, as in pkg/backup.
const revisionLeap = 1_000_000_000

func (a *agent) baseJob(then cluster.View, own *directory) cluster.JobResult {
	w, r := a.world, then.Local.Record
	source := w.store.backup(cmp.Or(r.Operation.Source.Backup, r.Operation.Backup))
	switch {
	case r.Operation.Source.Live && !w.serves(a.master, own):
		return noEtcd
	case r.Operation.Source.Live:
		own.held = len(own.generation.data)
		source = &savedBackup{Backup: cluster.Backup{Version: own.setup.Version}, data: w.logged(own, own.held)}
		source.Revision = own.generation.revision
	case r.Operation.Source.Freshest && r.Operation.Kind != cluster.Regroup:
		source = w.store.freshest(cluster.Origin{UID: r.UID, Generation: r.Edition().Committed})
	}
	switch {
	case source == nil || source.damaged:
		return unusable
	case r.Operation.To.IsV2() && !source.Version.IsV2():
		return cluster.JobResult{Problem: "etcd2 cannot hold that backup", Lasting: true}
	}
	floor := plan.Floor(then)
	if w.sabotage == staleMark {
		floor = r.Mark
	}
	w.store.bases[plan.NewToken(r)] = source.data
	return cluster.JobResult{Base: &cluster.Base{Revision: max(floor, source.Revision) + revisionLeap, API: cluster.V3, Holds: "its data"}}
}

func (a *agent) copyJob(kind cluster.JobKind, r *cluster.Record, own *directory) cluster.JobResult {
	w, standby := a.world, a.own(r.Standby)
	if own == nil || kind != cluster.JobTail && !w.serves(a.master, own) || r.Operation.Source.Live && !w.serves(a.master, standby) {
		return noEtcd
	}
	if kind != cluster.JobTail {
		own.held = len(own.generation.data)
	}
	if r.Operation.Source.Live && (kind != cluster.JobTail || w.sabotage != noTail) {
		if standby.generation.opened {
			w.fail("rule 2: %s copied into generation %d after it had opened", a.master.node.Name, standby.generation.id)
		}
		data := w.logged(own, own.held)
		for _, value := range data[min(len(data), len(standby.generation.data)):] {
			w.commit(a.master, standby, value)
		}
	}
	return cluster.JobResult{}
}

func (w *world) etcdJob(j plan.Job, r *cluster.Record, m *master, d *directory, id cluster.MemberID) cluster.JobResult {
	g := d.generation
	d.held = len(g.data)
	switch j.Kind {
	case cluster.JobAdd:
		url, running := r.Current.Assignment(j.Stage.Member).PeerURL, 0
		w.reachable(m, g, func(*directory) { running++ })
		if slices.ContainsFunc(g.members, func(m cluster.Member) bool { return m.PeerURL == url }) {
			break
		} else if running < g.voters() {
			return cluster.JobResult{Problem: "unhealthy cluster"}
		}
		g.lastID++
		g.edit(func() {
			g.members = append(g.members, cluster.Member{ID: g.lastID, PeerURL: url, Learner: plan.AsLearner(r.Current) && d.setup.Version.AtLeast(3, 4)})
		})
	case cluster.JobPromote:
		inSync := false
		w.each(g, func(_ *master, learner *directory) { inSync = inSync || learner.id == id && learner.up })
		if !inSync || g.member(id) == nil {
			return cluster.JobResult{Problem: "the learner is not in sync"}
		}
		g.edit(func() { g.member(id).Learner = false })
	case cluster.JobRemove:
		staying, serving := slices.DeleteFunc(r.Current.Electorate(), func(name cluster.Name) bool { return name == j.Stage.Member }), 0
		w.each(g, func(other *master, peer *directory) {
			if slices.Contains(staying, other.node.Name) && w.etcdReaches(m, other) && w.serves(other, peer) {
				serving++
			}
		})
		if serving < cluster.Quorum(len(staying)) && w.sabotage != noWait {
			return cluster.JobResult{Problem: "too few of the other members are serving"}
		}
		w.reachable(m, g, func(other *directory) { other.held = len(g.data) }) // the change goes through the log
		w.mustKeepQuorum(m, d, "removing a member", w.now, func() {
			g.edit(func() {
				g.members = slices.DeleteFunc(g.members, func(m cluster.Member) bool { return m.ID == j.Stage.ID })
			})
		})
	case cluster.JobLower:
		if !d.setup.Version.AtLeast(3, 6) {
			w.fail("a downgrade was enabled on %s", d.setup.Version)
		} else if g.lowered || g.version.Minor != j.Stage.Version.Minor+1 {
			return cluster.JobResult{Problem: "a downgrade is in progress"}
		}
		g.version, g.lowered = j.Stage.Version.MinorOnly(), true
	case cluster.JobRaise:
		g.lowered = false
	case cluster.JobClearV2:
		g.v2Leftovers = false
	case cluster.JobNudge:
		// A member that is down gets these entries when it is back, and on 3.5 takes its snapshot then.
		w.each(g, func(_ *master, other *directory) { other.v2Logged = other.v2Logged && other.setup.V2 != cluster.V2Shed })
	default:
	}
	return cluster.JobResult{}
}
