package plan

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAFailedEjectionLiftsOnlyItsOwnPause(t *testing.T) {
	for _, pausedMeanwhile := range []bool{false, true} {
		s := newScene(t, "3.5.36")
		everyReport(s.View, func(r *cluster.Report) { r.Forwards = true })
		ask := func(id cluster.RequestID, kind cluster.RequestKind) {
			s.Desired.Request = cluster.Request{Format: 1, ID: id, Kind: kind, At: s.Now}
			s.step()
		}
		ask("long before", cluster.AskPause)
		ask("before", cluster.AskResume)
		ask("eject", cluster.AskEject)
		s.until(func(r *cluster.Record) bool { return r.Ejected })
		if pausedMeanwhile {
			ask("meanwhile", cluster.AskPause)
		}
		s.wait(7 * patience) // no agent says how to run its member
		r := s.until(func(r *cluster.Record) bool { return r.Operation == nil })
		if r.Ejected || r.Paused != pausedMeanwhile {
			t.Errorf("with a pause meanwhile %v, it ends ejected %v and paused %v", pausedMeanwhile, r.Ejected, r.Paused)
		}
	}
}
