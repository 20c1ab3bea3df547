package plan

import (
	"net/netip"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestALeaderGoesPastARefusedRecordThatAPeerHasTaken(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Contested, v.Peers[0].Saved.Term = true, 2
	if r := Next(v).Swap; r == nil || !r.Edition().After(v.Peers[0].Saved) {
		t.Errorf("got the record %+v", r)
	}
}

func TestALeaderOutbidsALaterRecordOfItsOwnTerm(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Contested = true
	v.Peers[0].Saved.Seq++
	if r := Next(v).Swap; !r.Edition().After(v.Peers[0].Saved) || r.Term == v.Local.Record.Term {
		t.Errorf("the record is %+v", r)
	}
}

func TestAMemberWhoseReportLagsAtTheCommitIsNoAbsentee(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	r.Operation = &cluster.Operation{ID: 1, Generation: 2, Freeze: cluster.FreezeAll, Stages: stages(cluster.StageCommit)}
	r.Standby, r.Seq = &cluster.Generation{ID: 2, Token: "u-g2-t1", Assignments: r.Current.Assignments}, 2
	data := cluster.Instance{Content: cluster.Data}
	both := cluster.Instances{{Key: "u-g1-t1", Value: data}, {Key: "u-g2-t1", Value: data}}
	v.Self.Instances, v.Peers[0].Instances = both, both
	newPlanner(v).noteAbsentees(r)
	if len(r.Absentees) != 1 || r.Absentees[0].Name != "c" {
		t.Errorf("got %+v, want only c, which runs on", r.Absentees)
	}
}

func TestASpareDoesNotBringInTheRecordOfAnotherSetOfMasters(t *testing.T) {
	v := steady("3.5.36")
	v.Local.Record.Store = "bucket"
	other := v.Local.Record.Clone()
	other.UID, other.Replaces, other.Current.Token, other.Leader = "other", "u", "other-g1-t1", cluster.Leader{Name: "b", Boot: "far"}
	other.Nodes["b"] = cluster.Node{Name: "b", Address: netip.MustParseAddr("192.0.2.1")}

	spare := *v
	spare.Self.Name, spare.Self.Instances, spare.Stored.Edition = "d", nil, other.Edition()
	if next := Learn(&spare, other); next == nil || next.Record == other {
		t.Error("a spare took it from the store")
	}
	*v.Self.Instances.Find("u-g1-t1"), v.Peers = cluster.Instance{Content: cluster.Data}, nil
	if Learn(v, other) != nil {
		t.Error("a member that is down took it from a spare")
	}
}

func TestAServingMemberTakesNoRecordFromItsNamesakes(t *testing.T) {
	for what, change := range map[string]func(*cluster.Record){
		"leader":  func(r *cluster.Record) { r.Leader.Machine = "copy" },
		"machine": func(r *cluster.Record) { r.Nodes["a"] = cluster.Node{Name: "a", Machine: "copy"} },
		"address": func(r *cluster.Record) {
			r.Nodes["a"] = cluster.Node{Name: "a", Address: netip.MustParseAddr("192.0.2.1")}
		},
		"": func(*cluster.Record) {},
	} {
		v := steady("3.5.36")
		v.Self.Machine, v.Peers[0].Machine = "first", "second"
		v.Local.Record.Nodes["a"], v.Local.Record.Nodes["b"] = v.Self.Node, v.Peers[0].Node
		offered := v.Local.Record.Clone()
		offered.Term, offered.Leader = 2, cluster.Leader{Name: "b", Boot: "unreachable", Machine: "second"}
		offered.Current.Assignments[0].Joined = 19
		change(offered)
		if next := Learn(v, offered); next.Contested != (what != "") || (next.Record == offered) != (what == "") {
			t.Errorf("with another %q: contested is %t, at term %d", what, next.Contested, next.Record.Term)
		}
	}
}

func TestOnlyAnAgentOnTheSameMachineLeadsAtOnceAfterARestart(t *testing.T) {
	for machine, leads := range map[cluster.Machine]bool{"first": true, "": true, "rebooted": false} {
		v := steady("3.5.36")
		v.Local.Record.Nodes["a"] = cluster.Node{Name: "a", Machine: "first"}
		v.Self.Boot, v.Self.Machine, v.Peers, v.LeaderGone = "again", machine, nil, "a"
		if step := Next(v); (step.Swap != nil) != leads {
			t.Errorf("on %q: %s", machine, step.Reason)
		}
		v.Stored.Silent = cluster.SilentAfter + time.Second
		mustSay(t, Next(v), cluster.CodeElecting, "takes the lead")
	}
}

func TestABlankMasterLeavesAnotherClustersRecordForTheStores(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*cluster.View)
		follows bool
	}{
		"blank":                                 {func(*cluster.View) {}, true},
		"blank, with the record of a successor": {func(v *cluster.View) { v.Local.Record.Replaces = "u" }, true},
		"with data": {func(v *cluster.View) {
			*v.Self.Instances.Find("other-g1-t1") = cluster.Instance{Content: cluster.Data}
		}, false},
		"no member of the store's in reach": {func(v *cluster.View) { v.Peers = nil }, false},
		"a member of its own in reach": {func(v *cluster.View) {
			v.Peers[0].Instances = cluster.Instances{{Key: "other-g1-t1", Value: cluster.Instance{Content: cluster.Data}}}
		}, false},
	} {
		v := steady("3.5.36")
		stored, other := v.Local.Record, v.Local.Record.Clone()
		other.UID, other.Current.Token = "other", "other-g1-t1"
		v.Local.Record, v.Stored.Record = other, stored
		v.Self.Name, v.Self.Instances = "d", cluster.Instances{{Key: "other-g1-t1", Value: cluster.Instance{Content: cluster.Absent}}}
		c.change(v)
		if next := Learn(v, stored); (next != nil && next.Record == stored) != c.follows {
			t.Errorf("%s: the next state is %+v", name, next)
		}
	}
}

func TestMembersWithALeaderRefuseAnotherClustersRecordWhileNoneServes(t *testing.T) {
	for leader, refuses := range map[cluster.Boot]bool{"a": true, "lost": false} {
		v := steady("3.5.36")
		v.Local.Record.Store, v.Local.Record.Leader.Boot = "bucket", leader
		other := v.Local.Record.Clone()
		other.UID, other.Replaces, other.Current.Token, other.Leader = "other", "u", "other-g1-t1", cluster.Leader{Name: "b", Boot: "far"}
		other.Nodes["b"] = cluster.Node{Name: "b", Address: netip.MustParseAddr("192.0.2.1")}
		v.Stored.Edition = other.Edition()
		for _, r := range append(v.Peers, &v.Self) {
			*r.Instances.Find("u-g1-t1") = cluster.Instance{Content: cluster.Data}
		}
		if next := Learn(v, other); next == nil || next.Contested != refuses || (next.Record == other) == refuses {
			t.Errorf("with leader %s, the next state is %+v", leader, next)
		}
	}
}
