package etcdv2

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
)

// Graft puts k's keys and index into the raft snapshot of a data directory that has never run.
func (k *Keyspace) Graft(dataDir string) error {
	snap, err := newestSnapshot(dataDir)
	if err != nil {
		return err
	} else if snap.file == nil {
		return fmt.Errorf("%s has no raft snapshot", dataDir)
	}
	defer snap.close()
	members, err := snap.keyspace("")
	if err != nil {
		return err
	}
	return writeSnapshot(snap.file.Name(), k.under(members), snap.metadata)
}

// under returns k's keys beside the member list of another keyspace.
func (k *Keyspace) under(members *Keyspace) *Keyspace {
	members.root.children["1"], members.index = k.find(userRoot), max(k.index, members.index)
	return members
}

// Founding is the identity of a new etcd2 cluster, and of one of its members.
type Founding struct {
	Cluster, Member uint64
	Voters          []uint64
	// Members holds the member list under "/0".
	Members *Keyspace
}

// Found writes a data directory from which etcd2 starts as a member of a new cluster that holds k.
func (k *Keyspace) Found(dataDir string, f Founding) error {
	index, term := uint64(len(f.Voters)), uint64(1)
	var voters []byte
	for _, id := range f.Voters {
		voters = append(voters, ints(id)...)
	}
	metadata := slices.Concat(withBytes(nil, 1, voters), ints(0, index, term)[2:])
	if err := writeSnapshot(filepath.Join(snapDir(dataDir), snapshotName(term, index)), k.under(f.Members), metadata); err != nil {
		return err
	}
	return writeFile(filepath.Join(dataDir, "member", "wal", firstLogName), func(to io.Writer) error {
		w := &logWriter{w: to}
		w.begin(f.Member, f.Cluster, index, term)
		w.record(recordState, ints(term, 0, index))
		return w.err
	})
}
