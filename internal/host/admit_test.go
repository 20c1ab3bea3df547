package host

import (
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// etcd writes the cluster's version to its log some moments after it first serves.
func TestDataWithoutAVersionIsAdoptedAtTheSpecs(t *testing.T) {
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	testenv.Must(t, err)
	testenv.Must(t, s.Put(t.Context(), control.SpecKey, []byte(`{"memberCount": 1, "etcdVersion": "3.5.36"}`)))
	a, m := &agent{setup: setup{store: s}}, &adopt.Member{}
	if err := a.admit(t.Context(), m, nil); err != nil || m.Setup.Version.String() != "3.5.36" {
		t.Fatalf("got %s, %v", m.Setup.Version, err)
	}
}
