package node

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Stop ends a process, and its clients' connections. It ends in [ActionEnded] once etcd can write no more, and never fails.
type Stop struct {
	Dir     cluster.Dir
	Process ID
	Manner  Manner

	// The rest is for a restart. Sole is true for the only voter, which may have answered a write that it has yet to log.
	Sole bool
	// OldClients is true if some clients hang on etcd's orderly goodbye, and so must be cut off first.
	OldClients bool
	// StandIn is true if another member serves its clients meanwhile, so that nobody waits for those that linger.
	StandIn bool
}

// Manner says how etcd is stopped.
type Manner string

// The manners. The first two end a generation.
const (
	Kill Manner = "kill"
	// Graceful waits for etcd to exit in order, and its event tells whether it did.
	Graceful Manner = "graceful"
	// Restart gives requests in flight a moment to finish.
	Restart Manner = "restart"
)

func (n *Node) stop(i *instance, s Stop) {
	s.Dir, s.Process = i.action.Dir, i.process.id
	i.process.stopping, i.Health.Serving = true, false
	n.emit(s)
}

// askBeforeRestart checks safety rule 4 at the last moment: the leader's order rests on reports that are a second old.
func (n *Node) askBeforeRestart(i *instance, within time.Duration) {
	others := n.fellowVoters(i)
	i.action.others, i.action.hung = len(others), i.Hang != ""
	switch {
	case i.Hang == "":
		n.emit(AskMembers{For: i.action.id, Others: others, Within: within, Own: i.running()})
	case i.Hang == cluster.Suspended || n.shutdown.exit != nil: // it neither serves nor votes, or stops in any case
		n.stopIfSafe(i, MembersAnswered{})
	default:
		n.emit(AskMembers{For: i.action.id, Others: others, Within: within})
	}
}

// fellowVoters returns none for an instance that is not of the current generation, since no client uses that.
func (n *Node) fellowVoters(i *instance) []Member {
	if i != n.currentInstance() {
		return nil
	}
	return n.votersWithout(n.view.Self.Name)
}

func (n *Node) stopIfSafe(i *instance, e MembersAnswered) {
	a := i.action
	n.news = true
	// One that does not answer may still give the others their quorum.
	inQuorum := e.Own.Serving || len(e.Serving) > 0 && a.hung
	switch {
	case i.process == nil, n.leavesEtcd(): // it has exited meanwhile, or is the next run's to restart
		i.action = nil
	case inQuorum && !cluster.CanStop(a.others+1, len(e.Serving)) && n.shutdown.exit == nil:
		ActionEnded{Dir: a.Dir, Content: i.Content, Problem: tooFewServe}.apply(n)
	case e.Own.RaftLeader && len(e.Serving) > 0 && i.process.Version.AtLeast(3, 3):
		n.member.handOver = &handOver{instance: i, to: e.Serving[0], by: n.view.Now.Add(pauseWithin)}
		n.view.Self.HandingOver = true
	default:
		n.stopForRestart(i)
	}
}

func (n *Node) stopForRestart(i *instance) {
	standIn := n.member.routing != nil && len(n.member.routing.Others) > 0 && i.Hang == ""
	n.stop(i, Stop{Manner: Restart, Sole: i.action.others == 0, OldClients: plan.HasOldClients(&n.view), StandIn: standIn})
}

// HandOver has a process pass raft's leadership on. It ends in [HandedOver], also if that has failed.
type HandOver struct {
	Process ID
	To      cluster.MemberID
}

// HandedOver is the answer.
type HandedOver struct{}

// pauseWithin is how long a handover waits for the other agents to hold their clients back.
const pauseWithin = 200 * time.Millisecond

// handOver comes before the restart of raft's leader. Raft drops the proposals that it gets while its leadership moves,
// and their clients would wait 7 s for an error. So every master first holds back what its clients send.
type handOver struct {
	instance *instance
	to       cluster.MemberID
	by       time.Time
	begun    bool
}

func (n *Node) handOverOncePaused() {
	switch h := n.member.handOver; {
	case h == nil || h.begun:
	case n.view.Now.Before(h.by) && !plan.AllPaused(&n.view):
		n.wakeBy(h.by)
	default:
		h.begun = true
		n.emit(HandOver{Process: h.instance.running(), To: h.to})
	}
}

func (HandedOver) apply(n *Node) {
	i := n.member.handOver.instance
	n.member.handOver, n.view.Self.HandingOver, n.news = nil, false, true
	if i.process == nil || n.leavesEtcd() {
		i.action = nil
	} else {
		n.stopForRestart(i)
	}
}
