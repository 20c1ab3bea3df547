package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// Copy configures [Repo.Copy].
type Copy struct {
	To Store
	// JournalSince, if not zero, leaves out the backups, and the journal before that time. That saves most of the listing.
	JournalSince time.Time
	// Until, if not zero, is when to stop beginning more. Something is copied in any case.
	Until time.Time
	// Prune, if not nil, applies these settings' retention to what only the other store still has.
	Prune *Settings
}

// Copy gives another store the backups and the journal that it lacks, newest first, and reports whether none is left.
// It needs no key, since it copies the stored bytes. It replaces nothing that is whole, and copies nothing that is known
// to be damaged, so the loss of an object in one store does not reach the other.
// An error that comes with true is one of pruning.
func (r *Repo) Copy(ctx context.Context, c Copy) (finished bool, err error) {
	to := &Repo{store: c.To}
	steps, err := r.missingSegments(ctx, to, c.JournalSince)
	if err != nil {
		return false, err
	}
	var ours []folder
	if c.JournalSince.IsZero() {
		if ours, err = r.folders(ctx, time.Time{}); err != nil {
			return false, err
		}
		theirs, err := to.folders(ctx, time.Time{})
		if err != nil {
			return false, err
		}
		steps = append(steps, r.missingBackups(to, ours, theirs)...)
	}
	slices.SortStableFunc(steps, func(a, b copyStep) int { return b.dated.Compare(a.dated) })
	for i, step := range steps {
		if i > 0 && !c.Until.IsZero() && time.Now().After(c.Until) {
			return false, nil
		}
		if err := step.do(ctx); err != nil {
			return false, err
		}
	}
	if c.Prune != nil && c.JournalSince.IsZero() {
		keep := make([]cluster.BackupName, len(ours))
		for i, f := range ours {
			keep[i] = f.name
		}
		_, err = to.Prune(ctx, *c.Prune, time.Now(), keep, func(cluster.Token) bool { return false })
	}
	return true, err
}

// copyStep copies one backup, or a few segments.
type copyStep struct {
	dated time.Time
	do    func(context.Context) error
}

func (r *Repo) missingSegments(ctx context.Context, to *Repo, since time.Time) (steps []copyStep, err error) {
	const atOnce = 8
	var before store.Key
	if !since.IsZero() { // Azure lists less if it is given both bounds
		before = journalBound(time.Now().Add(time.Hour))
	}
	ours, err := r.store.List(ctx, journalPrefix, journalBound(since), before)
	if err != nil {
		return nil, err
	}
	theirs, err := to.store.List(ctx, journalPrefix, journalBound(since), before)
	if err != nil {
		return nil, err
	}
	has := make(map[store.Key]bool, len(theirs))
	for _, o := range theirs {
		s, _ := listedSegment(o)
		has[o.Key] = !s.damaged
	}
	var missing []segment
	for _, o := range ours {
		if s, ok := listedSegment(o); ok && !s.damaged && !has[o.Key] {
			missing = append(missing, s)
		}
	}
	for some := range slices.Chunk(missing, atOnce) {
		steps = append(steps, copyStep{some[len(some)-1].end, func(ctx context.Context) error {
			var g errgroup.Group
			for _, s := range some {
				g.Go(func() error { return unlessPruned(r.copyObject(ctx, to, s.key(), "")) })
			}
			return g.Wait()
		}})
	}
	return steps, nil
}

// missingBackups leaves out what another tool wrote, because nothing would ever remove the copies of that.
func (r *Repo) missingBackups(to *Repo, ours, theirs []folder) (steps []copyStep) {
	has := make(map[cluster.BackupName]folder, len(theirs))
	for _, f := range theirs {
		has[f.name] = f
	}
	for _, f := range ours {
		copied := has[f.name]
		whole := copied.published() && copied.has(pilotFile) &&
			copied.files[dataFile] >= f.files[dataFile] && copied.files[v2File] >= f.files[v2File]
		switch {
		case f.has(divergedFile) && copied.has(pilotFile) && !copied.has(divergedFile):
			mark := func(ctx context.Context) error {
				return unlessPruned(r.copyObject(ctx, to, key(f.name, divergedFile), ""))
			}
			steps = append(steps, copyStep{endOfTime, mark})
		case !whole && f.good() && f.has(pilotFile):
			steps = append(steps, copyStep{f.time, func(ctx context.Context) error { return r.copyBackup(ctx, to, f) }})
		}
	}
	return steps
}

// copyBackup publishes the copy last, as Take does. Our own file goes first, so that pruning knows what is left of a failure.
func (r *Repo) copyBackup(ctx context.Context, to *Repo, f folder) error {
	m, err := r.describe(ctx, f)
	if errors.Is(err, errNewer) {
		return nil
	}
	for _, file := range []string{pilotFile, divergedFile, dataFile, v2File, metaFile} {
		if _, described := m.SHA256[file]; err == nil && (f.has(file) || described) {
			err = r.copyObject(ctx, to, key(f.name, file), m.SHA256[file])
		}
	}
	if errors.Is(err, ErrUnusable) { // once marked, it is passed over, and retention keeps another in its place
		return cmp.Or(r.Condemn(ctx, f.name, err), err)
	}
	return unlessPruned(err)
}

// errGone is for an object that was listed, and is not there any more.
var errGone = errors.New("it has been removed")

func unlessPruned(err error) error {
	if errors.Is(err, errGone) {
		return nil
	}
	return err
}

// copyObject publishes nothing if the stored bytes do not have the checksum, unless that is empty.
func (r *Repo) copyObject(ctx context.Context, to *Repo, key store.Key, checksum string) error {
	body, err := r.store.Download(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return errGone
	} else if err != nil {
		return err
	}
	defer body.Close()
	from := &source{Reader: &checked{from: body, key: key, sum: sha256.New(), want: checksum}}
	err = to.store.Upload(ctx, key, from)
	return cmp.Or(from.err, err)
}

// checked is a stream that ends in an error if it does not have the wanted checksum.
type checked struct {
	from io.Reader
	key  store.Key
	sum  hash.Hash
	want string
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	c.sum.Write(p[:n])
	if err == io.EOF && c.want != "" && hex.EncodeToString(c.sum.Sum(nil)) != c.want {
		return 0, unusable{fmt.Errorf("%s is damaged: it does not match its SHA-256", c.key)}
	}
	return n, err
}
