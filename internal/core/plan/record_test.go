package plan

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAMasterThatChangesItsNameBackAndForthLeavesEachNameOnce(t *testing.T) {
	s := newScene(t, "3.5.36")
	for _, host := range []string{"b.one", "b.two", "b.one", "b.two", "b.one"} {
		s.reportOf("b").Host = host
		s.until(func(r *cluster.Record) bool { return r.Nodes["b"].Host == host })
	}
	if departed := s.Local.Record.Departed; len(departed) != 2 {
		t.Errorf("the names to remove are %+v", departed)
	}
}
