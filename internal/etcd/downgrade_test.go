package etcd_test

import (
	"fmt"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestADowngradeIsEnabledOnlyAfterARaftSnapshot(t *testing.T) {
	const snapshotCount = 2000
	for from, to := range map[string]string{"3.6.17": "3.5.36", etcd.LinkedVersion.String(): "3.6.17"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			m := etcdtest.Start(t, from, etcd.Seed{}, etcd.Flag{Name: "snapshot-count", Value: fmt.Sprint(snapshotCount)})
			entries := func() uint64 {
				status, err := m.V3.Status(t.Context(), m.Config.ClientURL)
				testenv.Must(t, err)
				return status.RaftIndex
			}
			members := []*etcd.Client{m.Client}
			if err := m.EnableDowngrade(t.Context(), cluster.MustVersion("3.3.15"), members); err == nil || entries() > 100 {
				t.Fatalf("a downgrade that etcd refuses: got %v, and %d entries in the log", err, entries())
			}
			testenv.Must(t, m.EnableDowngrade(t.Context(), cluster.MustVersion(to), members))
			if n := entries(); n <= snapshotCount || n > 2*snapshotCount {
				t.Errorf("the log has %d entries, want enough for one raft snapshot at %d, and too few for two", n, snapshotCount)
			}
		})
	}
}
