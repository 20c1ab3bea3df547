package etcd

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// Seed is the state that a new generation starts from. The zero Seed is an empty cluster.
type Seed struct {
	// DB is the path of a v3 database that was written with [etcdv3.Edit], or empty.
	DB string
	V2 *etcdv2.Keyspace
	// Disposable lets Bootstrap move DB instead of copying it. DB must then be on the same file system as scratch.
	Disposable bool
}

// Bootstrap makes dataDir, whole or not at all, for one member of a new cluster that holds the seed.
// It works in scratch, which must be on the same file system.
func (s Seed) Bootstrap(dataDir, scratch string, version cluster.Version, id Identity) (err error) {
	work, err := os.MkdirTemp(scratch, "seed")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	defer func() {
		if fault := recover(); fault != nil { // etcd's libraries panic when the disk is full
			err = fmt.Errorf("%v", fault)
		}
		if err != nil {
			err = fmt.Errorf("make a data directory: %w", err)
		}
	}()
	out := filepath.Join(work, "data")
	if version.IsV2() {
		err = s.bootstrapV2(out, id)
	} else {
		err = s.bootstrapV3(out, work, id)
		if err == nil && s.V2 != nil && version.HasV2() {
			err = s.V2.AddToSnapshot(out)
		}
	}
	if err != nil {
		return err
	}
	if err := errors.Join(disk.SyncTree(out), disk.MkdirAll(filepath.Dir(dataDir))); err != nil {
		return err
	}
	return disk.Rename(out, dataDir)
}

// quiet logs nothing, and panics where etcd's libraries would exit.
var quiet = zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))

// bootstrapV3 has etcd's library restore an empty database, and then puts the real one in its place. Given
// the real one, the library would copy it, and read all of it into memory three times.
func (s Seed) bootstrapV3(out, work string, id Identity) error {
	empty, bootstrapped := filepath.Join(work, "empty.db"), filepath.Join(out, "member", "snap", "db")
	db, err := etcdv3.Edit(empty)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	err = snapshot.NewV3(quiet).Restore(snapshot.RestoreConfig{
		SnapshotPath: empty, SkipHashCheck: true, OutputDataDir: out,
		Name: string(id.Name), PeerURLs: []string{id.Peers[id.Name]},
		InitialCluster: id.initialCluster(), InitialClusterToken: string(id.Token),
	})
	if err != nil || s.DB == "" {
		return err
	}
	if !s.Disposable {
		original, err := os.Open(s.DB)
		if err != nil {
			return err
		}
		defer original.Close()
		s.DB = filepath.Join(work, "copy.db")
		if err := writeFrom(s.DB, original); err != nil {
			return err
		}
	}
	if err := etcdv3.CopyMembership(s.DB, bootstrapped); err != nil {
		return err
	}
	// A rename over an existing file would make ext4 write the whole database at once.
	if err := os.Remove(bootstrapped); err != nil {
		return err
	}
	return os.Rename(s.DB, bootstrapped)
}

func (s Seed) bootstrapV2(out string, id Identity) error {
	urls, err := types.NewURLsMap(id.initialCluster())
	if err != nil {
		return err
	}
	list, err := membership.NewClusterFromURLsMap(quiet, string(id.Token), urls)
	if err != nil {
		return err
	}
	c := etcdv2.NewCluster{ID: uint64(list.ID())}
	for _, m := range list.Members() {
		c.Voters = append(c.Voters, uint64(m.ID))
		if m.Name == string(id.Name) {
			c.Member = uint64(m.ID)
		}
	}
	if c.Members, err = etcdv2.Decode(bytes.NewReader(etcdserver.GetMembershipInfoInV2Format(quiet, list))); err != nil {
		return err
	}
	if s.V2 == nil {
		s.V2 = etcdv2.New()
	}
	return s.V2.Bootstrap(out, c)
}
