package sim

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	objects "github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

var (
	noStore = cluster.JobResult{Problem: "the store did not answer"}
	noEtcd  = cluster.JobResult{Problem: "etcd did not answer"}
)

// runJob lets a job take effect even if it has been cancelled meanwhile, as a real one may.
func (a *agent) runJob(j *node.RunJob) cluster.JobResult {
	if a.fails() {
		return cluster.JobResult{Problem: mishap}
	}
	w, s, r, own := a.world, &a.world.store, j.View.Local.Record, a.process(j.Own)
	inStore := func(do func() cluster.JobResult) cluster.JobResult {
		if !w.storeAnswers(a.master) {
			return noStore
		}
		return do()
	}
	write := func(do func()) cluster.JobResult {
		return inStore(func() cluster.JobResult {
			do()
			return cluster.JobResult{}
		})
	}
	call := func(do func(*master, *directory) string) cluster.JobResult {
		m, d := a.dial(j.Through)
		if d == nil {
			return noEtcd
		}
		d.held = len(d.generation.data)
		return cluster.JobResult{Problem: do(m, d)}
	}
	change := func(do func(*generation)) cluster.JobResult {
		return call(func(_ *master, d *directory) string {
			do(d.generation)
			return ""
		})
	}
	switch j.Kind {
	case cluster.JobBackup, cluster.JobRoutineBackup:
		return inStore(func() cluster.JobResult { return a.backUp(j, own) })
	case cluster.JobVerify:
		return inStore(func() cluster.JobResult { return w.verify(*j.View.Work.LastBackup) })
	case cluster.JobBase:
		return inStore(func() cluster.JobResult { return a.buildBase(j, own) })
	case cluster.JobFloor:
		if !w.serves(a.master, own) {
			return noEtcd
		}
		return inStore(func() cluster.JobResult {
			return cluster.JobResult{Rewound: w.belowFloor(own.generation, own.generation.data)}
		})
	case cluster.JobPrune:
		return write(func() { a.prune(j) })
	case cluster.JobCopy:
		return inStore(func() cluster.JobResult { return a.copyToSecond(j) })
	case cluster.JobDrill:
		return inStore(func() cluster.JobResult { return a.drill(j, own) })
	case cluster.JobMarker:
		return write(func() { _ = control.WriteMarker(background, s, j.View.Now) })
	case cluster.JobWriteKey:
		return write(func() {
			_ = control.CorrectVersion(background, s, r.Goal.Version, control.File{Tag: objects.Tag(j.KeyTag)})
			s.reread()
		})
	case cluster.JobClearRequest:
		return write(func() { _ = control.ClearRequest(background, s, j.Request) })
	case cluster.JobDropCommand:
		return write(func() { _ = s.Delete(background, objects.Key(j.Request)) })
	case cluster.JobCalicoPlan, cluster.JobUndeletePlan, cluster.JobRehearse:
		return write(func() {})

	case cluster.JobSurvey:
		if own == nil {
			return noEtcd
		}
		return cluster.JobResult{Survey: own.survey()}
	case cluster.JobCatchUp, cluster.JobQuorumRead, cluster.JobTail:
		return a.copyToStandby(j)
	case cluster.JobCompare:
		return a.compare(j)
	case cluster.JobClearV2, cluster.JobMigrate, cluster.JobPutBack:
		if !w.serves(a.master, own) {
			return noEtcd
		}
		own.generation.v2Leftovers = own.generation.v2Leftovers && j.Kind != cluster.JobClearV2
		return cluster.JobResult{}

	case cluster.JobAdd:
		return call(func(m *master, d *directory) string { return w.addMember(m, d, r.Current, j.Stage.Member) })
	case cluster.JobPromote:
		return call(func(_ *master, d *directory) string { return w.promote(d.generation, j.Target) })
	case cluster.JobRemove:
		asked := a.useAnswer()
		return call(func(m *master, d *directory) string { return w.removeMember(m, d, j.Stage.ID, asked) })
	case cluster.JobLower:
		return call(func(_ *master, d *directory) string { return w.enableDowngrade(d, j.Stage.Version) })
	case cluster.JobRaise:
		return change(func(g *generation) { g.lowered = false })
	case cluster.JobNudge:
		// A member that is down gets these entries when it is back, and on 3.5 takes its snapshot then.
		return change(func(g *generation) {
			w.each(g, func(_ *master, d *directory) { d.v2Logged = d.v2Logged && d.setup.V2 != cluster.V2Shed })
		})
	case cluster.JobCompact:
		return change(func(*generation) {})
	case cluster.JobDefragment:
		return call(func(_ *master, d *directory) string {
			d.bloated = false
			return ""
		})
	case cluster.JobDisarm:
		return change(func(g *generation) { g.noSpace = w.anyBloated(g) })
	case cluster.JobClearCorrupt:
		return change(func(g *generation) { g.corrupt = false })
	}
	panic("the linter holds that every job has its case")
}

