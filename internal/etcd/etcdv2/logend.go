package etcdv2

import (
	"errors"
	"os"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ReadLogEnd finds the end of a member's log, of any version.
func ReadLogEnd(dataDir string) (cluster.LogEnd, error) {
	l, logEnd, err := readToEnd(dataDir)
	if err == nil {
		l.Close()
	}
	return logEnd, err
}

func readToEnd(dataDir string) (*Log, cluster.LogEnd, error) {
	snap, err := newestSnapshot(dataDir)
	if err != nil {
		return nil, cluster.LogEnd{}, err
	}
	snap.close()
	l, err := OpenLog(dataDir, snap.index())
	if err != nil {
		return nil, cluster.LogEnd{}, err
	}
	logEnd := cluster.LogEnd{Term: snap.term(), Index: snap.index()}
	err = l.ReadAll(func(e Entry) error {
		logEnd = cluster.LogEnd{Term: e.Term, Index: e.Index}
		return nil
	})
	if err != nil {
		l.Close()
		return nil, cluster.LogEnd{}, err
	}
	return l, logEnd, nil
}

// CommitAll marks every entry in a copy of a stopped etcd3's log as committed. Started with
// --force-new-cluster, etcd would otherwise drop the last writes that it acknowledged.
func CommitAll(dataDir string) error {
	l, logEnd, err := readToEnd(dataDir)
	if err != nil {
		return err
	}
	defer l.Close()
	f, err := os.OpenFile(l.records.file.Name(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	w := &recordWriter{to: f, crc: l.records.crc, padded: true}
	w.err = f.Truncate(l.records.offset) // drops the zeros, or the torn record, after the last whole one
	w.writeState(max(l.state.GetTerm(), logEnd.Term), l.state.GetVote(), logEnd.Index)
	return errors.Join(w.err, f.Close())
}
