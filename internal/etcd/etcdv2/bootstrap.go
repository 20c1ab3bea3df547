package etcdv2

import (
	"fmt"
	"io"
	"path/filepath"

	"go.etcd.io/raft/v3/raftpb"
)

// AddToSnapshot puts k's keys and index into the raft snapshot of a data directory that has never run.
// It does not sync.
func (k *Keyspace) AddToSnapshot(dataDir string) error {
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
	return writeSnapshot(snap.file.Name(), k.withMembers(members), snap.metadata)
}

// withMembers adds k's keys to a keyspace that holds a member list, and returns that keyspace.
func (k *Keyspace) withMembers(members *Keyspace) *Keyspace {
	members.root.children["1"], members.index = k.find(userRoot), max(k.index, members.index)
	return members
}

// NewCluster is the identity of a new etcd2 cluster, and of one of its members.
type NewCluster struct {
	ID, Member uint64
	Voters     []uint64
	// Members holds the member list under "/0".
	Members *Keyspace
}

// Bootstrap writes a data directory from which etcd2 starts as a member of a new cluster that holds k.
// It does not sync.
func (k *Keyspace) Bootstrap(dataDir string, c NewCluster) error {
	index, term := uint64(len(c.Voters)), uint64(1) // as if each voter had been added by one entry
	metadata := &raftpb.SnapshotMetadata{ConfState: &raftpb.ConfState{Voters: c.Voters}, Index: &index, Term: &term}
	path := filepath.Join(snapDir(dataDir), snapshotName(term, index))
	if err := writeSnapshot(path, k.withMembers(c.Members), metadata); err != nil {
		return err
	}
	return writeFile(filepath.Join(logDir(dataDir), firstLogName), func(to io.Writer) error {
		w := &recordWriter{to: to}
		w.begin(c.Member, c.ID, index, term)
		w.writeState(term, 0, index)
		return w.err
	})
}
