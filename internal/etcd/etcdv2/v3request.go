package etcdv2

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// v3Fields returns the numbers of fields of [etcdserverpb.InternalRaftRequest]. It has one for each kind of request.
func v3Fields(names ...protoreflect.Name) (numbers []protowire.Number) {
	for _, name := range names {
		numbers = append(numbers, v3Field(name))
	}
	return numbers
}

func v3Field(name protoreflect.Name) protowire.Number {
	return (&etcdserverpb.InternalRaftRequest{}).ProtoReflect().Descriptor().Fields().ByName(name).Number()
}

var (
	v3Envelope    = v3Fields("ID", "header")
	v3KeyWrites   = v3Fields("put", "delete_range", "txn")
	v3LeaseGrant  = v3Field("lease_grant")
	v3LeaseRevoke = v3Field("lease_revoke")
	// The requests about authentication have the numbers from v3FirstAuth up to, and not including, v3AfterAuth.
	v3FirstAuth = v3Field("auth_enable")
	v3AfterAuth = v3Field("cluster_version_set")
	v3AuthReads = v3Fields("authenticate", "auth_status", "auth_user_get", "auth_user_list", "auth_role_get", "auth_role_list")
)

// v3Request returns the field number and the encoded body of the v3 request in e. For any other entry, the number
// is zero. It does not decode the whole request: that would copy every value, and would fail on a user's or a role's
// name that is not UTF-8, which older servers accept.
func (e Entry) v3Request() (kind protowire.Number, body []byte) {
	for b := e.Data; len(b) > 0 && !e.Membership; {
		number, _, n := protowire.ConsumeField(b)
		if n < 0 || number == fieldMethod { // in a v2 request, bare or wrapped, this field comes right after the ID
			break
		}
		if !slices.Contains(v3Envelope, number) {
			_, _, tag := protowire.ConsumeTag(b)
			body, _ = protowire.ConsumeBytes(b[tag:n])
			return number, body
		}
		b = b[n:]
	}
	return 0, nil
}

func isAuth(kind protowire.Number) bool { return kind >= v3FirstAuth && kind < v3AfterAuth }

// changesV3 reports whether e is a v3 put, delete or transaction, or any request about authentication.
func (e Entry) changesV3() bool {
	kind, _ := e.v3Request()
	return slices.Contains(v3KeyWrites, kind) || isAuth(kind)
}

// ChangesAuth reports whether e asks to change v3's users or roles, or to turn authentication on or off.
// The log does not say whether etcd granted the request.
func (e Entry) ChangesAuth() bool {
	kind, _ := e.v3Request()
	return isAuth(kind) && !slices.Contains(v3AuthReads, kind)
}

// Lease returns the lease that e grants, with its time to live in seconds, or the lease that it revokes, with a time
// of zero. For any other entry the ID is zero. A lease that expires is revoked through the log too.
func (e Entry) Lease() (id, ttl int64) {
	const maxTTL = 9_000_000_000 // etcd refuses more
	kind, body := e.v3Request()
	if kind == v3LeaseGrant {
		var grant etcdserverpb.LeaseGrantRequest
		if proto.Unmarshal(body, &grant) == nil && grant.TTL <= maxTTL {
			return grant.ID, max(grant.TTL, 1)
		}
	}
	if kind == v3LeaseRevoke {
		var revoke etcdserverpb.LeaseRevokeRequest
		if proto.Unmarshal(body, &revoke) == nil {
			return revoke.ID, 0
		}
	}
	return 0, 0
}
