package storeio_test

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/host/storeio"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func open(t *testing.T) storeio.Store {
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	testenv.Must(t, err)
	return storeio.Store{Store: s}
}

func TestAMisnamedSettingsFileIsWarnedOf(t *testing.T) {
	for key, warns := range map[store.Key]bool{"control/settings.yml": true, "control/Settings.yaml": true, "control/settings.yaml": false} {
		s := open(t)
		testenv.Must(t, s.Put(t.Context(), key, []byte("backupInterval: 1m")))
		v := cluster.View{
			Local:     cluster.Local{Record: &cluster.Record{Goal: cluster.Goal{Settings: cluster.DefaultSettings()}}},
			Desired:   s.Do(t.Context(), node.ReadDesired{All: true}).(node.DesiredRead).Files.Desired,
			Inventory: s.Do(t.Context(), node.ReadInventory{}).(node.InventoryRead).Inventory,
		}
		if problems := plan.Status(&v, plan.Step{}).Problems; problems.Has(cluster.CodeSettingsMissing) != warns {
			t.Errorf("with %s: %v", key, problems)
		}
	}
}

func TestARequestIsClearedUnlessAnotherHasItsSlot(t *testing.T) {
	s := open(t)
	_, err := control.SwapRequest(t.Context(), s, cluster.Request{Format: cluster.Format, ID: "new", Kind: cluster.AskRestore}, store.Absent)
	testenv.Must(t, err)
	inSlot := func(cleared cluster.RequestID) cluster.RequestKind {
		testenv.Must(t, control.ClearRequest(t.Context(), s, cleared))
		return s.Do(t.Context(), node.ReadRequest{}).(node.RequestRead).Request.Kind
	}
	if other, own := inSlot("old"), inSlot("new"); other != cluster.AskRestore || own != cluster.AskRefresh {
		t.Errorf("the slot had %s, and then %s", other, own)
	}
}
