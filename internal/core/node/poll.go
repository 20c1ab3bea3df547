package node

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Tag stands for one content of an object in the store. It is empty for an object that is absent.
type Tag string

// storeState is what the node has read from the store, and the reads under way.
type storeState struct {
	// record is the one that the store last showed, and tag its tag.
	record *cluster.Record
	tag    Tag
	// readIsStale is true if they were learned in another way since the read under way began.
	readIsStale bool
	// tested is true once the store has been seen to honour conditional writes.
	tested bool

	// status is the leader's as last read, unchanged since statusSince.
	status      statusMark
	statusSince time.Time

	// keyTag is the version key's. allRead is when all control files were last read, and asked when a new request was.
	keyTag         Tag
	allRead, asked time.Time
	// filesSeen is when an answer last brought control files.
	filesSeen time.Time

	readingRecord                                                   routine
	readingStatus, readingDesired, readingRequest, readingInventory termRoutine
}

// termRoutine is a read whose answer counts only in the term that it began in.
type termRoutine struct {
	routine
	term int64
}

// statusMark changes whenever a leader publishes, or another takes its place.
type statusMark struct {
	tag  Tag
	term int64
}

// pollDue is due with a period in poll units: fast if there is a reason to hurry, and else slow.
func (n *Node) pollDue(r *routine, hurry bool, fast, slow time.Duration) bool {
	if hurry {
		return n.due(r, fast*n.config.PollUnit)
	}
	return n.due(r, slow*n.config.PollUnit)
}

func (n *Node) termPollDue(r *termRoutine, hurry bool, fast, slow time.Duration) bool {
	due := n.pollDue(&r.routine, hurry, fast, slow)
	if due {
		r.term = n.term()
	}
	return due
}

// pollStore asks the store for what may have changed. The periods keep an idle cluster of three under
// $6 a month at S3's list price.
func (n *Node) pollStore() {
	v, s := &n.view, &n.store
	led, lost, age := n.leaderReachable(), v.Stored.Edition != v.Self.Saved, v.Now.Sub(n.started)
	update(n, &v.Looked, v.Looked || v.Stored.Read || v.Stored.Problem != "" && age > time.Second || age > 3*time.Second)
	if !v.Looked {
		n.wakeBy(v.Now.Add(100 * time.Millisecond))
	} else if n.news {
		n.wakeBy(v.Now)
	}
	if n.leader.swapping == nil && n.pollDue(&s.readingRecord, !led || lost || v.Stored.Problem != "", 1, 8) {
		s.readIsStale = false
		n.emit(ReadRecord{Known: s.tag, Test: !s.tested && !v.Stored.Newer, Name: v.Self.Name})
	}
	n.yieldName()
	n.seekPeers()
	if v.Stored.Newer || plan.StoreIsForeign(v) {
		return // nothing more is read from, or written to, a store that is not this agent's
	}
	unlisted := n.peers.registered == nil
	if (unlisted || n.missesPeers()) && n.pollDue(&n.peers.registering, age < time.Minute || unlisted, 1, 30) {
		n.emit(Register{Node: v.Self.Node})
	}
	if n.leading() {
		n.pollAsLeader()
		return
	}
	if n.termPollDue(&s.readingStatus, !led, 1, 15) {
		n.emit(ReadStatusTag{})
	}
	mayRebuild := lost && (!led || v.Stored.Silent > cluster.SilentAfter)
	if mayRebuild && n.termPollDue(&s.readingRequest, true, 1, 1) { // a request may say who is gone
		n.emit(ReadRequest{Known: v.Desired.Request.ID})
	}
	v.Desired = cluster.Desired{Request: v.Desired.Request}
	s.readingDesired.hurried, s.readingInventory.hurried = true, true // for when it takes the lead
}