func (d *directory) survey() *cluster.Survey {
	if d.setup.Version.IsV2() {
		return &cluster.Survey{Keys: 1}
	}
	return &cluster.Survey{HasV3: true, Leftovers: d.generation.v2Leftovers}
}

func (a *agent) backUp(j *node.RunJob, own *directory) cluster.JobResult {
	if !a.world.serves(a.master, own) {
		return noEtcd
	}
	own.held = len(own.generation.data)
	taken := a.world.takeBackup(j.Backup, a.now(), own)
	if j.Check == plan.VerifyLater {
		return cluster.JobResult{Backup: &taken}
	}
	result := a.world.verify(taken)
	if result.Problem == "" {
		result.Survey = own.survey()
	}
	return result
}

// revisionLeap is how far a base is put above the highest revision that is known, as in pkg/backup.
const revisionLeap = 1_000_000_000

// base is what a generation starts from.
type base struct {
	data     []write
	revision int64
}

func (a *agent) buildBase(j *node.RunJob, own *directory) cluster.JobResult {
	w, r := a.world, j.View.Local.Record
	var source *savedBackup
	switch kind, name := plan.BaseSource(r.Operation); kind {
	case plan.FromLive:
		if !w.serves(a.master, own) {
			return noEtcd
		}
		own.held = len(own.generation.data)
		source = &savedBackup{Backup: cluster.Backup{Version: own.setup.Version}, data: w.logged(own, own.held)}
		source.Revision = own.generation.revision
	case plan.FromFreshest:
		source = w.store.freshest(cluster.Origin{UID: r.UID, Generation: r.Edition().Committed})
	case plan.FromTime:
		source = w.store.stateAt(r.Operation.Source.Time)
	case plan.FromBackup, plan.FromChoice:
		source = w.store.backup(name)
	}
	switch {
	case source == nil || source.damaged:
		return unusable
	case r.Operation.To.IsV2() && !source.Version.IsV2():
		return cluster.JobResult{Problem: "etcd2 cannot hold that backup", Lasting: true}
	}
	if _, taken := w.store.bases[plan.NewToken(r)]; taken {
		return cluster.JobResult{Problem: "a generation that the record lacks had that name already"}
	}
	floor := plan.Floor(j.View)
	if w.sabotage == staleMark {
		floor = r.Mark
	}
	for _, other := range w.store.bases {
		floor = max(floor, other.revision)
	}
	stored := base{source.data, max(floor, source.Revision) + revisionLeap}
	w.store.bases[plan.NewToken(r)] = stored
	api := cluster.V3
	if r.Operation.To.IsV2() {
		api = cluster.V2
	}
	return cluster.JobResult{Base: &cluster.Base{Revision: stored.revision, API: api, Holds: "its data"}}
}

// copyToStandby reads the files of the leader's own member, which has stopped by the time of the tail.
func (a *agent) copyToStandby(j *node.RunJob) cluster.JobResult {
	w, r := a.world, j.View.Local.Record
	own, standby, live := a.master.dir(r.Current.Dir(*r.Current.Assignment(a.master.node.Name))), a.process(j.Standby), r.Operation.Source.Live
	if own == nil || j.Kind != cluster.JobTail && !w.serves(a.master, own) || live && !w.serves(a.master, standby) {
		return noEtcd
	}
	if j.Kind != cluster.JobTail {
		own.held = len(own.generation.data)
	}
	if !live {
		return cluster.JobResult{}
	}
	if standby.generation.opened {
		w.fail("rule 2: %s copied into generation %d after it had opened", a.master.node.Name, standby.generation.id)
	}
	data := w.logged(own, own.held)
	for _, value := range data[min(len(data), len(standby.generation.data)):] {
		w.commit(a.master, standby, value)
	}
	return cluster.JobResult{}
}
