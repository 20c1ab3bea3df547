package migrate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

// member holds v2 keys, given as pairs. After each read of them, between is called if it is set.
func member(t *testing.T, between *func(), pairs ...string) Member {
	m := etcdtest.Start(t, "3.1.12", etcd.Seed{})
	for i := 0; i < len(pairs); i += 2 {
		must(t, m.PutV2(t.Context(), pairs[i], pairs[i+1], false, 0))
	}
	return on(m, between)
}

func on(m *etcdtest.Member, between *func()) Member {
	return Member{Client: m.Client, Limits: cluster.DefaultLimits, V2: func(ctx context.Context) (*etcdv2.Keyspace, error) {
		replica, err := etcdv2.Load(ctx, m.Source())
		if err != nil {
			return nil, err
		}
		if replica.Close(); *between != nil {
			do := *between
			*between = nil
			do()
		}
		return replica.Keyspace, nil
	}}
}

func TestAConversionThatWasOvertakenWritesNothing(t *testing.T) {
	var between func()
	c := Calico{Member: member(t, &between, calico.ReadyKey, "true", "/calico/v1/config/CalicoVersion", "v2.6.5")}
	must(t, c.Pause(t.Context()))
	between = func() { must(t, c.Abort(t.Context())) }
	_, err := c.Convert(t.Context())
	left := values(t, c.Member, "/")
	ready, _, _ := c.Client.GetV2(t.Context(), calico.ReadyKey)
	if !errors.Is(err, errOvertaken) || len(left) > 0 || ready != "true" {
		t.Fatalf("got %v; v3 holds %v, and Calico's readiness is %s", err, left, ready)
	}
}

func TestMarkersOfEachFormat(t *testing.T) {
	c := Calico{Member: member(t, new(func()), calico.ReadyKey, "true")}
	first, err := os.ReadFile("testdata/marker-1.json")
	must(t, err)
	for marker, want := range map[string]string{
		string(first): "has been resumed", `{"format":1,"progress":"writing"}`: "did not finish", `{"format":2}`: "newer format",
	} {
		_, err := c.Client.V3.Put(t.Context(), MarkerKey, marker)
		must(t, err)
		if err := c.CheckComplete(t.Context()); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", marker, err)
		}
	}
}

func TestAMoveLosesNoWriteAndOverwritesNothing(t *testing.T) {
	var between func()
	p := Prefix{
		Member: member(t, &between, "/p/a", "old", "/p/_b", "hidden", "/p/kept/c", "c", "/pq", "d"),
		Path:   "/p", Keep: cluster.Prefixes{"/p/kept"}, Move: true,
	}
	_, err := p.Client.V3.Put(t.Context(), "/p/a", "another")
	must(t, err)
	if err := p.Check(t.Context()); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), `"/p/a"`) {
		t.Fatalf("a clash gave %v", err)
	}
	if _, err := p.Release(t.Context()); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), `"/p/a"`) {
		t.Fatalf("a clash that came after the check gave %v", err)
	}
	_, err = p.Client.V3.Delete(t.Context(), "/p/a")
	must(t, err)
	between = func() { must(t, p.Client.PutV2(t.Context(), "/p/a", "new", false, 0)) }
	_, err = p.Release(t.Context())
	must(t, err)
	moved := values(t, p.Member, "/")
	k, _ := p.V2(t.Context())
	if len(moved) != 2 || moved["/p/a"] != "new" || moved["/p/_b"] != "hidden" || k.Survey(nil).Keys != 2 {
		t.Fatalf("v3 holds %v, and v2 %+v", moved, k.Survey(nil))
	}
}

func TestAConversionKeepsToTheMembersLimit(t *testing.T) {
	m := etcdtest.Start(t, "3.3.15", etcd.Seed{}, etcd.Flag{Name: "max-request-bytes", Value: "8192"})
	c := Calico{Member: on(m, new(func()))}
	c.Limits.RequestBytes = 8192
	must(t, m.PutV2(t.Context(), "/calico/v1/config/CalicoVersion", "v2.6.5", false, 0))
	for i := range 60 {
		must(t, m.PutV2(t.Context(), fmt.Sprintf("%shandle/%0200d", calico.IPAM, i), `{"block":{}}`, false, 0))
	}
	must(t, c.Pause(t.Context()))
	_, err := c.Convert(t.Context())
	must(t, err)
}

func values(t *testing.T, m Member, prefix string) map[string]string {
	reply, err := m.get(t.Context(), prefix, clientv3.WithPrefix())
	must(t, err)
	all := map[string]string{}
	for _, kv := range reply.Kvs {
		all[string(kv.Key)] = string(kv.Value)
	}
	return all
}

// withoutV2 returns the member with every request of its v2 API failing.
func withoutV2(t *testing.T, m Member) Member {
	down := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(down.Close)
	client, err := etcd.Dial(down.URL, cluster.MustVersion("2.3.8"), nil)
	must(t, err)
	client.V3, m.Client = m.Client.V3, client
	return m
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want a refusal with %q", err, want)
	}
}
