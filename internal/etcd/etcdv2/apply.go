package etcdv2

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Entry is one entry of the raft log.
type Entry struct {
	Index, Term uint64
	// Membership is true for a change of members, which uses up v2 indexes too.
	Membership bool
	Data       []byte
	// Seen is when this process first read it.
	Seen time.Time
}

type method string

const (
	post       method = "POST"
	put        method = "PUT"
	del        method = "DELETE"
	quorumRead method = "QGET"
	tick       method = "SYNC"
)

// The fields of etcdserverpb.Request.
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

type request struct{ message }

func (r *request) method() method { return method(r.bytes[fieldMethod]) }
func (r *request) path() string   { return path.Join("/", string(r.bytes[fieldPath])) }
func (r *request) is(field int) bool {
	return r.ints[field] != 0
}

// request returns the v2 request in e, bare or wrapped. A v3 request or a no-op has no method.
func (e Entry) request() *request {
	data := e.Data
	for depth := 0; depth < 2 && !e.Membership; depth++ {
		m, ok := parse(data)
		if r := (&request{m}); ok && slices.Contains([]method{post, put, del, quorumRead, tick}, r.method()) {
			return r
		}
		data = m.bytes[fieldMethod]
	}
	return &request{}
}

// Changes reports whether e may change the keyspace or its index, other than by expiry.
func (e Entry) Changes() bool {
	m := e.request().method()
	return e.Membership || m == post || m == put || m == del
}

// Expires reports whether e is a tick of the clock, which removes the keys whose time is up.
func (e Entry) Expires() bool { return e.request().method() == tick }

// Apply replays one committed entry. Requests that failed are in the log too, and fail here alike.
func (k *Keyspace) Apply(e Entry) error {
	if e.Membership {
		return k.applyMembership(e.Data)
	}
	switch r := e.request(); r.method() {
	case post:
		k.create(path.Join(r.path(), k.uniqueName()), r.is(fieldDir), string(r.bytes[fieldValue]), instant(r.ints[fieldExpiration]), false)
	case put:
		k.applyPut(r)
	case del:
		k.applyDelete(r)
	case tick:
		k.expire(instant(r.ints[fieldTime]))
	case quorumRead:
	}
	return nil
}

func (r *request) conditional() bool { return r.is(fieldPrevIndex) || len(r.bytes[fieldPrevValue]) > 0 }

func (r *request) matches(n *node) bool {
	return n != nil && !n.isDir() &&
		(!r.is(fieldPrevIndex) || n.modified == r.ints[fieldPrevIndex]) &&
		(len(r.bytes[fieldPrevValue]) == 0 || n.value.String() == string(r.bytes[fieldPrevValue]))
}

func (k *Keyspace) applyPut(r *request) {
	p, given, expires := r.path(), string(r.bytes[fieldValue]), instant(r.ints[fieldExpiration])
	n, value := k.find(p), given
	if r.is(fieldRefresh) && n != nil {
		value = n.value.String()
	}
	switch {
	case r.has[fieldPrevExist] && !r.is(fieldPrevExist):
		k.create(p, r.is(fieldDir), given, expires, false)
	case r.conditional():
		if r.matches(n) {
			k.update(n, value, expires)
		}
	case r.has[fieldPrevExist]:
		if n != nil && !readOnly(p) && (!n.isDir() || given == "" && !k.FixedDirectories) {
			k.update(n, value, expires)
		}
	case r.is(fieldRefresh) && n == nil:
	case strings.HasPrefix(p, membersDir) && k.find(path.Dir(p)) == nil: // a removed member's last word
	default:
		k.create(p, r.is(fieldDir), value, expires, true)
	}
}

func (k *Keyspace) applyDelete(r *request) {
	switch n := k.find(r.path()); {
	case n == nil, readOnly(r.path()):
	case r.conditional() && !r.matches(n):
	case !n.isDir(), r.is(fieldRecursive), r.is(fieldDir) && len(n.children) == 0:
		k.remove(n)
	}
}

const membersDir, removedDir = "/0/members/", "/0/removed_members/"

type raftAttributes struct {
	PeerURLs  []string `json:"peerURLs"`
	IsLearner bool     `json:"isLearner,omitempty"`
}

// applyMembership changes "/0" as etcd does, refusals included, so that the index keeps in step.
func (k *Keyspace) applyMembership(data []byte) error {
	const remove, update = 1, 2
	change, ok := parse(data)
	var member struct {
		raftAttributes
		IsPromote bool `json:"isPromote"`
	}
	if context := change.bytes[4]; !ok || len(context) > 0 && json.Unmarshal(context, &member) != nil {
		return fmt.Errorf("%w: a change of members cannot be read", ErrDamaged)
	}
	kind, id := change.ints[2], strconv.FormatUint(change.ints[3], 16)
	key := membersDir + id + "/raftAttributes"
	value, _ := json.Marshal(member.raftAttributes)
	switch known := k.find(key); {
	case k.find(removedDir+id) != nil:
	case known != nil && kind == remove:
		k.remove(known.parent)
		k.create(removedDir+id, false, "", 0, false)
	case known != nil && member.IsPromote:
		if voter := strings.Replace(known.value.String(), `,"isLearner":true`, "", 1); len(voter) != known.value.size {
			k.update(known, voter, 0)
		}
	case k.takenByAnother(id, member.PeerURLs):
	case known != nil && kind == update:
		k.update(known, string(value), 0)
	case known == nil && kind != remove && kind != update && !member.IsPromote:
		k.create(key, false, string(value), 0, false)
	}
	return nil
}

func (k *Keyspace) takenByAnother(id string, urls []string) bool {
	members := k.find(membersDir)
	if members == nil {
		return false
	}
	for other, n := range members.children {
		attributes := n.children["raftAttributes"]
		if other != id && attributes != nil &&
			slices.ContainsFunc(urls, func(url string) bool { return strings.Contains(attributes.value.String(), strconv.Quote(url)) }) {
			return true
		}
	}
	return false
}
