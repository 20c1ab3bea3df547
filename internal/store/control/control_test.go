package control

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func utf16(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		b.Write([]byte{c, 0})
	}
	return "\xff\xfe" + b.String()
}

// saved returns a file as various editors would have it.
func saved(clean string) []string {
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	return []string{clean, crlf, "\ufeff" + crlf, utf16(crlf), strings.TrimSpace(clean),
		strings.ReplaceAll(clean, "\n", " \t\n") + "\n\n"}
}

func TestVersionKey(t *testing.T) {
	for _, clean := range []string{"3.6.17\n", "v3.6.17\n", "\n# why\n  \"V3.6.17\"  # and when\n", "' 3.6.17 '\n", "`3.6.17`\n"} {
		for _, file := range saved(clean) {
			if v, err := parseVersionKey([]byte(file)); err != nil || v.String() != "3.6.17" {
				t.Errorf("%q: got %v, %v", file, v, err)
			}
		}
	}
	for file, saying := range map[string]string{
		"": "empty", "# 3.6.17\n": `"# 3.6.17"`, "3.6": "not pinned", "latest": "not pinned", "3.6.17\n3.7.4": "more than one line",
		"3.6.17-rc.1": `"3.6.17-rc.1" is not a version`, "3.6.17#x": "not a version", "0.0.0": "not a version", "\x1b[2J": `"\x1b[2J"`,
	} {
		if _, err := parseVersionKey([]byte(file)); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("%q: got %v, want %q", file, err, saying)
		}
	}
}

func TestARestoreCommandOfEtcdManager(t *testing.T) {
	const command = `{"timestamp": "7000000000",` + "\n" + `"restoreBackup": {"backup": "2030-01-01T00:00:00Z-000005"}}` + "\n"
	for _, file := range saved(command) {
		if r, ok := parseCommand([]byte(file)); !ok || r.Backup != "2030-01-01T00:00:00Z-000005" || r.At.Unix() != 7 {
			t.Errorf("%q: got %+v, %v", file, r, ok)
		}
	}
}

func TestSpec(t *testing.T) {
	want := cluster.Spec{Members: 3, Version: cluster.MustVersion("3.5.36")}
	for _, clean := range []string{string(EncodeSpec(want)), `{"member_count": "3", "etcd_version": "v3.5.36"}` + "\n"} {
		for _, file := range saved(clean) {
			if got, err := ParseSpec([]byte(file)); err != nil || got != want {
				t.Errorf("%q: got %v, %v", file, got, err)
			}
		}
	}
	for _, file := range []string{"", "memberCount: 3", `{"memberCount":0}`, `{"memberCount":2.5}`, `{"memberCount":100}`,
		`{"memberCount":3,"etcdVersion":"3"}`} {
		if got, err := ParseSpec([]byte(file)); err == nil {
			t.Errorf("%q was read as %v", file, got)
		}
	}
}

func TestSettings(t *testing.T) {
	var documented strings.Builder
	for _, row := range SettingsReference() {
		documented.WriteString(row[0] + ": " + row[1] + "\n")
	}
	changed := cluster.DefaultSettings()
	changed.JournalInterval, changed.Retention.Daily, changed.KeepV2 = 0, 30*24*time.Hour, cluster.Prefixes{"/skydns"}
	flagged := cluster.DefaultSettings()
	flagged.EtcdFlags = "pre-vote=true\nsnapshot-count=5000\n"
	for clean, want := range map[string]cluster.Settings{
		"etcdFlags:\n  snapshot-count: 5000\n  --pre-vote: true\n": flagged,
		documented.String(): cluster.DefaultSettings(), "\n": cluster.DefaultSettings(), "---\n# nothing yet\n": cluster.DefaultSettings(),
		"journalInterval: 0s # off\nretention:\n\tdaily: 30d\n  all: 1d\nkeepV2:\n- skydns/\n": changed,
	} {
		for _, file := range saved(clean) {
			if got, err := parseSettings([]byte(file)); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q: got %+v, %v", file, got, err)
			}
		}
	}
	for mistake, saying := range map[string]string{
		"backupinterval: 5m": "is no setting", "backupInterval: 5": "not a time", "backupInterval: 0s": "at least 1s",
		"replaceAfter: 1m":        "set twice",
		"retention: {weekly: 1h}": "is no setting", "retention: 1h": "name: value", "keepV2: [/registry/pods]": "cannot stay",
		"etcdFlags: {data-dir: /x}": "set by the agent", "etcdFlags: {log-outputs: /etc/x}": "give it to each agent",
		"etcdFlags: [pre-vote]": "below etcdFlags", "etcdFlags: {pre-vote: }": "one value", `etcdFlags: {a: "1\nname=b"}`: "more than one line",
		"keepV2: [a":                           "expected",
		"ageRecipients: [AGE-SECRET-KEY-1ABC]": "a private key is not an age recipient", "etcdChecksums: {3.6.17: abc}": "not a SHA-256",
	} {
		_, err := parseSettings([]byte("replaceAfter: 1m\r\n" + mistake + "\r\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "line ") ||
			saying != "expected" && !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), saying) {
			t.Errorf("%q: got %v, want line 2 and %q", mistake, err, saying)
		}
	}
}

