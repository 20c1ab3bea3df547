package node

import (
	"maps"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// RunJob is slow work of the leader's. It ends in [JobEnded].
type RunJob struct {
	ID ID
	plan.Job
	// View is the one that the job was decided on.
	View cluster.View
	// Own and Standby are this agent's processes in the current generation and in the one being prepared, or zero.
	Own, Standby ID

	// Backup describes the one to take, and Check what is then done with it.
	Backup cluster.Backup
	Check  plan.BackupCheck
	// Through is the member that a call to etcd goes to, and Target the one that the call is about.
	Through Member
	Target  cluster.MemberID
	// Members are those to compare or to downgrade, or the one to remove if it must first hand over raft's leadership.
	Members []Member
	// KeyTag is that of the version key, which is rewritten only if nobody has changed it since.
	KeyTag Tag
	// Unregister lets pruning also remove the store's entries of agents that are gone.
	Unregister bool
}

// JobEnded has what a job came back with.
type JobEnded struct {
	Kind   cluster.JobKind
	Result cluster.JobResult
}

// DropLiveCopy frees the live copy of etcd2's keyspace that a base job has left. It ends in no event.
type DropLiveCopy struct{}

// unregisterAfter gives every agent time to become reachable to a leader that has just started.
const unregisterAfter = time.Minute

// job is one that is under way.
type job struct {
	*RunJob
	cancelled bool
	// staying counts the voters that a removal would leave, while they are asked whether they serve.
	staying int
}

// startJob does nothing while a cancelled job of the same kind is still on its way out.
func (n *Node) startJob(j plan.Job) {
	if n.leader.jobs[j.Kind] != nil {
		return
	}
	r := n.record()
	run := &job{RunJob: &RunJob{
		ID: n.newID(), Job: j, View: n.view, KeyTag: n.store.keyTag,
		Own: n.instanceIn(r.Current).running(), Standby: n.instanceIn(r.Standby).running(),
	}}
	n.leader.jobs[j.Kind] = run
	plan.Began(&n.view, j)
	switch problem := n.describeJob(run.RunJob); {
	case problem != "":
		JobEnded{Kind: j.Kind, Result: cluster.JobResult{Problem: problem}}.apply(n)
		n.wakeBy(n.view.Now)
	case j.Kind == cluster.JobRemove:
		staying := n.votersWithout(j.Stage.Member)
		run.staying = len(staying)
		n.emit(AskMembers{For: run.ID, Others: staying})
	default:
		n.emit(run.RunJob)
	}
}

// describeJob fills in what a job of its kind needs, or says why it cannot run.
func (n *Node) describeJob(run *RunJob) (problem string) {
	v := n.view
	switch run.Kind {
	case cluster.JobBackup, cluster.JobRoutineBackup:
		if last := v.Work.LastBackup; last != nil { // an earlier leader may have taken it within this second
			n.leader.backups = max(n.leader.backups, last.Name.CounterAt(v.Now))
		}
		n.leader.backups++
		run.Backup, run.Check = plan.DescribeBackup(v, run.Job)
		run.Backup.Name = cluster.NewBackupName(v.Now, n.leader.backups)
		return plan.SettingsUnknown(v)
	case cluster.JobBase:
		return plan.SettingsUnknown(v)
	case cluster.JobPrune:
		// An agent that is missing may have moved, and only its entry says where to.
		run.Unregister = n.step.Phase == cluster.Ready && v.Now.Sub(n.started) > unregisterAfter
	case cluster.JobCompare:
		names, _ := plan.Compared(v)
		for _, name := range names {
			run.Members = append(run.Members, n.memberNamed(name))
		}
	case cluster.JobAdd, cluster.JobPromote, cluster.JobRemove, cluster.JobLower, cluster.JobRaise, cluster.JobNudge,
		cluster.JobCompact, cluster.JobDefragment, cluster.JobDisarm, cluster.JobClearCorrupt:
		through, target := plan.Through(v, run.Job)
		if through == "" {
			return "no member is serving"
		}
		run.Through, run.Target = n.memberNamed(through), target
		if name := run.Stage.Member; run.Kind == cluster.JobRemove && plan.LeadsRaft(v, name) {
			run.Members = []Member{n.memberNamed(name)}
		}
		if run.Kind == cluster.JobLower {
			run.Members = n.votersWithout("")
		}
	case cluster.JobCatchUp, cluster.JobQuorumRead, cluster.JobTail, cluster.JobClearV2, cluster.JobMigrate,
		cluster.JobVerify, cluster.JobSurvey, cluster.JobFloor, cluster.JobMarker, cluster.JobWriteKey,
		cluster.JobDropCommand, cluster.JobClearRequest, cluster.JobUndeletePlan, cluster.JobPutBack, cluster.JobCalicoPlan,
		cluster.JobCopy, cluster.JobDrill, cluster.JobRehearse:
	}
	return ""
}

// removeIfSafe is safety rule 4 at the last moment: the order rests on reports that are seconds old.
func (n *Node) removeIfSafe(j *job, e MembersAnswered) {
	if j.cancelled || n.shutdown.exit != nil || len(e.Serving) < cluster.Quorum(j.staying) {
		JobEnded{Kind: j.Kind, Result: cluster.JobResult{Problem: tooFewServe}}.apply(n)
		return
	}
	n.emit(j.RunJob)
}

func (e JobEnded) apply(n *Node) {
	j := n.leader.jobs[e.Kind]
	delete(n.leader.jobs, e.Kind)
	n.news = true
	if op := j.View.Local.Record.Operation; e.Kind == cluster.JobBase && op.Source.Live {
		n.leader.liveCopyFor = op.ID
	}
	if plan.Wanted(&n.view, j.Job, j.View.Timers.Place) {
		plan.Ended(&n.view, j.Job, j.View, e.Result)
	}
}

func (n *Node) cancelUnwantedJobs() {
	l := &n.leader
	if len(l.jobs) > 0 {
		for _, kind := range slices.Sorted(maps.Keys(l.jobs)) {
			if j := l.jobs[kind]; !j.cancelled && !plan.Wanted(&n.view, j.Job, j.View.Timers.Place) {
				j.cancelled = true
				n.emit(Cancel{ID: j.ID})
			}
		}
	}
	if attempt := n.record().Attempt(); l.liveCopyFor != 0 && (attempt == nil || attempt.ID != l.liveCopyFor) {
		l.liveCopyFor = 0
		n.emit(DropLiveCopy{})
	}
}
