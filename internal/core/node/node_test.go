package node

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// These tests pin single orderings. The simulator in test/sim runs the node through whole histories.

const dataDir = cluster.Dir("u-g1-t1")

var version = cluster.MustVersion("3.5.36")

// script steps a node by hand, and keeps the effects of the last step.
type script struct {
	*testing.T
	*Node
	now     time.Time
	effects []Effect
}

func (s *script) give(e Event) {
	s.now = s.now.Add(10 * time.Millisecond)
	s.effects = slices.Clone(s.Step(s.now, e))
}

func emitted[E Effect](s *script) (found E, ok bool) {
	for _, e := range s.effects {
		if found, ok = e.(E); ok {
			break
		}
	}
	return found, ok
}

func mustEmit[E Effect](s *script) E {
	s.Helper()
	e, ok := emitted[E](s)
	if !ok {
		s.Fatalf("no %T among %v", e, s.effects)
	}
	return e
}

func record() *cluster.Record {
	r := &cluster.Record{
		Format: cluster.Format, UID: "u", Term: 1, Seq: 1, Leader: cluster.Leader{Name: "b", Boot: "b1"}, LastGeneration: 1,
		Goal: cluster.Goal{Members: 3, Version: version, Settings: cluster.DefaultSettings()}, Nodes: map[cluster.Name]cluster.Node{},
		Current: &cluster.Generation{ID: 1, Token: dataDir.Token(), Open: true},
	}
	for _, name := range []cluster.Name{"a", "b", "c"} {
		assigned := cluster.Assignment{Name: name, State: cluster.Voter, Setup: cluster.Setup{Version: version}}
		r.Current.Assignments, r.Nodes[name] = append(r.Current.Assignments, assigned), cluster.Node{Name: name}
	}
	return r
}

