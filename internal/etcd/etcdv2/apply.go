package etcdv2

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// Apply replays one committed entry. Requests that failed on the server are in the log too, and fail here in
// the same way: they change nothing.
func (k *Keyspace) Apply(e Entry) error {
	if e.Membership {
		return k.applyMembership(e.Data)
	}
	switch r := e.request(); r.method {
	case post:
		k.create(path.Join(r.path(), k.uniqueName()), r.dir, r.value, r.expiration, false)
	case put:
		k.applyPut(&r)
	case del:
		k.applyDelete(&r)
	case tick:
		k.expire(r.time)
	case quorumRead:
	}
	return nil
}

// conditional reports whether r is a compare-and-swap or a compare-and-delete.
func (r *request) conditional() bool { return r.prevIndex != 0 || len(r.prevValue) > 0 }

// matches reports whether n meets r's conditions.
func (r *request) matches(n *node) bool {
	return n != nil && !n.isDir() &&
		(r.prevIndex == 0 || n.modified == r.prevIndex) &&
		(len(r.prevValue) == 0 || n.value.String() == string(r.prevValue))
}

func (k *Keyspace) applyPut(r *request) {
	p := r.path()
	n, value := k.find(p), r.value
	if r.refresh && n != nil { // a refresh changes only the expiry
		value = []byte(n.value.String())
	}
	switch {
	case r.hasPrevExist && !r.prevExist:
		k.create(p, r.dir, r.value, r.expiration, false)
	case r.conditional():
		if r.matches(n) {
			k.update(n, value, r.expiration)
		}
	case r.prevExist:
		if n != nil && !readOnly(p) && (!n.isDir() || len(r.value) == 0 && !k.FixedDirectories) {
			k.update(n, value, r.expiration)
		}
	case r.refresh && n == nil:
	case strings.HasPrefix(p, membersDir) && k.find(path.Dir(p)) == nil:
		// A member published its attributes just as it was removed.
	default:
		k.create(p, r.dir, value, r.expiration, true)
	}
}

func (k *Keyspace) applyDelete(r *request) {
	switch n := k.find(r.path()); {
	case n == nil, readOnly(r.path()):
	case r.conditional() && !r.matches(n):
	case !n.isDir(), r.recursive, r.dir && len(n.children) == 0:
		k.remove(n)
	}
}

const membersDir, removedDir = "/0/members/", "/0/removed_members/"

type raftAttributes struct {
	PeerURLs  []string `json:"peerURLs"`
	IsLearner bool     `json:"isLearner,omitempty"`
}

// applyMembership changes the member list under "/0" as etcd does. It also refuses the changes that etcd
// refuses, so that the v2 index stays equal to the server's.
func (k *Keyspace) applyMembership(data []byte) error {
	var change raftpb.ConfChange
	var member struct {
		raftAttributes
		IsPromote bool `json:"isPromote"`
	}
	if proto.Unmarshal(data, &change) != nil || len(change.Context) > 0 && json.Unmarshal(change.Context, &member) != nil {
		return fmt.Errorf("%w: a change of members cannot be read", ErrDamaged)
	}
	removes, updates := change.GetType() == raftpb.ConfChangeRemoveNode, change.GetType() == raftpb.ConfChangeUpdateNode
	id := strconv.FormatUint(change.GetNodeId(), 16)
	key := membersDir + id + "/raftAttributes"
	value, _ := json.Marshal(member.raftAttributes)
	switch known := k.find(key); {
	case k.find(removedDir+id) != nil:
	case known != nil && removes:
		k.remove(known.parent)
		k.create(removedDir+id, false, nil, 0, false)
	case known != nil && member.IsPromote:
		if voter := strings.Replace(known.value.String(), `,"isLearner":true`, "", 1); len(voter) != known.value.size {
			k.update(known, []byte(voter), 0)
		}
	case k.takenByAnother(id, member.PeerURLs):
	case known != nil && updates:
		k.update(known, value, 0)
	case known == nil && !removes && !updates && !member.IsPromote:
		k.create(key, false, value, 0, false)
	}
	return nil
}

// takenByAnother reports whether a member other than id has one of the peer URLs.
func (k *Keyspace) takenByAnother(id string, urls []string) bool {
	members := k.find(membersDir)
	if members == nil {
		return false
	}
	for other, n := range members.children {
		attributes := n.children["raftAttributes"]
		listed := func(url string) bool { return strings.Contains(attributes.value.String(), strconv.Quote(url)) }
		if other != id && attributes != nil && slices.ContainsFunc(urls, listed) {
			return true
		}
	}
	return false
}
