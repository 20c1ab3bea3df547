package etcd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// WithoutCorruptCheck turns off the check that keeps a member from starting if its data differs from a peer's.
func WithoutCorruptCheck(flags []Flag) (others []Flag) {
	for _, f := range flags {
		if f.Name == "feature-gates" {
			f.Value = strings.ReplaceAll(f.Value, "InitialCorruptCheck=true", "InitialCorruptCheck=false")
		}
		if strings.TrimPrefix(f.Name, "experimental-") != "initial-corrupt-check" {
			others = append(others, f)
		}
	}
	return others
}

// CheckDatabase fails with [ErrDamaged] if a stopped member's database has a damaged page. It checks only
// versions before 3.5, which may not crash on such a page, but loop for ever and take more and more memory.
func CheckDatabase(v cluster.Version, dataDir string) error {
	db := filepath.Join(dataDir, "member", "snap", "db")
	if info, err := os.Stat(db); v.IsV2() || v.AtLeast(3, 5) || err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // a member that joins has none yet, and etcd reports any other cause itself
	}
	_, err := etcdv3.Read(db, func(etcdv3.KeyValue, bool) {})
	if errors.Is(err, etcdv3.ErrDamaged) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}
