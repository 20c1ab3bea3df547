package backup

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const (
	basesPrefix = "pilot/bases/"
	// revisionLeap is more than a cluster writes in the years between two generations.
	revisionLeap = 1_000_000_000
)

// Target is the generation that a State is to start.
type Target struct {
	Version cluster.Version
	Limits  cluster.Limits
	Keep    cluster.Prefixes
	Move    cluster.Move
	// Floor is the highest revision or index that the cluster is known to have served.
	Floor int64
}

// Seed turns s, for good, into what a generation starts from.
func (s *State) Seed(t Target) (etcd.Seed, cluster.Base, error) {
	base := cluster.Base{Revision: max(t.Floor, s.contents.Revision), API: cluster.V3, Holds: s.Holds}
	if s.seed.V2 != nil {
		base.Revision = max(base.Revision, int64(s.seed.V2.Index()))
	}
	var err error
	if t.Version.IsV2() {
		base.API, base.Revision = cluster.V2, base.Revision+revisionLeap
		if !s.Backup.Version.IsV2() {
			err = unusable{fmt.Errorf("%s is of etcd %s, which etcd2 cannot hold: switch over first, or restore an etcd2 backup", s.Holds, s.Backup.Version)}
		}
	} else {
		err = s.seedV3(t, &base)
	}
	if s.seed.V2 != nil && err == nil {
		s.seed.V2.Raise(uint64(base.Revision))
	}
	return s.seed, base, err
}

func (s *State) seedV3(t Target, base *cluster.Base) error {
	survey := s.Survey(t.Keep)
	move := s.Backup.Version.IsV2() || !t.Version.HasV2() && survey.Keys > 0 ||
		t.Move == cluster.MoveAll || t.Move == cluster.MoveIfInV2 && survey.InV2()
	if kept := slices.Sorted(maps.Keys(survey.Kept)); len(kept) > 0 && !t.Version.HasV2() {
		return unusable{errors.New(cluster.KeptKeys(kept, t.Version))}
	}
	if problem := survey.Unfit(t.Limits.On(t.Version)); move && problem != "" {
		return unusable{errors.New(problem)}
	}
	var twins map[string]bool
	if move && s.contents.Used {
		var err error
		if twins, err = s.twins(t.Keep); err != nil {
			return err
		}
	}
	s.seed.DB = filepath.Join(s.dir, "db")
	db, err := etcdv3.Edit(s.seed.DB)
	if err != nil {
		return err
	}
	defer db.Close()
	if move && s.seed.V2 != nil {
		var offset int64
		if db.Revision() > 1 {
			offset = db.Revision()
		}
		moves := func(n etcdv2.Node) bool { return etcdv2.Moves(n, t.Keep) && !twins[n.Path] }
		if err := s.seed.V2.WriteV3(db, moves, offset, time.Now()); err != nil {
			return err
		}
		s.seed.V2 = s.seed.V2.Kept(t.Keep)
	} else if survey.InV2() {
		base.API = cluster.V2
	}
	if !t.Version.HasV2() {
		s.seed.V2 = nil
	}
	base.ServesV2 = len(survey.Kept) > 0 || !move && survey.Keys > 0
	base.Revision = max(base.Revision, db.Revision()) + revisionLeap
	if err := cmp.Or(db.Seal(base.Revision), db.Close()); err != nil {
		return err
	}
	if info, err := os.Stat(s.seed.DB); err == nil && info.Size() > t.Limits.QuotaBytes+quotaSlack {
		return unusable{errors.New(cluster.OverQuota(info.Size(), t.Limits))}
	}
	return nil
}

// quotaSlack is how far a database file grows ahead of its content.
const quotaSlack = 16 << 20

