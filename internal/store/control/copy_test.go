package control

import (
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func storeWith(t *testing.T, key store.Key, body string) store.Store {
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	testenv.Must(t, err)
	testenv.Must(t, s.Put(t.Context(), key, []byte(body)))
	return s
}

func TestACopyTakesNoStoreThatHoldsSomethingElse(t *testing.T) {
	first, claimed := storeWith(t, SpecKey, "{}"), storeWith(t, "notes.txt", "")
	testenv.Must(t, ClaimCopy(t.Context(), first, claimed))
	testenv.Must(t, CopyFiles(t.Context(), first, claimed, cluster.Spec{Members: 3}, time.Now()))
	testenv.Must(t, ClaimCopy(t.Context(), first, claimed))
	testenv.Must(t, claimed.Put(t.Context(), recordKey, []byte("{}")))
	for saying, to := range map[string]store.Store{
		"own store": first, "agents have used": claimed, "etcd-cluster-spec": storeWith(t, SpecKey, "{}"),
		"etcd.backup.gz":    storeWith(t, "2026-01-01T00:00:00Z-000001/etcd.backup.gz", "x"),
		"holds the copy of": storeWith(t, copyKey, `{"format":1,"of":"s3://b/events"}`), "newer format": storeWith(t, copyKey, `{"format":2}`),
	} {
		if err := ClaimCopy(t.Context(), first, to); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("want %q, got %v", saying, err)
		}
	}
}

func TestSettingsThatCannotBeReadAreNotCopied(t *testing.T) {
	first, second := storeWith(t, settingsKey, "ageRecipient: x"), storeWith(t, settingsKey, "backupInterval: 1m")
	testenv.Must(t, CopyFiles(t.Context(), first, second, cluster.Spec{Members: 3, Version: cluster.MustVersion("3.6.17")}, time.Now()))
	files, err := ReadFiles(t.Context(), second)
	if d := files.Desired(); err != nil || d.Settings == nil || d.Settings.BackupInterval != time.Minute || d.Spec.Members != 3 {
		t.Fatalf("the second store has %+v, %v", d, err)
	}
	if _, err := Recipients(t.Context(), first); err == nil {
		t.Fatal("they were taken to ask for no encryption")
	}
}

func TestCopyToAndDrillInterval(t *testing.T) {
	for clean, want := range map[string]time.Duration{"0s": cluster.NoDrills, "1d": 0, "7d": 168 * time.Hour} {
		for _, file := range saved("copyTo: s3://b/p\ndrillInterval: " + clean + "\n") {
			if got, err := parseSettings([]byte(file)); err != nil || got.CopyTo != "s3://b/p" || got.DrillInterval != want {
				t.Errorf("%q: got %+v, %v", file, got, err)
			}
		}
	}
	for _, mistake := range []string{"copyTo: s3://id:secret@b/p", "copyTo: /dir", "copyTo: [s3://a, s3://b]", "drillInterval: 5ms"} {
		if _, err := parseSettings([]byte(mistake)); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", mistake, err)
		}
	}
}
