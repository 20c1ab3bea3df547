package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// The second store is either up or away for a whole history. No rule may break because it is away.
const secondUp, secondAway = "s3://second/up", "s3://second/away"

// extraSettings gives some histories drills, and some a second store.
func extraSettings(seed uint64) string {
	switch seed % 11 {
	case 0:
		return "drillInterval: 45s\ncopyTo: " + secondUp
	case 1:
		return "copyTo: " + secondAway
	}
	return ""
}

func (a *agent) copyToSecond(j *node.RunJob) cluster.JobResult {
	w, order := a.world, plan.DescribeCopy(j.View)
	if order.To == secondAway {
		w.tally["copies that the second store refused"]++
		return noStore
	}
	if order.Spec.Members == 0 || order.Spec.Version.IsZero() {
		w.fail("the second store was given the spec %+v, by which nothing can be recovered", order.Spec)
	}
	w.tally["copies to the second store"]++
	return cluster.JobResult{Unfinished: order.JournalSince.IsZero() && w.oneIn(4)}
}

// drill passes if the state that the store has for the time is one that the member once had.
func (a *agent) drill(j *node.RunJob, own *directory) cluster.JobResult {
	w, at := a.world, plan.DrillTime(j.View)
	if !w.serves(a.master, own) {
		return noEtcd
	}
	state := w.store.stateAt(at)
	if i := slices.IndexFunc(w.store.backups, func(b *savedBackup) bool { return b.Time.Equal(at) && !b.damaged }); i >= 0 {
		state = w.store.backups[i]
	}
	if state == nil || !holds(own.generation.data, state.data) {
		return unusable
	}
	w.tally["drills that passed"]++
	return cluster.JobResult{Drill: &cluster.Drill{Passed: a.now(), TookMs: time.Second.Milliseconds(), RestoredTo: at}}
}
