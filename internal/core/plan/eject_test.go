package plan

import (
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAFailedEjectionLiftsOnlyItsOwnPause(t *testing.T) {
	type request struct {
		kind cluster.RequestKind
		age  time.Duration
	}
	pause, resume := request{kind: cluster.AskPause}, request{kind: cluster.AskResume}
	for name, c := range map[string]struct {
		meanwhile []request
		paused    bool
	}{
		"nothing":                 {nil, false},
		"a pause":                 {[]request{pause}, true},
		"a pause and a resume":    {[]request{pause, resume}, false},
		"a pause that is refused": {[]request{{cluster.AskPause, 24 * time.Hour}}, false},
	} {
		s := newScene(t, "3.5.36")
		everyReport(s.View, func(r *cluster.Report) { r.Forwards = true })
		ask := func(requests ...request) {
			for _, r := range requests {
				id := s.Desired.Request.ID + "r"
				s.Desired.Request = cluster.Request{Format: 1, ID: id, Kind: r.kind, At: s.Now.Add(-r.age)}
				s.step()
			}
			s.until(func(r *cluster.Record) bool { return r.Ejected })
		}
		ask(pause, resume, request{kind: cluster.AskEject})
		ask(c.meanwhile...)
		s.wait(7 * patience) // no agent says how to run its member
		r := s.until(func(r *cluster.Record) bool { return r.Operation == nil })
		if r.Ejected || r.Paused != c.paused {
			t.Errorf("with %s meanwhile, it ends ejected %v and paused %v", name, r.Ejected, r.Paused)
		}
	}
}
