package plan

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAnAgentGoesBackToAReplacedClusterOnlyWhileThatServes(t *testing.T) {
	const successorsDir = cluster.Dir("v-g1-t1")
	for name, c := range map[string]struct {
		change func(scene)
		back   bool
	}{
		"its members serve": {func(scene) {}, true},
		"its members only have their data": {func(s scene) {
			s.set("b", cluster.Instance{Content: cluster.Data})
			s.set("c", cluster.Instance{Content: cluster.Data})
		}, false},
		"the agent has the successor's data": {func(s scene) {
			s.Self.Instances.Set(successorsDir, cluster.Instance{Content: cluster.Data})
		}, false},
		"a member of the successor is in reach": {func(s scene) {
			s.reportOf("b").Instances.Set(successorsDir, cluster.Instance{Content: cluster.Data})
		}, false},
	} {
		s := newScene(t, "3.5.36")
		s.set("a", cluster.Instance{Content: cluster.Data})
		c.change(s)
		replaced, successor := s.Local.Record, s.Local.Record.Clone()
		successor.UID, successor.Replaces, successor.Current.Token = "v", replaced.UID, cluster.Token(successorsDir)
		s.Stored.Record, s.Local = replaced, cluster.Local{Record: successor, Rescue: &cluster.OfflineSnapshot{Dir: firstDir}}
		next := Learn(s.View, replaced)
		if back := next != nil && next.Record == replaced && next.Rescue == nil; back != c.back {
			t.Errorf("where %s, it saves %+v", name, next)
		}
	}
}

// The member takes more writes after it has gone back, so the backup that it made before must not pass for the next.
func TestDataIsSavedAgainAfterAnAgentHasGoneBack(t *testing.T) {
	s := newScene(t, "3.5.36")
	s.set("a", cluster.Instance{Content: cluster.Data})
	replaced, successor := s.Local.Record, s.Local.Record.Clone()
	successor.UID, successor.Replaces, successor.Current.Token = "v", replaced.UID, "v-g1-t1"
	first := newPlanner(s.View).rescueFor(successor)

	s.Stored.Record, s.Local, s.Self.Snapshotted = replaced, cluster.Local{Record: successor, Rescue: first}, first.Backup
	s.Local = *Learn(s.View, replaced)
	second := newPlanner(s.View).rescueFor(successor)
	if second.Backup <= first.Backup || !cluster.IsRescued(second.Backup) {
		t.Errorf("the data is saved as %s, and then as %s", first.Backup, second.Backup)
	}
}
