package plan

import (
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func everyReport(v *cluster.View, change func(*cluster.Report)) {
	change(&v.Self)
	for i := range v.Peers {
		change(v.Peers[i])
	}
}

// withNewCAs gives every master what a rotation needs.
func withNewCAs(v *cluster.View) *cluster.View {
	everyReport(v, func(r *cluster.Report) {
		r.Forwards, r.ServesBoth, r.Schemes = true, true, bothHTTPS
		r.CAs, r.OldClients.Watched = cluster.CAs{Own: "old", Next: "new"}, time.Hour
	})
	return v
}

func TestARotationIsRefusedWithTheWayOut(t *testing.T) {
	trusting := func(v *cluster.View) {
		v.Local.Record.Rotation = cluster.Rotation{From: "old", To: "new", Step: cluster.TrustBoth}
	}
	used := func(idle time.Duration) func(*cluster.View) {
		return func(v *cluster.View) {
			trusting(v)
			v.Peers[0].OldClients.Latest = []cluster.Client{{Address: cluster.Localhost, Name: "cron\n", Idle: idle}}
		}
	}
	for _, c := range []struct {
		name    string
		change  func(*cluster.View)
		options cluster.TrustOptions
		// refusal is empty if it is to begin.
		refusal string
	}{
		{name: "a first release", change: func(v *cluster.View) { v.Peers[0].Forwards = false }, refusal: "b is of the first release"},
		{name: "adopted certificates", change: func(v *cluster.View) { v.Peers[0].CAs = cluster.CAs{} }, refusal: "b runs with the cert"},
		{name: "two folders", change: func(v *cluster.View) { v.Peers[1].CAs.Next = "other" }, refusal: "a and c have different new CAs"},
		{name: "half a folder", change: func(v *cluster.View) { v.Peers[1].CAs.NextProblem = "no key" }, refusal: "on c, no key"},
		{name: "a member down", change: func(v *cluster.View) { v.Peers = v.Peers[:1] }, refusal: "lacks c"},
		{name: "nothing to abort", change: func(*cluster.View) {}, options: cluster.TrustOptions{Abort: true}, refusal: "no rotation"},
		{name: "an abort", change: trusting, options: cluster.TrustOptions{Abort: true}},
		{name: "a recent client", change: used(time.Minute), refusal: `"cron\n" (from 127.0.0.1 to b, 1m0s ago)`},
		{name: "the operator's word", change: used(0), options: cluster.TrustOptions{Force: true}},
		{name: "a client of long ago", change: used(time.Hour)},
		{name: "a longer look back", change: trusting, options: cluster.TrustOptions{UnusedFor: 24 * time.Hour}, refusal: "watched for less"},
	} {
		v := withNewCAs(steady("3.5.36"))
		c.change(v)
		request := cluster.Request{ID: "one", Kind: cluster.AskRotateCAs, At: v.Now, Trust: c.options}
		result, text := newPlanner(v).accept(v.Local.Record.Clone(), request)
		if (result == cluster.Failed) != (c.refusal != "") || !strings.Contains(text, c.refusal) {
			t.Errorf("%s: %s: %s", c.name, result, text)
		}
	}
}