func FuzzControlFiles(f *testing.F) {
	for _, seed := range []string{"v3.6.17", `{"memberCount":3}`, "retention: &a {all: 1d}\nkeepV2: *a", utf16("# x")} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		file := File{Body: raw, Tag: "tag"}
		w := Files{file, file, file}.Desired()
		if w.Key.IsZero() == (w.KeyProblem == "") || (w.Spec.Members == 0) == (w.SpecProblem == "") ||
			(w.Settings == nil) == (w.SettingsProblem == "") {
			t.Fatalf("each file must have a meaning or a problem: %+v", w)
		}
		if problems := w.KeyProblem + w.SpecProblem + w.SpecWarning + w.SettingsProblem; strings.ContainsAny(problems,
			"\n\x1b") || len(problems) > 5000 {
			t.Fatalf("the problems are not short lines: %q", problems)
		}
		parseCommand(raw)
		_ = json.Unmarshal(raw, new(cluster.Request))
	})
}

func golden(t testing.TB, name string) []byte {
	raw, err := os.ReadFile("testdata/" + name)
	testenv.Must(t, err)
	return raw
}

// reopens checks that nothing in a file of an earlier release is lost by reading it and writing it again.
func reopens[T any](t *testing.T, name string) {
	raw := golden(t, name)
	value, err := Decode[T](raw)
	testenv.Must(t, err)
	var before, after any
	testenv.Must(t, errors.Join(json.Unmarshal(raw, &before), json.Unmarshal(encode(value), &after)))
	if path := lost(name, before, after); path != "" {
		t.Errorf("%s is not read back", path)
	}
	if _, err := Decode[T]([]byte(`{"format": 2, "seq": "in another shape"}`)); !errors.Is(err, ErrNewer) {
		t.Errorf("a later %s gave %v", name, err)
	}
}

func lost(path string, before, after any) string {
	switch before := before.(type) {
	case map[string]any:
		after, _ := after.(map[string]any)
		for key, value := range before {
			if path := lost(path+"."+key, value, after[key]); path != "" {
				return path
			}
		}
	case []any:
		after, _ := after.([]any)
		for i, value := range before {
			if i >= len(after) || lost(path, value, after[i]) != "" {
				return path
			}
		}
	default:
		if before != after {
			return path
		}
	}
	return ""
}

func TestFormat1StillOpens(t *testing.T) {
	reopens[cluster.Record](t, "record-1.json")
	reopens[cluster.Local](t, "local-1.json")
	reopens[cluster.Request](t, "request-1.json")
	reopens[cluster.Status](t, "status-1.json")
	reopens[CalicoPlan](t, "calico-plan-1.json")
}

// FuzzRecord holds the planner to any record that the decoder lets through.
func FuzzRecord(f *testing.F) {
	f.Add(golden(f, "record-1.json"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		r, err := DecodeRecord(raw)
		if err != nil {
			return
		}
		v := cluster.View{Local: cluster.Local{Record: r}, Looked: true, Stored: cluster.Stored{Read: true, Edition: r.Edition()}}
		v.Self.Name, v.Self.Boot = r.Leader.Name, r.Leader.Boot
		plan.Observe(&v)
		plan.Converge(&v)
		if step := plan.Next(&v); plan.Status(&v, step).Reason == "" {
			t.Fatal("a step without a reason")
		}
	})
}

func TestOneMasterHasTheTurn(t *testing.T) {
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	testenv.Must(t, errors.Join(err, s.Put(t.Context(), turnKey, golden(t, "adopting-1.json"))))
	a, b := &Turn{Store: s, Name: "etcd-a"}, &Turn{Store: s, Name: "etcd-b"}
	holds := func(asker *Turn, want cluster.Name) {
		t.Helper()
		if got, err := asker.Take(t.Context()); err != nil || got != want {
			t.Fatalf("%s is told %q, %v; want %s", asker.Name, got, err, want)
		}
	}
	testenv.Must(t, b.GiveBack(t.Context()))
	holds(b, "etcd-a")
	holds(a, "etcd-a")
	testenv.Must(t, a.GiveBack(t.Context()))
	holds(b, "etcd-b")
	holds(a, "etcd-b")
	a.seenSince = a.seenSince.Add(-turnLapses)
	holds(a, "etcd-a")
}

func TestAnOperatorsVersionWinsOverTheLeaders(t *testing.T) {
	ctx, leaders, operators := t.Context(), cluster.MustVersion("2.3.8"), cluster.MustVersion("3.5.36")
	s, err := store.Open(ctx, "file://"+t.TempDir())
	testenv.Must(t, err)
	for _, want := range []cluster.Version{leaders, operators} {
		read, err := ReadFile(ctx, s, VersionKey)
		testenv.Must(t, err)
		if want == operators {
			testenv.Must(t, WriteVersion(ctx, s, operators))
		}
		testenv.Must(t, CorrectVersion(ctx, s, leaders, read))
		if files, err := ReadFiles(ctx, s); err != nil || files.Desired().Key != want {
			t.Fatalf("the key is %s, %v; want %s", files.Desired().Key, err, want)
		}
	}
}
