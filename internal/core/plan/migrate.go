package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// migration returns how to propose an operation on what was left on the v2 API.
// A check and a backup come before its own stages.
func migration(why string, own ...cluster.StageKind) func(*planner, cluster.Request) proposal {
	return func(p *planner, request cluster.Request) proposal { return p.proposeMigration(request, why, own) }
}

func (p *planner) proposeMigration(request cluster.Request, why string, own []cluster.StageKind) (o proposal) {
	survey := p.survey()
	version, _ := p.current.Versions()
	_, guarded := cluster.Prefixes{cluster.GuardKey}.Match(request.Prefix)
	switch kept, isKept := p.record.Goal.Settings.KeepV2.Match(request.Prefix); {
	case p.current == nil || !p.serves(p.Self.Name):
		o.refuse(leaderNotServing)
	case version.IsV2():
		o.refuse(`etcd2 has no v3 keyspace: switch over first, with "etcd-pilot set-version" and 3.5 or earlier`)
	case guarded, slices.Contains(own, cluster.StageRelease) && len(request.Prefix) < 2:
		o.refuse(`Kubernetes' own objects move only with "etcd-pilot switchover"`)
	case isKept:
		o.refuse(fmt.Sprintf("%s is in keepV2: take it out in control/settings.yaml first, once nothing reads it through v2", kept))
	case p.Work.Survey == nil:
		o.wait(cluster.CodeOperationWaiting, "reading the v2 keyspace")
	}
	script, inUse := []cluster.StageKind{cluster.StageCheck, cluster.StageSave}, survey.Keys > 0 || len(survey.Kept) > 0
	if inUse && p.health(p.Self.Name).V2Index == 0 {
		script = append(script, cluster.StageServeV2)
	}
	script = slices.DeleteFunc(append(script, own...), func(s cluster.StageKind) bool {
		return s == cluster.StageAwaitAllocations && !inUse && request.Backup != "" // there is no Calico 2 to wait for
	})
	o.Operation = cluster.Operation{Kind: cluster.OperationKind(request.Kind), Why: why, Requested: true, Stages: stages(script...)}
	return o
}

// onceThroughOwnMember is like once, and first waits for the leader's own member to serve.
func (p *planner) onceThroughOwnMember(kind cluster.JobKind) *Step {
	if _, begun := p.Work.Stage[kind]; !begun && !p.serves(p.Self.Name) {
		return p.awaitHealth()
	}
	return p.once(kind, p.working())
}

func (p *planner) stageSave() *Step {
	if step := p.awaitFloor(); step != nil {
		return step
	}
	if step := p.onceThroughOwnMember(cluster.JobBackup); step != nil {
		return step
	}
	return p.advance(func(r *cluster.Record) { r.Operation.Backup = p.Work.Stage[cluster.JobBackup].Backup.Name })
}

func (p *planner) stageAwaitAllocations() *Step {
	if p.stuck() < p.record.Pending.Calico.Drain {
		return p.working()
	}
	return p.advance(nil)
}

// stageMigrate runs every stage of these operations that is a single job.
// A conversion that is refused after the pause is undone, so that Calico 2 carries on.
func (p *planner) stageMigrate() *Step {
	kind, run := p.op.Stage().Kind, p.Work.Stage[cluster.JobMigrate]
	if kind == cluster.StageConvert && run.Lasting {
		return p.swapping(p.doing("undoing it, since %s", run.Problem), func(r *cluster.Record) {
			r.Operation.Stages, r.Operation.Undoing = append(r.Operation.Stages, cluster.Stage{Kind: cluster.StageResume}), run.Problem
			r.Operation.At++
		})
	}
	if step := p.onceThroughOwnMember(cluster.JobMigrate); step != nil {
		return step
	}
	noteConverting := func(r *cluster.Record) {
		r.Current.Converting = kind == cluster.StagePause ||
			r.Current.Converting && kind != cluster.StageResume && kind != cluster.StageComplete
	}
	if p.op.Undoing != "" {
		return p.giveUp(cluster.Failed, "%s; Calico 2 is resumed", p.op.Undoing).and(noteConverting)
	}
	return p.advance(func(r *cluster.Record) {
		noteConverting(r)
		r.Operation.Says = cmp.Or(run.Says, r.Operation.Says)
		if kind == cluster.StageCheck && run.Says != "" { // there is nothing left to do
			r.Operation.Stages = r.Operation.Stages[:1]
		}
	})
}

func strayKeys(prefixes []string, problem string) string {
	return fmt.Sprintf(`the v2 keyspace holds keys under %s, which %s: run "etcd-pilot v2 move" or `+
		`"etcd-pilot v2 drop" with the prefix, or "etcd-pilot switchover" to move them all`,
		cluster.Some(prefixes), problem)
}
