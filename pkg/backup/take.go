package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/pgzip"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// Order says what to back up, and how.
type Order struct {
	// Backup has the name, version, origin and reason, and a revision that the member has reached.
	// Its time is set only if the member has stopped.
	cluster.Backup
	Spec       cluster.Spec
	Recipients []cluster.Recipient
	// V3 writes a snapshot; it is nil for etcd2. V2 is nil for versions that have no v2 keyspace.
	V3 func(context.Context, io.Writer) error
	V2 *etcdv2.Source
	// DataDir is the member's directory, and Member is nil if the member has stopped. Without DataDir, the
	// backup has no timeline.
	Member  *etcd.Client
	DataDir string
}

// Take streams a backup to the store. Until all of it is there and has passed etcd's own hash, no listing shows it.
// An order for a member that has stopped may be given again.
func (r *Repo) Take(ctx context.Context, o Order) (cluster.Backup, error) {
	if !o.Time.IsZero() {
		if earlier, err := r.earlierTry(ctx, o.Backup); err != nil {
			return cluster.Backup{}, err
		} else if earlier != nil {
			return *earlier, nil
		}
	}
	if err := r.checkMember(ctx, o.Backup); err != nil {
		return cluster.Backup{}, err
	}
	return r.publish(ctx, o)
}

func (r *Repo) publish(ctx context.Context, o Order) (b cluster.Backup, err error) {
	place := &placement{lost: true}
	m := manifest{Format: format, Backup: o.Backup, SHA256: map[string]string{}}
	if o.DataDir != "" && o.Member == nil {
		if err := r.placeSurvivor(ctx, o, &m); err != nil {
			return b, err
		}
	} else if o.DataDir != "" {
		if place, err = r.place(ctx, o); err != nil {
			return b, err
		}
		defer place.close()
	}
	m.Encrypted = len(o.Recipients) > 0
	var mu sync.Mutex // guards m while the two keyspaces are read side by side
	// reached notes that a keyspace holds no write made later than now.
	reached := func(note func()) {
		mu.Lock()
		defer mu.Unlock()
		note()
		if o.Time.IsZero() {
			m.Time = time.Now().UTC()
		}
		place.reached(ctx, m.Raft)
		m.Timeline, m.Anchor = place.timeline, place.anchor
	}
	g, gctx := errgroup.WithContext(ctx)
	var uploads errgroup.Group
	put := func(file string, fill func(io.Writer) error) {
		g.Go(func() error {
			var plain int64
			object, err := r.upload(ctx, key(o.Name, file), o.Recipients, func(w io.Writer) (err error) {
				plain, err = compress(w, fill)
				return err
			})
			if err != nil {
				return err
			}
			uploads.Go(object.wait)
			mu.Lock()
			defer mu.Unlock()
			m.SHA256[file], m.Size, m.DataBytes = object.sha256, m.Size+object.bytes, m.DataBytes+plain
			return nil
		})
	}
	v2Name := dataFile
	if o.V3 != nil {
		v2Name = v2File
		put(dataFile, func(w io.Writer) error { return checkedSnapshot(gctx, w, o.V3, func() { reached(func() {}) }) })
	}
	if o.V2 != nil {
		put(v2Name, func(w io.Writer) error {
			dir, err := os.MkdirTemp(r.scratch, "take")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			return etcdv2.WriteArchive(gctx, w, *o.V2, dir, func(at etcdv2.Position) {
				reached(func() { m.Raft, m.V2Index = at.Raft, int64(at.Index) })
			})
		})
	}
	if err = g.Wait(); err == nil {
		ours, _ := json.MarshalIndent(m, "", "  ")
		err = r.store.Put(ctx, key(o.Name, pilotFile), ours)
	}
	if err == nil {
		err = r.checkMember(ctx, m.Backup) // it may have been found to differ meanwhile
	}
	if err = cmp.Or(err, uploads.Wait()); err != nil {
		// Pruning may take these files for another tool's, and would then never remove them.
		_ = r.store.Delete(ctx, key(o.Name, dataFile), key(o.Name, v2File), key(o.Name, pilotFile))
		return cluster.Backup{}, err
	}
	theirs, _ := json.MarshalIndent(meta{o.Version, m.Time.Unix(), o.Spec}, "", "  ")
	return m.Backup, r.store.Put(ctx, key(o.Name, metaFile), theirs)
}

// earlierTry returns a stopped member's backup if it has been published already, since writing over
// it could only harm it. Any other backup with that name is unpublished before it is overwritten.
func (r *Repo) earlierTry(ctx context.Context, want cluster.Backup) (*cluster.Backup, error) {
	at, _ := want.Name.Time()
	folders, err := r.folders(ctx, at)
	i := slices.IndexFunc(folders, func(f folder) bool { return f.name == want.Name })
	if err != nil || i < 0 {
		return nil, err
	}
	if folders[i].good() {
		switch m, err := r.describe(ctx, folders[i]); {
		case errors.Is(err, errNewer), err != nil && !errors.Is(err, ErrUnusable):
			return nil, err
		case err == nil && m.Origin == want.Origin && m.Time.Equal(want.Time):
			return &m.Backup, nil
		}
	}
	for _, file := range []string{metaFile, badFile, divergedFile} {
		if err == nil && folders[i].has(file) { // a bucket may deny deletes
			err = r.store.Delete(ctx, key(want.Name, file))
		}
	}
	return nil, err
}

// compress gzips what fill writes. It uses up to 16 cores; more would need too many buffers.
func compress(w io.Writer, fill func(io.Writer) error) (plainBytes int64, err error) {
	zipped, _ := pgzip.NewWriterLevel(w, pgzip.BestSpeed)
	_ = zipped.SetConcurrency(1<<20, min(runtime.GOMAXPROCS(0), 16)+1)
	counted := &countingWriter{Writer: zipped}
	err = fill(counted)
	return counted.bytes, cmp.Or(err, zipped.Close())
}

// checkedSnapshot copies a snapshot to w, followed by its hash only if that is right. It calls begun when the data starts.
func checkedSnapshot(ctx context.Context, w io.Writer, snapshot func(context.Context, io.Writer) error, begun func()) error {
	admit := func(int64) error {
		begun()
		return nil
	}
	hash, err := etcdv3.CopySnapshot(w, func(to io.Writer) error { return snapshot(ctx, to) }, admit)
	if err == nil {
		_, err = w.Write(hash)
	}
	return err
}

// Condemn marks a backup that has failed verification, so that retention never keeps it in place of a good one.
func (r *Repo) Condemn(ctx context.Context, name cluster.BackupName, why error) error {
	if errors.As(why, new(divergedError)) { // it is intact, and is marked already
		return nil
	}
	return r.store.Put(ctx, key(name, badFile), []byte(why.Error()+"\n"))
}
