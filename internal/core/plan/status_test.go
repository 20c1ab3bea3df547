package plan

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// everyMember returns a change to what each member's etcd reports.
func everyMember(change func(*cluster.Health)) func(*cluster.View) {
	return func(v *cluster.View) {
		for _, r := range append(v.Peers, &v.Self) {
			u := r.Instances.Get("u-g1-t1")
			change(&u.Health)
			r.Instances.Set("u-g1-t1", u)
		}
	}
}

func loseQuorum(v *cluster.View) {
	v.Peers, *v.Self.Instances.Find("u-g1-t1") = nil, cluster.Instance{Content: cluster.Data}
}

func wanting(to string) func(*cluster.View) {
	return func(v *cluster.View) { v.Local.Record.Goal.Version = version(to) }
}

func failBackups(age time.Duration) func(*cluster.View) {
	return func(v *cluster.View) {
		v.Work.LastBackup = &cluster.Backup{Time: v.Now.Add(-age)}
		v.Work.Routine = map[cluster.JobKind]cluster.Run{
			cluster.JobRoutineBackup: {Ended: v.Now, JobResult: cluster.JobResult{Problem: "access denied"}},
		}
	}
}

func TestReasons(t *testing.T) {
	for _, c := range []struct {
		phase cluster.Phase
		code  cluster.Code
		// naming is the member, the cause or the cure that the sentence must have.
		naming string
		change func(*cluster.View)
	}{
		{cluster.Ready, cluster.CodeHealthy, "3.5.36", func(*cluster.View) {}},
		{cluster.Ready, cluster.CodeHealthy, "3.5.36", failBackups(20 * time.Minute)},
		{cluster.Ready, cluster.CodePaused, "etcd-pilot resume", func(v *cluster.View) { v.Local.Record.Paused = true }},
		{cluster.Working, cluster.CodeUpdatingRecord, "3.6.17", func(v *cluster.View) { v.Desired.Key = version("3.6.17") }},
		{cluster.Working, cluster.CodeReadingStore, "", func(v *cluster.View) { v.Inventory = cluster.Inventory{} }},
		{cluster.Working, cluster.CodeDownloadingEtcd, "3.5.37", wanting("3.5.37")},
		{cluster.Degraded, cluster.CodeMemberDown, " c ", func(v *cluster.View) { v.Peers = v.Peers[:1] }},
		{cluster.Degraded, cluster.CodeMemberDown, "3.5.37", func(v *cluster.View) {
			v.Peers, v.Local.Record.Goal.Version = v.Peers[:1], version("3.5.37")
			v.Self.Versions, v.Peers[0].Versions = cluster.Versions{version("3.5.37")}, cluster.Versions{version("3.5.37")}
		}},
		{cluster.Degraded, cluster.CodeTooFewAgents, "etcd-pilot set-members 3", func(v *cluster.View) {
			v.Desired.Spec.Members, v.Local.Record.Goal.Members = 5, 5
		}},
		{cluster.Degraded, cluster.CodeBackupStale, "access denied", failBackups(time.Hour)},
		{cluster.Degraded, cluster.CodeAuthDenied, "--pki-dir", everyMember(func(h *cluster.Health) { h.Denied = true })},
		{cluster.Blocked, cluster.CodeControlFileInvalid, "junk", func(v *cluster.View) { v.Desired.KeyProblem = "junk" }},
		{cluster.Blocked, cluster.CodePaused, "junk", func(v *cluster.View) { v.Local.Record.Paused, v.Desired.KeyProblem = true, "junk" }},
		{cluster.Blocked, cluster.CodeEarlierBackups, "etcd-pilot recover", func(v *cluster.View) {
			v.Local.Record.Current, v.Inventory.Newest = nil, backupAt(v.Now)
			v.Stored.Edition = v.Local.Record.Edition()
			Observe(v)
		}},
		{cluster.Blocked, cluster.CodeVersionUnsupported, "3.0.17", wanting("3.0.17")},
		{cluster.Blocked, cluster.CodeVersionTooOld, "etcd-pilot set-version 3.5.36", wanting("2.3.8")},
		{cluster.Blocked, cluster.CodeEtcdMissing, "b has", func(v *cluster.View) {
			v.Peers[0].Downloads, v.Local.Record.Goal.Version = false, version("3.5.37")
		}},
		{cluster.Down, cluster.CodeNoQuorum, "etcd-pilot recover --gone b,c", loseQuorum},
	} {
		v := steady("3.5.36")
		c.change(v)
		if s := Status(v, Next(v)); s.Phase != c.phase || s.Code != c.code || !strings.Contains(s.Reason, c.naming) {
			t.Errorf("got %s, %s: %s\nwant %s, %s and %q", s.Phase, s.Code, s.Reason, c.phase, c.code, c.naming)
		}
	}
}