// twins returns the v2 keys that v3 already holds with the same value, and fails on any with another.
func (s *State) twins(keep cluster.Prefixes) (map[string]bool, error) {
	same := map[string]bool{}
	_, err := etcdv3.Read(s.seed.DB, func(kv etcdv3.KeyValue, deleted bool) {
		if s.seed.V2 == nil {
			return
		}
		if n, ok := s.seed.V2.Get(string(kv.Key)); ok && n.Path == string(kv.Key) && etcdv2.Moves(n, keep) {
			if same[n.Path] = n.Value == string(kv.Value); deleted {
				delete(same, n.Path)
			}
		}
	})
	var clashes []string
	for _, path := range slices.Sorted(maps.Keys(same)) {
		if !same[path] {
			clashes = append(clashes, cluster.Quote(path))
		}
	}
	if len(clashes) > 0 {
		return nil, unusable{fmt.Errorf("the v2 and v3 keyspaces hold different values for %s: delete each from the side that is wrong", cluster.Some(clashes))}
	}
	return same, err
}

// baseHeader is a base's first line. The v3 database follows, and then the v2 store to the end.
type baseHeader struct {
	Format  int   `json:"format"`
	DBBytes int64 `json:"dbBytes"`
	V2      bool  `json:"v2"`
}

func baseKey(token cluster.Token) store.Key { return store.Key(basesPrefix + string(token) + ".zst") }

func zstdWriter(w io.Writer) *zstd.Encoder {
	e, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(2))
	return e
}

func zstdReader(r io.Reader) *zstd.Decoder {
	d, _ := zstd.NewReader(r, zstd.WithDecoderMaxWindow(8<<20), zstd.WithDecoderConcurrency(1))
	return d
}

// PutBase stores what s becomes for a target, under the new generation's token.
func (r *Repo) PutBase(ctx context.Context, token cluster.Token, s *State, t Target, to []cluster.Recipient) (cluster.Base, error) {
	seed, base, err := s.Seed(t)
	if err != nil {
		return cluster.Base{}, err
	}
	object, err := r.upload(ctx, baseKey(token), to, func(w io.Writer) error {
		packed := zstdWriter(w)
		counted := &countingWriter{Writer: packed}
		err := writeSeed(counted, seed)
		base.Bytes = counted.bytes
		return cmp.Or(err, packed.Close())
	})
	base.SHA256 = object.sha256
	return base, err
}

func writeSeed(w io.Writer, seed etcd.Seed) error {
	header, db := baseHeader{Format: format, V2: seed.V2 != nil}, io.MultiReader()
	if seed.DB != "" {
		f, err := os.Open(seed.DB)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		header.DBBytes, db = info.Size(), f
	}
	if err := json.NewEncoder(w).Encode(header); err != nil {
		return err
	}
	if _, err := io.Copy(w, db); err != nil || seed.V2 == nil {
		return err
	}
	return seed.V2.Encode(w)
}

// UseBase fetches a generation's base, and lends it to use once its checksum has been seen to be right.
func (r *Repo) UseBase(ctx context.Context, token cluster.Token, base cluster.Base, use func(etcd.Seed) error) error {
	if err := r.room(2 * base.Bytes); err != nil {
		return err
	}
	f, err := os.CreateTemp(r.scratch, "base")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	seed := etcd.Seed{Disposable: true}
	err = r.download(ctx, baseKey(token), base.SHA256, func(plain io.Reader) error {
		unpacked := zstdReader(plain)
		defer unpacked.Close()
		in := bufio.NewReaderSize(io.LimitReader(unpacked, base.Bytes), 256<<10)
		var header baseHeader
		line, err := in.ReadSlice('\n')
		if err = cmp.Or(err, json.Unmarshal(line, &header)); header.Format > format {
			return newer("the base", header.Format)
		}
		if err == nil && header.DBBytes > 0 {
			seed.DB = f.Name()
			_, err = io.CopyN(f, in, header.DBBytes)
		}
		if err == nil && header.V2 {
			seed.V2, err = etcdv2.Decode(in)
		}
		return err
	})
	if err != nil {
		return err
	}
	return use(seed)
}
