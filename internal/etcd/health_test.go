package etcd

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestTheMemberListIsNoOlderThanTheQuorumRead(t *testing.T) {
	var caughtUp atomic.Bool
	replaying := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		members := `{"id":"a"}`
		caughtUp.CompareAndSwap(false, strings.HasPrefix(r.URL.Path, keysPath))
		if caughtUp.Load() {
			members += `,{"id":"b"}`
		}
		fmt.Fprintf(w, `{"members":[%s]}`, members)
	}))
	defer replaying.Close()
	c, err := Dial(replaying.URL, cluster.MustVersion("2.3.8"), nil)
	testenv.Must(t, err)
	if h := c.Health(t.Context()); !h.Serving || len(h.Members) != 2 {
		t.Fatalf("got %+v", h)
	}
}

// lagging is a member that catches up, from revision 5 to 9, between its status and a quorum read.
type lagging struct {
	etcdserverpb.UnimplementedKVServer
	etcdserverpb.UnimplementedMaintenanceServer
}

func (lagging) Status(context.Context, *etcdserverpb.StatusRequest) (*etcdserverpb.StatusResponse, error) {
	return &etcdserverpb.StatusResponse{Header: &etcdserverpb.ResponseHeader{Revision: 5}, Leader: 1}, nil
}

func (lagging) Range(context.Context, *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	return &etcdserverpb.RangeResponse{Header: &etcdserverpb.ResponseHeader{Revision: 9}}, nil
}

func TestTheRevisionIsNoOlderThanTheQuorumRead(t *testing.T) {
	v3 := grpc.NewServer()
	etcdserverpb.RegisterKVServer(v3, lagging{})
	etcdserverpb.RegisterMaintenanceServer(v3, lagging{})
	member := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			v3.ServeHTTP(w, r)
		} else {
			fmt.Fprint(w, "{}")
		}
	}))
	member.Config.Protocols = &http.Protocols{}
	member.Config.Protocols.SetHTTP1(true)
	member.Config.Protocols.SetUnencryptedHTTP2(true)
	member.Start()
	defer member.Close()
	c, err := Dial(member.URL, LinkedVersion, nil)
	testenv.Must(t, err)
	defer c.Close()
	if h := c.Health(t.Context()); !h.Serving || h.Revision != 9 {
		t.Fatalf("got %+v", h)
	}
}
