package etcdv2

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func entryOf(t *testing.T, r *etcdserverpb.InternalRaftRequest) Entry {
	r.ID, r.Header = 1, &etcdserverpb.RequestHeader{ID: 1, Username: "user"}
	data, err := proto.Marshal(r)
	testenv.Must(t, err)
	return Entry{Data: bytes.Replace(data, []byte("user"), []byte("\xffser"), 1)} // older servers accept such a name
}

// A kind of request that a new etcd release adds fails here, if it is about authentication but numbered elsewhere.
func TestEveryKindOfV3RequestIsClassified(t *testing.T) {
	fields := (&etcdserverpb.InternalRaftRequest{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field, request := fields.Get(i), &etcdserverpb.InternalRaftRequest{}
		name := string(field.Name())
		if name == "ID" || name == "header" {
			continue
		}
		request.ProtoReflect().Mutable(field)
		e, auth := entryOf(t, request), strings.HasPrefix(name, "auth")
		reads := slices.Contains([]string{"get", "list", "status", "authenticate"}, name[strings.LastIndex(name, "_")+1:])
		writes := slices.Contains([]string{"put", "delete_range", "txn"}, name)
		if e.ChangesAuth() != (auth && !reads) || e.changesV3() != (auth || writes) || e.Changes() {
			t.Errorf("%s: changes auth %v, v3 %v, v2 %v", name, e.ChangesAuth(), e.changesV3(), e.Changes())
		}
	}
	if v2 := (Entry{Data: putRequest("/1/key")}); v2.changesV3() {
		t.Error("a v2 request is taken for a v3 one")
	}
}

func TestLeasesAreReadFromTheLog(t *testing.T) {
	type request = etcdserverpb.InternalRaftRequest
	for r, want := range map[*request][2]int64{
		{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: -7, TTL: 60}}:  {-7, 60},
		{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: 7}}:            {7, 1},
		{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: 7, TTL: 1e10}}: {0, 0},
		{LeaseRevoke: &etcdserverpb.LeaseRevokeRequest{ID: 7}}:          {7, 0},
		{Put: &etcdserverpb.PutRequest{Lease: 7}}:                       {0, 0},
	} {
		if id, ttl := entryOf(t, r).Lease(); [2]int64{id, ttl} != want {
			t.Errorf("%v: got lease %d of %d s", r, id, ttl)
		}
	}
}
