package etcd_test

import (
	"errors"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAuthenticationIsSeenOnlyWhenItIsOn(t *testing.T) {
	for _, version := range []string{"3.2.21", "3.3.15", "3.4.16"} {
		m, ctx := etcdtest.Start(t, version, etcd.Seed{}), t.Context()
		before, err1 := m.AuthEnabled(ctx)
		_, err2 := m.V3.UserAdd(ctx, "root", "a password")
		_, err3 := m.V3.UserGrantRole(ctx, "root", "root")
		_, err4 := m.V3.AuthEnable(ctx)
		after, err5 := m.AuthEnabled(ctx)
		testenv.Must(t, errors.Join(err1, err2, err3, err4, err5))
		if before || !after {
			t.Errorf("%s: it seems on: %v before, and %v after", version, before, after)
		}
	}
}
