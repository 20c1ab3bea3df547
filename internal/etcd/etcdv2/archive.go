package etcdv2

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	// maxArchiveBytes bounds what an archive may unpack to. It is ample, since etcd2 holds all its data in memory
	// several times over.
	maxArchiveBytes = 16 << 30
	maxArchiveFiles = 1000
)

var archivedFile = regexp.MustCompile(`^member/(snap/[0-9a-f]{16}-[0-9a-f]{16}\.snap|wal/[0-9a-f]{16}-[0-9a-f]{16}\.wal)$`)

// WriteArchive writes a tar of what "etcdctl backup" would make: the newest snapshot and the log
// since, under new IDs. Stock etcd2 starts from it with --force-new-cluster. It calls reached with the
// position at which the archive ends, as soon as that is known.
func WriteArchive(ctx context.Context, to io.Writer, from Source, scratch string, reached func(Position)) error {
	snap, err := newestSnapshot(from.DataDir)
	if err != nil {
		return err
	}
	defer snap.close()
	logPath := filepath.Join(scratch, firstLogName)
	defer os.Remove(logPath)
	err = writeFile(logPath, func(w io.Writer) error {
		at, err := copyLog(ctx, &recordWriter{to: w}, from, snap)
		reached(at)
		return err
	})
	if err != nil {
		return err
	}
	log, err := os.Open(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return err
	}
	tw := tar.NewWriter(to)
	add := func(name string, kind byte, size int64, content io.Reader) {
		if err == nil {
			err = tw.WriteHeader(&tar.Header{Name: name, Typeflag: kind, Size: size, Mode: 0o700, ModTime: time.Now()})
		}
		if err == nil && content != nil {
			_, err = io.Copy(tw, content)
		}
	}
	for _, dir := range []string{"member/", "member/snap/", "member/wal/"} {
		add(dir, tar.TypeDir, 0, nil)
	}
	if snap.file != nil {
		name := "member/snap/" + snapshotName(snap.term(), snap.index())
		add(name, tar.TypeReg, snap.size, io.NewSectionReader(snap.file, 0, snap.size))
	}
	add("member/wal/"+firstLogName, tar.TypeReg, info.Size(), log)
	return cmp.Or(err, tw.Close())
}

// copyLog writes the entries after the snapshot to a new log, and marks them all as committed.
func copyLog(ctx context.Context, w *recordWriter, from Source, snap snapshot) (Position, error) {
	l, err := OpenLog(from.DataDir, snap.index())
	if err != nil {
		return Position{}, err
	}
	defer l.Close()
	w.begin(rand.Uint64(), rand.Uint64(), snap.index(), snap.term())
	term := snap.term()
	index, err := l.readUpTo(ctx, from.Probe, func(e Entry) error {
		if !e.Changes() && !e.Expires() {
			e.Data = nil // a read, or a v3 request, only keeps its place in the log
		}
		term = e.Term
		w.writeEntry(e)
		w.writeState(term, 0, e.Index)
		return w.err
	})
	w.writeState(term, 0, l.delivered)
	return Position{Raft: l.delivered, Index: index}, cmp.Or(err, w.err)
}

// ReadArchive unpacks an archive, ours or etcd-manager's, into an empty directory, and loads it.
// Version is that of the member that it was taken from.
func ReadArchive(r io.Reader, dir string, version cluster.Version) (*Keyspace, error) {
	if err := unpack(tar.NewReader(r), dir); err != nil {
		return nil, err
	}
	replica, err := Load(context.Background(), Source{DataDir: dir, Version: version, Scratch: dir})
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, ErrGap) {
		return nil, fmt.Errorf("%w: the archive lacks a log, or the snapshot that its log follows", ErrDamaged)
	} else if err != nil {
		return nil, err
	}
	defer replica.Close()
	read := &replica.log.records
	info, err := read.file.Stat()
	if err != nil {
		return nil, err
	}
	if read.offset == 0 || version.IsV2() && read.offset < info.Size() { // only etcd3 leaves zeros at the end
		return nil, fmt.Errorf("%w: the archive's log is cut short", ErrDamaged)
	}
	return replica.Keyspace, nil
}

func unpack(tr *tar.Reader, dir string) error {
	var total int64
	for range maxArchiveFiles {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		name := path.Clean(header.Name)
		total += min(header.Size, maxArchiveBytes+1)
		switch {
		case !filepath.IsLocal(name), header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir:
			return fmt.Errorf("%w: %s is a link, or lies outside the archive's folder", ErrDamaged, cluster.Quote(header.Name))
		case total > maxArchiveBytes:
			return fmt.Errorf("%w: the archive unpacks to more than %s", ErrDamaged, cluster.Size(maxArchiveBytes))
		case header.Typeflag == tar.TypeDir:
		case archivedFile.MatchString(name):
			err = writeFile(filepath.Join(dir, name), func(w io.Writer) error {
				_, err := io.Copy(w, tr)
				return err
			})
		case header.Size > 128<<20: // more than any file that etcd leaves beside its data
			return fmt.Errorf("%w: %s is no part of an etcd2 backup", ErrDamaged, cluster.Quote(header.Name))
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%w: the archive is cut short", ErrDamaged)
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: the archive has more than %d files", ErrDamaged, maxArchiveFiles)
}
