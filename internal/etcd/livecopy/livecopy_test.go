package livecopy_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/livecopy"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

func TestMain(m *testing.M) {
	etcd.RunLinkedIfAsked()
	os.Exit(m.Run())
}

func standby(t *testing.T, old *etcdtest.Member, version string) (*livecopy.Copy, *etcdtest.Member) {
	target := livecopy.Target{Version: cluster.MustVersion(version), Limits: cluster.DefaultLimits}
	if target.Version.HasV2() {
		target.Keep, target.ServesV2 = cluster.Prefixes{"/kept"}, true
	}
	replica, err := etcdv2.Load(t.Context(), old.Source())
	must(t, err)
	seed := etcd.Seed{DB: filepath.Join(t.TempDir(), "db"), V2: replica.Kept(target.Keep)}
	db, err := etcdv3.Edit(seed.DB)
	must(t, err)
	moves := func(n etcdv2.Node) bool { return etcdv2.Moves(n, target.Keep) }
	must(t, errors.Join(replica.WriteV3(db, moves, 0, time.Now()), db.Seal(1e9), db.Close()))
	m := livecopy.New(replica, old.ProbeV2, target)
	t.Cleanup(m.Close)
	return m, etcdtest.Start(t, version, seed)
}

func TestRandomRequestsComeOutRight(t *testing.T) {
	for i, version := range etcdtest.V3Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			etcdtest.Binary(t, version)
			rng, old := rand.New(rand.NewPCG(uint64(i), 0)), etcdtest.Start(t, "2.3.8", etcd.Seed{})
			old.Churn(t, rng, 200)
			m, fresh := standby(t, old, version)
			for range 10 {
				old.Churn(t, rng, 60)
				must(t, m.CatchUp(t.Context(), fresh.Client))
			}
			must(t, old.PutV2(t.Context(), "/ttl", "", true, 1000))
			must(t, m.Converge(t.Context(), fresh.Client))
			must(t, old.PutV2(t.Context(), "/ttl/_last", "", false, 0))
			old.Process.Stop(10 * time.Second)
			must(t, m.Tail(t.Context(), fresh.Client))

			got, err := fresh.V3.Get(t.Context(), "/ttl", clientv3.WithPrefix())
			if err != nil || len(got.Kvs) != 1 || string(got.Kvs[0].Key) != "/ttl/_last" || got.Kvs[0].ModRevision <= 1e9 {
				t.Fatalf("got %v, %v", got, err)
			}
			lease, err := fresh.V3.TimeToLive(t.Context(), clientv3.LeaseID(got.Kvs[0].Lease))
			if err != nil || lease.GrantedTTL < 990 || lease.GrantedTTL > 1015 {
				t.Fatalf("the directory's TTL became %v, %v", lease, err)
			}
			if m := fresh.Binary.Version; m.HasV2() && fresh.PutV2(t.Context(), "/registry/pods/x", "", false, 0) == nil {
				t.Fatal("an apiserver that speaks etcd2 could write")
			}
		})
	}
}

func TestADifferenceIsFound(t *testing.T) {
	t.Parallel()
	old := etcdtest.Start(t, "2.3.8", etcd.Seed{})
	must(t, old.PutV2(t.Context(), "/key", "value", false, 0))
	m, fresh := standby(t, old, etcd.LinkedVersion.String())
	for _, c := range []struct {
		spoil, fix clientv3.Op
		want       string
	}{
		{clientv3.OpPut("/key", "other"), clientv3.OpPut("/key", "value"), "another value"},
		{clientv3.OpDelete("/key"), clientv3.OpPut("/key", "value"), "missing"},
		{clientv3.OpPut("extra", ""), clientv3.OpDelete("extra"), "only on the standby"},
	} {
		_, err := fresh.V3.Do(t.Context(), c.spoil)
		must(t, err)
		if err := m.CatchUp(t.Context(), fresh.Client); !errors.Is(err, etcdv2.ErrMismatch) || !strings.Contains(err.Error(), c.want) {
			t.Fatalf("got %v, want %q", err, c.want)
		}
		_, err = fresh.V3.Do(t.Context(), c.fix)
		must(t, err)
	}
	must(t, old.PutV2(t.Context(), "/fits", strings.Repeat("x", 1536<<10-256-len("/fits")), false, 0))
	must(t, m.CatchUp(t.Context(), fresh.Client))
	must(t, old.PutV2(t.Context(), "/huge", strings.Repeat("x", 1536<<10), false, 0))
	if err := m.Converge(t.Context(), fresh.Client); !errors.Is(err, livecopy.ErrUnfit) {
		t.Fatalf("got %v", err)
	}
}
