package etcd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/testenv"
)

func TestTheMemberListIsNoOlderThanTheQuorumRead(t *testing.T) {
	var caughtUp atomic.Bool
	replaying := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		members := `{"id":"a"}`
		if caughtUp.CompareAndSwap(false, strings.HasPrefix(r.URL.Path, keysPath)); caughtUp.Load() {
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
