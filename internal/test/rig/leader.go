package rig

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// leaders follows the agents' logs, to find a leader that was replaced although nothing was done to it.
type leaders struct {
	mu     sync.Mutex
	leader *Agent
	// disturbed are the agents that have been signalled, have ended, or have lost their etcd, since they last became the leader.
	disturbed  map[*Agent]bool
	mayChange  bool
	unprovoked []string
}

func (l *leaders) disturb(a *Agent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.disturbed == nil {
		l.disturbed = map[*Agent]bool{}
	}
	l.disturbed[a] = true
}

func (l *leaders) saw(a *Agent, line string, signalled bool) {
	// An agent that a test has killed and damaged may take the lead again before it knows that its etcd cannot start.
	if strings.Contains(line, "etcd ended: ") {
		l.disturb(a)
	}
	if !strings.Contains(line, "this agent is the leader") {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leader != nil && l.leader != a && !l.disturbed[l.leader] && !l.mayChange {
		l.unprovoked = append(l.unprovoked, fmt.Sprintf("%s took the lead from %s: %s", a.Name, l.leader.Name, line))
	}
	l.leader = a
	if !signalled { // If it has been signalled, this line was logged before the signal.
		delete(l.disturbed, a)
	}
}

// LeaderMayChange allows changes of leader until the function that it returns is called. It is for a test that causes
// one by other means than a signal to the leader's agent.
func (c *Cluster) LeaderMayChange() (end func()) {
	set := func(may bool) {
		c.leaders.mu.Lock()
		defer c.leaders.mu.Unlock()
		c.leaders.mayChange = may
	}
	set(true)
	return func() { set(false) }
}

// UnprovokedLeaderChanges describes each time that a leader was replaced without cause.
func (c *Cluster) UnprovokedLeaderChanges() []string {
	c.leaders.mu.Lock()
	defer c.leaders.mu.Unlock()
	return slices.Clone(c.leaders.unprovoked)
}