// starting returns the follower a, which has just been told to start its etcd.
func starting(t *testing.T) (*script, Start) {
	s := &script{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	master := MasterInspected{Versions: cluster.Versions{version}, Contents: map[cluster.Dir]cluster.Content{dataDir: cluster.Data}}
	self := cluster.Report{Node: cluster.Node{Name: "a"}, Boot: "a1"}
	s.Node = New(s.now, Config{PollUnit: time.Second}, cluster.Local{Record: record()}, self, master)
	s.give(PeersChanged{Peers: []*Gossip{leaderWith(record())}})
	s.give(RecordRead{Changed: true, Record: record(), Tag: "1"})
	s.give(Tick{})
	return s, mustEmit[Start](s)
}

func serving(t *testing.T, health cluster.Health) *script {
	s, start := starting(t)
	s.give(ActionEnded{Dir: dataDir, Content: cluster.Data, Process: Process{Version: version}})
	health.Serving, health.Version = true, version
	s.give(Probed{Process: start.ID, Health: health})
	return s
}

func leaderWith(r *cluster.Record) *Gossip {
	return &Gossip{Report: cluster.Report{Node: cluster.Node{Name: "b"}, Boot: "b1", Saved: r.Edition()}, Record: r}
}

func orderToStop() Event {
	r := record()
	r.Seq, r.Current.Assignment("a").Stopped = 2, true
	return PeersChanged{Peers: []*Gossip{leaderWith(r)}}
}

func TestEtcdIsStoppedOnlyOnceTheOrderIsOnDisk(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.give(orderToStop())
	mustEmit[Save](s)
	saving := s.effects
	s.give(Tick{})
	if len(saving) != 1 || len(s.effects) != 0 {
		t.Fatalf("it did %v and %v before its state was saved", saving, s.effects)
	}
	s.give(Saved{})
	mustEmit[Stop](s)
}

func TestAnOrderThatCannotBeSavedIsNeitherFollowedNorPassedOn(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.give(orderToStop())
	s.give(Saved{Problem: "the disk is full"})
	told := mustEmit[*Gossip](s)
	if _, stops := emitted[Stop](s); stops || told.Record.Seq != 1 || !told.Report.Problems.Has(cluster.CodeStateUnsaved) {
		t.Fatalf("it did %v, and told %+v", s.effects, told.Report)
	}
}

func TestAnExitMayBeToldBeforeTheStart(t *testing.T) {
	s, start := starting(t)
	s.give(Exited{Process: start.ID, Exit: cluster.Exit{Reason: "bad flag"}})
	s.give(ActionEnded{Dir: dataDir, Content: cluster.Data})
	if own := s.OwnInstance(); own.Up || own.Failures != 1 || own.Exit.Reason != "bad flag" {
		t.Fatalf("its etcd is %+v", own)
	}
}

func TestARestartWaitsForTheOthersToServe(t *testing.T) {
	s := serving(t, cluster.Health{})
	r := record()
	r.Seq, r.Current.Assignment("a").Version = 2, cluster.MustVersion("3.6.17")
	s.give(PeersChanged{Peers: []*Gossip{leaderWith(r)}})
	s.give(Saved{})
	s.give(MembersAnswered{For: mustEmit[AskMembers](s).For, Serving: []cluster.MemberID{2}, Own: cluster.Health{Serving: true}})
	if _, stops := emitted[Stop](s); stops {
		t.Fatal("it left one member of three")
	}
	s.now = s.now.Add(time.Second)
	s.give(Tick{})
	s.give(MembersAnswered{For: mustEmit[AskMembers](s).For, Serving: []cluster.MemberID{2, 3}, Own: cluster.Health{Serving: true}})
	mustEmit[Stop](s)
}

func TestShuttingDownHandsOverRaftAndThenExits(t *testing.T) {
	s := serving(t, cluster.Health{RaftLeader: true})
	s.give(Terminate{})
	ask := mustEmit[AskMembers](s)
	if ask.Within == 0 || ask.Within >= handOverWithin {
		t.Errorf("the others have %s to answer, of %s in all", ask.Within, handOverWithin)
	}
	s.give(MembersAnswered{For: ask.For, Serving: []cluster.MemberID{7}, Own: cluster.Health{RaftLeader: true}})
	if _, exits := emitted[Exit](s); exits || mustEmit[HandOver](s).To != 7 {
		t.Fatalf("it did %v", s.effects)
	}
	s.give(HandedOver{})
	mustEmit[Stop](s)
	s.give(ActionEnded{Dir: dataDir, Content: cluster.Data})
	mustEmit[Exit](s)
}

func orderToRestart() *Gossip {
	r := record()
	r.Seq, r.Current.Assignment("a").Restarts = 2, 1
	order := leaderWith(r)
	order.Report.Forwards = true
	return order
}

func TestRaftIsHandedOverOnceTheOthersHoldTheirClientsBack(t *testing.T) {
	s, order := serving(t, cluster.Health{RaftLeader: true}), orderToRestart()
	s.give(PeersChanged{Peers: []*Gossip{order}})
	s.give(Saved{})
	own := cluster.Health{Serving: true, RaftLeader: true}
	s.give(MembersAnswered{For: mustEmit[AskMembers](s).For, Serving: []cluster.MemberID{2, 3}, Own: own})
	if _, early := emitted[HandOver](s); early || !mustEmit[Route](s).Pause || !mustEmit[*Gossip](s).Report.HandingOver {
		t.Fatalf("it did %v", s.effects)
	}
	paused := *order
	paused.Report.PausedFor = "a1"
	s.give(PeersChanged{Peers: []*Gossip{&paused}})
	mustEmit[HandOver](s)
	s.give(HandedOver{})
	if mustEmit[Stop](s); mustEmit[Route](s).Pause {
		t.Fatal("its clients are still held back")
	}
}

// The question is cancelled, so its answer says that nobody serves, not even this member.
func TestAReloadStopsNoMemberThatWasAboutToRestart(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.give(PeersChanged{Peers: []*Gossip{orderToRestart()}})
	s.give(Saved{})
	ask := mustEmit[AskMembers](s)
	s.give(Terminate{LeaveEtcd: true})
	s.give(MembersAnswered{For: ask.For})
	if _, stops := emitted[Stop](s); stops || !mustEmit[Exit](s).LeftEtcd {
		t.Fatalf("it did %v", s.effects)
	}
}

func TestAnEtcdThatStaysSilentIsRestartedOnlyIfTheOthersHaveAQuorum(t *testing.T) {
	s := serving(t, cluster.Health{})
	silence := Probed{Process: s.currentInstance().running(), Health: cluster.Health{Problem: "its etcd does not answer"}}
	s.give(silence)
	s.now = s.now.Add(silentFor)
	s.give(silence)
	if _, stops := emitted[Stop](s); stops || s.OwnInstance().Hang != cluster.Silent {
		t.Fatalf("it did %v, with %+v", s.effects, s.OwnInstance())
	}
	b, c := leaderWith(record()), leaderWith(record())
	c.Report.Name, c.Report.Boot = "c", "c1"
	for _, peer := range []*Gossip{b, c} {
		peer.Report.Instances.Set(dataDir, cluster.Instance{Up: true, Health: cluster.Health{Serving: true}})
	}
	s.give(PeersChanged{Peers: []*Gossip{b, c}})
	s.give(MembersAnswered{For: mustEmit[AskMembers](s).For, Serving: []cluster.MemberID{2}})
	if _, stops := emitted[Stop](s); stops {
		t.Fatal("it stopped a member whose vote the only other one serves with")
	}
	s.now = s.now.Add(time.Second)
	s.give(PeersChanged{Peers: []*Gossip{b, c}})
	s.give(MembersAnswered{For: mustEmit[AskMembers](s).For, Serving: []cluster.MemberID{2, 3}})
	mustEmit[Stop](s)
}

func TestAnEtcdThatStartedWhileItsCAsChangedRestartsEvenIfTheyChangeBack(t *testing.T) {
	for _, meanwhile := range []bool{false, true} {
		s := serving(t, cluster.Health{})
		p, old := s.currentInstance().process, Certificates{Trust: "old"}
		p.certificates = old
		s.give(CertificatesRenewed{Certificates: old})
		s.master.renewing.began = p.since
		if !meanwhile {
			s.master.renewing.began = p.since.Add(time.Second)
		}
		s.give(CertificatesRenewed{Certificates: Certificates{Trust: "old and new"}})
		s.give(CertificatesRenewed{Certificates: old})
		if stale := s.OwnInstance().Stale; (stale != "") != meanwhile {
			t.Errorf("started meanwhile %t, it is stale since %q", meanwhile, stale)
		}
	}
}

func TestARequestIsForgottenWhenItsSlotCannotBeRead(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.give(Tick{})
	s.store.readingRequest.hurried = false
	s.give(RequestRead{Request: cluster.Request{ID: "r", Kind: cluster.AskRestore}, Files: &ControlFiles{}})
	known := s.View().Desired.Request.ID
	s.give(RequestRead{Failed: true})
	if left := s.View().Desired.Request.ID; known != "r" || left != "" {
		t.Fatalf("it knew %q, and still knows %q", known, left)
	}
}

func TestWhatShuttingDownCancelsIsNotHeldAgainstTheMember(t *testing.T) {
	s, _ := starting(t)
	s.give(Terminate{})
	s.give(ActionEnded{Dir: dataDir, Content: cluster.Data, Problem: "context canceled"})
	if own := mustEmit[*Gossip](s).Report.Instances.Get(dataDir); own.Failures != 0 {
		t.Fatalf("it tells of %d failures", own.Failures)
	}
}

func TestAFailedBootstrapForgetsNoProcess(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.begin(s.instance(dataDir), plan.Action{Kind: plan.Bootstrap, Dir: dataDir})
	s.give(ActionEnded{Dir: dataDir, Problem: "the base is missing"})
	s.give(Terminate{})
	mustEmit[Stop](s)
}

func TestNoMemberIsRemovedOnceTheAgentIsShuttingDown(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.leader.jobs[cluster.JobRemove] = &job{RunJob: &RunJob{ID: 99, Job: plan.Job{Kind: cluster.JobRemove}, View: s.view}, staying: 2}
	s.give(Terminate{})
	s.give(MembersAnswered{For: 99, Serving: []cluster.MemberID{1, 2}})
	if _, removes := emitted[*RunJob](s); removes {
		t.Fatalf("it did %v", s.effects)
	}
	mustEmit[Stop](s)
}

func TestASlowAnswerBringsNoReplacedControlFilesBack(t *testing.T) {
	s := serving(t, cluster.Health{})
	s.give(Tick{})
	slow := &s.store.readingRequest
	slow.hurried, slow.began = false, s.view.Now.Add(-time.Second)
	s.sawControlFiles(ControlFiles{Desired: cluster.Desired{Edition: "new"}}, cluster.Request{}, slow.began)
	s.give(RequestRead{Request: cluster.Request{ID: "r"}, Files: &ControlFiles{Desired: cluster.Desired{Edition: "old"}}})
	if got := s.View().Desired; got.Edition == "old" || got.Request.ID != "" {
		t.Fatalf("it goes by the %s files, for request %q", got.Edition, got.Request.ID)
	}
}

func TestANewLeadersBackupSortsAfterTheLastOne(t *testing.T) {
	s := serving(t, cluster.Health{})
	for last, counter := range map[cluster.BackupName]int{
		cluster.NewBackupName(s.now, 5): 6, cluster.NewBackupName(s.now.Add(-time.Second), 5): 1, cluster.NewImportName(s.now, 5): 1,
	} {
		s.leader.backups, s.view.Work.LastBackup = 0, &cluster.Backup{Name: last}
		run := RunJob{Job: plan.Job{Kind: cluster.JobRoutineBackup}}
		s.describeJob(&run)
		if want := cluster.NewBackupName(s.now, counter); run.Backup.Name != want {
			t.Errorf("after %s comes %s, and not %s", last, run.Backup.Name, want)
		}
	}
}

func TestARestartedAgentProbesItsMemberBeforeItTakesARecord(t *testing.T) {
	ofCopies := record()
	ofCopies.Seq, ofCopies.Current.Assignment("a").Stopped = 2, true
	ofCopies.Nodes["a"] = cluster.Node{Name: "a", Address: netip.MustParseAddr("10.0.1.1")}
	for _, serves := range []bool{true, false} {
		s := &script{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
		master := MasterInspected{Versions: cluster.Versions{version}, Contents: map[cluster.Dir]cluster.Content{dataDir: cluster.Data}}
		running := Running{ID: 1, Dir: dataDir, Setup: cluster.Setup{Version: version}, Since: s.now}
		self := cluster.Report{Node: cluster.Node{Name: "a"}, Boot: "a2"}
		s.Node = New(s.now, Config{PollUnit: time.Second}, cluster.Local{Record: record()}, self, master, running)
		s.give(RecordRead{Changed: true, Record: ofCopies, Tag: "2"})
		if _, saves := emitted[Save](s); saves {
			t.Fatal("it took the record before it knew whether its member serves")
		}
		s.give(Probed{Process: running.ID, Health: cluster.Health{Serving: serves}})
		if saved := mustEmit[Save](s).Local; saved.Contested != serves || (saved.Record == ofCopies) == serves {
			t.Errorf("where its member serves: %v, it saves %+v", serves, saved)
		}
	}
}

func TestTheStatusWaitsForAWriteGapOnlyWhileThatIsShort(t *testing.T) {
	for _, c := range []struct {
		held         time.Duration
		open, writes bool
	}{{held: 0}, {held: quietFor, writes: true}, {held: 0, open: true, writes: true}} {
		s, r := serving(t, cluster.Health{}), record()
		r.Leader, r.Current.Open = cluster.Leader{Name: "a", Boot: "a1"}, c.open
		s.view.Local.Record, s.view.Work.Held, s.wake = r, s.now.Add(-c.held), s.now.Add(time.Hour)
		s.publishStatus()
		s.effects = s.Node.effects
		if _, writes := emitted[WriteStatus](s); writes != c.writes || !writes && s.wake.After(s.now.Add(quietFor)) {
			t.Errorf("with %+v it did %v, and looks again in %s", c, s.effects, s.wake.Sub(s.now))
		}
	}
}
