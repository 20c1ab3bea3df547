// Package backup keeps a cluster's data in its store: backups in etcd-manager's layout, the
// journal of changes between them, and the bases that new generations start from.
package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

var (
	// ErrMissing means that there is no such backup, or none for such a time.
	ErrMissing = errors.New("no such backup")
	// ErrUnusable means that the data is there, but trying again will not help: it is
	// damaged, in a newer format, or unfit for the version asked for.
	ErrUnusable = errors.New("unusable")
	// ErrNoKey means that this machine cannot decrypt the data. The data itself may be sound.
	ErrNoKey = errors.New("it is encrypted, and no key here opens it: give --age-identity the private key of one of its recipients")
	// ErrNoRoom means that this machine has no room to unpack the data. The data itself may be sound.
	ErrNoRoom = errors.New("not enough disk space")
)

// Lasting reports whether an error of this package needs an operator. Any other error may go away on a retry.
func Lasting(err error) bool {
	return errors.Is(err, ErrMissing) || errors.Is(err, ErrUnusable) || errors.Is(err, ErrNoKey) || errors.Is(err, ErrNoRoom)
}

// unusable marks an error as ErrUnusable without changing its message.
type unusable struct{ error }

func (unusable) Is(target error) bool { return target == ErrUnusable }
func (u unusable) Unwrap() error      { return u.error }

// The files in a backup's folder. The meta file is written last: a folder without it is not a backup.
const (
	dataFile  = "etcd.backup.gz"
	v2File    = "etcd.v2.tar.gz"
	pilotFile = "_pilot.json"
	badFile   = "_pilot.bad"
	// divergedFile marks a backup that is intact, but is from a member whose data differed from the others'.
	divergedFile = "_pilot.diverged"
	metaFile     = "_etcd_backup.meta"

	format       = 1
	maxMetaBytes = 1 << 20
)

// Repo is the backups in one store.
type Repo struct {
	store      store.Store
	identities []age.Identity
	scratch    string
	pruned     pruneCursor
}

// New returns the backups in s. It unpacks them below scratch, and decrypts with the keys in
// identityFile, if that is not empty.
func New(s store.Store, scratch, identityFile string) (*Repo, error) {
	identities, err := readIdentities(identityFile)
	return &Repo{store: s, identities: identities, scratch: scratch}, err
}

func key(name cluster.BackupName, file string) store.Key { return store.Key(string(name) + "/" + file) }

// isOffline reports whether a name is that of a stopped member's data.
// Imported data counts too, since it says no more about the present than that does.
func isOffline(name cluster.BackupName) bool {
	return cluster.IsLastState(name) || cluster.IsRescued(name) || cluster.IsImported(name)
}

// meta is the content of metaFile. It is etcd-manager's format, to which no field may be added.
type meta struct {
	Version   cluster.Version `json:"etcdVersion"`
	Timestamp int64           `json:"timestamp,string"`
	Spec      cluster.Spec    `json:"clusterSpec"`
}

// manifest is the content of pilotFile, etcd-pilot's own description of a backup.
type manifest struct {
	Format int `json:"format"`
	cluster.Backup
	// Behind is true for a survivor whose log was not seen to hold the last entry that the store names.
	Behind bool `json:"behind,omitempty"`
	// SHA256 has the checksum of each stored file.
	SHA256 map[string]string `json:"sha256"`
}

// folder is what a listing says of one backup.
type folder struct {
	name  cluster.BackupName
	time  time.Time
	files map[string]int64
	// stored is when its data was written, by the store's clock.
	stored time.Time
}

func (f folder) has(file string) bool {
	_, ok := f.files[file]
	return ok
}

func (f folder) published() bool { return f.has(metaFile) }
func (f folder) good() bool      { return f.published() && f.files[dataFile] > 0 && !f.has(badFile) }

// inFuture reports whether a date is ahead of both the store's clock and this machine's. Both must agree, so that
// a wrong clock on this machine does not discredit good backups.
func inFuture(dated, stored, now time.Time) bool {
	return dated.Sub(stored) > cluster.ClockSlack && dated.Sub(now) > cluster.ClockSlack
}

func (f folder) inFuture(now time.Time) bool { return inFuture(f.time, f.stored, now) }

func (f folder) flaw(now time.Time) cluster.Flaw {
	switch {
	case f.has(divergedFile):
		return cluster.DivergedMember
	case f.has(badFile):
		return cluster.FailedVerification
	case f.inFuture(now):
		return cluster.FutureDate
	}
	return ""
}

// folders lists the backup folders whose name is a time after since, oldest first.
func (r *Repo) folders(ctx context.Context, since time.Time) ([]folder, error) {
	objects, err := r.store.List(ctx, "2", store.Key(cluster.Stamp(since)), "")
	var folders []folder
	for _, o := range objects {
		dir, file := path.Split(string(o.Key))
		name := cluster.BackupName(strings.TrimSuffix(dir, "/"))
		at, ok := name.Time()
		if !ok {
			continue
		}
		if len(folders) == 0 || folders[len(folders)-1].name != name {
			folders = append(folders, folder{name: name, time: at, files: map[string]int64{}, stored: o.Modified})
		}
		f := &folders[len(folders)-1]
		f.files[file] = o.Size
		if file == dataFile {
			f.stored = o.Modified
		}
	}
	return folders, err
}