// A pause hides every other reason, so only a problem can tell a monitor of these.
func TestWhatStopsWritesOrBackupsIsCritical(t *testing.T) {
	for code, change := range map[cluster.Code]func(*cluster.View){
		cluster.CodeNoQuorum:            loseQuorum,
		cluster.CodeNoSpace:             everyMember(func(h *cluster.Health) { h.NoSpace = true }),
		cluster.CodeCorruptAlarm:        everyMember(func(h *cluster.Health) { h.Corrupt = true }),
		cluster.CodeAuthDenied:          everyMember(func(h *cluster.Health) { h.Denied = true }),
		cluster.CodeBackupFailed:        failBackups(time.Minute),
		cluster.CodeBackupStale:         failBackups(time.Hour),
		cluster.CodeBackupsNeedSettings: func(v *cluster.View) { v.Desired.SettingsProblem = "junk" },
		cluster.CodeDisksRewound:        func(v *cluster.View) { v.Local.Record.Current.Rewound = "revision 5 of 9" },
	} {
		v := steady("3.5.36")
		v.Local.Record.Paused = true
		change(v)
		s := Status(v, Next(v))
		found := slices.ContainsFunc(s.Problems, func(p cluster.Problem) bool { return p.Code == code && p.Severity == cluster.Critical })
		if !found || !slices.Equal(s.Problems.Texts(), s.Warnings) {
			t.Errorf("want a critical %s, and got %+v beside %q", code, s.Problems, s.Warnings)
		}
	}
}

func TestAMastersOwnWarningsKeepTheirCodesWhateverItsRelease(t *testing.T) {
	v := steady("3.5.36")
	v.Self.Warn(cluster.CodeOldPodBack, "today's")
	v.Peers[0].Warnings = []string{"an earlier release's"}
	v.Peers[1].Problems = cluster.Problems{{Code: "new", Severity: cluster.Critical, Text: "a later release's"}}
	want := cluster.Problems{
		{Code: cluster.CodeOldPodBack, Severity: cluster.Warning, Member: "a", Text: "a: today's"},
		{Code: cluster.CodeUnclassified, Severity: cluster.Warning, Member: "b", Text: "b: an earlier release's"},
		{Code: "new", Severity: cluster.Critical, Member: "c", Text: "c: a later release's"},
	}
	if got := Status(v, Next(v)).Problems; !slices.Equal(got, want) || !slices.Equal(v.Self.Warnings, []string{"today's"}) {
		t.Errorf("got %+v; an earlier leader would read %q", got, v.Self.Warnings)
	}
}

func TestTheJSONThatScriptsRead(t *testing.T) {
	healthy, even := steady("3.5.36"), steady("3.5.36")
	even.Desired.Spec.Members = 4
	for want, status := range map[string]cluster.Status{
		`"code":"healthy"`:            Status(healthy, Next(healthy)),
		`"warnings":[],"problems":[]`: Status(healthy, Next(healthy)),
		`"problems":[{"code":"even-member-count","severity":"warning","member":"","text":"4`: Status(even, Next(even)),
		`"phase":"ready","code":"unclassified"`:                                              cluster.Status{Phase: cluster.Ready}.WithCodes(),
		`"problems":[{"code":"unclassified","severity":"warning","member":"","text":"old"}]`: cluster.Status{
			Warnings: []string{"old"},
		}.WithCodes(),
	} {
		if got, _ := json.Marshal(status); !strings.Contains(string(got), want) {
			t.Errorf("no %s in %s", want, got)
		}
	}
}

func TestARemovedMasterIsNoSpare(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	r.Current.Assignments = r.Current.Assignments[:1]
	noteRemoval(r, "c")
	s := Status(v, Next(v))
	if !slices.Equal(s.Spares, []cluster.Name{"b"}) || !slices.Equal(s.Removed, []cluster.Name{"c"}) || newPlanner(v).canJoin("c") {
		t.Errorf("the spares are %v, and the removed %v", s.Spares, s.Removed)
	}
	if founders := newPlanner(v).founders(3); !slices.Equal(founders, []cluster.Name{"a", "b"}) {
		t.Errorf("a new generation would be made of %v", founders)
	}
}

func TestNobodyIsToldToStartTheAgentOfARemovedMaster(t *testing.T) {
	v := steady("3.5.36")
	r := v.Local.Record
	v.Peers, r.Current.Assignments = nil, r.Current.Assignments[:1]
	noteRemoval(r, "c")
	if ports := PortsToTry(v, []cluster.Node{r.Nodes["b"], r.Nodes["c"]}); len(ports) != 1 || ports[0].Of != "b" {
		t.Errorf("it tries %+v, want only the spare", ports)
	}
}
