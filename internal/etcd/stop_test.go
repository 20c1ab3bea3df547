package etcd_test

import (
	"context"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

// A later 3.5 runs in place of 3.5.2. Both are slow to exit while a watch is open.
func TestAVersionThatIsNotCrashSafeIsNeverKilled(t *testing.T) {
	for how, stop := range map[string]func(*etcd.Process){
		"stopped": func(p *etcd.Process) { p.Stop(0) },
		"halted":  (*etcd.Process).Halt,
	} {
		for version, graceful := range map[string]bool{"3.5.2": true, "3.5.3": false} {
			m := etcdtest.Start(t, "3.5.36", etcd.Seed{})
			<-m.V3.Watch(t.Context(), "key", clientv3.WithCreatedNotify())
			m.Process.Version = cluster.MustVersion(version)
			stop(m.Process)
			if exit := m.Process.Exit(); exit.Graceful != graceful {
				t.Errorf("%s, when %s, ended with %+v", version, how, exit)
			}
		}
	}
}

func TestAMemberThatHasDiedDoesNotHoldUpAComparison(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcd.LinkedVersion.String(), etcd.Seed{})
	m.Process.Stop(0)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := m.HashAt(ctx, 1); err == nil || ctx.Err() != nil {
		t.Errorf("it gave %v, and its caller's context %v", err, ctx.Err())
	}
}