func (n *Node) pollAsLeader() {
	v, s := &n.view, &n.store
	// One command is often followed by another. Each leaves a request, which has all control files read at once.
	hurry := !n.idle() || !v.Desired.Read || v.Now.Sub(s.asked) < 10*time.Second
	// "undelete --yes" asks as soon as it has seen its plan.
	justPlanned := v.Now.Sub(v.Work.Routine[cluster.JobUndeletePlan].Ended) < n.config.PollUnit
	if justPlanned && v.Desired.Request.Kind == cluster.AskUndeletePlan && !s.readingRequest.busy {
		s.readingRequest.hurried = s.readingRequest.hurried || v.Now.Sub(s.readingRequest.began) >= workingPeriod
		n.wakeBy(v.Now.Add(workingPeriod))
	}
	if n.termPollDue(&s.readingRequest, hurry, 1, 2) {
		n.emit(ReadRequest{Known: v.Desired.Request.ID})
	}
	if n.termPollDue(&s.readingDesired, hurry, 1, 2) {
		allEvery := 3 * s.readingDesired.period
		all := !v.Desired.Read || v.Now.Sub(s.allRead) > allEvery-allEvery/10
		n.emit(ReadDesired{All: all, KeyTag: s.keyTag, Edition: v.Desired.Edition})
	}
	unformed := !n.record().Formed()
	period := time.Duration(2)
	if !v.Inventory.Read {
		period = 1
	}
	if n.termPollDue(&s.readingInventory, unformed || !v.Inventory.Read, period, 14) {
		awaitsBackups := n.step.Code == cluster.CodeNothingToRecover
		n.emit(ReadInventory{FindNewest: unformed || !v.Inventory.Read || awaitsBackups})
	}
}

// ReadRecord ends in [RecordRead].
type ReadRecord struct {
	// Known is the tag of the record that the node has already.
	Known Tag
	// Test also checks that the store honours conditional writes, under keys with the agent's Name.
	Test bool
	Name cluster.Name
}

// RecordRead is the store's answer.
type RecordRead struct {
	// Changed is true if the store has another tag than the known one, or none. Only then do the next three count.
	Changed bool
	// Record is nil if it is absent, garbled, or Newer than this release.
	Record *cluster.Record
	Tag    Tag
	Newer  bool
	// Tested is true if the store passed the test, and Unconditional if it failed.
	Tested, Unconditional bool
	Problem               string
}

func (e RecordRead) apply(n *Node) {
	v, s := &n.view, &n.store
	n.ended(&s.readingRecord)
	if e.Unconditional && !n.config.Adopted && (!v.Looked || !n.record().Formed()) {
		n.shutDown(Exit{Problem: e.Problem})
	}
	s.tested = s.tested || e.Tested
	update(n, &v.Stored.Problem, e.Problem)
	if e.Changed && !s.readIsStale {
		n.sawStored(e.Record, e.Tag)
		v.Stored.Newer = e.Newer
	}
}

func (n *Node) sawStored(r *cluster.Record, tag Tag) {
	stored := &n.view.Stored
	update(n, &n.store.tag, tag)
	update(n, &stored.Read, true)
	n.store.record, stored.Record, stored.Edition, stored.Newer = r, r, r.Edition(), false
}

// ReadStatusTag ends in [StatusTagRead].
type ReadStatusTag struct{}

// StatusTagRead has the tag of the leader's status, if the store has Answered.
type StatusTagRead struct {
	Answered bool
	Tag      Tag
}

// apply measures the leader's silence by this agent's own clock, and only while the store answers.
func (e StatusTagRead) apply(n *Node) {
	s, read := &n.store, &n.store.readingStatus
	n.ended(&read.routine)
	mark := statusMark{e.Tag, read.term}
	switch {
	case !e.Answered || read.term != n.term():
		s.statusSince, n.view.Stored.Silent = time.Time{}, 0
	case s.statusSince.IsZero() || mark != s.status:
		s.status, s.statusSince, n.view.Stored.Silent = mark, n.view.Now, 0
	default:
		n.view.Stored.Silent = max(0, read.began.Sub(s.statusSince))
		n.news = n.news || n.view.Stored.Silent > cluster.SilentAfter
	}
}

