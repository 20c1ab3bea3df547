package operator

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// Snapshot is an etcd snapshot from elsewhere, unpacked and checked.
type Snapshot struct {
	etcdv3.Foreign
	file, db string
}

// OpenSnapshot unpacks a file in scratch, checks it, and sees that the linked-in etcd serves it.
func OpenSnapshot(ctx context.Context, file, scratch string) (Snapshot, error) {
	s := Snapshot{file: file, db: filepath.Join(scratch, "imported.db")}
	err := s.unpack(ctx, scratch)
	if err == nil && !s.Used {
		err = errors.New("it holds no v3 keys, and no snapshot holds v2 keys: take over a cluster that has those with --adopt-manifest")
	}
	if err == nil {
		err = s.tryOut(ctx, scratch)
	}
	if errors.Is(err, etcdv3.ErrDamaged) {
		err = fmt.Errorf(`%w; give a file from "etcdctl snapshot save", as it is, gzipped or zipped, or a stopped member's member/snap/db`, err)
	}
	if err != nil {
		return s, fmt.Errorf("%s cannot be imported: %w", cluster.Plain(file), err)
	}
	return s, nil
}

func (s *Snapshot) unpack(ctx context.Context, scratch string) error {
	f, err := os.Open(s.file)
	if err != nil {
		return disk.Cause(err)
	}
	defer f.Close()
	content, err := unpacked(f)
	if err != nil {
		return err
	}
	s.Foreign, err = etcdv3.Receive(s.db, content, func(size int64) error { return cmp.Or(ctx.Err(), checkRoom(scratch, size)) })
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: the file is cut short", etcdv3.ErrDamaged)
	}
	return err
}

// unpacked returns a file's content, decompressed. It tells the format from the first bytes, since snapshots are named in many ways.
func unpacked(f *os.File) (io.Reader, error) {
	in := bufio.NewReader(f)
	head, _ := in.Peek(len("age-encryption.org/"))
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	case bytes.HasPrefix(head, []byte("PK")):
		return soleFileIn(f)
	case string(head) == "age-encryption.org/":
		return nil, errors.New(`it is encrypted: decrypt it with "age -d", or use "restore --from-store" on the store that it is from`)
	}
	return in, nil
}

func soleFileIn(f *os.File) (io.Reader, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(f, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%w: the zip archive is cut short, or comes through a pipe", etcdv3.ErrDamaged)
	}
	// macOS adds a file of attributes for each one that it zips.
	files := slices.DeleteFunc(archive.File, func(f *zip.File) bool { return !f.Mode().IsRegular() || filepath.Base(f.Name)[0] == '.' })
	if len(files) != 1 {
		return nil, fmt.Errorf("the zip archive holds %d files: unzip it, and give the snapshot alone", len(files))
	}
	return files[0].Open()
}

func checkRoom(dir string, bytes int64) error {
	free, err := disk.Free(dir)
	if err == nil && free < bytes+cluster.DiskMargin {
		return fmt.Errorf("%w: %s needs %s free, so set TMPDIR to another directory",
			backup.ErrNoRoom, dir, cluster.Size(bytes+cluster.DiskMargin))
	}
	return err
}

// tryOut starts the linked-in etcd on a copy.
func (s *Snapshot) tryOut(ctx context.Context, scratch string) error {
	binary, ok := etcd.Pick((&etcd.Catalog{}).Scan(ctx), etcd.LinkedVersion)
	if !ok {
		return errors.New("this program has no etcd to try it on")
	}
	original, err := os.Open(s.db)
	if err != nil {
		return err
	}
	defer original.Close()
	info, err := original.Stat()
	if err != nil {
		return err
	}
	if err := checkRoom(scratch, info.Size()); err != nil {
		return err
	}
	trial := filepath.Join(scratch, "trial.db")
	err = disk.Write(trial, func(w io.Writer) error {
		_, err := io.Copy(w, original)
		return err
	})
	if err != nil {
		return err
	}
	return etcd.Throwaway(ctx, binary, trial, scratch, func(*etcd.Client) error { return nil })
}

// ImportSnapshot stores a snapshot as a backup. One that names no version counts as the linked-in etcd's, which has served it.
func (o Operator) ImportSnapshot(ctx context.Context, into *backup.Repo, s Snapshot, scratch string) (cluster.Backup, error) {
	b := cluster.Backup{Version: s.Version, Why: "imported from " + cluster.Plain(filepath.Base(s.file))}
	if b.Version.Major != 3 {
		b.Version = etcd.LinkedVersion
	}
	b.Revision = s.Revision
	return o.importSeed(ctx, into, b, etcd.Seed{DB: s.db}, scratch)
}

// ImportState stores data from another store as a backup.
func (o Operator) ImportState(ctx context.Context, into *backup.Repo, s *backup.State, from, scratch string) (cluster.Backup, error) {
	b := cluster.Backup{Version: s.Backup.Version, Why: fmt.Sprintf("imported from %s: %s", cluster.Plain(from), s.Holds)}
	b.Revision = s.Backup.Revision
	seed, err := s.AsIs()
	if err != nil {
		return b, err
	}
	if !b.Version.IsV2() && s.Survey(nil).Keys == 0 {
		seed.V2 = nil
	}
	return o.importSeed(ctx, into, b, seed, scratch)
}

// importSeed gives the backup no origin, so that it is never taken for a part of this cluster's history.
// The result is Verified unless it is encrypted to keys that the repository lacks.
func (o Operator) importSeed(
	ctx context.Context, into *backup.Repo, b cluster.Backup, seed etcd.Seed, scratch string,
) (cluster.Backup, error) {
	files, err := control.ReadFiles(ctx, o.Store)
	if err != nil {
		return b, err
	}
	b.Name = cluster.NewImportName(time.Now(), rand.Int())
	order := backup.Order{Backup: b, Spec: cluster.Spec{Members: max(files.Desired().Spec.Members, 1), Version: b.Version}}
	if order.Recipients, err = control.Recipients(ctx, o.Store); err != nil {
		return b, err
	}
	if seed.DB != "" {
		order.V3 = func(_ context.Context, w io.Writer) error { return etcdv3.WriteSnapshot(w, seed.DB) }
	}
	if seed.V2 != nil { // a backup holds the v2 keyspace as a data directory
		order.V2 = &etcdv2.Source{DataDir: filepath.Join(scratch, "imported-v2"), Version: b.Version}
		id := soleMember("http://localhost:2380")
		if err := (etcd.Seed{V2: seed.V2}).Bootstrap(order.V2.DataDir, scratch, cluster.Version{Major: 2}, id); err != nil {
			return b, err
		}
	}
	if b, err = into.Take(ctx, order); err != nil {
		return b, err
	}
	switch verified, err := into.Verify(ctx, b.Name); {
	case err == nil:
		return verified, nil
	case errors.Is(err, backup.ErrNoKey):
		return b, nil
	case errors.Is(err, backup.ErrUnusable):
		return b, cmp.Or(into.Condemn(ctx, b.Name, err), err)
	default:
		return b, fmt.Errorf("backup %s is stored, and could not be read back: %w", b.Name, err)
	}
}
