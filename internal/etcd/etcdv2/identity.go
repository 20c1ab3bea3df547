package etcdv2

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Identity is what a data directory says of its member and its cluster.
type Identity struct {
	Cluster cluster.ID
	Self    cluster.MemberID
	// Version is the cluster's, with patch 0. It is zero if none has been decided.
	Version cluster.Version
	Members []Member
	// HasKeys is true if the v2 keyspace holds any.
	HasKeys bool
}

// Member is one entry of the member list.
type Member struct {
	ID                   cluster.MemberID `json:"-"`
	Name                 cluster.Name
	PeerURLs, ClientURLs []string
	IsLearner            bool
}

// Identify reads a data directory of any version, whether or not its etcd runs. Every version keeps
// at least its member list in the raft snapshot and the log.
func Identify(dataDir string) (Identity, error) {
	snap, err := newestSnapshot(dataDir)
	if err != nil {
		return Identity{}, err
	}
	defer snap.close()
	l, err := OpenLog(dataDir, snap.index())
	if err != nil {
		return Identity{}, err
	}
	defer l.Close()
	k, err := snap.keyspace("")
	if err != nil {
		return Identity{}, err
	}
	err = l.ReadAll(func(e Entry) error {
		k.applyAttributes(e)
		return k.Apply(e)
	})
	if err != nil {
		return Identity{}, err
	}
	id := Identity{
		Cluster: cluster.ID(l.metadata.GetClusterID()),
		Self:    cluster.MemberID(l.metadata.GetNodeID()),
		HasKeys: k.Survey(nil).Keys > 0,
	}
	if n := k.find(versionKey); n != nil {
		id.Version, _ = cluster.ParseVersion(n.value.String())
	}
	members := cmp.Or(k.find(membersDir), &node{}).children
	for _, name := range slices.Sorted(maps.Keys(members)) {
		var m Member
		err = errors.Join(err, m.ID.UnmarshalText([]byte(name)))
		for _, attributes := range members[name].children {
			err = errors.Join(err, json.Unmarshal([]byte(attributes.value.String()), &m))
		}
		id.Members = append(id.Members, m)
	}
	if err != nil || id.Cluster == 0 {
		return id, fmt.Errorf("%w: its member list cannot be read", ErrDamaged)
	}
	return id, nil
}

const versionKey = "/0/version"

// applyAttributes applies a change of the cluster's version, or of a member's name and client URLs. Earlier versions
// log these as v2 writes, and later ones as v3 requests, which Apply ignores.
func (k *Keyspace) applyAttributes(e Entry) {
	var r etcdserverpb.InternalRaftRequest
	if e.Membership || e.request().method != "" || proto.Unmarshal(e.Data, &r) != nil {
		return
	}
	if set := r.ClusterVersionSet; set != nil {
		k.create(versionKey, false, []byte(set.Ver), 0, true)
	}
	set := r.ClusterMemberAttrSet
	dir := membersDir + cluster.MemberID(set.GetMember_ID()).String()
	if set != nil && k.find(dir) != nil {
		value, _ := json.Marshal(struct {
			Name       string
			ClientURLs []string
		}{set.MemberAttributes.GetName(), set.MemberAttributes.GetClientUrls()})
		k.create(dir+"/attributes", false, value, 0, true)
	}
}
