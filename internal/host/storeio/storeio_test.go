package storeio_test

import (
	"strings"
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

// statusWith returns the status of a store that has just one file.
func statusWith(t *testing.T, key store.Key, body string) cluster.Status {
	s := open(t)
	testenv.Must(t, s.Put(t.Context(), key, []byte(body)))
	v := cluster.View{
		Local:     cluster.Local{Record: &cluster.Record{Goal: cluster.Goal{Settings: cluster.DefaultSettings()}}},
		Desired:   s.Do(t.Context(), node.ReadDesired{All: true}).(node.DesiredRead).Files.Desired,
		Inventory: s.Do(t.Context(), node.ReadInventory{}).(node.InventoryRead).Inventory,
	}
	return plan.Status(&v, plan.Step{})
}

func TestAMisnamedSettingsFileIsWarnedOf(t *testing.T) {
	for key, warns := range map[store.Key]bool{"control/settings.yml": true, "control/Settings.yaml": true, "control/settings.yaml": false} {
		if problems := statusWith(t, key, "backupInterval: 1m").Problems; problems.Has(cluster.CodeSettingsMissing) != warns {
			t.Errorf("with %s: %v", key, problems)
		}
	}
}

func TestAnInvalidRestoreCommandIsWarnedOf(t *testing.T) {
	const valid = `{"timestamp":"7","restoreBackup":{"backup":"2030-01-01T00:00:00Z-000005"}}`
	for _, body := range []string{valid, "", valid[:40], `{"timestamp":"7","restoreBackup":{}}`, valid + strings.Repeat(" ", 1<<20)} {
		problems := statusWith(t, "control/2030-01-02T00:00:00Z-000000/_command.json", body).Problems
		if problems.Has(cluster.CodeRestoreCommandInvalid) != (body != valid) {
			t.Errorf("with %.100q: %v", body, problems)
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