// ReadDesired reads the version key, and the other control files too if All is set or the key no longer has KeyTag.
// It ends in [DesiredRead].
type ReadDesired struct {
	All    bool
	KeyTag Tag
	// Edition is that of the desired state that the node has already.
	Edition string
}

// DesiredRead is the store's answer.
type DesiredRead struct {
	// All is true if every file was read, and Files is nil unless they have changed.
	All     bool
	Files   *ControlFiles
	Problem string
}

// ControlFiles is what the operator's files say.
type ControlFiles struct {
	Desired cluster.Desired
	KeyTag  Tag
}

func (e DesiredRead) apply(n *Node) {
	s, read := &n.store, &n.store.readingDesired
	n.ended(&read.routine)
	n.warn(cluster.CodeControlFilesUnread, e.Problem)
	if !e.All || read.began.Before(s.allRead) { // a request has brought fresher ones
		return
	}
	if e.Files == nil {
		s.allRead = read.began
	} else if read.term == n.term() {
		n.sawControlFiles(*e.Files, n.view.Desired.Request, read.began)
	}
}

func (n *Node) sawControlFiles(files ControlFiles, request cluster.Request, read time.Time) {
	n.view.Desired, n.store.keyTag, n.store.allRead, n.news = files.Desired, files.KeyTag, read, true
	n.view.Desired.Request, n.store.filesSeen = request, n.view.Now
}

// ReadRequest ends in [RequestRead]. With a request that is not the Known one, it reads the control files
// afterwards, so that the request meets what was written before it.
type ReadRequest struct{ Known cluster.RequestID }

// RequestRead has a new request. Files is nil if there is none, or if the read has Failed.
type RequestRead struct {
	Failed  bool
	Request cluster.Request
	Files   *ControlFiles
}

func (e RequestRead) apply(n *Node) {
	read := &n.store.readingRequest
	n.ended(&read.routine)
	if e.Failed {
		n.view.Desired.Request = cluster.Request{}
	}
	if e.Files == nil || read.hurried { // it has been forgotten since this read began
		return
	}
	// A slow answer must not bring back control files that another read has since seen replaced.
	if read.began.Before(n.store.filesSeen) && e.Files.Desired.Edition != n.view.Desired.Edition {
		read.hurried, n.news = true, true
		return
	}
	n.sawControlFiles(*e.Files, e.Request, n.view.Now)
	n.store.asked, n.leader.publishing.hurried, n.ports.trying.hurried = n.view.Now, true, true
	if e.Request.Kind == cluster.AskRecover && n.view.Work.LastBackup == nil { // the backups may just have been put back
		n.view.Inventory.Read, n.store.readingInventory.hurried = false, true
	}
	n.lookAround()
}

// forgetRequest is for whenever taking a request may have been put off. Its command may have withdrawn it meanwhile,
// and consent belongs to one moment: safety rule 13.
func (n *Node) forgetRequest() {
	n.view.Desired.Request, n.store.readingRequest.hurried = cluster.Request{}, true
}

// ReadInventory ends in [InventoryRead]. Finding the newest backup costs a listing, so it is done only when asked for.
type ReadInventory struct{ FindNewest bool }

// InventoryRead is the store's answer. Its Newest counts only if FoundNewest is true.
type InventoryRead struct {
	Inventory   cluster.Inventory
	FoundNewest bool
	Problem     string
}

func (e InventoryRead) apply(n *Node) {
	read, was := &n.store.readingInventory, n.view.Inventory
	n.ended(&read.routine)
	n.warn(cluster.CodeInventoryUnread, e.Problem)
	if e.Problem != "" || read.term != n.term() || read.hurried { // or it has been forgotten since this read began
		return
	}
	if !e.FoundNewest {
		e.Inventory.Newest = was.Newest
	}
	sameID := func(a, b cluster.Request) bool { return a.ID == b.ID }
	n.news = n.news || e.FoundNewest || was.Marker != e.Inventory.Marker || !slices.EqualFunc(was.Commands, e.Inventory.Commands, sameID)
	n.view.Inventory, n.view.Inventory.Read = e.Inventory, true
}
