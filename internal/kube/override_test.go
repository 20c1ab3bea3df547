package kube

import (
	"net/netip"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAnOverrideThatSpeaksOnlyGRPCServesV3(t *testing.T) {
	apart := etcd.URLs(cluster.HTTP, netip.AddrPortFrom(testenv.Addr(t), 2383))
	m := etcdtest.Start(t, "3.5.36", etcd.Seed{}, etcd.Flag{Name: etcd.HTTPFlag, Value: apart[0]})
	if k, err := (&APIServer{}).AskOverride(t.Context(), m.Config.ClientURL); err != nil || k.Needs != cluster.Etcd3 {
		t.Errorf("got %+v, %v", k, err)
	}
}
