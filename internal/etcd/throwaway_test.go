package etcd_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// databaseOf writes keys, each with its name as its value, in one transaction. Change may alter or drop each.
func databaseOf(t *testing.T, keys int, change func(i int, kv *etcdv3.KeyValue) (keep bool)) string {
	path := filepath.Join(t.TempDir(), "db")
	db, err := etcdv3.Edit(path)
	testenv.Must(t, err)
	for i := range keys {
		name := fmt.Appendf(nil, "/%05d", i)
		kv := etcdv3.KeyValue{Key: name, Value: name, Create: 2, Mod: 2, Version: 1}
		if change == nil || change(i, &kv) {
			testenv.Must(t, db.Put(kv))
		}
	}
	testenv.Must(t, db.Close())
	return path
}

func compared(t *testing.T, db string, live *etcdtest.Member, revision int64) (keys int64, err error) {
	scratch := t.TempDir()
	err = etcd.Throwaway(t.Context(), live.Binary, db, scratch, func(restored *etcd.Client) (err error) {
		keys, err = etcd.SameKeys(t.Context(), restored, live.Client, revision)
		return err
	})
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	return keys, err
}

func TestEveryVersionIsComparedWithAThrowawayAtAnEarlierRevision(t *testing.T) {
	t.Parallel()
	const keys = 10_050 // more than one page of names
	for _, version := range etcdtest.V3Versions {
		t.Run(version, func(t *testing.T) {
			live := etcdtest.Start(t, version, etcd.Seed{DB: databaseOf(t, keys, nil)})
			_, err := live.V3.Put(t.Context(), "/00007", "later")
			testenv.Must(t, err)
			if got, err := compared(t, databaseOf(t, keys, nil), live, 2); got != keys || err != nil {
				t.Fatalf("compared %d keys: %v", got, err)
			}
		})
	}
}

func TestEveryKindOfDifferenceIsFound(t *testing.T) {
	t.Parallel()
	live := etcdtest.Start(t, etcd.LinkedVersion.String(), etcd.Seed{DB: databaseOf(t, 201, nil)})
	for saying, change := range map[string]func(int, *etcdv3.KeyValue) bool{
		`"/00100" is only in the live`: func(i int, _ *etcdv3.KeyValue) bool { return i != 100 },
		`"/00200" is only in the live`: func(i int, _ *etcdv3.KeyValue) bool { return i != 200 },
		`"/00049x" is only in the restored`: func(i int, kv *etcdv3.KeyValue) bool {
			if i == 50 {
				kv.Key = []byte("/00049x")
			}
			return true
		},
		`"/00199" has another value`: func(i int, kv *etcdv3.KeyValue) bool {
			if i == 199 {
				kv.Value = []byte("secret")
			}
			return true
		},
	} {
		_, err := compared(t, databaseOf(t, 201, change), live, 2)
		if !errors.Is(err, etcd.ErrDiffers) || !strings.Contains(err.Error(), saying) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want %s, got %v", saying, err)
		}
	}
}
