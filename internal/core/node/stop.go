package node

import (
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Stop ends a process, and its forwarder. It ends in [ActionEnded] once etcd can write no more, and never fails.
type Stop struct {
	Dir     cluster.Dir
	Process ID
	Manner  Manner

	// The rest is for a restart. HandOverTo is the member that is to lead raft in this one's place, or zero.
	HandOverTo cluster.MemberID
	// Sole is true for the only voter, which may have answered a write that it has yet to log.
	Sole bool
	// OldClients is true if some clients hang on etcd's orderly goodbye, and so must be cut off first.
	OldClients bool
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
	i.action.others = len(others)
	n.emit(AskMembers{For: i.action.id, Others: others, Within: within, Own: i.running()})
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
	switch {
	case i.process == nil: // it has exited meanwhile
		i.action = nil
	case e.Own.Serving && !cluster.CanStop(a.others+1, len(e.Serving)) && n.shutdown.exit == nil:
		ActionEnded{Dir: a.Dir, Content: i.Content, Problem: tooFewServe}.apply(n)
	default:
		s := Stop{Manner: Restart, Sole: a.others == 0, OldClients: plan.HasOldClients(&n.view)}
		if e.Own.RaftLeader && len(e.Serving) > 0 {
			s.HandOverTo = e.Serving[0]
		}
		n.stop(i, s)
	}
}
