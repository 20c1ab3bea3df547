package control

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAMistypedKeyInTheSpecIsAWarning(t *testing.T) {
	for spec, want := range map[string]string{
		`{"memberCount": 3, "etcdVersion": "3.6.17"}`:          "",
		`{"member_count": 3, "etcd_version": "3.6.17"}`:        "",
		`{"MemberCount": 3}`:                                   "",
		`{"memberCount": 3, "etcdVerison": "3.6.17"}`:          `ignores "etcdVerison":`,
		`{"memberCount": 3, "d": 1, "c": 1, "b": 1, "a\n": 1}`: `ignores "a\n", "b", "c" and 1 more:`,
	} {
		for _, file := range saved(spec + "\n") {
			w := Files{Spec: File{Body: []byte(file), Tag: "tag"}}.Desired()
			if w.Spec.Members != 3 || (w.SpecWarning == "") != (want == "") || !strings.Contains(w.SpecWarning, want) {
				t.Errorf("%q: got %+v", file, w)
			}
		}
	}
}

func TestARequestThatIsNotUnderstoodSaysSo(t *testing.T) {
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	testenv.Must(t, err)
	for rest, want := range map[string]string{
		`"kind": "restore", "backup": "latest"`:                "",
		`"kind": "rehearse"`:                                   `the kind "rehearse"`,
		`"kind": "restore", "dryRun": true`:                    `unknown field \"dryRun\"`,
		`"kind": "calico-convert", "calico": {"dryRun": true}`: `unknown field \"dryRun\"`,
		`"kind": "restore", "toTime": "yesterday"`:             "yesterday",
		`"kind": "restore", "backup": ["a"]`:                   "backup",
	} {
		body := `{` + rest + `, "format": 1, "id": "one", "at": "2026-01-02T03:04:05Z"}`
		testenv.Must(t, s.Put(t.Context(), requestKey, []byte(body)))
		read, _, err := ReadRequest(t.Context(), s)
		testenv.Must(t, err)
		// In a record it must stay so, even once this release has written that again without the field.
		record, err := Decode[cluster.Record]([]byte(`{"format": 1, "pending": ` + body + `}`))
		testenv.Must(t, err)
		record, err = Decode[cluster.Record](encode(record))
		testenv.Must(t, err)
		for _, r := range []cluster.Request{read, *record.Pending} {
			if why := r.NotUnderstood(); r.ID != "one" || r.At.IsZero() || (why == "") != (want == "") || !strings.Contains(why, want) {
				t.Errorf("%s: got %q of %+v", rest, why, r)
			}
		}
	}
}

func TestCostlyControlFilesAreRefused(t *testing.T) {
	many := strings.Repeat
	for file, want := range map[string]string{
		"deleteVersions: {" + many("a: b,", 3000) + "}": "limit of 100 repeated keys",
		"keepV2: [" + many("a,", 20_000) + "]":          "limit of 10000 keys and values",
		"retention: &a {all: *a}":                       "limit of 50 levels",
		"keepV2: " + many("[", 9000) + many("]", 9000):  "limit of 50 levels",
		"keepV2: *" + many("a", 100_000):                "unknown anchor",
		`{"memberCount": 3, "a": ` + many("[", 200_000): "exceeded max depth",
	} {
		f := File{Body: []byte(file), Tag: "tag"}
		w := Files{Spec: f, Settings: f}.Desired()
		if got := fmt.Sprint(w.SpecProblem, w.SettingsProblem); !strings.Contains(got, want) || len(got) > 1000 {
			t.Errorf("%.40s: got %.300s (%d bytes), want %q", file, got, len(got), want)
		}
	}
}

func TestAStatusWithANullPeerIsDamaged(t *testing.T) {
	for peers, want := range map[string]error{`[{}]`: nil, `null`: nil, `[{}, null]`: ErrGarbled} {
		if _, err := decodeStatus([]byte(`{"format": 1, "view": {"peers": ` + peers + `}}`)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", peers, err, want)
		}
	}
}
