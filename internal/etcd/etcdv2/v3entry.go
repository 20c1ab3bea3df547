package etcdv2

import "google.golang.org/protobuf/encoding/protowire"

// The fields of etcdserverpb.InternalRaftRequest.
const (
	v3Put, v3DeleteRange, v3Txn  = 4, 5, 6
	v3LeaseGrant, v3LeaseRevoke  = 8, 9
	v3FirstAuth, v3FirstCluster  = 1000, 1300
	v3Authenticate, v3AuthStatus = 1012, 1013
	v3UserGet, v3UserList        = 1102, 1106
	v3RoleList, v3RoleGet        = 1107, 1202
)

// v3Request returns the kind and the body of the v3 request in e. The kind of any other entry is zero.
func (e Entry) v3Request() (kind protowire.Number, body []byte) {
	const id, header = 1, 100
	for b := e.Data; len(b) > 0 && !e.Membership; {
		number, _, n := protowire.ConsumeField(b)
		if n < 0 || number == fieldMethod { // which a v2 request has first, bare or wrapped
			break
		}
		if number != id && number != header {
			_, _, tag := protowire.ConsumeTag(b)
			body, _ = protowire.ConsumeBytes(b[tag:n])
			return number, body
		}
		b = b[n:]
	}
	return 0, nil
}

// changesV3 reports whether e is a v3 put, delete, transaction or request about users.
func (e Entry) changesV3() bool {
	kind, _ := e.v3Request()
	return kind == v3Put || kind == v3DeleteRange || kind == v3Txn || kind >= v3FirstAuth && kind < v3FirstCluster
}

// ChangesAuth reports whether e asks to change v3's users or roles, or to turn authentication on or off.
// The log does not say whether etcd granted the request.
func (e Entry) ChangesAuth() bool {
	switch kind, _ := e.v3Request(); kind {
	case v3Authenticate, v3AuthStatus, v3UserGet, v3UserList, v3RoleList, v3RoleGet:
		return false
	default:
		return kind >= v3FirstAuth && kind < v3FirstCluster
	}
}

// Lease returns the lease that e grants, with its time to live in seconds, or the one that it revokes,
// with a time of zero. The ID is zero for any other entry. A lease that runs out is revoked through the log too.
func (e Entry) Lease() (id, ttl int64) {
	const longest = 9_000_000_000 // etcd refuses more
	switch kind, body := e.v3Request(); kind {
	case v3LeaseGrant:
		m, _ := parse(body)
		if ttl = int64(m.ints[1]); ttl > longest {
			return 0, 0
		}
		return int64(m.ints[2]), max(ttl, 1)
	case v3LeaseRevoke:
		m, _ := parse(body)
		return int64(m.ints[1]), 0
	default:
		return 0, 0
	}
}