// List describes every backup, oldest first. A backup whose description cannot be read has no version.
func (r *Repo) List(ctx context.Context) ([]cluster.Backup, error) {
	return r.since(ctx, time.Time{})
}

func (r *Repo) since(ctx context.Context, t time.Time) ([]cluster.Backup, error) {
	folders, err := r.folders(ctx, t)
	if err != nil {
		return nil, err
	}
	return r.describeAll(ctx, slices.DeleteFunc(folders, func(f folder) bool { return !f.published() }))
}

// describeAll gives a folder whose description cannot be read only what the listing says of it.
func (r *Repo) describeAll(ctx context.Context, folders []folder) ([]cluster.Backup, error) {
	backups := make([]cluster.Backup, len(folders))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for i, f := range folders {
		g.Go(func() error {
			m, err := r.describe(ctx, f)
			backups[i] = m.Backup
			if storeFailed(err) {
				return err
			}
			return nil
		})
	}
	return backups, g.Wait()
}

// Describe returns what is known of a backup without fetching it. Along with ErrUnusable,
// it still returns the name, time and size.
func (r *Repo) Describe(ctx context.Context, name cluster.BackupName) (cluster.Backup, error) {
	m, err := r.find(ctx, name)
	return m.Backup, err
}

func (r *Repo) find(ctx context.Context, name cluster.BackupName) (manifest, error) {
	at, ok := name.Time()
	if !ok && name != cluster.Latest {
		return manifest{}, fmt.Errorf(`%w: %s is not a backup's name, such as "etcd-pilot backup list" shows`,
			ErrMissing, cluster.Quote(string(name)))
	}
	folders, err := r.folders(ctx, at)
	if err != nil {
		return manifest{}, err
	}
	folders = slices.DeleteFunc(folders, func(f folder) bool { return !f.published() })
	if name == cluster.Latest {
		if len(folders) == 0 {
			return manifest{}, fmt.Errorf("%w: %s has no backups: check that it is the right store", ErrMissing, r.store.URL())
		}
		if name, err = r.latest(ctx, folders); err != nil {
			return manifest{}, err
		}
	}
	if i := slices.IndexFunc(folders, func(f folder) bool { return f.name == name }); i >= 0 {
		return r.describe(ctx, folders[i])
	}
	return manifest{}, fmt.Errorf("%w: %s has none called %s", ErrMissing, r.store.URL(), name)
}

// After describes the backups whose names sort after the given name, oldest first.
func (r *Repo) After(ctx context.Context, name cluster.BackupName) ([]cluster.Backup, error) {
	at, _ := name.Time()
	backups, err := r.since(ctx, at)
	return slices.DeleteFunc(backups, func(b cluster.Backup) bool { return b.Name <= name }), err
}

// describe reads a folder's description. Along with an error, it still returns what the listing says.
func (r *Repo) describe(ctx context.Context, f folder) (manifest, error) {
	size := f.files[dataFile] + f.files[v2File]
	listed := manifest{Backup: cluster.Backup{Name: f.name, Time: f.time, Size: size, Flaw: f.flaw(time.Now())}}
	file := metaFile
	if f.has(pilotFile) {
		file = pilotFile
	}
	body, _, err := r.store.Get(ctx, key(f.name, file), maxMetaBytes)
	if err != nil && !errors.Is(err, store.ErrTooLarge) {
		return listed, err
	}
	var m struct {
		manifest
		Snake cluster.Version `json:"etcd_version"`
	}
	err = json.Unmarshal([]byte(text.Decode(body)), &m)
	if m.Version.IsZero() {
		m.Version = m.Snake
	}
	switch {
	case m.Format > format:
		return listed, newer("backup "+string(f.name), m.Format)
	case err != nil || m.Version.IsZero():
		return listed, unusable{fmt.Errorf("backup %s is damaged: its %s cannot be read", f.name, file)}
	case file == metaFile:
		m.Time = f.time
	}
	m.Name, m.Size, m.Flaw, m.Verified = f.name, listed.Size, listed.Flaw, false
	return m.manifest, nil
}

// storeFailed reports whether an error of describe is the store's. Any other is about one backup, which is damaged, in a
// newer format, or has just been pruned.
func storeFailed(err error) bool {
	return err != nil && !errors.Is(err, ErrUnusable) && !errors.Is(err, store.ErrNotFound)
}

var errNewer = errors.New("only a newer etcd-pilot reads: upgrade this one")

func newer(what string, found int) error {
	return unusable{fmt.Errorf("%s has format %d, which %w", what, found, errNewer)}
}
