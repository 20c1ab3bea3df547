package backup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// revisionLeap is added to the revision of each new generation. It is more than a cluster writes in years.
const revisionLeap = 1_000_000_000

// Target is the generation that a State is to start.
type Target struct {
	Version cluster.Version
	Limits  cluster.Limits
	Keep    cluster.Prefixes
	Move    cluster.Move
	// Floor is the highest revision or index that the cluster is known to have served.
	Floor int64
	// Exclusive has [Repo.PutBase] refuse a token that has a base already.
	Exclusive bool
}

// Seed converts s into what a generation starts from. The conversion changes s, and cannot be undone.
func (s *State) Seed(t Target) (etcd.Seed, cluster.Base, error) {
	base := cluster.Base{Revision: max(t.Floor, s.revision()), API: cluster.V3, Holds: s.Holds}
	var err error
	if t.Version.IsV2() {
		base.API, base.Revision = cluster.V2, base.Revision+revisionLeap
		if !s.Backup.Version.IsV2() {
			err = unusable{fmt.Errorf("%s is of etcd %s, which etcd2 cannot hold: switch over first, or restore an etcd2 backup",
				s.Holds, s.Backup.Version)}
		}
	} else {
		err = s.seedV3(t, &base)
	}
	if s.seed.V2 != nil && err == nil {
		s.seed.V2.Raise(uint64(base.Revision))
	}
	return s.seed, base, err
}

// revision returns the v3 revision or the v2 index, whichever is higher.
func (s *State) revision() int64 {
	if s.seed.V2 == nil {
		return s.contents.Revision
	}
	return max(s.contents.Revision, int64(s.seed.V2.Index()))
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
	var duplicates map[string]bool
	if move && s.contents.Used {
		var err error
		if duplicates, err = s.duplicates(t.Keep); err != nil {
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
		moves := func(n etcdv2.Node) bool { return etcdv2.Moves(n, t.Keep) && !duplicates[n.Path] }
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

// duplicates returns the v2 keys that v3 already holds with the same value. It fails if any has another value.
func (s *State) duplicates(keep cluster.Prefixes) (map[string]bool, error) {
	same := map[string]bool{}
	_, err := etcdv3.Read(s.seed.DB, func(kv etcdv3.KeyValue, deleted bool) {
		if s.seed.V2 == nil {
			return
		}
		if n, ok := s.seed.V2.Get(string(kv.Key)); ok && n.Path == string(kv.Key) && etcdv2.Moves(n, keep) {
			same[n.Path] = n.Value == string(kv.Value)
			if deleted {
				delete(same, n.Path)
			}
		}
	})
	var clashes []string
	for _, path := range slices.Sorted(maps.Keys(same)) {
		if !same[path] {
			clashes = append(clashes, path)
		}
	}
	if len(clashes) > 0 {
		return nil, unusable{errors.New(cluster.Clashes(clashes...))}
	}
	return same, err
}

// AsIs returns the data with no key moved and no revision raised, for a throwaway etcd to serve.
func (s *State) AsIs() (etcd.Seed, error) {
	if s.seed.DB == "" {
		return s.seed, nil
	}
	db, err := etcdv3.Edit(s.seed.DB)
	if err != nil {
		return etcd.Seed{}, err
	}
	return s.seed, db.Close()
}
