package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/pgzip"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// State is a cluster's data, checked and unpacked on this machine.
type State struct {
	// Backup is what it was read from, if anything.
	Backup cluster.Backup
	// Holds describes the data for a person, such as "the data as of TIME (revision N)".
	Holds string

	seed     etcd.Seed
	contents etcdv3.Contents
	dir      string
	// behind is the manifest's Behind.
	behind bool
}

// Close removes the unpacked files.
func (s *State) Close() { _ = os.RemoveAll(s.dir) }

// Survey counts the keys and bytes of the v2 keyspace. Keep are the prefixes that would stay on the v2 API.
func (s *State) Survey(keep cluster.Prefixes) (survey cluster.Survey) {
	if s.seed.V2 != nil {
		survey = s.seed.V2.Survey(keep)
	}
	survey.HasV3 = s.contents.Used
	return survey
}

// FromV2 makes a State of a keyspace in memory. It does not change the keyspace.
func (r *Repo) FromV2(k *etcdv2.Keyspace, version cluster.Version) (*State, error) {
	dir, err := os.MkdirTemp(r.scratch, "state")
	holds := fmt.Sprintf("the v2 keyspace at index %d", k.Index())
	return &State{Backup: cluster.Backup{Version: version}, Holds: holds, seed: etcd.Seed{V2: k}, dir: dir}, err
}

// Fetch downloads a backup, checks it against its checksums, and opens it.
func (r *Repo) Fetch(ctx context.Context, name cluster.BackupName) (*State, error) {
	m, err := r.find(ctx, name)
	if err != nil {
		return nil, err
	}
	if m.Flaw == cluster.DivergedMember {
		return nil, unusable{divergedError{m.Name}}
	}
	s := &State{Backup: m.Backup, Holds: "backup " + string(m.Name), behind: m.Behind}
	if s.dir, err = os.MkdirTemp(r.scratch, "state"); err != nil {
		return nil, err
	}
	if err := r.unpack(ctx, m, s); err != nil {
		s.Close()
		return nil, err
	}
	s.Backup.Verified = true
	return s, nil
}

func (r *Repo) unpack(ctx context.Context, m manifest, s *State) error {
	if err := r.checkRoom(m.DataBytes); err != nil {
		return err
	}
	read := func(file string, use func(io.Reader) error) error {
		return r.download(ctx, key(m.Name, file), m.SHA256[file], func(plain io.Reader) error { return decompress(plain, use) })
	}
	readV2 := func(from io.Reader) (err error) {
		dir := filepath.Join(s.dir, "v2")
		defer os.RemoveAll(dir)
		if s.seed.V2, err = etcdv2.ReadArchive(from, dir, m.Version); err != nil {
			return err
		}
		// Beside v3 data, an index that differs matters only if there are v2 keys.
		differs := m.V2Index != 0 && int64(s.seed.V2.Index()) != m.V2Index
		if differs && (m.Version.IsV2() || s.Survey(nil).Keys > 0) {
			return fmt.Errorf("it replays to v2 index %d, and was taken at %d", s.seed.V2.Index(), m.V2Index)
		}
		return nil
	}
	if m.Version.IsV2() {
		return read(dataFile, readV2)
	}
	err := read(dataFile, func(from io.Reader) error { return r.unpackV3(from, s) })
	if _, both := m.SHA256[v2File]; err == nil && both {
		err = read(v2File, readV2)
	}
	return err
}

// decompress hands use the content of a gzip stream, and then checks gzip's own checksum.
func decompress(zipped io.Reader, use func(io.Reader) error) error {
	// The reader works a few blocks ahead on another core, so that it does not wait while use hashes and writes.
	unzipped, err := pgzip.NewReaderN(zipped, 1<<20, 4)
	if err != nil {
		return err
	}
	defer unzipped.Close()
	if err := use(unzipped); err != nil {
		return err
	}
	// No more than a tar's padding may be left.
	_, err = io.CopyN(io.Discard, unzipped, 1<<20)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, errors.New("it goes on after its end"))
}

func (r *Repo) unpackV3(from io.Reader, s *State) error {
	s.seed.DB = filepath.Join(s.dir, "db")
	f, err := os.Create(s.seed.DB)
	if err != nil {
		return err
	}
	defer f.Close()
	snapshot := func(to io.Writer) error {
		_, err := io.Copy(to, from)
		return err
	}
	if _, err := etcdv3.CopySnapshot(f, snapshot, r.checkRoom); err != nil {
		return err
	}
	s.contents, err = etcdv3.Read(s.seed.DB, func(etcdv3.KeyValue, bool) {})
	return err
}

// checkRoom fails with ErrNoRoom unless the bytes fit with a margin, because the scratch space shares its disk with
// a running etcd.
func (r *Repo) checkRoom(bytes int64) error {
	free, err := disk.Free(r.scratch)
	if err == nil && free < bytes+cluster.DiskMargin {
		return fmt.Errorf("%w: %s needs %s free, so make room there", ErrNoRoom, r.scratch, cluster.Size(bytes+cluster.DiskMargin))
	}
	return err
}

// Verify checks a backup by fetching it, and keeps none of its data.
func (r *Repo) Verify(ctx context.Context, name cluster.BackupName) (cluster.Backup, error) {
	s, err := r.Fetch(ctx, name)
	if err != nil {
		return cluster.Backup{}, err
	}
	s.Close()
	return s.Backup, nil
}

// Offer extends an error about the backup bad with the name of the newest other backup that passes verification.
func (r *Repo) Offer(ctx context.Context, bad cluster.BackupName, cause error) error {
	const mostTries = 5
	if !Lasting(cause) || errors.Is(cause, ErrNoRoom) {
		return cause
	}
	folders, _ := r.folders(ctx, time.Time{})
	folders = slices.DeleteFunc(folders, func(f folder) bool { return !f.published() })
	if bad == cluster.Latest && len(folders) > 0 {
		bad, _ = r.latest(ctx, folders)
	}
	folders = slices.DeleteFunc(folders, func(f folder) bool { return !f.good() || f.flaw(time.Now()) != "" || f.name == bad })
	for _, f := range slices.Backward(folders[max(0, len(folders)-mostTries):]) {
		b, err := r.Verify(ctx, f.name)
		apart := f.has(pilotFile) && isOffline(f.name) && b.UID == "" // it is no part of the cluster's history
		if err == nil && !apart {
			return fmt.Errorf("%w; the last good backup is %s", cause, f.name)
		}
	}
	return cause
}
