package release

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// This one has TLS and an S3 server, so certificates and the gossip key cross the releases too.
func TestAgentsAreReplacedOneAtATimeAndBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t, released, rig.Options{S3: testenv.S3(t)})
	must(t, f.Form(3, etcd35))
	data, writer := f.load(cluster.V3, "before"), f.write(cluster.V3)
	for _, p := range []program{today, released} {
		for _, a := range f.Agents {
			f.replace(a, p)
			must(t, writer.Await())
		}
	}
	f.holds(data, f.acknowledged(writer))
	if s := f.status(); s.Generation != 1 || s.LastOperation.Kind != cluster.Form {
		t.Fatalf("replacing the agents has led to generation %d and to %+v", s.Generation, s.LastOperation)
	}
}

// The leader is of one release. The other two agents, and the commands, are of the other.
func TestAMixedFleetUpgradesAndRestores(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ leader, others program }{
		"under a released leader": {released, today},
		"under today's leader":    {today, released},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, c.leader, rig.Options{S3: testenv.S3(t), Insecure: true})
			must(t, f.Form(3, etcd2))
			f.mix(c.leader, c.others)
			data, writer := f.load(cluster.V2, "before"), f.write(cluster.V2)
			f.run(c.others, "set-version", etcd35) // a switchover, with its freeze
			f.run(c.others, "set-version", etcd36) // a rolling upgrade
			f.holds(data, f.acknowledged(writer))

			f.mix(c.leader, c.others)
			backedUp, name := f.read(cluster.V3), f.run(c.others, "backup", "now")
			later := f.load(cluster.V3, "later")
			f.run(c.others, "restore", name, "--yes")
			f.holdsExactly(backedUp)
			f.run(c.others, "rollback", "--yes")
			f.holdsExactly(backedUp, later)

			for _, args := range [][]string{{"status"}, {"history"}, {"plan"}, {"backup", "list"}, {"backup", "verify", name}} {
				out, err := f.RunProgram(string(c.others), args...)
				must(t, err)
				t.Logf("%v:\n%s", args, out)
			}
			if s := f.status(); s.Version.String() != etcd36 {
				t.Fatalf("the cluster has ended at %s", s.Version)
			}
		})
	}
}
