package etcdv2

import (
	"path"

	"google.golang.org/protobuf/encoding/protowire"
)

type method string

const (
	post       method = "POST"
	put        method = "PUT"
	del        method = "DELETE"
	quorumRead method = "QGET"
	tick       method = "SYNC"
)

// The field numbers of etcd2's etcdserverpb.Request. It is decoded by hand, because today's etcd
// libraries no longer have that type.
const (
	fieldMethod     = 2
	fieldPath       = 3
	fieldValue      = 4
	fieldDir        = 5
	fieldPrevValue  = 6
	fieldPrevIndex  = 7
	fieldPrevExist  = 8
	fieldExpiration = 9
	fieldRecursive  = 12
	fieldTime       = 15
	fieldRefresh    = 17
)

// request is a v2 request. Its slices point into the entry's data.
type request struct {
	// method is empty for an entry that is no v2 request.
	method                    method
	rawPath, value, prevValue []byte
	prevIndex                 uint64
	// hasPrevExist tells a prevExist that is false from one that was left out.
	hasPrevExist, prevExist bool
	dir, recursive, refresh bool
	expiration, time        instant
}

func (r *request) path() string { return path.Join("/", string(r.rawPath)) }

// request returns the v2 request in e. For a v3 request, a change of members or a no-op, it returns the zero request.
func (e Entry) request() request {
	if e.Membership {
		return request{}
	}
	// The request is either bare or wrapped in an InternalRaftRequest, which has it in the field that a bare one
	// has its method in.
	r, inner := decodeRequest(e.Data)
	if r.method == "" {
		r, _ = decodeRequest(inner)
	}
	return r
}

// decodeRequest returns the request in b. If that has no known method, it returns the method's field instead.
func decodeRequest(b []byte) (r request, methodField []byte) {
	for len(b) > 0 {
		number, kind, n := protowire.ConsumeTag(b)
		if n < 0 {
			return request{}, methodField
		}
		b = b[n:]
		integer, bytes, n := consumeValue(number, kind, b)
		if n < 0 {
			return request{}, methodField
		}
		b = b[n:]
		if number == fieldMethod {
			methodField = bytes
		}
		r.set(number, integer, bytes)
	}
	for _, known := range [...]method{post, put, del, quorumRead, tick} {
		if string(methodField) == string(known) {
			r.method = known
			return r, nil
		}
	}
	return request{}, methodField
}

// consumeValue reads the value of a field, and returns its length as [protowire.ConsumeFieldValue] does.
func consumeValue(number protowire.Number, kind protowire.Type, b []byte) (integer uint64, bytes []byte, n int) {
	if kind == protowire.VarintType {
		integer, n = protowire.ConsumeVarint(b)
		return integer, nil, n
	}
	if kind == protowire.BytesType {
		bytes, n = protowire.ConsumeBytes(b)
		return 0, bytes, n
	}
	return 0, nil, protowire.ConsumeFieldValue(number, kind, b)
}

func (r *request) set(field protowire.Number, integer uint64, bytes []byte) {
	switch int(field) {
	case fieldPath:
		r.rawPath = bytes
	case fieldValue:
		r.value = bytes
	case fieldDir:
		r.dir = integer != 0
	case fieldPrevValue:
		r.prevValue = bytes
	case fieldPrevIndex:
		r.prevIndex = integer
	case fieldPrevExist:
		r.hasPrevExist, r.prevExist = true, integer != 0
	case fieldExpiration:
		r.expiration = instant(integer)
	case fieldRecursive:
		r.recursive = integer != 0
	case fieldTime:
		r.time = instant(integer)
	case fieldRefresh:
		r.refresh = integer != 0
	}
}

// Changes reports whether e may change the v2 keyspace or its index, other than by expiry.
func (e Entry) Changes() bool {
	m := e.request().method
	return e.Membership || m == post || m == put || m == del
}

// Expires reports whether e is a tick of the clock, which removes the keys whose time is up.
func (e Entry) Expires() bool { return e.request().method == tick }
