package plan

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAnUnfinishedAdoptionGivesWayToAnotherRecordOfTheSameMembers(t *testing.T) {
	for _, finished := range []bool{false, true} {
		v := steady("3.5.36")
		mine := v.Local.Record
		mine.Adopted, mine.Current.Assignment("c").Unmanaged = 7, !finished
		other := mine.Clone()
		other.UID, other.Current.Assignment("b").Unmanaged = "other", true
		v.Stored.Record, v.Stored.Edition = other, other.Edition()
		next := Learn(v, other)
		if taken := next != nil && next.Record == other && next.Rescue == nil; taken == finished || StoreIsForeign(v) == finished {
			t.Errorf("with a finished adoption %t, it learns %+v; the store is foreign: %t", finished, next, StoreIsForeign(v))
		}
	}
}

func TestAnAdoptionDoesNotGiveWayToTheRecordOfAnEarlierOne(t *testing.T) {
	for what, change := range map[string]func(*cluster.Generation){
		"fewer members":   func(g *cluster.Generation) { g.Assignments = g.Assignments[1:] },
		"another version": func(g *cluster.Generation) { g.Assignment("a").Version = version("3.4.16") },
	} {
		v := steady("3.5.36")
		earlier := v.Local.Record.Clone()
		earlier.UID, v.Local.Record.Current.Assignment("c").Unmanaged = "earlier", true
		change(earlier.Current)
		if next := Learn(v, earlier); next != nil {
			t.Errorf("it takes a record with %s", what)
		}
	}
}

func TestNoClusterFormsWhileAMasterThatBeganToAdoptIsAway(t *testing.T) {
	adopter := steady("3.5.36")
	adopter.Local.Record, adopter.Peers, adopter.Stored.Edition = nil, nil, cluster.Edition{}
	adopter.Self.Adopted = &cluster.Adopted{Token: "old"}
	v := steady("3.5.36")
	v.Inventory.Marker, v.Self.Instances, v.Peers = false, nil, nil
	land(v, Next(adopter))
	mustSay(t, *newPlanner(v).form(), cluster.CodeEarlierData, "a had begun to adopt a cluster")
}
