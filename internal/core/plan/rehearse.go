package plan

import (
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// RehearsalProblem says why the leader cannot run the rehearsal that is asked for, or returns "".
func RehearsalProblem(v cluster.View) string {
	p, version := newPlanner(&v), v.Desired.Request.Version
	switch {
	case !version.Supported():
		return version.Unsupported()
	case version.IsV2():
		return fmt.Sprintf("etcd %s cannot be rehearsed: choose a 3.x version", version)
	}
	// The copy must not take the room that the leader's own member needs.
	return p.roomProblem(p.Self.Name, 2*(p.health(p.Self.Name).DBBytes+p.survey().V3Bytes()))
}
