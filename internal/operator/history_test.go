package operator

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

func TestTheHistoryNamesOnlyWhoAsked(t *testing.T) {
	at := func(minute int64) time.Time { return time.Unix(60*minute, 0) }
	older, newer := cluster.MustVersion("3.5.36"), cluster.MustVersion("3.6.17")
	record := &cluster.Record{
		History: []cluster.Outcome{
			{Kind: cluster.Upgrade, Result: cluster.Aborted, To: newer, Started: at(2)},
			{Kind: cluster.Replace, Result: cluster.Done, Started: at(4)},
			{Kind: cluster.Upgrade, Result: cluster.Done, To: newer, Started: at(5)},
			{Kind: cluster.Downgrade, Result: cluster.Done, To: older, Started: at(6)}, // these two by an edit of the file
			{Kind: cluster.Upgrade, Result: cluster.Done, To: newer, Started: at(7)},
			{Kind: cluster.Restore, Result: cluster.Done, To: newer, Started: at(10), Request: "first"},
			{Kind: cluster.Resize, Result: cluster.Done, Why: "growing to 5 members", Started: at(12)},
			{Kind: cluster.Resize, Result: cluster.Done, Why: "growing to 5 members", Started: at(13)},
			{Kind: cluster.Resize, Result: cluster.Done, Why: "shrinking to 3", Started: at(15)},
		},
		Outages: cluster.Outages{{Started: at(3), Ended: at(4)}, {Started: at(16)}},
		Answers: cluster.Answers{{ID: "second", Result: cluster.Failed}},
	}
	commands := []control.Command{
		{At: at(1), By: "alice", Version: newer}, {At: at(8), By: "bob", Request: "first"}, {At: at(9), By: "carol", Request: "second"},
		{At: at(11), By: "dave", Members: 5}, {At: at(14), By: "erin", Members: 3},
	}
	var got []string
	for _, e := range historyOf(record, commands, at(20)) {
		got = append(got, fmt.Sprint(e.Kind, " ", e.Result, " ", e.AskedBy))
	}
	want := []string{
		"upgrade aborted alice", "outage ended ", "replace done ", "upgrade done alice", "downgrade done ", "upgrade done ",
		"command failed carol", "restore done bob", "resize done dave", "resize done dave", "resize done erin", "outage ongoing ",
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func TestAnAgentsAddress(t *testing.T) {
	for typed, want := range map[string]Agent{
		"10.0.0.1:4000": "10.0.0.1:4000", " master-a ": "master-a:3986", "fd00::1": "[fd00::1]:3986", "[fd00::1]:1": "[fd00::1]:1",
		"http://master-a:4000/status": "master-a:4000",
		"":                            "", ":3986": "", "a:99999": "", "a:port": "", "https://a:3986": "", "user:password@a": "", "a b": "",
	} {
		if got, err := ParseAgent(typed, 3986); got != want || (err == nil) == (want == "") {
			t.Errorf("%q: got %q and %v, want %q", typed, got, err, want)
		}
	}
}
