package e2e

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestSwitchoverOnGoogleAndAzure(t *testing.T) {
	t.Parallel()
	for scheme, start := range testenv.Emulators {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			w := exactly(t, rig.Options{Env: server.Env})
			w.Store = server.Store + "/k8s.local/backups/etcd/main"
			must(t, w.Form(3, etcd2))
			data, writer := w.load(cluster.V2, 200), w.write(cluster.V2)
			w.run("set-version", linked)
			acknowledged := w.acknowledged(writer)
			w.holds(cluster.V3, data, acknowledged)

			// The next leader is chosen by compare-and-swap, and reads the backups and the journal of this one.
			held := w.read(cluster.V3)
			at := w.between(cluster.V3, rig.Data{"/registry/journaled": "x"})
			held["/registry/journaled"] = "x"
			w.between(cluster.V3, rig.Data{"/registry/too-late": "x"})
			old := w.leader()
			old.Kill()
			w.start(old)
			w.run("wait")
			w.run("restore", "--to-time", at, "--yes")
			w.holdsExactly(cluster.V3, held)
		})
	}
}
