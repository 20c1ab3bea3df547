package etcdv3

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// historyOf has a revision for each word: "key=value" is a put, "key" a delete, and "|" one that is compacted.
func historyOf(t *testing.T, words string) History {
	path := filepath.Join(t.TempDir(), "db")
	db, err := Edit(path)
	testenv.Must(t, err)
	for _, word := range strings.Fields(words) {
		switch key, value, isPut := strings.Cut(word, "="); {
		case word == "|":
			err = db.Seal(db.Revision() + 1)
		case isPut:
			err = db.Put(KeyValue{Key: []byte(key), Value: []byte(value), Mod: db.Revision() + 1})
		default:
			err = db.Delete([]byte(key), db.Revision()+1)
		}
		testenv.Must(t, err)
	}
	testenv.Must(t, db.Close())
	h, err := ReadHistory(path)
	testenv.Must(t, err)
	return h
}

func TestHistoriesContradictOnlyAtRevisionsThatBothHoldWhole(t *testing.T) {
	const ours = "a=1 b=2 a c=3"
	for theirs, want := range map[string]bool{
		ours: false, "": false, "a=1 b=2": false, ours + " d=4": false, "| | a c=3": false, "x=9 | a": false,
		"a=1 b=3": true, "a=1 b=2 b": true, "a=1 b=2 a=": true, "a=1 b2=": true, "| | a c=4 d=4": true,
	} {
		a, b := historyOf(t, ours), historyOf(t, theirs)
		if a.Contradicts(b) != want || b.Contradicts(a) != want {
			t.Errorf("%q: want %t", theirs, want)
		}
	}
}
