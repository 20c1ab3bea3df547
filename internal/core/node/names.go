package node

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// SyncHosts makes the hosts file name the members. It ends in [HostsSynced].
type SyncHosts struct{ Members []cluster.Node }

// SyncZone makes Route53 name the members, and forget the masters that have left. It ends in [ZoneSynced].
type SyncZone struct{ Members, Departed []cluster.Node }

// Synced says whether anything had to be written. Its Problems are a failure, or names that others have claimed.
type Synced struct {
	Changed, Failed bool
	Problems        []string
}

// The events for each place.
type (
	// HostsSynced ends a [SyncHosts].
	HostsSynced Synced
	// ZoneSynced ends a [SyncZone].
	ZoneSynced Synced
)

type nameState struct {
	// inHosts and inZone are the members last given to each.
	inHosts, inZone           []cluster.Node
	syncingHosts, syncingZone routine
	// gained is true while inHosts has a name or an address that is yet to be written, and writing while that is tried.
	gained, writing bool
	// hostsChanged is when one last was written.
	hostsChanged time.Time
}

func sameName(a, b cluster.Node) bool { return a.Host == b.Host && a.Address == b.Address }

// publishNames checks both places regularly, since others write to them too.
func (n *Node) publishNames() {
	if !n.config.HostsFile {
		return
	}
	unnamed := func(m cluster.Node) bool { return m.Host == "" || !m.Address.IsValid() }
	if members := slices.DeleteFunc(plan.Nodes(&n.view), unnamed); len(members) > 0 {
		n.syncHosts(members)
		n.syncZone(members)
	}
}

func (n *Node) syncHosts(members []cluster.Node) {
	s := &n.names
	if !slices.EqualFunc(members, s.inHosts, sameName) {
		for _, m := range members {
			s.gained = s.gained || !slices.ContainsFunc(s.inHosts, func(old cluster.Node) bool { return sameName(m, old) })
		}
		s.inHosts, s.syncingHosts.hurried = members, true
	}
	if n.due(&s.syncingHosts, idlePeriod) {
		s.writing, s.gained = s.gained, false
		n.emit(SyncHosts{Members: members})
	}
}

func (e HostsSynced) apply(n *Node) {
	s := &n.names
	n.ended(&s.syncingHosts)
	if s.writing && e.Changed {
		s.hostsChanged = s.syncingHosts.began
	}
	s.gained = s.gained || s.writing && e.Failed
	n.warn(cluster.CodeHostsFileFailed, strings.Join(e.Problems, "; "))
	if e.Changed {
		n.log(slog.LevelInfo, "updated the members' names in the hosts file")
	}
}

func (n *Node) syncZone(members []cluster.Node) {
	s := &n.names
	if !n.config.Zone || !n.leading() {
		s.inZone = nil
		return
	}
	if !slices.EqualFunc(members, s.inZone, sameName) {
		s.inZone, s.syncingZone.hurried = members, true
	}
	period := time.Minute
	if len(n.view.Work.DNSProblems) > 0 {
		period = 10 * time.Second
	}
	if n.due(&s.syncingZone, period) {
		n.emit(SyncZone{Members: members, Departed: n.record().Departed})
	}
}

func (e ZoneSynced) apply(n *Node) {
	n.ended(&n.names.syncingZone)
	n.view.Work.DNSProblems, n.news = e.Problems, true
	if e.Changed {
		n.log(slog.LevelInfo, "updated the members' names in Route53")
	}
}
