package node

import (
	"log/slog"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// Terminate asks the agent to hand over and stop its etcd, as SIGTERM does. [Exit] follows.
type Terminate struct {
	// LeaveEtcd ends only the agent, for its next run to carry on.
	LeaveEtcd bool
}

// Exit is the node's last effect. No process of its own runs any more, unless it was to leave them.
type Exit struct {
	LeftEtcd bool
	// Problem says why the agent cannot go on. It is empty after a Terminate.
	Problem string
	// StartOver asks for a new run, because what the host was set up with has turned out to be incomplete.
	StartOver bool
}

// handOverWithin bounds the handing over of both leaderships: the agents' and raft's.
const handOverWithin = 3 * time.Second

type shutdownState struct {
	// exit is nil until the agent is to end, and cancelled is true once all that was under way has been told to.
	exit      *Exit
	cancelled bool
	// status is the one from before that.
	status cluster.Status
	// deadline is zero until all that was under way has ended, and late is true once it has passed.
	deadline time.Time
	late     bool
	// vacate is true while the leader has yet to give up its place.
	vacate bool
}

func (e Terminate) apply(n *Node) { n.shutDown(Exit{LeftEtcd: e.LeaveEtcd}) }

func (n *Node) leavesEtcd() bool { return n.shutdown.exit != nil && n.shutdown.exit.LeftEtcd }

// shutDown takes effect in the next turn, so that this one leaves nothing uncancelled.
func (n *Node) shutDown(exit Exit) {
	if n.shutdown.exit == nil {
		n.shutdown.exit, n.news = &exit, true
		n.wakeBy(n.view.Now)
	}
}

// windDown is the turn of an agent that is ending.
func (n *Node) windDown() {
	s, now := &n.shutdown, n.view.Now
	if !s.cancelled {
		s.cancelled, s.status = true, plan.Status(&n.view, n.step)
		n.log(slog.LevelInfo, "shutting down")
		n.emit(CancelAll{})
	}
	switch {
	case s.deadline.IsZero() && !n.busy():
		s.deadline = now.Add(handOverWithin)
		n.markStatusStale()
		n.stopAll()
	case !s.deadline.IsZero() && !s.late && !now.Before(s.deadline):
		s.late, s.vacate = true, false
		n.emit(CancelAll{})
	case s.vacate && !n.leader.publishing.busy:
		s.vacate = false
		n.vacate()
	}
	n.routeClients()
	n.handOverOncePaused()
	n.view.Self.Candidate, n.leader.published = false, nil
	n.gossip()
	if !s.deadline.IsZero() && !s.vacate && !n.busy() {
		n.emit(*s.exit)
	}
	n.wakeBy(now.Add(workingPeriod))
}

// busy reports whether anything is under way that changes the cluster or the store.
func (n *Node) busy() bool {
	for _, i := range n.member.instances {
		if i.action != nil {
			return true
		}
	}
	l := &n.leader
	return l.swapping != nil || len(l.jobs) > 0 || l.journal.running != 0 || l.publishing.busy
}

// markStatusStale is for the case that no other agent takes the leader's place.
func (n *Node) markStatusStale() {
	if !n.leading() {
		return
	}
	status := n.shutdown.status
	status.Stale = true
	n.shutdown.vacate, n.leader.publishing.busy = true, true
	n.writeStatus(&status)
}

func (n *Node) vacate() {
	if n.leading() {
		step := plan.Leave(n.view)
		n.log(slog.LevelInfo, step.Reason)
		n.swap(step.Swap)
	}
}

// stopAll asks the other members only to find one that can take over raft's leadership.
func (n *Node) stopAll() {
	for _, i := range n.member.instances {
		if i.process == nil || n.leavesEtcd() {
			continue
		}
		i.action = &action{Action: plan.Action{Kind: plan.StopForRestart, Dir: i.dir}, id: n.newID(), others: len(n.fellowVoters(i))}
		if i.Health.RaftLeader {
			n.askBeforeRestart(i, handOverWithin/3) // one that is silent must leave time for the rest
		} else {
			n.stopIfSafe(i, MembersAnswered{})
		}
	}
}
