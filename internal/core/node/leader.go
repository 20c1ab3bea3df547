package node

import (
	"log/slog"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// leaderState is the agent's part in leading, or in trying to.
type leaderState struct {
	// rereadFor is the last request after which every agent was seen to have read its certificates.
	rereadFor cluster.RequestID
	// swapping is the record that is on its way to the store, or nil.
	swapping *cluster.Record
	// term is the last in which this agent led.
	term int64

	jobs map[cluster.JobKind]*job
	// backups counts those that it has begun, to tell their names apart.
	backups int
	// liveCopyFor is the attempt for which the host may hold a live copy, or zero.
	liveCopyFor cluster.OperationID
	journal     journalState

	// published is the last status that it wrote, and news stands for that.
	published  *cluster.Status
	news       *plan.News
	publishing routine
}

// workingPeriod is how often the planner is asked while something is under way, since it also waits for time to pass.
const workingPeriod = 100 * time.Millisecond

// lead takes the planner's next step, which for a follower is a wait. It reports whether the step has begun with a Save.
func (n *Node) lead() bool {
	n.cancelUnwantedJobs()
	if n.leader.swapping != nil {
		return false
	}
	n.step = plan.Next(&n.view)
	if n.step.Save != nil {
		n.save(n.step.Save, true, nil)
		return true
	}
	n.take(n.step)
	return false
}

// takeSavedStep does the rest of a step that began with a Save.
func (n *Node) takeSavedStep(saved bool) {
	switch {
	case saved:
		n.wakeBy(n.view.Now) // so that its report tells of the promise
		n.take(n.step)
	case n.leading():
		// It can promise neither to commit nor to abandon. A new term needs no promise, and undoes the freeze.
		n.take(plan.Leave(n.view))
	default:
		n.take(plan.Step{}) // any other record in the store is not this agent's to replace
	}
}

func (n *Node) take(step plan.Step) {
	v := &n.view
	plan.Took(v, step)
	if step.Hold || step.Verdict != nil {
		n.wakeBy(v.Now)
	}
	if step.Job != nil {
		n.startJob(*step.Job)
	}
	switch again := v.Work.SwapFailed.Add(plan.SwapPause); {
	case step.Swap == nil:
		v.Work.SwapProblem = ""
	case v.Now.Before(again):
		n.wakeBy(again)
	default:
		n.swap(step.Swap)
	}
}

func (n *Node) runLeaderJobs() {
	for _, j := range plan.RoutineJobs(&n.view) {
		n.startJob(j)
	}
	n.keepJournal()
	atRest := n.step.Phase == cluster.Ready || n.step.Phase == cluster.Blocked
	if !atRest && (n.leading() || !n.idle()) { // a follower cannot tell that the cluster is ready
		n.wakeBy(n.view.Now.Add(workingPeriod))
	}
}

// SwapRecord stores a record in place of the one with the tag Old. It ends in [RecordSwapped].
type SwapRecord struct {
	Record *cluster.Record
	Old    Tag
}

// RecordSwapped has the record as it was stored, and its tag. Otherwise Record is nil: with a Problem the write may
// have landed or may yet, and without one another writer came first.
type RecordSwapped struct {
	Record  *cluster.Record
	Tag     Tag
	Problem string
}

func (n *Node) swap(r *cluster.Record) {
	n.leader.swapping, n.store.readIsStale = r, true
	n.emit(SwapRecord{Record: r, Old: n.store.tag})
}

func (e RecordSwapped) apply(n *Node) {
	v := &n.view
	n.leader.swapping, n.store.readIsStale, v.Work.SwapProblem, n.news = nil, true, e.Problem, true
	if e.Record != nil || e.Problem != "" {
		v.Stored.Problem = e.Problem
	}
	if e.Record != nil {
		n.sawStored(e.Record, e.Tag)
	} else {
		v.Work.SwapFailed, n.store.readingRecord.hurried = v.Now, true
		n.forgetRequest()
	}
}

// WriteStatus ends in [StatusWritten].
type WriteStatus struct{ Published cluster.Published }

// StatusWritten is the store's answer.
type StatusWritten struct{ Problem string }

// quietFor is the longest that the status waits for a write gap to end.
const quietFor = 500 * time.Millisecond

// publishStatus writes the status whenever there is news, and otherwise as a heartbeat.
func (n *Node) publishStatus() {
	l := &n.leader
	if !n.leading() {
		l.published, l.news = nil, nil
		return
	}
	if l.term != n.term() {
		l.term = n.term()
		n.emit(Log{Level: slog.LevelInfo, Text: "this agent is the leader", Term: l.term})
	}
	if l.publishing.busy && l.publishing.hurried {
		return // the next is due as soon as this one has been written, whatever else happens
	}
	if until := n.view.Work.Held.Add(quietFor); n.record().InWriteGap() && n.view.Now.Before(until) {
		n.wakeBy(until)
		return // each step of the gap is over before anyone could read of it, and telling of it would make the gap longer
	}
	status := new(plan.Status(&n.view, n.step))
	if news := plan.NewsOf(&n.view, status); !news.Equal(l.news) {
		l.news, l.publishing.hurried = news, true
	}
	if asked := n.lastAsked(); asked != l.rereadFor && plan.Reread(&n.view, asked) { // "wait" goes by that
		l.rereadFor, l.publishing.hurried = asked, true
	}
	period := cluster.Heartbeat
	if n.warnings[cluster.CodeStatusUnpublished] != "" {
		period = time.Second
	}
	if n.due(&l.publishing, period) {
		n.writeStatus(status)
	}
}

func (n *Node) writeStatus(status *cluster.Status) {
	n.leader.published = status
	n.emit(WriteStatus{Published: cluster.Published{Status: *status, View: new(n.view)}})
}

func (e StatusWritten) apply(n *Node) {
	n.ended(&n.leader.publishing)
	n.news = n.news || n.shutdown.exit != nil
	n.warn(cluster.CodeStatusUnpublished, e.Problem)
}

// LeaderStatus returns the status of the leader of this agent's record, as it gossips it, or nil.
func (n *Node) LeaderStatus() *cluster.Status {
	for _, peer := range n.peers.latest {
		if peer.Status != nil && peer.Report.Saved == n.view.Self.Saved {
			return peer.Status
		}
	}
	return nil
}
